"""Horizontal bar charts of effects, scenarios and feature importances."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from olsreport.formatting import format_percent, join_list, sanitize_text, truncate_text
from olsreport.markup import strip_markup
from olsreport.report.messages.effects import (
    format_change_cells,
    has_divergent_conditional_effects,
    has_informative_estimate,
    is_reported_under_partner,
)
from olsreport.report.plots.canvas import Plot
from olsreport.report.plots.chart import Chart
from olsreport.report.plots.labels import estimate_text_width
from olsreport.report.plots.scales import set_numeric_scale
from olsreport.report.plots.style import BLUE, DARK_GRAY, GRAY, LIGHT_GRAY, ROW_HEIGHT, WIDTH
from olsreport.results.effects import Contrast
from olsreport.results.features import SIGNIFICANT_VERDICTS, Feature
from olsreport.results.formatter import Formatter, format_slice_condition

MAX_BARS, MAX_EFFECT_BARS = 12, 6
LABELED_ROW_HEIGHT = 31
MAX_BOUND_RATIO = 1.6  # to the largest estimate, so that one wide interval does not compress the other bars


class ContrastBar(NamedTuple):
    label: str
    contrast: Contrast
    is_highlighted: bool = True


def create_overview_plots(formatter: Formatter) -> dict[str, Plot]:
    result, plots = formatter.result, {}
    if result.selected_model.is_perfect_fit:
        return {}
    caption = "Thin lines show the likely range."
    if len(bars := list(_generate_effect_bars(formatter))[:MAX_EFFECT_BARS]) > 1:
        color_key = "" if all(bar.is_highlighted for bar in bars) else " Grey is no clear link."
        plots["effects"] = _create_contrast_plot(formatter, bars, caption + color_key)
    if focus := result.focus:
        bars = [ContrastBar("As recorded", focus.raw, False), ContrastBar("Like for like", focus.adjusted)]
        plots["focus"] = _create_contrast_plot(formatter, bars, caption)
    if bars := [
        ContrastBar(sanitize_text(scenario.text), scenario.contrast) for scenario in result.scenarios[:MAX_BARS]
    ]:
        plots["what-if"] = _create_contrast_plot(formatter, bars, caption)
    if len(features := result.ranked_features[:MAX_BARS]) > 1:
        summary = join_list(f"{truncate_text(f.name)} {format_percent(f.importance)}" for f in features[:3])
        plots["shares"] = Plot(
            f"Bar chart of each column's share of the variation in {strip_markup(formatter.axis_label)}: {summary}.",
            "How much of the variation each column explains. Columns that move together split the credit.",
            partial(_draw_importances, features),
        )
    return plots


def _generate_effect_bars(formatter: Formatter) -> Iterator[ContrastBar]:
    for feature in formatter.result.ranked_features:
        if feature.untestable_reason:
            continue
        name, change = formatter.truncate_feature_name(feature.name, 30), format_change_cells(formatter, feature)[0]
        label, is_linked = f"{sanitize_text(name)}: {sanitize_text(change)}", feature.verdict in SIGNIFICANT_VERDICTS
        if (
            is_linked
            and has_divergent_conditional_effects(feature.effect)
            and not is_reported_under_partner(formatter, feature)
        ):
            for data_slice, effect in feature.effect.conditional_effects:
                yield ContrastBar(f"{label}, if {sanitize_text(format_slice_condition(data_slice))}", effect.contrast)
        elif has_informative_estimate(formatter, feature):
            yield ContrastBar(label, feature.effect.contrast, is_linked)


def _create_contrast_plot(formatter: Formatter, bars: Sequence[ContrastBar], caption: str) -> Plot:
    summary = join_list(
        (f"{bar.label}, {sanitize_text(formatter.format_signed(bar.contrast.amount))}" for bar in bars), 3
    )
    alt = f"Bar chart of the change in {sanitize_text(formatter.axis_label)}. {summary}."
    return Plot(alt, caption, partial(_draw_contrasts, formatter, bars))


def _draw_contrasts(formatter: Formatter, bars: Sequence[ContrastBar], chart: Chart) -> None:
    """Draw each label above its bar, where it can use the figure's full width."""
    axes, rows = chart.axes, np.arange(len(bars)) + 0.17
    values = np.array([[bar.contrast.amount, bar.contrast.low, bar.contrast.high] for bar in bars]).T
    max_bound = MAX_BOUND_RATIO * np.nanmax(np.abs(np.append(values[0], 0))) or np.inf
    set_numeric_scale(axes.xaxis, np.append(values.clip(-max_bound, max_bound), 0), percent=formatter.is_rate)
    axes.set(yticks=[], ylim=(len(bars) - 0.4, -0.6))
    height = 50 + LABELED_ROW_HEIGHT * len(bars)
    chart.apply_layout(f"change in {strip_markup(formatter.axis_label)}", "", height=height, right_margin=10)
    colors = [BLUE if bar.is_highlighted else LIGHT_GRAY for bar in bars]
    axes.barh(rows, np.nan_to_num(values[0], posinf=0, neginf=0), height=0.33, color=colors)
    axes.vlines(np.zeros(len(bars)), rows - 0.22, rows + 0.22, GRAY, linewidth=1)
    lower, upper = values[1:].clip(*axes.get_xlim())
    axes.hlines(rows, lower, upper, DARK_GRAY, linewidth=1.3)
    for row, bar in zip(rows - 0.44, bars, strict=True):
        amount = sanitize_text(formatter.format_signed(bar.contrast.amount))
        chart.add_row_text(8, row, chart.fit_label(bar.label, WIDTH - 26 - estimate_text_width(amount)))
        chart.add_row_text(WIDTH - 8, row, amount, ha="right", color=DARK_GRAY if bar.is_highlighted else GRAY)


def _draw_importances(features: Sequence[Feature], chart: Chart) -> None:
    importances = np.nan_to_num([feature.importance for feature in features])
    set_numeric_scale(chart.axes.xaxis, np.append(importances, 0), percent=True)
    chart.set_row_labels([feature.name for feature in features])
    height, labels = 54 + ROW_HEIGHT * len(features), [format_percent(importance) for importance in importances]
    right_margin = max(46, estimate_text_width(labels[importances.argmax()]))
    chart.apply_layout("share of the variation explained", "", height=height, right_margin=right_margin)
    colors = [BLUE if feature.verdict in SIGNIFICANT_VERDICTS else LIGHT_GRAY for feature in features]
    bars = chart.axes.barh(range(len(features)), importances, height=0.57, color=colors)
    chart.axes.bar_label(bars, labels, padding=4, color=GRAY)
