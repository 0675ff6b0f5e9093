"""Diagnostics of a fitted model: verdicts on its features, and findings about its assumptions."""
