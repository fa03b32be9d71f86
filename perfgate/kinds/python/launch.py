"""How a side starts a benchmark in Python."""

from collections.abc import Collection
from dataclasses import dataclass

from perfgate.run.side import WorkerLaunch

COMPILE_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR")


@dataclass(frozen=True, kw_only=True)
class PythonLaunch(WorkerLaunch):
    """A Python benchmark's worker, with the files that it may read."""

    tracked: Collection[str]  # The files in its tree.
    sources: Collection[str] | None  # Those that it may read, if it declares them.
