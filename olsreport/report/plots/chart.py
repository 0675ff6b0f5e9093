"""A figure with one Axes, laid out from estimated label widths: a layout engine would double the time to draw it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import blended_transform_factory
from numpy.typing import ArrayLike

from olsreport.formatting import sanitize_text, truncate_distinctly
from olsreport.report.document import MAX_UNBINNED_POINTS
from olsreport.report.plots.labels import estimate_text_width, has_all_glyphs, truncate_to_width
from olsreport.report.plots.scales import get_visible_ticks
from olsreport.report.plots.style import (
    BLUE,
    DARK_GRAY,
    DENSITY_COLORS,
    HEIGHT,
    POINTS_PER_INCH,
    RASTER_DPI,
    WIDTH,
)

MAX_ROW_LABEL_WIDTH, MIN_TICK_LABEL_SPACING = 130, 6
LEGEND_HEIGHT, LEGEND_HANDLE_WIDTH = 14, 23  # the width includes the padding on both sides


class Chart:
    """Set the scales of `axes`, call `apply_layout`, and then draw. All lengths are in points."""

    def __init__(self, use_placeholders: bool) -> None:
        """With `use_placeholders`, a number replaces each label that the installed fonts cannot render."""
        self.figure = Figure(dpi=RASTER_DPI)
        self.axes = self.figure.add_axes((0, 0, 1, 1), frameon=False)
        self.placeholders: dict[str, str] = {}
        self._use_placeholders = use_placeholders

    def fit_label(self, text: str, max_width: float) -> str:
        """Return `text` sanitized and truncated to `max_width`, or its placeholder."""
        text = sanitize_text(text)
        if self._use_placeholders and not has_all_glyphs(text):
            return self.placeholders.setdefault(text, f"[{len(self.placeholders) + 1}]")
        return truncate_to_width(text, max_width)

    def set_row_labels(self, labels: Sequence[str]) -> None:
        """Make the y axis categorical, with `labels` at 0, 1, ... from the top."""
        fitted = truncate_distinctly(labels, lambda label: self.fit_label(label, MAX_ROW_LABEL_WIDTH))
        self.axes.yaxis.grid(False)
        self.axes.set_yticks(range(len(labels)), fitted, color=DARK_GRAY, parse_math=False)
        self.axes.set_ylim(len(labels) - 0.4, -0.6)

    def apply_layout(
        self, x_label: str, y_label: str, *, height: float = HEIGHT, right_margin: float = 18, has_legend: bool = False
    ) -> None:
        """Size the figure and its margins, and label the axes. `y_label` is horizontal, at the top left."""
        axes, (locations, tick_labels) = self.axes, get_visible_ticks(self.axes.xaxis)
        widths = [estimate_text_width(label) for label in tick_labels] or [0]
        y_tick_width = max(map(estimate_text_width, get_visible_ticks(axes.yaxis)[1]), default=0)
        left, right = max(10 + y_tick_width, widths[0] / 2), WIDTH - max(right_margin, widths[-1] / 2)
        bottom, top = 42 if x_label else 24, height - (24 if y_label else 6) - LEGEND_HEIGHT * has_legend
        self.figure.set_size_inches(WIDTH / POINTS_PER_INCH, height / POINTS_PER_INCH)
        axes.set_position((left / WIDTH, bottom / height, (right - left) / WIDTH, (top - bottom) / height))

        spacings = np.diff(self._convert_to_points(locations, np.ones(len(locations)))[:, 0])
        required = np.add(widths[:-1], widths[1:]) / 2 + MIN_TICK_LABEL_SPACING
        if (stride := int(np.ceil(np.max(required / spacings, initial=1)))) > 1:
            axes.set_xticks(locations[::stride])

        x_label, y_label = (self.fit_label(label, WIDTH - 10) for label in (x_label, y_label))
        center = min((left + right) / 2, WIDTH - 3 - estimate_text_width(x_label) / 2)
        axes.set_xlabel(x_label, va="baseline", parse_math=False)
        axes.xaxis.set_label_coords(center / WIDTH, 8 / height, self.figure.transFigure)
        axes.set_ylabel(y_label, rotation=0, ha="left", va="baseline", parse_math=False)
        axes.yaxis.set_label_coords(3 / WIDTH, 1 - 14 / height, self.figure.transFigure)

    def add_legend(self, colors: Sequence[tuple[str, str]], title: str = "") -> None:
        """Add a one-line legend above the axes. `colors` holds each entry's label and color."""
        widths = [estimate_text_width(sanitize_text(label)) + LEGEND_HANDLE_WIDTH for label, _ in colors]
        left, y = 6.0, self.axes.get_position().y1 + 9 / (self.figure.get_figheight() * POINTS_PER_INCH)
        if title := self.fit_label(title, max(WIDTH - 12 - sum(widths), WIDTH / 4)):
            self.figure.text(3 / WIDTH, y, title, va="center", parse_math=False)
            left += estimate_text_width(title) + 3
        handles, available = [], WIDTH - left
        for index, (label, color) in enumerate(colors):
            reserved = sum(min(width, available / (len(colors) - index)) for width in widths[index + 1 :])
            fitted = self.fit_label(label, available - reserved - LEGEND_HANDLE_WIDTH + 6)
            handles.append(Line2D([], [], color=color, linewidth=3, label=fitted))
            available -= estimate_text_width(fitted) + LEGEND_HANDLE_WIDTH
        legend = self.axes.legend(
            handles,
            [str(handle.get_label()) for handle in handles],  # an implicit label that starts with "_" is omitted
            ncols=len(handles),
            loc="center left",
            bbox_to_anchor=(left / WIDTH, y),
            bbox_transform=self.figure.transFigure,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)

    def add_row_text(self, x: float, row: float, text: str, **properties: Any) -> None:
        """Add `text` at `x` points from the figure's left edge, and at the y coordinate `row`."""
        transform = blended_transform_factory(self.figure.transFigure, self.axes.transData)
        self.axes.text(x / WIDTH, row, text, transform=transform, va="center_baseline", parse_math=False, **properties)

    def add_markers(self, x: ArrayLike, y: ArrayLike, color: str, size: float, alpha: float | None = None) -> None:
        self.axes.plot(x, y, "o", color=color, markersize=size, alpha=alpha)

    def add_scatter(self, x: np.ndarray, y: np.ndarray) -> None:
        """Plot every row. Beyond `EXACT_DOTS` rows, plot one marker per occupied grid cell, shaded by its count."""
        if len(x) <= MAX_UNBINNED_POINTS:
            size, alpha = (6, 0.7) if len(x) < 100 else (4, 0.45)
            # In an SVG the markers of one artist are one path, so only those of different artists darken each other.
            layer_count = 1 if len(x) < 50 else 4
            for layer in range(layer_count):
                self.add_markers(x[layer::layer_count], y[layer::layer_count], BLUE, size, alpha)
            return
        cell_size, points = 3 if len(x) < 3000 else 4, self._convert_to_points(x, y)
        cells = np.rint(points[np.isfinite(points).all(axis=1)] / cell_size) @ [1, 1j]
        cells, counts = np.unique(cells, return_counts=True)
        pixels = np.column_stack([cells.real, cells.imag]) * cell_size * RASTER_DPI / POINTS_PER_INCH
        centers = self.axes.transData.inverted().transform(pixels)
        shades = (np.log(counts) / np.log(counts.max(initial=8) + 1) * len(DENSITY_COLORS)).astype(int)
        for shade, color in enumerate(DENSITY_COLORS):
            self.add_markers(centers[shades == shade, 0], centers[shades == shade, 1], color, cell_size + 0.8)

    def _convert_to_points(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.axes.transData.transform(np.column_stack([x, y])) * POINTS_PER_INCH / RASTER_DPI
