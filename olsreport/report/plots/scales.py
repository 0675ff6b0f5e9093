"""Limits, tick locators and tick formatters for linear, logarithmic and date axes."""

from datetime import UTC
from functools import partial

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axis import Axis, XAxis

from olsreport.formatting import format_number

# Values are skewed if max / min exceeds the ratio and the median lies below this fraction of the range.
MIN_SKEWED_RATIO, MAX_SKEWED_MEDIAN_FRACTION = 15, 0.22
MARGIN_FRACTION = 0.04
MAX_SUBDIVIDED_DECADES = 2.2  # up to this range, a logarithmic axis also has ticks at 2 and 5
TICK_SUFFIXES = ((1e9, "bn"), (1e6, "M"), (1e3, "k"))
# For ticks at years, months, days, hours, minutes and seconds, and for those among them that start a larger unit.
DATE_FORMATS = ["%Y", "%b %Y", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
ZERO_DATE_FORMATS = ["%Y", "%b %Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"]
DATE_LIMITS = np.array(["0001-01-02", "9999-12-31"], "datetime64[D]")  # matplotlib supports no other years


def is_skewed(values: np.ndarray) -> bool:
    """Return whether `values` are positive and right-skewed enough for a logarithmic scale."""
    finite = values[np.isfinite(values)]
    low, median, high = np.quantile(finite, [0, 0.5, 1]) if len(finite) else (0, 0, 0)
    return bool(0 < MIN_SKEWED_RATIO * low < high and median - low < MAX_SKEWED_MEDIAN_FRACTION * (high - low))


def set_numeric_scale(
    axis: Axis, values: np.ndarray, *, log: bool = False, percent: bool = False, max_intervals: int = 4
) -> None:
    """Fit `axis` to `values`. With `percent`, a linear axis labels 0.1 as 10%."""
    axis_name = "x" if isinstance(axis, XAxis) else "y"
    limits = _compute_limits(np.log10(values) if log else values)
    if log:
        axis.axes.set(**{f"{axis_name}scale": "log"})
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if np.ptp(limits) < MAX_SUBDIVIDED_DECADES else (1,)))
        axis.set_major_formatter(ticker.FuncFormatter(_format_log_tick))
        axis.set_minor_locator(ticker.NullLocator())
    else:
        axis.set_major_locator(ticker.MaxNLocator(max_intervals, steps=[1, 2, 5, 10], min_n_ticks=3))
        # Steps are rounded up to 1, 2, 5 or 10, so one of more than 500 becomes 1,000.
        format_tick = partial(_format_linear_tick, 2 * np.ptp(limits) / max_intervals, percent)
        axis.set_major_formatter(ticker.FuncFormatter(format_tick))
    axis.axes.set(**{f"{axis_name}lim": 10**limits if log else limits})


def set_date_scale(axis: Axis, date_numbers: np.ndarray) -> None:
    """Fit the x `axis` to `date_numbers`, which are days since matplotlib's epoch."""
    limits = _compute_limits(date_numbers).clip(*dates.date2num(DATE_LIMITS))
    # Ticks on multiples of the day of the month would put the 31st beside the 1st.
    has_daily_ticks = 2 <= np.ptp(limits) < 62
    locator = dates.AutoDateLocator(UTC, minticks=2, maxticks=5, interval_multiples=not has_daily_ticks)
    axis.axis_date(UTC)
    axis.set_major_locator(locator)
    axis.set_major_formatter(
        dates.ConciseDateFormatter(locator, UTC, DATE_FORMATS, zero_formats=ZERO_DATE_FORMATS, show_offset=False)
    )
    axis.axes.set_xlim(*limits)


def get_epoch_offset() -> float:
    """Return the days from matplotlib's epoch, which the user can configure, to ours, 1970-01-01."""
    return float(dates.date2num(np.datetime64(0, "D")))


def get_visible_ticks(axis: Axis) -> tuple[np.ndarray, list[str]]:
    """Return the locations and labels of the major ticks within the limits of `axis`."""
    locations, (low, high) = np.asarray(axis.get_majorticklocs()), sorted(axis.get_view_interval())
    locations = locations[(locations >= low) & (locations <= high)]
    return locations, axis.get_major_formatter().format_ticks(locations.tolist())


def _compute_limits(values: np.ndarray) -> np.ndarray:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
    margin = MARGIN_FRACTION * (high - low) if high - low > 1e-12 * abs(high) else abs(high) / 10 or 1
    return np.array([low - margin, high + margin], float)


def _format_linear_tick(step: float, percent: bool, value: float, _position: int | None) -> str:
    return f"{_format_tick(100 * value, 100 * step)}%" if percent else _format_tick(value, step)


def _format_log_tick(value: float, _position: int | None) -> str:
    return _format_tick(value, step=value)


def _format_tick(value: float, step: float) -> str:
    """Format `value` with the largest suffix that does not exceed `step`, the distance between ticks."""
    if abs(value) < step / 1e9:
        return "0"
    divisor, suffix = next(((size, suffix) for size, suffix in TICK_SUFFIXES if size <= step < 1e12), (1, ""))
    text = format_number(value / divisor, 13) + suffix
    return text.replace(",", "") if abs(value) < 1e4 else text
