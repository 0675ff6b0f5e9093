"""A plot, and its rendering on matplotlib's SVG and Agg canvases."""

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator
from matplotlib.transforms import IdentityTransform

from olsreport.formatting import truncate_text
from olsreport.report.plots.chart import Chart
from olsreport.report.plots.labels import find_font_families
from olsreport.report.plots.scales import get_visible_ticks
from olsreport.report.plots.style import POINTS_PER_INCH, use_report_style


@dataclass(frozen=True)
class Plot:
    alt: str
    caption: str
    draw: Callable[[Chart], None]

    @cached_property
    @use_report_style()
    def svg(self) -> bytes:
        self.draw(chart := Chart(use_placeholders=False))
        chart.figure.set_dpi(POINTS_PER_INCH)
        for axis in (chart.axes.xaxis, chart.axes.yaxis):
            # Locators also return ticks beyond the limits, and creating ticks is a third of the time to draw.
            axis.set_major_locator(FixedLocator(get_visible_ticks(axis)[0].tolist()))
        for line in chart.axes.lines:
            _compact_line(line)
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        chart.figure.savefig(buffer := io.BytesIO(), format="svg", metadata=metadata)
        return buffer.getvalue()

    @cached_property
    @use_report_style()
    def png(self) -> tuple[bytes, str]:
        """The image, and the caption followed by the key to any placeholder labels."""
        chart, buffer = self._draw_with_installed_fonts(use_placeholders=True), io.BytesIO()
        chart.figure.savefig(buffer, format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 3})
        key = "".join(f" {placeholder} is {truncate_text(text)}." for text, placeholder in chart.placeholders.items())
        return buffer.getvalue(), self.caption + key

    @use_report_style()
    def create_figure(self) -> Figure:
        """Return a new figure, which shares no state with `svg` and `png`."""
        figure = self._draw_with_installed_fonts(use_placeholders=False).figure
        figure.draw_without_rendering()  # ticks are created on the first draw, from the rcParams at that time
        return figure

    def _draw_with_installed_fonts(self, use_placeholders: bool) -> Chart:
        matplotlib.rcParams["font.family"] = find_font_families()
        self.draw(chart := Chart(use_placeholders))
        return chart


class FigureMapping(Mapping[str, Figure]):
    """A read-only mapping from plot name to figure. Each figure is created on first access, and then cached."""

    def __init__(self, plots: Mapping[str, Plot]) -> None:
        self._plots = plots
        self._figures: dict[str, Figure] = {}

    def __getitem__(self, name: str) -> Figure:
        if name not in self._figures:
            self._figures[name] = self._plots[name].create_figure()
        return self._figures[name]

    def __contains__(self, name: object) -> bool:
        return name in self._plots

    def __iter__(self) -> Iterator[str]:
        return iter(self._plots)

    def __len__(self) -> int:
        return len(self._plots)

    def __repr__(self) -> str:
        return f"<figures: {', '.join(self)}>"


def _compact_line(line: Line2D) -> None:
    """Reduce the SVG size of `line`: round its coordinates to 0.1 point, and replace its markers with one path."""
    points = line.get_transform().transform(line.get_xydata()).round(1)
    if line.get_marker() == "o":
        # A very short segment with round caps looks the same as a marker, in a quarter of the bytes.
        points = (points[:, None] + [[0, 0], [0.1, 0], [np.nan, np.nan]]).reshape(-1, 2)
        line.set(marker="", linestyle="-", linewidth=line.get_markersize())
    line.set(data=points.T, transform=IdentityTransform())
