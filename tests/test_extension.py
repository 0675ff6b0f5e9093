"""A family, a term or a transform takes one new file. `test_checks.py` shows the same of a check."""

import importlib
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import make_normal_table
from pytest import approx

from olsreport import analyze

GAMMA_FAMILY = """
from dataclasses import dataclass
import numpy as np
from olsreport.design.families.base import Family
from olsreport.design.links import LogLink

@dataclass(frozen=True)
class Gamma(Family):
    name = "gamma"
    link = LogLink()
    statsmodels_names = ("Gamma", "Log")
    priority = 9
    mean_bounds = (0, np.inf)

    @classmethod
    def match_target(cls, dataset):
        return cls() if dataset.roles.target.name == "severity" else None

    def compute_variance(self, mean):
        return mean**2

    def compute_unit_deviance(self, outcome, mean):
        return 2 * (np.log(mean / outcome) + outcome / mean - 1)
"""
SINE_TERM = """
from dataclasses import dataclass
import numpy as np
from olsreport.design.terms.base import ColumnTerm

@dataclass(frozen=True, eq=False)
class Sine(ColumnTerm):
    kind = "curve"

    @classmethod
    def propose_terms(cls, feature):
        yield cls(feature.column)

    @property
    def formula(self):
        return f"sin({self.column.name})"

    def compute_basis(self, values):
        return np.sin(values[self.column.index])[None]
"""
PRIVATE_COLUMNS_TRANSFORM = """
from olsreport.preprocessing.roles import ExclusionReason
from olsreport.preprocessing.transforms.base import Transform

class DropPrivateColumns(Transform):
    def apply(self, roles, options):
        indices = [column.index for column in roles.features if column.name.startswith("private")]
        return roles.exclude_columns(dict.fromkeys(indices, ExclusionReason.EXCLUDED))
"""


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    names = []

    def add(package_name, source):
        package = importlib.import_module(package_name)
        (tmp_path / "added.py").write_text(source)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
        names.append(f"{package_name}.added")

    yield add
    for name in names:
        sys.modules.pop(name, None)


def test_family_is_one_file(add_module):
    add_module("olsreport.design.families", GAMMA_FAMILY)
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    severity = np.exp(2 + 0.5 * x) * rng.gamma(5, 0.2, 300)
    analysis = analyze(pd.DataFrame({"x": x, "severity": severity}))
    selected = analysis.to_dict()["chosen"]
    reference = sm.GLM(severity, sm.add_constant(x), sm.families.Gamma(sm.families.links.Log())).fit()
    assert selected["family"] == "gamma"
    assert [row["estimate"] for row in selected["coefficients"]] == approx(list(reference.params), rel=1e-5)
    assert analysis.cross_check.status == "agrees"


def test_term_is_one_file(add_module):
    add_module("olsreport.design.terms", SINE_TERM)
    x = np.random.default_rng(0).uniform(0, 60, 400)
    analysis = analyze(pd.DataFrame({"x": x, "y": 3 * np.sin(x) + make_normal_table(400)[1]}))
    assert [term["formula"] for term in analysis.to_dict()["chosen"]["terms"]] == ["sin(x)"]
    assert analysis.predict({"x": [np.pi / 2]}).estimate[0] == approx(3, abs=0.4)


def test_transform_is_one_file(add_module):
    add_module("olsreport.preprocessing.transforms", PRIVATE_COLUMNS_TRANSFORM)
    table, noise = make_normal_table(50, "a private_b")
    assert list(analyze(table.assign(y=table.a + noise)).features.index) == ["a"]
