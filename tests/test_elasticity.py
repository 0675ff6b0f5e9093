"""The elasticity sentence, against a log-log regression in statsmodels."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import olsreport


def make_demand_table(price_elasticity, income_elasticity):
    random = np.random.default_rng(0)
    price, income = np.exp(random.uniform(1, 3, (2, 400)))
    units = 500 * price**price_elasticity * income**income_elasticity * np.exp(random.normal(0, 0.1, 400))
    return pd.DataFrame({"price": price, "income": income, "units": units})


@pytest.mark.parametrize(("price_elasticity", "income_elasticity"), [(-1.5, 0.8), (1.5, -0.8)])
def test_elasticity_sentences_match_log_log_regression(price_elasticity, income_elasticity):
    table = make_demand_table(price_elasticity, income_elasticity)
    slopes = smf.ols("np.log(units) ~ np.log(price) + np.log(income)", table).fit().params
    analysis = olsreport.analyze(table, target="units")
    text = " ".join(repr(analysis).split())
    patterns = {
        "price": r"as price rises: about ([\d.]+)% (more|less) for each 5% rise",
        "income": r"Expect ([\d.]+)% (more|less) for each 5% rise in income",
    }
    for name, pattern in patterns.items():
        slope = slopes[f"np.log({name})"]
        assert (match := re.search(pattern, text)), text
        assert match[2] == ("more" if slope > 0 else "less")
        assert float(match[1]) == pytest.approx(100 * abs(1.05**slope - 1), rel=0.05)
        assert analysis.features.loc[name, "elasticity"] == pytest.approx(slope, rel=0.03)
