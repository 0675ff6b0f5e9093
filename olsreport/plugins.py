"""Finds the modules of a package, so that adding a family, a term or a transform takes one new file."""

import pkgutil
from importlib import import_module
from types import ModuleType


def import_submodules(package_name: str) -> list[ModuleType]:
    """Import every module of the package `package_name`, in alphabetical order."""
    modules = pkgutil.iter_modules(import_module(package_name).__path__)
    return [import_module(f"{package_name}.{module.name}") for module in modules]


def find_subclasses[Base](base: type[Base], package_name: str) -> list[type[Base]]:
    """Return the subclasses of `base` that the modules of the package `package_name` define."""
    return [
        value
        for module in import_submodules(package_name)
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, base)
        and value is not base
        and value.__module__ == module.__name__
    ]
