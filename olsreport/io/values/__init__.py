"""Type inference and value parsing: numbers, dates, levels and missing-value codes."""
