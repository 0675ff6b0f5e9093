"""Two plots for each leading feature: the recorded values, and the partial residuals with the fitted curve."""

from functools import partial

import numpy as np
from matplotlib.axis import Axis

from olsreport.formatting import sanitize_text, truncate_text
from olsreport.markup import strip_markup
from olsreport.report.messages.effects import describe_effect, has_reportable_effect
from olsreport.report.plots.canvas import Plot
from olsreport.report.plots.chart import Chart
from olsreport.report.plots.scales import get_epoch_offset, is_skewed, set_date_scale, set_numeric_scale
from olsreport.report.plots.style import CURVE_COLORS, ORANGE, ROW_HEIGHT
from olsreport.results.features import Feature
from olsreport.results.formatter import Formatter, format_slice_values
from olsreport.results.plot_data import PartialResidualData

BIN_COUNT = 10
MIN_ROWS_PER_BIN = 5  # with fewer, a line through the bin means follows the noise
JITTER_SEED, MAX_JITTER = 0, 0.27


def compute_bin_means(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted means of `x` and `y` by decile of `x`, or by value if `x` has few distinct values."""
    edges = np.unique(x)
    edges = edges if len(edges) <= 2 * BIN_COUNT else np.unique(np.quantile(x, np.linspace(0, 1, BIN_COUNT + 1)[1:]))
    bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    totals = np.bincount(bins, weights)
    return np.bincount(bins, weights * x) / totals, np.bincount(bins, weights * y) / totals


def create_column_plots(formatter: Formatter) -> dict[str, Plot]:
    result, target, plots = formatter.result, strip_markup(formatter.axis_label), {}
    features = {feature.name: feature for feature in result.features}
    for number, data in enumerate(result.plot_data.columns, 1):
        feature, alt = features[data.name], f"Plot of {target} against {truncate_text(data.name)}"
        draw = partial(_draw_categorical if data.labels else _draw_numeric, formatter, feature, data)
        means = "each group's average" if data.labels else "the average along the way"
        caption = f"As recorded, with {means}."
        if data.level_count > len(data.labels):
            caption += f" {len(data.labels)} of {data.level_count:,} groups are shown."
        plots[f"column-{number}"] = Plot(f"{alt}.", caption, partial(draw, is_adjusted=False))
        if not result.selected_model.is_perfect_fit and np.isfinite(data.curves[0].mean_and_bounds[0]).all():
            effect = f" {strip_markup(describe_effect(formatter, feature))}" if has_reportable_effect(feature) else ""
            interval = "bars show" if data.labels else "band shows"
            plots[f"column-{number}-adjusted"] = Plot(
                f"{alt}, with the other columns held equal.{effect}",
                f"With the other columns held equal. The {interval} the likely range.",
                partial(draw, is_adjusted=True),
            )
    return plots


def _has_scatter(formatter: Formatter) -> bool:
    return not (formatter.result.selected_model.is_discrete or formatter.is_rate)


def _format_target_label(formatter: Formatter, is_adjusted: bool) -> str:
    return strip_markup(formatter.axis_label) + ", other things equal" * is_adjusted


def _set_target_scale(
    formatter: Formatter, axis: Axis, observations: np.ndarray, estimates: np.ndarray, max_intervals: int
) -> None:
    """Fit `axis` to `observations`, and to `estimates` only so far that a wide interval does not compress them."""
    finite = observations[np.isfinite(observations)]
    log = is_skewed(formatter.result.plot_data.actual) and not formatter.is_rate
    if len(finite):
        margin = np.ptp(finite) / 3
        estimates = estimates.clip(finite.min() / 2 if log else finite.min() - margin, finite.max() + margin)
    values = np.append(finite, estimates)
    log = log and bool(np.nanmin(values) > 0)
    set_numeric_scale(axis, values, log=log, percent=formatter.is_rate, max_intervals=max_intervals)


def _sort_levels(feature: Feature, data: PartialResidualData) -> np.ndarray:
    """Return the indices that sort ordinal and numeric levels by value, and nominal levels by descending effect."""
    column, [curve] = feature.column, data.curves
    if column.levels.scores:
        return np.argsort(np.array(column.levels.scores)[curve.grid.astype(int)], kind="stable")
    is_nominal = column.kind == "category" and not (column.levels.values and len(curve.grid) == data.level_count)
    return np.argsort(-curve.mean_and_bounds[0] if is_nominal else curve.grid, kind="stable")


def _draw_categorical(
    formatter: Formatter, feature: Feature, data: PartialResidualData, chart: Chart, *, is_adjusted: bool
) -> None:
    plot_data, [curve], codes = formatter.result.plot_data, data.curves, data.x
    y, order = data.partial_residuals if is_adjusted else plot_data.actual, _sort_levels(feature, data)
    is_plotted, rows = np.isin(codes, curve.grid) & _has_scatter(formatter), np.argsort(order)
    if is_adjusted:
        estimates = curve.mean_and_bounds
    else:
        weights = (codes[: plot_data.sample_count] == curve.grid[:, None]) * plot_data.sample_weights
        estimates = (weights @ y[: plot_data.sample_count] / weights.sum(axis=1))[None]
    _set_target_scale(formatter, chart.axes.xaxis, y[is_plotted], estimates, max_intervals=4)
    chart.set_row_labels([data.labels[index] for index in order])
    height = max(72 + ROW_HEIGHT * len(rows), 170)
    chart.apply_layout(_format_target_label(formatter, is_adjusted), feature.column.name, height=height)
    jitter = np.random.default_rng(JITTER_SEED).uniform(-MAX_JITTER, MAX_JITTER, is_plotted.sum())
    chart.add_scatter(y[is_plotted], rows[np.searchsorted(curve.grid, codes[is_plotted])] + jitter)
    if is_adjusted:
        lower, upper = estimates[1:].clip(*chart.axes.get_xlim())
        chart.axes.hlines(rows, lower, upper, ORANGE, capstyle="round", zorder=2)
    chart.add_markers(estimates[0], rows, "white", 11)
    chart.add_markers(estimates[0], rows, ORANGE, 8)


def _draw_numeric(
    formatter: Formatter, feature: Feature, data: PartialResidualData, chart: Chart, *, is_adjusted: bool
) -> None:
    plot_data, axes, has_scatter = formatter.result.plot_data, chart.axes, _has_scatter(formatter)
    x_offset = get_epoch_offset() if feature.column.is_date else 0
    x, y = data.x + x_offset, data.partial_residuals if is_adjusted else plot_data.actual
    x_means, y_means = compute_bin_means(
        x[: plot_data.sample_count], plot_data.actual[: plot_data.sample_count], plot_data.sample_weights
    )
    slices = [curve.row_slice for curve in data.curves if curve.row_slice and is_adjusted]
    if feature.column.is_date:
        set_date_scale(axes.xaxis, x)
    else:
        set_numeric_scale(axes.xaxis, x, log=is_skewed(x))
    estimates = np.hstack([curve.mean_and_bounds for curve in data.curves]) if is_adjusted else y_means
    _set_target_scale(formatter, axes.yaxis, y if has_scatter else y[:0], estimates, max_intervals=5)
    chart.apply_layout(feature.column.name, _format_target_label(formatter, is_adjusted), has_legend=bool(slices))
    if has_scatter:
        chart.add_scatter(x, y)
    if is_adjusted:
        for curve, color in zip(data.curves, CURVE_COLORS, strict=False):
            grid, (lower, upper) = curve.grid + x_offset, curve.mean_and_bounds[1:].clip(*axes.get_ylim())
            axes.fill_between(grid, lower, upper, color=color, alpha=0.2, linewidth=0)
            axes.plot(grid, curve.mean_and_bounds[0], color=color)
    elif not has_scatter:
        axes.plot(x_means, y_means, color=ORANGE)
        chart.add_markers(x_means, y_means, ORANGE, 6)
    elif len(x) >= MIN_ROWS_PER_BIN * BIN_COUNT:
        axes.plot(x_means, y_means, color=ORANGE)
    if slices:
        labels = [sanitize_text(format_slice_values(data_slice)) for data_slice in slices]
        chart.add_legend(list(zip(labels, CURVE_COLORS, strict=False)), f"{slices[0].column.name}:")
