"""Simulated tables in which a null feature is prone to a false positive.

The target is `y`, which `real` affects and no column of `NULL_FEATURES` does.
"""

import numpy as np
import pandas as pd
from scipy import signal, special

NULL_FEATURES = [f"u{j}" for j in range(5)]


def make_date_column(period_count, frequency):
    return {"date": pd.date_range("2021-03-01", periods=period_count, freq=frequency)}


def make_panel_index(shop_count, week_count):
    """Return each row's shop index and week index, and the `date` and `shop` columns."""
    week, shop = np.divmod(np.arange(shop_count * week_count), shop_count)
    return (
        shop,
        week,
        {"date": make_date_column(week_count, "7D")["date"][week], "shop": [f"shop {number}" for number in shop]},
    )


def draw_ar1(rng, period_count, rho):
    """Draw an AR(1) series with coefficient `rho` and unit variance."""
    shocks = rng.normal(size=period_count)
    shocks[1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks)


def add_noise(rng, pattern):
    return pattern + rng.normal(size=len(pattern))


def make_confounded_table(rng, pattern, **columns):
    """Return a table where `y` and `u0` both follow `pattern`. The effect of `real` is about five standard errors."""
    true_feature = rng.normal(size=len(pattern))
    y = 40 + add_noise(rng, pattern) + 5 / np.sqrt(len(pattern)) * true_feature
    return pd.DataFrame({"u0": add_noise(rng, pattern), **columns, "real": true_feature, "y": y})


def make_independent_features(rng, row_count):
    return pd.DataFrame(rng.normal(size=(row_count, 4)), columns=["real", *NULL_FEATURES[:3]])


def simulate_nonlinear_proxy(rng):
    x = rng.uniform(0, 6, 300)
    return make_confounded_table(rng, 0.5 * (x - 2) ** 2, x=x)


def simulate_skewed_features(rng):
    table = make_independent_features(rng, 250)
    table[NULL_FEATURES[:3]] = np.exp(0.75 * table[NULL_FEATURES[:3]])
    return table.assign(y=50 * np.exp(0.75 * add_noise(rng, 0.35 * table["real"])))


def simulate_weekend_effect(rng):
    days = make_date_column(168, "D")
    return make_confounded_table(rng, 2.5 * (days["date"].day_of_week > 4), **days)


def simulate_annual_cycle(rng):
    return make_confounded_table(
        rng, 2 * np.cos(np.arange(160) * 14 * np.pi / 365.25 + rng.uniform(0, 7)), **make_date_column(160, "7D")
    )


def simulate_december_peak(rng):
    months = make_date_column(84, "MS")
    return make_confounded_table(rng, 5.0 * (months["date"].month == 12), **months)


def simulate_slow_drift(rng):
    return make_confounded_table(
        rng, draw_ar1(rng, 180, 0.95), u0=draw_ar1(rng, 180, 0.95), **make_date_column(180, "D")
    )


def simulate_level_break(rng):
    return make_confounded_table(rng, 3.5 * (np.arange(140) >= rng.integers(40, 100)), **make_date_column(140, "D"))


def simulate_short_series_break(rng):
    return make_confounded_table(rng, 4.0 * (np.arange(48) >= rng.integers(14, 34)), **make_date_column(48, "7D"))


def simulate_exponential_growth(rng):
    trend, true_feature = 1.025 ** np.arange(108), rng.normal(size=108)
    null_values, y = (
        trend * np.exp(0.1 * add_noise(rng, np.zeros(108))),
        trend * np.exp(0.1 * add_noise(rng, true_feature / 2)),
    )
    return pd.DataFrame({**make_date_column(108, "MS"), "u0": null_values, "real": true_feature, "y": 500 * y})


def simulate_undated_groups(rng):
    clinic = np.arange(720) // 20
    clinic_effect, null_values = rng.normal(size=(2, 36))[:, clinic]
    return make_confounded_table(rng, 0.7 * clinic_effect, u0=null_values, clinic_id=clinic + 501)


def simulate_few_clusters(rng):
    cluster = np.arange(360) // 20
    null_values = dict(zip(NULL_FEATURES, rng.lognormal(size=(5, 18))[:, cluster], strict=True))
    table = make_confounded_table(rng, rng.normal(size=18)[cluster], **null_values, cluster=cluster)
    return table.assign(y=table["y"] + 0.2 * table["real"])


def simulate_unit_effects(rng):
    shop, _, columns = make_panel_index(50, 10)
    return make_confounded_table(rng, rng.normal(0, 2, 50)[shop], **columns)


def simulate_rollout(rng):
    shop, week, columns = make_panel_index(24, 20)
    pattern = rng.normal(size=24)[shop] + 2 * (week >= 10)
    return make_confounded_table(rng, pattern, u0=1 * ((week >= 10) & (shop < 12)), **columns)


