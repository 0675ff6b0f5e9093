"""Reads a file or a DataFrame into a `Table`: blocks of typed columns, and findings on how it was parsed."""
