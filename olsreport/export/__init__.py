"""Renders a report to files, terminal text and email."""
