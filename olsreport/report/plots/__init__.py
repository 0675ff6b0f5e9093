"""The report's plots, as matplotlib figures. Nothing is drawn until an image or a figure is requested."""

import os
import sys
from contextlib import suppress

# Importing matplotlib raises ValueError if MPLBACKEND is invalid, as Jupyter's is outside the kernel's environment.
# The plots need no backend, so the variable is hidden during the import. A valid one still applies to pyplot.
if "matplotlib" not in sys.modules and (_backend := os.environ.get("MPLBACKEND")):
    del os.environ["MPLBACKEND"]
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = _backend
    with suppress(ValueError):
        matplotlib.rcParams["backend"] = _backend
