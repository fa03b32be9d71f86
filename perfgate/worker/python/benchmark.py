"""Imports a benchmark from its side's tree, sets it up and runs it."""

from __future__ import annotations

import inspect
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Callable, ClassVar

from ..clocks import perf_counter_ns
from ..contract import Answer, CaseSpec, Outcome, Spec, Streamed, Traits, Turn, Watch, WorkerError
from ..outputs import Items
from .compilers import forget_compiled_graphs
from .libraries import seed_everything
from .start_up import line_costs
from .undone import lasting_suspects, refuse_a_backlog, refuse_undone_work
from .workload import PythonWorkload, as_the_users_error, users_error

if TYPE_CHECKING:
    from ..load.loops import Threads

MAX_ITEMS_SEARCHED = 3


class PythonBenchmark(PythonWorkload):
    """A benchmark's setup function. Each case calls it with its own sizes, and times the run that it returns."""

    _module: ClassVar[ModuleType]

    @classmethod
    def before_load(cls, spec: Spec, profile_to: str | None) -> None:
        """Imports the benchmark. Only its setup counts as load time."""
        if not hasattr(cls, "_module"):
            super().before_load(spec, profile_to)
            with as_the_users_error():
                cls._module = import_module(spec["module"]) if spec["module"] else _import_file(spec["model"])

    @classmethod
    def preload(cls, spec: Spec) -> None:
        cls.before_load(spec, None)

    @classmethod
    def trace_start_up(cls, spec: Spec, case: CaseSpec) -> list[list[Any]]:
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
        self._name = spec["function"]
        self._setup: Any = getattr(self._module, self._name, None)
        self._teardown: Any = None  # A setup that has yielded.
        self._threads: Threads | None = None
        if not callable(self._setup):
            fix = "Correct the part of `python` after the colon"
            raise WorkerError(f"{spec['model']} has no function '{self._name}'. {fix}")

    def set_up(self, case: CaseSpec) -> None:
        seed_everything(self._python["seed"])
        with as_the_users_error():
            made = self._caller.awaited(self._setup(**_arguments_for(self._setup, case)))
            if inspect.isgenerator(made) or inspect.isasyncgen(made):
                self._teardown = made
                made = self._advance(made)
            self._caller.look_for_devices()
            self._caller.wait_for_devices()
        functions: tuple[Any, ...] = made if isinstance(made, tuple) and len(made) == 2 else (made,)
        if not all(map(callable, functions)):
            raise WorkerError(
                f"{self._name}() gave {type(made).__name__}. "
                "Have it return or yield a function that makes one run, or `prepare, run`"
            )
        self._run: Callable[[], Any] = functions[-1]
        if len(functions) == 2:
            self.prepare = partial(self._prepare, functions[0], self._run, _argument_of(self._run))
        self._caller.begin_case()

    def run_case(self, case: CaseSpec, hold: Callable[[Traits], None]) -> Outcome:
        hold(Traits())
        self.close()
        self._run = object  # Lets go of the model, before the next case loads its own.
        self.prepare = None
        forget_compiled_graphs()
        return Outcome("ran")

    def close(self) -> None:
        if self._threads:
            self._threads.close()
            self._threads = None
        if teardown := self._teardown:
            self._teardown = None
            with as_the_users_error():
                self._advance(teardown)

    def _advance(self, steps: Any) -> Any:
        """Runs a setup that yields up to its next `yield`, or to its end."""
        with suppress(StopAsyncIteration):
            return next(steps, None) if inspect.isgenerator(steps) else self._caller.awaited(steps.__anext__())

    def _prepare(self, prepare: Callable[[], Any], run: Callable[..., Any], argument: str | None) -> None:
        self._run = run  # Lets go of the last run's argument.
        was_async = self._caller.is_async
        with as_the_users_error():
            prepared = self._caller.finished(prepare())
        self._caller.is_async = was_async  # Only the run decides how it is put under load.
        if argument == "required" or (argument and prepared is not None):
            self._run = partial(run, prepared)

    def _prepared_run(self) -> Callable[[], Any]:
        if self.prepare:
            self.prepare()
        return self._run

    def try_runs(self, watch: Watch) -> Outcome:
        """Makes two runs, and looks through their results for work that they leave undone."""
        with as_the_users_error():
            suspects = lasting_suspects(self._result_of(self._prepared_run()))
            refuse_a_backlog(partial(self._refuse_undone_work, suspects, watch))
        return Outcome("ran")

    def _refuse_undone_work(self, suspects: dict[int, object], watch: Watch) -> None:
        run = self._prepared_run()

        def run_and_search() -> None:
            started = perf_counter_ns()
            result = self._result_of(run)
            refuse_undone_work(result, suspects, perf_counter_ns() - started)

        watch(run_and_search)

    def _result_of(self, run: Callable[[], Any]) -> Any:
        """Makes a run, and returns its result or the first items of its stream."""
        items: list[Any] = []

        def keep(item: Any) -> None:
            if len(items) < MAX_ITEMS_SEARCHED:
                items.append(item)

        value, streamed = self._caller.call(run, keep)
        return value if streamed is None else items

    def run(self) -> Streamed | None:
        try:
            if self._recorder:
                return self._recorder.record(partial(self._caller.call, self._run))[1]  # type: ignore[no-any-return]
            return self._caller.call(self._run)[1]
        except (Exception, SystemExit) as error:
            raise users_error(error) from error

    def outputs(self) -> Any:
        items = Items()
        with as_the_users_error():
            value, streamed = self._caller.call(self._run, items.add)
        return value if streamed is None else items.outputs

    def needs_profiler_at_load(self) -> bool:
        return self._sessions.count > 0 or "multiprocessing.popen_fork" in sys.modules

    def take_turn(self, turn: Turn) -> Callable[[], list[Answer]]:
        from ..load import loops  # asyncio is slow to import.

        def describe(error: BaseException) -> str:
            return str(users_error(error))

        caller = self._caller
        runs = [self._prepared_run() for _ in range(loops.most_requests(turn))]
        if caller.is_async:
            calls = [partial(caller.call_in_a_task, run) for run in runs]
            return lambda: caller.awaited(loops.take_in_tasks(turn, calls, describe))
        self._threads = self._threads or loops.Threads()
        return partial(self._threads.take, turn, [partial(caller.call_in_a_thread, run) for run in runs], describe)


def _arguments_for(setup: Callable[..., Any], case: CaseSpec) -> dict[str, Any]:
    parameters = inspect.signature(setup).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    unwanted = set() if takes_any else set(case["optional"]) - parameters.keys()
    arguments: dict[str, Any] = {name: size for name, size in case["arguments"].items() if name not in unwanted}
    if "url" in case:
        arguments["url"] = case["url"]
    return arguments


def _argument_of(run: Callable[..., Any]) -> str | None:
    """Says whether a function's first argument is "required" or "optional". None if it takes none."""
    with suppress(ValueError):  # A function in C may have no signature.
        first = next(
            (each for each in inspect.signature(run).parameters.values() if "POSITIONAL" in each.kind.name), None
        )
        is_required = first and first.default is first.empty and first.kind is not first.VAR_POSITIONAL
        return "required" if is_required else "optional" if first else None
    return "optional"


def _import_file(file: str) -> ModuleType:
    stem = Path(file).stem
    spec = spec_from_file_location(f"benchmark_{stem}" if stem in sys.modules else stem, file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
