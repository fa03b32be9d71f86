"""What every workload has in common that imports a side's own Python code."""

from __future__ import annotations

import gc
import platform
import runpy
import sys
import tempfile
import traceback
from contextlib import contextmanager, suppress
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any, ClassVar, Iterator

from ..contract import Spec, WorkerError, Workload
from .calling import Caller
from .libraries import compilations, compiler_activity, govern_jax, govern_torch, seed_everything, when_imported
from .own_files import Watch, is_own, load_own_code, module_files
from .recorder import Recorder
from .sessions import Sessions

WORKER = Path(__file__).parent.parent
VERSIONED = ("torch", "onnxruntime", "jax", "tensorflow", "transformers")


class SideProcess:
    """Puts this process in a side's environment, with the hooks that every setup in it shares."""

    def __init__(self, spec: Spec, watches: bool) -> None:
        python = spec["python"]
        gc.enable()
        sys.dont_write_bytecode = True
        if not hasattr(sys, "perfgate_side"):
            runpy.run_path(python["startup"], run_name="forked")
        tempfile.tempdir = None  # A fork server may have looked up the job's.
        load_own_code(Path(python["root"]), Path(python["site"]) if python["site"] else None, python["bytecode"])
        sys.path[:0] = python["import_from"]
        invalidate_caches()
        self.watch, self.sessions = Watch(Path(python["root"])) if watches else None, Sessions(spec["threads"])
        when_imported("onnxruntime", self.sessions.take_charge)
        when_imported("jax", govern_jax)
        when_imported("torch", lambda torch: govern_torch(torch, spec["threads"], python["seed"]))


class PythonWorkload(Workload):
    """Seeds, watches and profiles Python code. A subclass says what to run."""

    may_spawn = True
    _process: ClassVar[SideProcess]

    @staticmethod
    def version(spec: Spec) -> str:
        return f"Python {platform.python_version()}"

    @staticmethod
    def preload(facts: dict[str, Any]) -> bool:
        """Imports libraries for both sides to share. Gives false if that brought in a file of either side."""
        for name in sorted(facts["modules"], key=lambda name: name.count(".")):
            with suppress(Exception, SystemExit):  # The side that needs it will meet the fault itself.
                import_module(name)
        files = [file for file in module_files().values() if WORKER.parent not in Path(file).parents]
        is_shared = not any(is_own(file, Path(tree)) for file in files for tree in facts["trees"])
        return is_shared and sys.modules.keys().isdisjoint(facts["own_modules"])

    @classmethod
    def before_load(cls, spec: Spec, profile_to: str | None, watches: bool) -> None:
        if not hasattr(cls, "_process"):
            cls._process = SideProcess(spec, watches)

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        self._python, self._profile_to, self._caller = spec["python"], profile_to, Caller()
        self._recorder: Recorder | None = None
        self._loops = 1  # How many calls each run makes.

    def settings(self) -> dict[str, str]:
        found = {name: str(getattr(sys.modules[name], "__version__", "")) for name in VERSIONED if name in sys.modules}
        return {**found, "torch.compile graphs": str(compilations())} if compilations() else found

    def before_runs(self) -> None:
        """Seeds again, so that both sides draw the same random numbers in each block."""
        seed_everything(self._python["seed"])
        self._caller.look_for_devices()

    def compilations(self) -> int:
        return compiler_activity()

    def uses(self) -> dict[str, Any]:
        watch = self._process.watch
        assert watch
        return {**watch.usage(self._process.sessions.models), "sets_variables": watch.sets_variables}

    def inspect(self) -> dict[str, Any]:
        return {"connected_to": sorted(self._process.watch.ports) if self._process.watch else []}

    def begin_profile(self) -> None:
        self._recorder = Recorder(Path(self._python["root"]), self._loops)

    def end_profile(self) -> str:
        assert self._recorder and self._profile_to
        path = Path(f"{self._profile_to}.json")
        self._recorder.write(path, self._process.sessions.end_profiles())
        self._recorder = None
        return str(path)


@contextmanager
def as_the_users_error() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise users_error(error) from error


def users_error(error: BaseException) -> WorkerError:
    """Describes an error with its traceback, less the frames that led from the worker to the benchmark."""
    if isinstance(error, WorkerError):
        return WorkerError(str(error))
    described = traceback.TracebackException.from_exception(error)
    folders = (str(Path(traceback.__file__).with_name(name)) for name in ("asyncio", "importlib"))
    machinery = (str(WORKER), "<frozen importlib", *folders)
    described.stack[:] = [frame for frame in described.stack if not frame.filename.startswith(machinery)]
    return WorkerError(f"{type(error).__name__}: {error}\n{''.join(described.format())}")
