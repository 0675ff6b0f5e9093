"""The plots' colors, dimensions in points, and rcParams."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
import numpy as np

# Okabe and Ito's blue, vermilion and green, which are distinguishable under every kind of color blindness.
BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#009e73"
DARK_GRAY, GRAY, LIGHT_GRAY = "#1f2933", "#66717d", "#a9b3bd"
CURVE_COLORS = (ORANGE, GREEN, "#7b3294", DARK_GRAY)
DENSITY_COLORS = ("#a5cce4", "#6aadd3", "#2f8bc1", "#0565a0", "#033f66")

WIDTH, HEIGHT, ROW_HEIGHT, FONT_SIZE = 360, 250, 21, 11
POINTS_PER_INCH, RASTER_DPI = 72, 144

RC_PARAMS = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.labelcolor": DARK_GRAY,
    "axes.titley": 1,  # automatic placement measures every tick label on each draw
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": FONT_SIZE,
    "grid.color": "#e4e8ec",
    "legend.borderaxespad": 0,
    "legend.borderpad": 0,
    "legend.columnspacing": 0.8,
    "legend.frameon": False,
    "legend.handlelength": 0.8,
    "legend.handletextpad": 0.45,
    "legend.labelcolor": GRAY,
    "lines.dash_capstyle": "round",
    "lines.linewidth": 2,
    "lines.markeredgewidth": 0,
    "lines.solid_capstyle": "round",
    "path.simplify": False,
    "path.snap": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "olsreport",
    "text.color": DARK_GRAY,
    "xtick.bottom": False,
    "xtick.color": GRAY,
    "xtick.major.pad": 7,
    "xtick.major.size": 0,
    "ytick.color": GRAY,
    "ytick.left": False,
    "ytick.major.pad": 5,
    "ytick.major.size": 0,
}

# rcParams are process-wide: without the lock, one thread could restore another's temporary values.
_rc_params_lock = threading.RLock()


@contextmanager
def use_report_style() -> Iterator[None]:
    """Replace the user's rcParams with matplotlib's defaults and `RC_PARAMS` for the duration of the context."""
    with (
        _rc_params_lock,
        matplotlib.style.context(RC_PARAMS, after_reset=True),
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        # The SVG viewer supplies the missing glyphs.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield
