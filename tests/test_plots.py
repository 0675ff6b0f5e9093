"""Plots show the data correctly, are independent of the user's matplotlib settings, and are available as figures."""

import base64
import io
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import matplotlib.style
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.text import Text
from pytest import approx

from olsreport import analyze
from olsreport.estimation import residuals
from olsreport.report.plots import diagnostics
from olsreport.report.plots.canvas import Plot
from olsreport.report.plots.chart import Chart
from olsreport.report.plots.scales import get_visible_ticks, set_date_scale, set_numeric_scale
from olsreport.report.plots.style import BLUE, GREEN, ORANGE

USER_RC_PARAMS = {
    "text.usetex": True,
    "savefig.bbox": "tight",
    "savefig.transparent": True,
    "savefig.dpi": 30,
    "figure.facecolor": "black",
    "figure.constrained_layout.use": True,
    "font.size": 30,
    "svg.fonttype": "path",
    "timezone": "Asia/Tokyo",
    "xtick.minor.visible": True,
}


def make_table(row_count=80):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(10, 50, (row_count, 2)), columns=["ads", "price"])
    return table.assign(sales=300 + 6 * table.ads - 3 * table.price + rng.normal(0, 8, row_count))


def make_trending_series():
    table = make_table(60).assign(date=pd.date_range("2023-01-02", periods=60, freq="7D"))
    return table.assign(sales=table.sales + 15 * np.arange(60))


def make_binary_table():
    table = make_table(400)
    return table.assign(sales=(table.sales + np.random.default_rng(1).logistic(0, 40, 400) > 390) * 1)


def make_long_label_table():
    table = make_table(300).set_axis(["_$ads$ " + "spent " * 20, "W" * 60, "sales"], axis=1)
    codes = np.arange(300) % 3
    table.insert(0, "_$shop$", np.array(["_a $1$", "b " * 40, "M" * 40])[codes])
    return table.assign(sales=1e6 * (table.sales + 8 * codes * table.iloc[:, 1]))


def render_images(analysis):
    return {name: (plot.svg, plot.png) for name, plot in analysis._report.plots.items()}


def render_png(figure):
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def extract_svg_texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def save_and_read_pngs(analysis, directory):
    analysis.save(directory / "report.md")
    return {path.stem.removeprefix("report-"): imread(path) for path in directory.glob("*.png")}


def find_pixels(image, color):
    """Return the x and y, from the bottom left, of the pixels that have the hue of `color` at any opacity."""
    inverted, expected = 1 - image[..., :3], 1 - np.array(to_rgb(color))
    norms = np.linalg.norm(inverted, axis=2)
    rows, columns = np.nonzero((norms > 0.25) & (inverted @ expected > 0.995 * norms * np.linalg.norm(expected)))
    return columns, len(image) - rows


def compute_pixel_correlation(image, color):
    return np.corrcoef(*find_pixels(image, color))[0, 1]


def assert_labels_fit(figure):
    hidden_ticks = {
        tick.label1
        for axis in (figure.axes[0].xaxis, figure.axes[0].yaxis)
        for tick in axis.majorTicks
        if tick.get_loc() not in get_visible_ticks(axis)[0]
    }
    texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
    boxes = [(text.get_text(), text.get_window_extent()) for text in texts if text not in hidden_ticks]
    for label, box in boxes:
        assert all(figure.bbox.contains(*corner) for corner in box.corners()), label
    for (first_label, first_box), (second_label, second_box) in combinations(boxes, 2):
        assert not first_box.padded(-1).overlaps(second_box.padded(-1)), (first_label, second_label)


@pytest.fixture(scope="module")
def analyses():
    return {
        "table": analyze(make_table()),
        "series": analyze(make_trending_series(), target="sales", ahead=8),
        "binary": analyze(make_binary_table()),
        "large": analyze(make_table(2000)),
        "long_labels": analyze(make_long_label_table()),
    }


@pytest.fixture(scope="module")
def images(analyses, tmp_path_factory):
    return {kind: save_and_read_pngs(analysis, tmp_path_factory.mktemp(kind)) for kind, analysis in analyses.items()}


def test_every_plot_has_colored_content_on_an_opaque_white_background(images):
    for kind, images_by_name in images.items():
        assert len(images_by_name) >= 6
        for name, image in images_by_name.items():
            assert np.count_nonzero(np.ptp(image[..., :3], axis=2) > 0.2) > 500, (kind, name)
            assert image.shape[1] == 720 and (image[0, -1] == 1).all() and (image[..., 3] == 1).all()


