"""Generators for `test_direction_words.py`: each takes a sign of +1 or -1, and returns a table and its options."""

import numpy as np
import pandas as pd

ROW_COUNT = 400
GENERATORS = {}


def register_generator(*expected_rules):
    """`expected_rules` must each match the generator's report, so that a reworded sentence is not left unchecked."""

    def register(generate):
        GENERATORS[generate.__name__.removeprefix("make_")] = generate, set(expected_rules)
        return generate

    return register


def make_predictors(random):
    """Return two uniform columns, and standard normal noise as `y`."""
    x, z = random.uniform(10, 30, (2, ROW_COUNT)).round(1)
    return pd.DataFrame({"x": x, "z": z, "y": random.normal(size=ROW_COUNT)})


def make_series(random, period_count, frequency):
    dates = pd.date_range("2020-01-06", periods=period_count, freq=frequency)
    return pd.DataFrame({"date": dates, "y": 200 + random.normal(0, 2, period_count)})


@register_generator("slope_headline", "slope", "verdict_row")
def make_slopes(sign, random):
    table = make_predictors(random)
    return table.assign(y=100 + sign * (2 * table.x - table.z) + 3 * table.y), {}


@register_generator("slope_headline", "slope")
def make_negative_target(sign, random):
    table = make_predictors(random)
    return table.assign(x=table.x - 25, y=-100 + sign * (2 * table.x - table.z) + 3 * table.y), {}


@register_generator("slope_headline", "slope")
def make_log_target(sign, random):
    table = make_predictors(random)
    return table.assign(y=100 * np.exp(sign * (0.15 * table.x - 0.08 * table.z) + 0.2 * table.y)), {}


@register_generator("slope_headline", "elasticity")
def make_elasticities(sign, random):
    price, income = np.exp(random.uniform(1, 3, (2, ROW_COUNT)))
    y = 500 * (price**1.5 / income**0.8) ** sign * np.exp(random.normal(0, 0.1, ROW_COUNT))
    return pd.DataFrame({"price": price, "income": income, "y": y}), {}


@register_generator("slope_headline", "slope")
def make_counts(sign, random):
    table = make_predictors(random)
    return table.assign(y=random.poisson(np.exp(0.5 + sign * (0.08 * (table.x - 20) - 0.04 * (table.z - 20))))), {}


def make_binary_table(random, slope, level_shift):
    table = make_predictors(random).assign(promo=random.choice(["no", "yes"], ROW_COUNT))
    logit = slope * (table.x - 20) + level_shift * ((table.promo == "yes") - 0.5)
    return table.assign(y=(random.logistic(size=ROW_COUNT) < logit).astype(int))


@register_generator("rate_slope", "rate_level")
def make_rate_by_number(sign, random):
    return make_binary_table(random, 0.3 * sign, -1.5 * sign), {}


@register_generator("rate_level_headline", "rate_slope")
def make_rate_by_level(sign, random):
    return make_binary_table(random, -0.12 * sign, 3 * sign), {}


@register_generator("level_headline", "level")
def make_few_levels(sign, random):
    table = make_predictors(random)
    table["promo"], table["region"] = (
        random.choice(levels, ROW_COUNT) for levels in (["no", "yes"], ["east", "north", "west"])
    )
    return table.assign(y=50 + sign * (10 * (table.promo == "yes") - 5 * (table.region == "west")) + table.y), {}


def make_level_table(random, means, row_counts):
    codes = random.permutation(np.repeat(np.arange(len(means)), row_counts))
    kinds = [f"kind_{chr(ord('a') + code)}" for code in codes]
    return pd.DataFrame({"kind": kinds, "y": np.asarray(means)[codes] + random.normal(0, 2, len(codes))})


@register_generator("highest_level")
def make_many_levels(sign, random):
    return make_level_table(random, 50 * sign + 3 * np.arange(9), 40), {}


@register_generator("verdict_row")
def make_rare_extreme_level(sign, random):
    return make_level_table(random, [*range(80, 104, 3), 90 + 60 * sign], [40] * 8 + [4]), {}


@register_generator("interaction")
def make_interaction(sign, random):
    table = make_predictors(random).assign(region=random.choice(["east", "west"], ROW_COUNT))
    slopes = sign * np.where(table.region == "east", 2, -1)
    return table.assign(y=100 + slopes * (table.x - 20) + 2 * table.y), {}


@register_generator("extremum")
def make_parabola(sign, random):
    table = make_predictors(random)
    return table.assign(y=200 + sign * (table.x - random.choice([18, 22])) ** 2 + 3 * table.y), {}


@register_generator("slope_headline", "curve")
def make_saturating_curves(sign, random):
    table = make_predictors(random)
    curves = 40 * np.exp((10 - table.x) / 4) - 20 * np.exp((table.z - 30) / 4)
    return table.assign(y=100 + sign * curves + table.y), {}


@register_generator("growth")
def make_growth(sign, random):
    table = make_series(random, 60, "MS")
    return table.assign(y=table.y + sign * 1.5 * np.arange(60)), {}


@register_generator("break")
def make_level_break(sign, random):
    table = make_series(random, 120, "W-MON")
    return table.assign(y=table.y + sign * 30 * (np.arange(120) >= 70)), {}


@register_generator("season")
def make_monthly_season(sign, random):
    table = make_series(random, 72, "MS")
    return table.assign(y=table.y + sign * 30 * np.cos(table.date.dt.month * np.pi / 6)), {}


@register_generator("season", "latest_interval", "latest_change")
def make_weekday_season(sign, random):
    table = make_series(random, 140, "D")
    return table.assign(y=sign * (table.y + 6 * table.date.dt.day_of_week)), {}


@register_generator("latest_headline", "latest_interval", "latest_change")
def make_unusual_latest_period(sign, random):
    table = make_series(random, 80, "W-MON").assign(x=random.uniform(10, 30, 80))
    return table.assign(y=table.y + 2 * table.x + sign * 30 * (np.arange(80) == 79)), {}


@register_generator("standout", "standout_row", "movers")
def make_panel_with_standouts(sign, random):
    offsets = {f"S{index:02}": 0 for index in range(20)} | {"S03": 40 * sign, "S11": -25 * sign}
    table = pd.concat([make_series(random, 30, "W-MON").assign(store=store) for store in offsets], ignore_index=True)
    table["x"] = random.uniform(10, 30, len(table))
    return table.assign(y=table.y + 3 * table.x + table.store.map(offsets)), {}


@register_generator("what_if", "what_if_row")
def make_what_if(sign, random):
    return make_slopes(sign, random)[0], {"what_if": ["x=+10%", "z=-2"]}


@register_generator("what_if", "what_if_row")
def make_rate_what_if(sign, random):
    return make_rate_by_number(sign, random)[0], {"what_if": ["x=-10%", "promo=yes"]}


@register_generator("focus", "level_headline")
def make_confounded_focus(sign, random):
    """The recorded gap and the adjusted gap have opposite signs."""
    table, treated = make_predictors(random), random.random(ROW_COUNT) < 0.5
    table = table.assign(promo=np.where(treated, "yes", "no"), x=table.x + 8 * treated)
    return table.assign(y=100 + sign * (2 * table.x - 6 * treated) + 2 * table.y), {"focus": "promo"}
