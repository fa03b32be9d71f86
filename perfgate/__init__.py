"""A performance regression gate for ML models.

The Python API is exactly the names in `__all__`. Every module below this one may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from perfgate.errors import PerfgateError
from perfgate.version import __version__ as __version__

__all__ = [
    "CaseResult",
    "Check",
    "History",
    "Latency",
    "OpChange",
    "OpSummary",
    "PerfgateError",
    "Result",
    "TraceSummary",
    "assert_ok",
    "check",
    "compare",
    "history",
    "read_trace",
]

if TYPE_CHECKING:
    from perfgate.api import assert_ok, check, compare, history, read_trace
    from perfgate.history_result import History
    from perfgate.normalize.summary import OpSummary, TraceSummary
    from perfgate.result import CaseResult, Check, Latency, OpChange, Result
else:

    def __getattr__(name):
        """Imports on first use, so that the command line starts quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'perfgate' has no attribute '{name}'")
        homes = map(import_module, ("perfgate.result", "perfgate.normalize.summary", "perfgate.api"))
        return next(getattr(home, name) for home in homes if hasattr(home, name))