@pytest.mark.parametrize(("kind", "color"), [("table", BLUE), ("table", ORANGE), ("large", BLUE), ("binary", ORANGE)])
def test_plotted_slope_has_the_sign_of_the_effect(images, kind, color):
    assert compute_pixel_correlation(images[kind]["column-1"], color) > 0.6
    assert compute_pixel_correlation(images[kind]["column-1-adjusted"], color) > 0.8
    assert compute_pixel_correlation(images[kind]["column-2-adjusted"], color) < -0.8


def test_effect_bars_are_signed_proportional_and_sorted_by_size(images):
    x, y = find_pixels(images["table"]["effects"], BLUE)
    positive_bar, negative_bar = x[y > y.mean()], x[y < y.mean()]
    assert positive_bar.min() == approx(negative_bar.max(), abs=6)
    assert np.ptp(positive_bar) / np.ptp(negative_bar) == approx(2, rel=0.2)


def test_time_plot_shows_the_trend_and_then_the_forecast(images):
    image = images["series"]["time"][100:]  # below the legend
    assert compute_pixel_correlation(image, BLUE) > 0.8
    assert np.median(find_pixels(image, GREEN)[0]) > np.quantile(find_pixels(image, BLUE)[0], 0.99)


def test_svg_marker_positions_match_the_tick_labels():
    table = make_table(30)[["ads", "sales"]]
    analyze(table).save("report.html")
    element = re.search(r'<img[^>]*alt="Plot of sales against ads\."[^>]*>', Path("report.html").read_text("utf-8"))[0]
    svg = ElementTree.fromstring(base64.b64decode(re.search(r"base64,([^\"]+)", element)[1]))
    labels = [node for node in svg.findall(".//{*}text") if node.text.isdigit()]
    [path] = [node for node in svg.findall(".//{*}path") if BLUE in node.get("style", "")]
    markers = np.array(re.findall(r"M (\S+) (\S+)", path.get("d")), float)
    for index, (axis, values) in enumerate([("x", table.ads), ("y", table.sales)]):
        ticks = [(float(node.get(axis)), int(node.text)) for node in labels if (int(node.text) > 100) == (axis == "y")]
        scale = np.polyfit(*np.transpose(ticks), 1)
        assert (scale[0] > 0) == (axis == "x")  # SVG y coordinates increase downward
        assert np.polyval(scale, markers[:, index]) == approx(list(values), abs=0.03 * np.ptp(values))


def test_svg_size_of_a_large_scatter_plot_is_bounded():
    def draw(chart):
        x, y = np.random.default_rng(0).normal(size=(2, 20_000))
        set_numeric_scale(chart.axes.xaxis, x)
        set_numeric_scale(chart.axes.yaxis, y)
        chart.apply_layout("x", "y")
        chart.add_scatter(x, y)

    assert len(Plot("", "", draw).svg) < 45_000


def test_labels_are_neither_clipped_nor_overlapping(analyses):
    for analysis in analyses.values():
        for figure in analysis.figures.values():
            assert_labels_fit(figure)


@pytest.mark.parametrize("day_count", [0, 0.05, 1.9, 2.5, 6, 9, 20, 56, 59, 130, 680, 1500, 40_000, 2_910_000])
def test_date_labels_fit_for_any_range(day_count):
    def draw(chart):
        set_date_scale(chart.axes.xaxis, np.array([19_750, 19_750 + day_count], float))
        set_numeric_scale(chart.axes.yaxis, np.array([1e6, 1e6 + 9]))
        chart.apply_layout("date", "sales")

    figure = Plot("", "", draw).create_figure()
    assert len(get_visible_ticks(figure.axes[0].xaxis)[1]) >= 2
    assert_labels_fit(figure)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([0, 3e6], {}, ["0", "1M", "2M", "3M"]),
        ([2019, 2022], {}, ["2019", "2020", "2021", "2022"]),
        ([-0.1, 0.2], {"percent": True}, ["-10%", "0%", "10%", "20%"]),
        ([10, 1e4], {"log": True}, ["10", "100", "1k", "10k"]),
    ],
)
def test_numeric_tick_labels(values, options, expected):
    axis = Chart(use_placeholders=False).axes.xaxis
    set_numeric_scale(axis, np.array(values), **options)
    assert get_visible_ticks(axis)[1] == expected


def test_user_labels_are_not_parsed_as_mathtext_or_omitted_from_legends():
    def draw(chart):
        chart.set_row_labels(["$row$"])
        chart.apply_layout("$x$", r"$\y$", has_legend=True)
        chart.add_legend([("_first", BLUE), ("$second$", ORANGE)], "$title$")
        chart.add_row_text(100, 0, "$text$")

    expected = {"$row$", "$x$", r"$\y$", "_first", "$second$", "$title$", "$text$"}
    assert set(extract_svg_texts(Plot("", "", draw).svg)) >= expected


