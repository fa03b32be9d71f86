"""The `benchmark` fixture, with the calls that pytest-benchmark and pytest-codspeed offer."""

from __future__ import annotations

import inspect
from contextlib import ExitStack
from functools import partial
from typing import Any, Callable

from ..clocks import perf_counter_ns
from ..contract import Traits
from .workload import Call, Measure, Target

TIMES = ("min", "max", "mean", "median", "q1", "q3", "total")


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
