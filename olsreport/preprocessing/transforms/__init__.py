"""Transforms of the table and its roles. Every subclass of `base.Transform` in this package is applied."""
