"""Imports a benchmark from its side's tree, sets it up and runs it."""

from __future__ import annotations

import inspect
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, ClassVar

from ..clocks import perf_counter_ns
from ..contract import Answer, CaseSpec, LineCost, Outcome, Spec, Streamed, Traits, Turn, Watch, WorkerError
from ..outputs import Items
from .calling import can_take
from .compilers import forget_compiled_graphs
from .libraries import seed_everything
from .own_files import import_spec
from .tracer import line_costs
from .undone import lasting_suspects, refuse_a_backlog, refuse_undone_work
from .workload import PythonWorkload

MAX_ITEMS_SEARCHED = 3
MAX_THREADS = 1024


class PythonBenchmark(PythonWorkload):
    """A benchmark's setup function. Each case calls it with its own sizes, and times the run that it returns."""

    _module: ClassVar[ModuleType]

    @classmethod
    def before_load(cls, spec: Spec, profile_to: str | None) -> None:
        """Imports the benchmark. Only its setup counts as load time."""
        if not hasattr(cls, "_module"):
            super().before_load(spec, profile_to)
            cls._module = import_module(spec["module"]) if spec["module"] else _import_file(spec["model"])

    @classmethod
    def preload(cls, spec: Spec) -> None:
        cls.before_load(spec, None)

    @classmethod
    def trace_start_up(cls, spec: Spec, case: CaseSpec) -> list[LineCost]:
        root = Path(spec["python"]["root"])
        costs = line_costs(root, "imports", partial(cls.before_load, spec, None))
        benchmark = cls(spec, None)
        costs += line_costs(root, "load", partial(benchmark.set_up, case))
        costs += line_costs(root, "prepare", benchmark._prepared_run)
        costs += line_costs(root, "first run", benchmark.run)
        benchmark.close()
        return costs

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        super().__init__(spec, profile_to)
        self._setup: Any = getattr(self._module, spec["function"], None)
        self._teardown = ExitStack()  # Of the current case.
        if not callable(self._setup):
            fix = "Correct the part of `python` after the colon"
            raise WorkerError(f"{spec['model']} has no function '{spec['function']}'. {fix}")

    def set_up(self, case: CaseSpec) -> None:
        seed_everything(self._python["seed"])
        made = self._caller.awaited(self._setup(**_arguments_for(self._setup, case)))
        if inspect.isgenerator(made) or inspect.isasyncgen(made):
            self._teardown.callback(self._advance, made)
            made = self._advance(made)
        # Under load, threads last from turn to turn, as a client may keep a connection in each.
        self._pool = self._teardown.enter_context(ThreadPoolExecutor(MAX_THREADS))
        self._caller.look_for_devices()
        self._caller.wait_for_devices()
        functions: tuple[Any, ...] = made if isinstance(made, tuple) and len(made) == 2 else (made,)
        if not all(map(callable, functions)):
            fix = "Have it return or yield a function that makes one run, or `prepare, run`"
            raise WorkerError(f"{self._spec['function']}() gave {type(made).__name__}. {fix}")
        self._run: Callable[[], Any] = functions[-1]
        if len(functions) == 2:
            prepare, run = functions
            self.prepare = partial(self._prepare, prepare, run, not can_take(run), can_take(run, None))
        self._caller.begin_case()

    def run_case(self, case: CaseSpec, hold: Callable[[Traits], None]) -> Outcome:
        hold(Traits())
        self.close()
        self._run = object  # Lets go of the model, before the next case loads its own.
        self.prepare = None
        forget_compiled_graphs()
        return Outcome("ran")

    def close(self) -> None:
        self._teardown.close()

    def _advance(self, steps: Any) -> Any:
        """Runs a setup that yields up to its next `yield`, or to its end."""
        with suppress(StopAsyncIteration):
            return next(steps, None) if inspect.isgenerator(steps) else self._caller.awaited(steps.__anext__())

    def _prepare(self, prepare: Callable[[], Any], run: Callable[..., Any], needs_one: bool, takes_one: bool) -> None:
        """The flags say whether `run` needs an argument, and whether it takes one."""
        self._run = run  # Lets go of the last run's argument.
        was_async = self._caller.is_async
        prepared = self._caller.awaited(prepare())
        self._caller.wait_for_devices()
        self._caller.is_async = was_async  # Only the run decides how it is put under load.
        if needs_one or (takes_one and prepared is not None):
            self._run = partial(run, prepared)

    def _prepared_run(self) -> Callable[[], Any]:
        if self.prepare:
            self.prepare()
        return self._run

    def try_runs(self, watch: Watch) -> Outcome:
        """Makes two runs, and looks through their results for work that they leave undone."""
        suspects = lasting_suspects(self._result_of(self._prepared_run()))

        def run_and_search(run: Callable[[], Any]) -> None:
            started = perf_counter_ns()
            result = self._result_of(run)
            refuse_undone_work(result, suspects, perf_counter_ns() - started)

        refuse_a_backlog(lambda: watch(partial(run_and_search, self._prepared_run())))
        return Outcome("ran")

    def _result_of(self, run: Callable[[], Any]) -> Any:
        """Makes a run, and returns its result or the first items of its stream."""
        items: list[Any] = []

        def keep(item: Any) -> None:
            if len(items) < MAX_ITEMS_SEARCHED:
                items.append(item)

        value, streamed = self._caller.call(run, keep)
        return value if streamed is None else items

    def run(self) -> Streamed | None:
        if self._recorder:
            return self._recorder.record(partial(self._caller.call, self._run))[1]
        return self._caller.call(self._run)[1]

    def outputs(self) -> Any:
        items = Items()
        value, streamed = self._caller.call(self._run, items.add)
        return value if streamed is None else items.outputs

    def needs_profiler_at_load(self) -> bool:
        return self._sessions.count > 0 or "multiprocessing.popen_fork" in sys.modules

    def take_turn(self, turn: Turn) -> Callable[[], list[Answer]]:
        from ..load import loops  # asyncio is slow to import.

        caller = self._caller
        runs = [self._prepared_run() for _ in range(loops.most_requests(turn))]
        clients = loops.Clients(turn, self.describe)
        if caller.is_async:
            return lambda: caller.awaited(clients.in_tasks(lambda place: caller.call_in_a_task(runs[place])))
        return partial(clients.in_threads, self._pool, lambda place: caller.call(runs[place])[1])


def _arguments_for(setup: Callable[..., Any], case: CaseSpec) -> dict[str, Any]:
    parameters = inspect.signature(setup).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    unwanted = set() if takes_any else set(case["optional"]) - parameters.keys()
    arguments: dict[str, Any] = {name: size for name, size in case["arguments"].items() if name not in unwanted}
    if "url" in case:
        arguments["url"] = case["url"]
    return arguments


def _import_file(file: str) -> ModuleType:
    stem = Path(file).stem
    return import_spec(spec_from_file_location(f"benchmark_{stem}" if stem in sys.modules else stem, file))
