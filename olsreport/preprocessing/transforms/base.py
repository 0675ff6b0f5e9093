"""The interface of a transform, and the function that applies them all."""

from typing import ClassVar

from olsreport.options import Options
from olsreport.plugins import find_subclasses
from olsreport.preprocessing.roles import Roles


class Transform:
    """A change to the table or to its columns' roles, made before any row is selected."""

    order: ClassVar[int] = 0
    """Transforms run in ascending order."""

    def apply(self, roles: Roles, options: Options) -> Roles:
        """Return `roles` itself if the transform does not apply."""
        raise NotImplementedError


def apply_transforms(roles: Roles, options: Options) -> Roles:
    transforms = find_subclasses(Transform, "olsreport.preprocessing.transforms")
    for transform in sorted(transforms, key=lambda transform: transform.order):
        roles = transform().apply(roles, options)
    return roles
