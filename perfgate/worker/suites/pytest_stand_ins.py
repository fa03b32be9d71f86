"""Stands in for pytest-benchmark and pytest-codspeed, so that a suite needs neither for its fixture or options."""

from __future__ import annotations

import inspect
import sys
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec, spec_from_loader
from types import SimpleNamespace
from typing import Any, Callable

import pytest

from ..clocks import perf_counter_ns
from ..contract import Traits
from ..python.own_files import import_spec
from .workload import Call, Measure, Target

PLUGINS = ("benchmark", "codspeed", "pytest_benchmark.plugin", "pytest_codspeed.plugin")
FLAGS = "skip disable enable only disable-gc autosave save-data verbose quiet"
OPTIONS = {
    "benchmark": "timer save json compare-fail cprofile cprofile-loops cprofile-top time-unit storage sort group-by "
    "columns name precision confidence warmup compare cprofile-dump netrc histogram",
    "codspeed": "mode warmup-time max-time max-rounds",
}
NUMBERS = {"min-time": 5e-6, "max-time": 1.0, "min-rounds": 5, "calibration-precision": 10, "warmup-iterations": 10**5}
MODULES = {"pytest_benchmark": ("fixture", "plugin"), "pytest_codspeed": ("plugin",)}
TIMES = ("min", "max", "mean", "median", "q1", "q3", "total")


class StandIns:
    """A pytest plugin. Making it gives each of the two packages a module if it is not installed."""

    def __init__(self) -> None:
        for package in (each for each in MODULES if find_spec(each) is None):
            for name in (package, *(f"{package}.{each}" for each in MODULES[package])):
                module = import_spec(spec_from_loader(name, None, is_package=name == package))
                vars(module)["BenchmarkFixture"] = BenchmarkFixture
                vars(sys.modules[package])[name.rpartition(".")[2]] = module

    def pytest_addhooks(self, pluginmanager: Any) -> None:
        for name in PLUGINS:  # pytest does not load a plugin whose name is taken, and a conftest may ask for it.
            pluginmanager.register(object(), name)
        # A conftest may implement their hooks, and pytest would refuse those, as nothing declares them.
        pluginmanager.check_pending = lambda: None

    def pytest_addoption(self, parser: Any) -> None:
        parser.addoption("--codspeed", action="store_true")
        for flag in FLAGS.split():
            parser.addoption(f"--benchmark-{flag}", action="store_true")
        for option in (f"--{plugin}-{name}" for plugin, names in OPTIONS.items() for name in names.split()):
            parser.addoption(option, nargs="?")
        for name, default in NUMBERS.items():
            parser.addoption(f"--benchmark-{name}", type=type(default), default=default)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        options = {name.replace("-", "_"): config.getoption(f"--benchmark-{name}") for name in NUMBERS}
        config._benchmarksession = SimpleNamespace(benchmarks=[], options=options, disabled=False, skip=False)
        for mark in ("benchmark", "codspeed_benchmark"):
            config.addinivalue_line("markers", f"{mark}: the test is a benchmark")


class Stats(dict):  # type: ignore[type-arg]
    """The time of one call, under the names by which a test may read pytest-benchmark's figures."""

    def __init__(self, seconds: float) -> None:
        super().__init__(dict.fromkeys(TIMES, seconds), stddev=0.0, iqr=0.0, ops=1 / seconds, rounds=1, iterations=1)
        vars(self).update(self, stats=self, data=[seconds], sorted_data=[seconds])


class BenchmarkFixture:
    """Hands one test's function to `measure`. Without that, it makes just the calls that the test asks for."""

    enabled, disabled, skipped = True, False, False

    def __init__(self, item: Any, measure: Measure | None) -> None:
        self._measure = measure
        self._item = item
        self.name = item.name
        self.fullname = item.nodeid
        self.group = None
        self.params = getattr(getattr(item, "callspec", None), "params", None)
        self.param = getattr(getattr(item, "callspec", None), "id", None)
        self.extra_info: dict[str, Any] = {}
        self.target: Target | None = None  # Once the test has handed it over.

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self.measure(Target(partial(function, *args, **kwargs)))

    def weave(self, target: Any, **options: Any) -> None:
        """Times a function at the place where the test first reaches it."""
        import aspectlib

        def aspect(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **kwargs: self(function, *args, **kwargs)

        self._item.addfinalizer(aspectlib.weave(target, aspect, **options).rollback)

    patch = weave

    def pedantic(
        self,
        target: Callable[..., Any],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """Calls `setup` before each call and `teardown` after it, both untimed."""
        after_a_call = ExitStack()
        if setup and (args or kwargs) and inspect.signature(setup).parameters:  # As only CodSpeed calls it.
            setup = partial(setup, *args, **(kwargs or {}))

        def prepare() -> Call:
            after_a_call.close()
            positional, named = (setup and setup()) or (args, kwargs or {})
            if teardown:
                after_a_call.callback(teardown, *positional, **named)
            return partial(target, *positional, **named)

        calls = (rounds + warmup_rounds) * iterations
        is_prepared = bool(setup or teardown)
        traits = Traits(is_single_use=calls == 1 and not is_prepared, asked_calls=calls)
        call = partial(target, *args, **(kwargs or {}))
        result = self.measure(Target(call, prepare if is_prepared else None, traits), calls)
        after_a_call.close()
        return result

    def measure(self, target: Target, calls: int = 1) -> Any:
        if self.target:
            raise RuntimeError("a test can use `benchmark` only once. Split it in two")
        self.target = target
        mark = self._item.get_closest_marker("benchmark")
        pauses = (mark.kwargs if mark else {}).get("disable_gc", self._item.config.option.benchmark_disable_gc)
        if self._measure:
            return self._measure(target._replace(pauses_the_collector=pauses))
        return [target.prepared()() for _ in range(calls)][-1]

    @property
    def stats(self) -> Stats | None:
        """Times one more call, for the few tests that read their own figures."""
        if self.target and "_stats" not in vars(self):
            call = self.target.prepared()
            started = perf_counter_ns()
            call()
            self._stats = Stats(max(perf_counter_ns() - started, 1) / 1e9)
        return vars(self).get("_stats")