def make_group_level_table(rng, groups, columns):
    """Return a table where `u0`, `real` and one error component are constant within `groups`."""
    true_feature, null_values, shock = rng.normal(size=(3, groups.max() + 1))[:, groups]
    return pd.DataFrame(
        {**columns, "u0": null_values, "real": true_feature, "y": 40 + add_noise(rng, 0.8 * true_feature + shock)}
    )


def simulate_period_level_features(rng):
    _, week, columns = make_panel_index(12, 52)
    return make_group_level_table(rng, week, columns)


def simulate_unit_level_features(rng):
    shop, _, columns = make_panel_index(52, 10)
    return make_group_level_table(rng, shop, columns)


def simulate_nested_groups(rng):
    clinic = np.arange(960) // 6
    town, town_values = clinic // 4, rng.normal(size=(2, 40))
    pattern = town_values[0, town] + 0.5 * rng.normal(size=160)[clinic]
    return make_confounded_table(rng, pattern, u0=town_values[1, town], town_id=town + 101, clinic_id=clinic + 501)


def make_regional_table(rng, shocks, null_values):
    """Return a panel of six regions of five shops. `shocks` and `null_values` have shape (regions, weeks)."""
    shop, week, columns = make_panel_index(30, 24)
    region = shop // 5
    return make_confounded_table(
        rng, shocks[region, week], u0=null_values[region, week], region=np.array(list("NESWCX"))[region], **columns
    )


def simulate_regional_feature(rng):
    return make_regional_table(rng, *rng.normal(size=(2, 6, 24)))


def simulate_regional_rollout(rng):
    return make_regional_table(
        rng, rng.normal(0, 0.25, (6, 24)).cumsum(axis=1), 1 * np.outer(np.arange(6) < 3, np.arange(24) > 11)
    )


def simulate_transactions(rng):
    shop, week, columns = make_panel_index(6, 25)
    row_indices, (shock, null_values) = np.arange(len(shop)).repeat(7), rng.normal(size=(2, len(week)))
    return make_confounded_table(
        rng,
        0.6 * shock[row_indices],
        u0=null_values[row_indices],
        **{name: np.array(values)[row_indices] for name, values in columns.items()},
    )


def simulate_duplicate_rows(rng):
    table = make_independent_features(rng, 90)
    table["y"] = add_noise(rng, 0.55 * table["real"])
    return table.loc[table.index.repeat(3)].reset_index(drop=True)


def simulate_lagged_effect(rng):
    true_feature, null_values = rng.gamma(3, 0.8, (2, 152))
    y = 40 + add_noise(rng, 0.5 * true_feature[:-2])
    return pd.DataFrame({**make_date_column(150, "7D"), "u0": null_values[2:], "real": true_feature[2:], "y": y})


def simulate_binary_target(rng):
    table = make_independent_features(rng, 600)
    return table.assign(y=rng.binomial(1, special.expit(0.45 * table["real"] - 0.5)))


def simulate_rare_events(rng):
    table = make_independent_features(rng, 1200)
    table[NULL_FEATURES[:3]] = 1 * (table[NULL_FEATURES[:3]] > 1.6)
    return table.assign(y=rng.binomial(1, special.expit(0.75 * table["real"] - 3.4)))


def simulate_overdispersed_counts(rng):
    table = make_independent_features(rng, 400)
    return table.assign(y=rng.negative_binomial(1, 1 / (1 + np.exp(0.4 * table["real"]))))


SCENARIOS = {
    "it echoes another column's curve": simulate_nonlinear_proxy,
    "it is skewed, and so is the target": simulate_skewed_features,
    "it shares the target's weekends": simulate_weekend_effect,
    "it shares the target's yearly cycle": simulate_annual_cycle,
    "it shares the target's Decembers": simulate_december_peak,
    "it drifts slowly, and so does the target": simulate_slow_drift,
    "it shares a break in the target's level": simulate_level_break,
    "it shares a break in a series of only 48 weeks": simulate_short_series_break,
    "it shares the target's exponential growth": simulate_exponential_growth,
    "it describes 36 groups, in a table with no dates": simulate_undated_groups,
    "it describes 18 clusters, named with --cluster": simulate_few_clusters,
    "it follows each shop's level": simulate_unit_effects,
    "it is rolled out to half the shops as all of them rise": simulate_rollout,
    "it is national: one value for each week, as is the real one": simulate_period_level_features,
    "it describes the shop, as does the real one": simulate_unit_level_features,
    "it describes the town, among clinics within towns": simulate_nested_groups,
    "it varies by region and week, as do the shops' shocks": simulate_regional_feature,
    "it is rolled out to three of six regions that drift apart": simulate_regional_rollout,
    "it has one value for each shop and week of till lines": simulate_transactions,
    "every row is there three times": simulate_duplicate_rows,
    "the real one acts two weeks later": simulate_lagged_effect,
    "the target is yes or no": simulate_binary_target,
    "it is a rare flag, and the target a rare event": simulate_rare_events,
    "the target is an overdispersed count": simulate_overdispersed_counts,
}
