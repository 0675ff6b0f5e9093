"""Locates the table in a sheet: its header, footer and summary rows."""
