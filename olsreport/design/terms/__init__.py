"""The kinds of term that a model can have. Each is a subclass of `base.Term`."""
