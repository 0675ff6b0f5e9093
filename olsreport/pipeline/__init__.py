"""Runs the analysis stages in order and collects their results in one frozen record."""
