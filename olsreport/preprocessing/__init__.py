"""Column roles, the time index, the grouping structure, and the transforms that make a `Dataset` from a `Table`."""
