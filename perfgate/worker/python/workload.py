"""The base of every workload that imports a side's own Python code."""

from __future__ import annotations

import gc
import os
import platform
import sys
import traceback
from importlib import invalidate_caches
from pathlib import Path
from typing import ClassVar

from ..contract import Allocated, Compiled, Spec, WorkerError, Workload
from ..memory import move_compiled_code
from .calling import Caller
from .compilers import compiled, compiler_activity, jax_activity, torch_graphs
from .libraries import Sessions, seed_everything, take_charge_of_libraries
from .own_files import is_own, load_own_code
from .positions import WORKER
from .recorder import Recorder
from .sampler import sample_forks

VERSIONED = ("torch", "onnxruntime", "jax", "tensorflow", "transformers")


class PythonWorkload(Workload):
    """Seeds and profiles Python code. A subclass says what to run."""

    _sessions: ClassVar[Sessions]
    _jax_activity = 0  # Before the latest block of runs.
    _moved_at = (0, 0)  # The process, and how many modules it had, when the side's compiled code was last moved.

    @staticmethod
    def version(spec: Spec) -> str:
        return f"Python {platform.python_version()}"

    @staticmethod
    def describe(error: BaseException) -> str:
        """Adds its traceback, less the frames that led from the worker to the benchmark."""
        if isinstance(error, WorkerError):
            return str(error)
        note_failure(error)
        described = traceback.TracebackException.from_exception(error)
        standard = (str(Path(traceback.__file__).with_name(name)) for name in ("asyncio", "importlib", "contextlib.py"))
        machinery = (WORKER, "<frozen importlib", *standard)
        described.stack[:] = [frame for frame in described.stack if not frame.filename.startswith(machinery)]
        return f"{type(error).__name__}: {error}\n{''.join(described.format())}"

    @classmethod
    def before_load(cls, spec: Spec, profile_to: str | None) -> None:
        """Puts the side's folders on the path, and takes charge of the seeds and threads of libraries."""
        python = spec["python"]
        gc.enable()
        sys.dont_write_bytecode = True
        load_own_code(Path(python["root"]), Path(python["site"]) if python["site"] else None, python["bytecode"])
        sys.path[:0] = python["import_from"]
        invalidate_caches()
        cls._sessions = Sessions(spec["threads"], profile_to)
        if profile_to and hasattr(os, "register_at_fork"):
            sample_forks(Path(python["root"]), f"{profile_to}.forks")
        take_charge_of_libraries(spec["threads"], python["seed"], cls._sessions)

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        self._spec = spec
        self._python = spec["python"]
        self._root = Path(spec["python"]["root"])
        self._caller = Caller()
        self._recorder: Recorder | None = None

    def settings(self) -> dict[str, str]:
        found = {name: str(getattr(sys.modules[name], "__version__", "")) for name in VERSIONED if name in sys.modules}
        return {**found, "torch.compile graphs": str(torch_graphs())} if torch_graphs() else found

    def before_runs(self, loops: int) -> None:
        """Seeds again, so that both sides draw the same random numbers in each block."""
        self._loops = loops
        self._jax_activity = jax_activity()
        seed_everything(self._python["seed"])
        self._caller.look_for_devices()
        if self._recorder:
            self._recorder.between_runs()
        if self._moved_at != (state := (os.getpid(), len(sys.modules))):
            self._moved_at = state
            site = self._python["site"]
            move_compiled_code(lambda file: is_own(file, self._root) or bool(site and file.startswith(site)))

    def compilations(self) -> int:
        return compiler_activity()

    def compiled(self) -> Compiled:
        return compiled(self._root, self._jax_activity)

    def allocations(self, block_s: float, finds_lines: bool) -> Allocated | None:
        from .allocations import Allocations  # What it needs is slow to import.

        self.before_runs(1)
        return Allocations(self._root, self.run, self.prepare).measure(block_s, finds_lines)

    def begin_profile(self, profile_to: str, loops: int) -> bool:
        self._trace = Path(f"{profile_to}.json")
        self._recorder = Recorder(self._root, loops)
        return True

    def end_profile(self) -> str:
        assert self._recorder
        self._recorder.write(self._trace, self._sessions.end_profiles())
        self._recorder = None
        return str(self._trace)


def note_failure(error: BaseException) -> None:
    """Tells the side's start-up script of an error, so that the gate learns of a missing module or file."""
    if side := getattr(sys, "perfgate_side", None):
        side.note_failure(error)
