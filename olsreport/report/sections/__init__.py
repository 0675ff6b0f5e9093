"""The parts of the report, each from the result and its wording."""
