"""Sets up and runs the `time_`, `timeraw_` and `peakmem_` benchmarks of an asv suite."""

from __future__ import annotations

import hashlib
import inspect
import os
import pickle
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..contract import Hold, Listed, Outcome
from ..python.workload import as_the_users_error, users_error
from .asv_discovery import AsvBenchmark, benchmarks_in, hooks, module_in, modules_of, setting
from .names import signature_of
from .raw_timer import RawTimer
from .workload import Call, Measure, SuiteWorkload, Target

MEASURES = {"time": "latency", "timeraw": "latency", "peakmem": "memory"}
DEFAULT_TIMEOUT_S = 60


class Model(SuiteWorkload):
    """An asv suite, imported as the package that its folder is."""

    def _collect(self, files: list[str] | None, hold: Hold) -> None:
        folder = self._root / self._words[0]
        sys.path.insert(0, str(folder.parent))
        with as_the_users_error():
            modules = modules_of(folder.name) if files is None else (module_in(folder, self._root / f) for f in files)
            found = (each for module in modules for each in benchmarks_in(module, self._root))
            self._benchmarks = {each.name: each for each in found}
        self._private_caches: tuple[int, Path] | None = None  # With the process that made them.
        cases = [self._listed(each) for each in self._benchmarks.values() if each.type in MEASURES]
        hold(
            {"cases": cases, "left_out": [name for name, each in self._benchmarks.items() if each.type not in MEASURES]}
        )

    def _listed(self, benchmark: AsvBenchmark) -> Listed:
        function = getattr(benchmark.owner or benchmark.module, benchmark.attribute)
        setups = hooks([function, benchmark.module], "setup")
        return Listed(
            name=benchmark.name,
            file=Path(os.path.relpath(benchmark.module.__file__ or ".", self._root)).as_posix(),
            measure=MEASURES[benchmark.type],
            signature=signature_of(function, benchmark.name.partition("(")[2], benchmark.owner, setups),
        )

    def _run_case(self, name: str, measure: Measure, is_tryout: bool) -> Outcome:
        if (benchmark := self._benchmarks.get(name)) is None:
            return Outcome(state="absent")
        try:
            sources = benchmark.sources()
            is_marked = benchmark.parameters in setting(sources, "skip_params", [])
            if is_marked or getattr(sources[0], "skip_benchmark", False):
                return Outcome(state="skipped", message="it is marked to be skipped")
            with ExitStack() as stack:
                stack.callback(os.chdir, self._root)
                return self._set_up_and_measure(benchmark, sources, measure, stack)
        except (Exception, SystemExit) as error:
            if any(each.__name__ == "SkipNotImplemented" for each in type(error).__mro__):
                return Outcome(state="skipped", message=str(error))
            return Outcome(state="failed", message=str(users_error(error)))

    def _set_up_and_measure(
        self, benchmark: AsvBenchmark, sources: list[Any], measure: Measure, stack: ExitStack
    ) -> Outcome:
        setups, teardowns = hooks(sources, "setup")[::-1], hooks(sources, "teardown")
        try:
            arguments = (*self._enter_the_cache(setting(sources, "setup_cache"), setups), *benchmark.parameters)
            _call_each(setups, arguments)
        except NotImplementedError as error:
            return Outcome(state="skipped", message=str(error) or "its setup is not implemented")
        stack.callback(_call_each, teardowns, arguments)
        call, first = partial(sources[0], *arguments), iter([True])
        timeout_s = float(setting(sources, "timeout", DEFAULT_TIMEOUT_S))

        def set_up_again() -> Call:
            if not next(first, False):
                _call_each([*teardowns, *setups], arguments)
            return call

        if benchmark.type == "peakmem":
            measure(Target(call, is_single_use=True, timeout_s=timeout_s))
        elif benchmark.type == "timeraw":
            number = int(setting(sources, "number", 1)) or 1
            timer = stack.enter_context(RawTimer(call, number, setting(sources, "env", {}), self._python))
            measure(Target(timer.run, timer.start, can_profile=False, calls_in_one=number))
        else:
            prepare = set_up_again if setups or teardowns else None
            measure(Target(call, prepare, pauses_the_collector=True, timeout_s=timeout_s))
        return Outcome(state="ran")

    def _enter_the_cache(self, setup_cache: Any, setups: list[Any]) -> list[Any]:
        """Changes to the folder in which `setup_cache` ran, once for this side, and gives what it returned."""
        function = getattr(setup_cache, "__func__", setup_cache)
        key = f"{function.__module__}:{function.__qualname__}" if function else ""
        folder = self._caches() / hashlib.sha256(key.encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        if function and not (folder / "cache.pickle").exists():
            _call_each(list(filter(_takes_nothing, setups)), ())
            (folder / "cache.pickle").write_bytes(pickle.dumps(setup_cache()))
        cached = pickle.loads((folder / "cache.pickle").read_bytes()) if function else None
        return [] if cached is None else [cached]

    def _caches(self) -> Path:
        """A traced process fills caches of its own, so that the tracer sees the code that fills them."""
        shared = Path(f"{self._python['bytecode']}-asv")
        if not self._tracer:
            return shared
        if not self._private_caches or self._private_caches[0] != os.getpid():
            self._private_caches = os.getpid(), Path(tempfile.mkdtemp(dir=shared.parent))
        return self._private_caches[1]


def _call_each(functions: list[Any], arguments: tuple[Any, ...]) -> None:
    for function in functions:
        function(*arguments)


def _takes_nothing(function: Any) -> bool:
    with suppress(TypeError):
        return not inspect.ismethod(function) and inspect.signature(function).bind() is not None
    return False
