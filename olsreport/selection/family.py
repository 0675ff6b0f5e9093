"""Select the family of the target, and the ordinal features that enter as scores."""

from dataclasses import replace

import numpy as np

from olsreport.design.families.base import Family
from olsreport.design.families.gaussian import Gaussian
from olsreport.design.spec import ModelSpec
from olsreport.design.terms.base import Dummies, OrdinalScore, Term
from olsreport.plugins import find_subclasses
from olsreport.preprocessing.dataset import Dataset


def select_family(dataset: Dataset, spec: ModelSpec) -> Family:
    """Return the matching family of highest priority. A formula that transforms the response means least squares."""
    if spec.response.transform or spec.response.formula_term:
        return Gaussian()
    candidates = sorted(find_subclasses(Family, "olsreport.design.families"), key=lambda family: -family.priority)
    return next(family for candidate in candidates if (family := candidate.match_target(dataset)))


def apply_ordinal_scores(dataset: Dataset, spec: ModelSpec) -> ModelSpec:
    categorical_indices = {
        column.index for column in dataset.roles.table.get_columns(dataset.options.categorical, "--categorical")
    }
    terms: list[Term] = []
    for term in spec.terms:
        if (
            isinstance(term, Dummies)
            and (scores := term.column.levels.scores)
            and term.column.index not in categorical_indices
        ):
            observed_levels = np.flatnonzero(dataset.row_selection.level_counts[term.column.index]).tolist()
            unscored_levels = tuple(level for level in observed_levels if np.isnan(scores[level]))
            if len(observed_levels) - len(unscored_levels) > 2 and spec.has_intercept:
                terms += [
                    OrdinalScore(term.column),
                    *([Dummies(term.column, unscored_levels)] if unscored_levels else []),
                ]
                continue
        terms.append(term)
    return replace(spec, terms=tuple(terms))
