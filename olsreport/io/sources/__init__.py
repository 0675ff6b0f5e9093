"""Readers for each file format and in-memory table. Each returns a `Part` that yields raw blocks."""
