"""Sets up and runs the `time_`, `timeraw_` and `peakmem_` benchmarks of an asv suite."""

from __future__ import annotations

import hashlib
import inspect
import os
import pickle
import sys
from contextlib import ExitStack, suppress
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any, Callable

from ..contract import Entry, Listing, Outcome, Traits
from ..python.workload import as_the_users_error, users_error
from .asv_discovery import AsvBenchmark, benchmarks_in, hooks, module_in, modules_of, setting
from .names import signature_of
from .raw_timer import RawTimer
from .workload import Call, Measure, SuiteWorkload, Target

MEASURES = {"time": "latency", "timeraw": "latency", "peakmem": "memory"}
DEFAULT_TIMEOUT_S = 60


class AsvSuite(SuiteWorkload):
    """An asv suite, imported as the package that its folder is."""

    def collect(self, files: list[str] | None, hold: Callable[[Listing], None]) -> None:
        folder = self._root / self._words[0]
        with as_the_users_error():
            _import_package(folder)
            if files is None:
                modules = list(modules_of(folder.name))
            else:
                modules = [module_in(folder, self._root / file) for file in files]
            self._benchmarks = {found.name: found for module in modules for found in benchmarks_in(module, self._root)}
        cases = {name: self._entry(found) for name, found in self._benchmarks.items() if found.type in MEASURES}
        hold(Listing(cases, left_out=[name for name in self._benchmarks if name not in cases]))

    def _entry(self, benchmark: AsvBenchmark) -> Entry:
        function = getattr(benchmark.owner or benchmark.module, benchmark.attribute)
        setups = hooks([function, benchmark.module], "setup")
        file = Path(os.path.relpath(benchmark.module.__file__ or ".", self._root)).as_posix()
        signature = signature_of(function, benchmark.name.partition("(")[2], benchmark.owner, setups)
        return Entry([MEASURES[benchmark.type]], file, signature)

    def _run_case(self, name: str, measure: Measure) -> Outcome:
        if (benchmark := self._benchmarks.get(name)) is None:
            return Outcome("absent")
        try:
            sources = benchmark.sources()
            is_marked = benchmark.parameters in setting(sources, "skip_params", [])
            if is_marked or getattr(sources[0], "skip_benchmark", False):
                return Outcome("skipped", "it is marked to be skipped")
            with ExitStack() as stack:
                stack.callback(os.chdir, self._root)
                return self._set_up_and_measure(benchmark, sources, measure, stack)
        except (Exception, SystemExit) as error:
            if any(each.__name__ == "SkipNotImplemented" for each in type(error).__mro__):
                return Outcome("skipped", str(error))
            return Outcome("failed", str(users_error(error)))

    def _set_up_and_measure(
        self, benchmark: AsvBenchmark, sources: list[Any], measure: Measure, stack: ExitStack
    ) -> Outcome:
        setups = hooks(sources, "setup")[::-1]
        teardowns = hooks(sources, "teardown")
        try:
            arguments = (*self._enter_the_cache(setting(sources, "setup_cache"), setups), *benchmark.parameters)
            _call_each(setups, arguments)
        except NotImplementedError as error:
            return Outcome("skipped", str(error) or "its setup is not implemented")
        stack.callback(_call_each, teardowns, arguments)
        call = partial(sources[0], *arguments)
        first = iter([True])
        timeout_s = float(setting(sources, "timeout", DEFAULT_TIMEOUT_S))

        def set_up_again() -> Call:
            if not next(first, False):
                _call_each([*teardowns, *setups], arguments)
            return call

        if benchmark.type == "peakmem":
            measure(Target(call, traits=Traits(is_single_use=True), timeout_s=timeout_s))
        elif benchmark.type == "timeraw":
            number = int(setting(sources, "number", 1)) or 1
            timer = stack.enter_context(RawTimer(call, number, setting(sources, "env", {}), self._python))
            traits = Traits(can_profile=False, runs_in_children=True, calls_in_one=number)
            measure(Target(timer.run, timer.start, traits))
        else:
            prepare = set_up_again if setups or teardowns else None
            measure(Target(call, prepare, pauses_the_collector=True, timeout_s=timeout_s))
        return Outcome("ran")

    def _enter_the_cache(self, setup_cache: Any, setups: list[Any]) -> list[Any]:
        """Changes to the folder in which `setup_cache` ran, once for this side, and gives what it returned."""
        function = getattr(setup_cache, "__func__", setup_cache)
        key = f"{function.__module__}:{function.__qualname__}" if function else ""
        folder = Path(f"{self._python['bytecode']}-asv") / hashlib.sha256(key.encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        if function and not (folder / "cache.pickle").exists():
            _call_each(list(filter(_takes_nothing, setups)), ())
            (folder / "cache.pickle").write_bytes(pickle.dumps(setup_cache()))
        cached = pickle.loads((folder / "cache.pickle").read_bytes()) if function else None
        return [] if cached is None else [cached]


def _import_package(folder: Path) -> None:
    """Imports a folder without putting its parent on the path, where sources would hide a package that was built."""
    spec = PathFinder.find_spec(folder.name, [str(folder.parent)])
    assert spec
    package = sys.modules[folder.name] = module_from_spec(spec)
    if spec.loader:
        spec.loader.exec_module(package)


def _call_each(functions: list[Any], arguments: tuple[Any, ...]) -> None:
    for function in functions:
        function(*arguments)


def _takes_nothing(function: Any) -> bool:
    with suppress(TypeError):
        return not inspect.ismethod(function) and inspect.signature(function).bind() is not None
    return False
