"""Response families. Every subclass of `base.Family` in this package is a candidate for `select_family`."""
