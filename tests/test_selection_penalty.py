"""The search for curves and interactions is corrected for the number of candidates that it tries."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import olsreport

SEARCH_MULTIPLIER = 10  # the Bonferroni factor for the functional forms that one column could have been given


def compute_joint_p_value(table, formula, hypothesis):
    """Return the larger of the classical and HC3 p-values of `hypothesis`."""
    fits = (smf.ols(formula, table).fit(cov_type=name, use_t=True) for name in ("nonrobust", "HC3"))
    return max(float(fit.f_test(hypothesis).pvalue) for fit in fits)


def test_only_searched_columns_have_multiplied_p_values():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(0, 2, (300, 2)), columns=["a", "b"]).assign(c=random.normal(size=300))
    table["y"] = 2.4 * (table.a - 0.5) * (table.b - 0.5) + 0.2 * table.c + random.normal(size=300)
    analysis = olsreport.analyze(table, target="y")
    assert ":" in analysis.to_dict()["chosen"]["formula"]
    for name, hypothesis, multiplier in [
        ("a", "a = 0, a:b = 0", SEARCH_MULTIPLIER),
        ("b", "b = 0, a:b = 0", SEARCH_MULTIPLIER),
        ("c", "c = 0", 1),
    ]:
        ratio = analysis.features.loc[name, "p_value"] / compute_joint_p_value(table, "y ~ a * b + c", hypothesis)
        # The tolerance allows for a small-sample correction of the robust test's degrees of freedom.
        assert ratio == pytest.approx(multiplier, rel=0.5)


@pytest.mark.parametrize("row_count", [200, 400])
def test_many_candidates_add_few_false_terms(row_count):
    """Each table has one true curve and over 100 false candidates, of which BIC alone accepts some."""
    false_terms = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        table = pd.DataFrame(random.uniform(-2, 2, (row_count, 14)), columns=list("abcdefghijklmn"))
        table["y"] = table.sum(axis=1) + 2 * table.a**2 + random.normal(size=row_count)
        terms = olsreport.analyze(table, target="y", cross_check="off").to_dict()["chosen"]["terms"]
        assert ["a"] in [term["columns"] for term in terms]
        false_terms += [term["formula"] for term in terms if term["columns"] != ["a"]]
    assert len(false_terms) <= 1, false_terms
