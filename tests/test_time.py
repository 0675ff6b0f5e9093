"""Detection of time columns, and spurious associations from trends, breaks and clustered shocks."""

import numpy as np
import pandas as pd
import pytest
from helpers import get_finding, get_verdicts, make_normal_table

from olsreport import analyze
from olsreport.selection import dynamics

PERIOD_INDEX = np.arange(120)
DAYS = pd.date_range("2024-01-01", periods=120)


@pytest.mark.parametrize(
    ("columns", "expected_time_columns"),
    [
        ({"year": 1990 + PERIOD_INDEX // 4, "quarter": [f"Q{n % 4 + 1}" for n in PERIOD_INDEX]}, ["year", "quarter"]),
        ({"week": [f"Week {n + 1}" for n in PERIOD_INDEX]}, ["week"]),
        ({"period": [f"P{n}" for n in PERIOD_INDEX]}, ["period"]),
        ({"Period": [f"FY{10 + n // 4} Q{n % 4 + 1}" for n in PERIOD_INDEX]}, ["Period"]),
        ({"Period": [f"Q{n % 4 + 1} FY{10 + n // 4}" for n in PERIOD_INDEX]}, ["Period"]),
        ({"YearMonth": 201001 + PERIOD_INDEX // 12 * 100 + PERIOD_INDEX % 12}, ["YearMonth"]),
        ({"hour": PERIOD_INDEX}, ["hour"]),
        ({"hour": PERIOD_INDEX % 24}, []),
        ({"duration": [f"{n // 60}:{n % 60:02}:00" for n in PERIOD_INDEX]}, []),
    ],
)
def test_time_columns_are_detected(columns, expected_time_columns):
    table, noise = make_normal_table(120, "a")
    result = analyze(table.assign(**columns, y=noise.cumsum()).sample(frac=1, random_state=0)).to_dict()
    assert result["model"]["time"] == expected_time_columns
    assert not expected_time_columns or result["model"]["residual_autocorrelation"] > 0.7


def test_common_trend_is_not_significant_and_true_effect_is():
    table, noise = make_normal_table(120, "ads real")
    table = table.assign(date=DAYS, ads=table.ads + PERIOD_INDEX / 10, real=table.real + PERIOD_INDEX / 50)
    analysis = analyze(table.assign(y=0.3 * PERIOD_INDEX + 5 * table.real + 5 * noise))
    assert get_verdicts(analysis) == {"ads": "weak", "real": "matters"}
    assert get_finding(analysis, "trend")["columns"] == ["ads"]


def test_calendar_feature_is_not_absorbed_by_trend():
    table, noise = make_normal_table(120, "a")
    table = table.assign(date=DAYS, month=DAYS.month)
    assert get_verdicts(analyze(table.assign(y=table.a + 3 * table.month + noise)))["month"] == "matters"


@pytest.mark.parametrize(
    ("cluster_column", "store_count", "day_count"), [("date", 10, 40), ("store", 10, 30), ("store", 100, 2)]
)
def test_clustered_shocks_rarely_cause_false_positive(cluster_column, store_count, day_count):
    rng, verdicts_by_run = np.random.default_rng(0), []
    for _ in range(25):
        table = pd.DataFrame(
            {"date": np.tile(DAYS[:day_count], store_count), "store": np.arange(store_count).repeat(day_count) + 101}
        )
        codes = table[cluster_column].factorize()[0]
        null_feature, shock = rng.normal(size=(2, codes.max() + 1))[:, codes]
        true_feature, jitter, noise = rng.normal(size=(3, len(table)))
        table = table.assign(useless=2 * null_feature + jitter, real=true_feature, y=true_feature + 2 * shock + noise)
        verdicts_by_run.append(get_verdicts(analyze(table, cross_check="off")))
    assert (
        sum(run_verdicts["useless"] == "matters" for run_verdicts in verdicts_by_run) <= 4
    )  # about 10 without clustering
    assert all(run_verdicts["real"] == "matters" for run_verdicts in verdicts_by_run)


def test_nonlinear_model_year_effect_is_not_autocorrelation():
    table, noise = make_normal_table(500, "engine")
    table["year"] = 2000 + table.index % 23
    analysis = analyze(table.assign(y=300 * 0.85 ** (2023 - table.year) + 10 * table.engine + 10 * noise))
    assert get_verdicts(analysis) == {"engine": "matters", "year": "matters"}


def test_level_break_is_detected_in_short_series_with_confounded_feature():
    def analyze_seed(seed):
        table, noise = make_normal_table(40, "u", seed)
        level_shift = 6 * (PERIOD_INDEX[:40] >= 20)
        return analyze(
            table.assign(date=DAYS[:40], u=table.u + level_shift, y=40 + level_shift + noise), cross_check="off"
        )

    assert sum("from(2024-01-21)" in analyze_seed(seed).to_dict()["chosen"]["formula"] for seed in range(12)) >= 9


def test_p_value_is_conservative_when_break_may_be_drift():
    ambiguous_break_count = 0
    for seed in range(25):
        table, noise = make_normal_table(120, "u drift", seed)
        data = pd.DataFrame({"date": DAYS, "u": table.u.cumsum(), "y": 40 + 0.25 * table.drift.cumsum() + noise})
        analysis = analyze(data, cross_check="off")
        if "from(" in analysis.to_dict()["chosen"]["formula"] and not get_finding(analysis, "level-break"):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(dynamics, "MAX_BREAKS", 0)
                p_value_without_break = analyze(data, cross_check="off", se="classical").features.p_value["u"]
            assert analysis.features.p_value["u"] >= 0.999 * p_value_without_break or p_value_without_break > 0.5
            ambiguous_break_count += 1
    assert ambiguous_break_count >= 4


def test_year_week_numbers_are_iso_weeks():
    table, noise = make_normal_table(104, "a")
    weeks = [100 * year + week for year in (2023, 2024) for week in range(1, 53)]
    forecasts = analyze(table.assign(yearweek=weeks, y=100 + noise), ahead=2).forecasts
    assert [str(label)[:10] for label in forecasts["yearweek"]] == ["2024-12-30", "2025-01-06"]
