"""A verdict of `negligible` or `small` is two one-sided tests at 5%: the 90% interval lies within `smallest_effect`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import olsreport

# In standard errors. The 89% and 91% bounds are 0.05 from the 90% bound, and the 70% bound is 0.61 from it.
BOUND_TOLERANCE = 0.03


def make_table(kind, slope):
    """Return a table in which the OLS coefficient of `x` is exactly `slope`, and its standard error is about 0.1."""
    random = np.random.default_rng(0)
    x = random.permutation(np.arange(400) % 2) if kind != "number" else random.uniform(0, 1.7, 400)
    table = pd.DataFrame({"x": x, "control": random.normal(size=400), "y": random.normal(size=400)})
    table["y"] = smf.ols("y ~ x + control", table).fit().resid + slope * table.x + table.control
    return table


@pytest.mark.parametrize("kind", ["number", "flag", "category"])
@pytest.mark.parametrize(
    ("slope", "verdict_inside", "verdict_outside"),
    [(0.05, "negligible", "weak"), (-0.05, "negligible", "weak"), (0.5, "small", "matters")],
)
def test_verdict_changes_at_90_percent_bound(kind, slope, verdict_inside, verdict_outside):
    table = make_table(kind, slope)
    references = [smf.ols("y ~ x + control", table).fit(cov_type=name, use_t=True) for name in ("nonrobust", "HC3")]
    if kind == "category":
        table["x"] = table.x.map({0: "east", 1: "west"})

    def get_feature(**options):
        return olsreport.analyze(table, target="y", cross_check="off", **options).features.loc["x"]

    distance = abs(get_feature().effect / slope)
    # Either covariance is valid for these homoskedastic errors.
    bounds = [distance * reference.conf_int(0.10).loc["x"].abs().max() for reference in references]
    tolerance = BOUND_TOLERANCE * distance * references[0].bse["x"]
    assert get_feature(smallest_effect=f"{max(bounds) + tolerance:.6f}").verdict == verdict_inside
    assert get_feature(smallest_effect=f"{min(bounds) - tolerance:.6f}").verdict == verdict_outside
