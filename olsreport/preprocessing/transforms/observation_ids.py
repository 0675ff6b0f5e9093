"""Excludes an id, such as an order's, within which the target is constant. As a feature it would fit perfectly."""

import numpy as np

from olsreport.io import name_patterns
from olsreport.io.table import Column
from olsreport.options import Options
from olsreport.preprocessing.column_names import MAX_CODE_COUNT, is_sampled_unit_name
from olsreport.preprocessing.grouping import is_constant_within
from olsreport.preprocessing.roles import ExclusionReason, Roles
from olsreport.preprocessing.transforms.base import Transform


class ObservationIds(Transform):
    def apply(self, roles: Roles, options: Options) -> Roles:
        ids = [
            column
            for column in roles.features
            if not roles.formula
            and column.index not in roles.requested_indices
            and _identifies_observations(roles, column)
        ]
        return roles.exclude_columns(dict.fromkeys((column.index for column in ids), ExclusionReason.ID))


def _identifies_observations(roles: Roles, column: Column) -> bool:
    """Return whether `column` is an id with repeated values that fix the target. The first block suffices.

    Text is an id under any name if the rows of each value are adjacent, as the lines of an order are.
    """
    has_id_name = name_patterns.is_id(column.name) or is_sampled_unit_name(column.name)
    if not (len(column.levels.names) > MAX_CODE_COUNT or (has_id_name and column.profile.is_integer)):
        return False
    block = roles.table.blocks.stored_blocks[0].load()
    values, target = column.get_values(block), roles.target.get_values(block)
    is_complete = (values >= 0) & ~np.isnan(target)
    distinct_values, codes = np.unique(values[is_complete], return_inverse=True)
    return bool(
        MAX_CODE_COUNT < len(distinct_values) <= len(codes) / 2
        and (has_id_name or np.count_nonzero(np.diff(codes)) < len(distinct_values))
        and is_constant_within(target[is_complete], codes)
    )