def test_quantile_plot_constants_match_the_estimator():
    assert diagnostics.EXTREME_RESIDUAL_COUNT <= residuals.MAX_EXTREME_ROWS
    assert diagnostics.LEVERAGE_ONE_THRESHOLD == residuals.LEVERAGE_ONE_THRESHOLD


def test_user_rc_params_are_ignored_and_preserved_across_threads(analyses):
    analysis = analyze(make_trending_series(), target="sales", ahead=8)
    with (
        matplotlib.style.context("dark_background"),
        matplotlib.rc_context(USER_RC_PARAMS),
        ThreadPoolExecutor(2) as executor,
    ):
        rc_params, environment = dict(matplotlib.rcParams.copy()), dict(os.environ)
        list(executor.map(lambda plot: plot.svg, analysis._report.plots.values()))
        actual, figure = render_images(analysis), analysis.figures["time"]
        assert dict(matplotlib.rcParams.copy()) == rc_params and dict(os.environ) == environment
    assert actual == render_images(analyses["series"])
    assert render_png(figure) == render_png(analyses["series"].figures["time"])


@pytest.mark.parametrize("backend", ["module://matplotlib_inline.backend_inline", "module://missing", "invalid"])
def test_command_ignores_matplotlibrc_and_mplbackend(run_cli, backend):
    make_trending_series().to_csv("data.csv", index=False)
    arguments = ["data.csv", "--target", "sales", "--cross-check", "off", "-o"]
    assert run_cli(*arguments, "expected.html")[0] == 0
    Path("matplotlibrc").write_text("".join(f"{name}: {value}\n" for name, value in USER_RC_PARAMS.items()))
    environment = os.environ | {"MPLBACKEND": backend}
    process = subprocess.run(
        [sys.executable, "-m", "olsreport", *arguments, "actual.html"], env=environment, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
    actual, expected = (
        re.findall("<img.*", Path(f"{name}.html").read_text("utf-8")) for name in ("actual", "expected")
    )
    assert actual == expected and len(actual) >= 6


@pytest.mark.parametrize(("backend", "expected_backend"), [("pdf", "pdf"), ("invalid", None)])
def test_first_import_of_matplotlib_preserves_user_settings(backend, expected_backend):
    make_trending_series().to_csv("data.csv", index=False)
    Path("matplotlibrc").write_text("font.size: 30\ndate.epoch: 0000-12-31T00:00:00\n")
    script = f"""
import os, sys, olsreport
figure = olsreport.analyze("data.csv", target="sales", cross_check="off").figures["time"]
import matplotlib
assert os.environ["MPLBACKEND"] == {backend!r} and "matplotlib.pyplot" not in sys.modules
assert matplotlib.get_backend(auto_select=False) == {expected_backend!r} and matplotlib.rcParams["font.size"] == 30
assert "Jan 2024" in [label.get_text() for label in figure.axes[0].get_xticklabels()]
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"MPLBACKEND": backend}, check=True)


def test_figures_is_a_read_only_mapping_that_creates_each_figure_on_first_access(monkeypatch):
    analysis, created_plots, create_figure = analyze(make_table()), [], Plot.create_figure
    monkeypatch.setattr(Plot, "create_figure", lambda plot: created_plots.append(plot) or create_figure(plot))
    assert {"effects", "column-1"} <= set(analysis.figures) and len(analysis.figures) == len(analysis._report.plots)
    assert "effects" in analysis.figures and "time" not in analysis.figures and not created_plots
    assert isinstance(analysis.figures["effects"], Figure)
    assert analysis.figures["effects"] is analysis.figures["effects"] and len(created_plots) == 1
    with pytest.raises(KeyError):
        analysis.figures["time"]
    with pytest.raises(TypeError):
        analysis.figures["effects"] = Figure()


def test_modifying_a_figure_does_not_change_the_report(analyses):
    analysis = analyze(make_table())
    figure = analysis.figures["column-1"]
    original = render_png(figure)
    assert original == render_png(pickle.loads(pickle.dumps(figure)))
    figure.axes[0].set(xlabel="advertising", xlim=(0, 100))
    figure.axes[0].lines[0].get_xdata()[:] = 0
    assert render_png(figure) != original
    assert render_images(analysis) == render_images(analyses["table"])
    assert "column-1" in pickle.loads(pickle.dumps(analysis)).figures
