"""Stored analyses: the .olsreport file format, and the migration of older formats."""
