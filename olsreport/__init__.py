"""Least squares with an audit of which columns matter, as a report that can be sent on."""

from olsreport.errors import InputError, OlsreportError, SendError
from olsreport.version import VERSION as __version__

# Lazy, so that `olsreport --help` does not import numpy.
lazy from olsreport.api import Analysis, analyze, load

__all__ = ["Analysis", "InputError", "OlsreportError", "SendError", "__version__", "analyze", "load"]
