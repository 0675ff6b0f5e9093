"""The types of an analysis result: plain data, and the only input of `report` and `export`."""
