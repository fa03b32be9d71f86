"""Imports a benchmark from its side's tree, sets it up and runs it."""

from __future__ import annotations

import inspect
import sys
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

from ..contract import Spec, Streamed, Turn, WorkerError
from ..outputs import Items
from .libraries import seed_everything
from .start_up import StartUpTracer
from .undone import backlog, lasting_suspects, refuse_a_backlog, refuse_undone_work
from .workload import PythonWorkload, as_the_users_error, users_error

if TYPE_CHECKING:
    from ..load.loops import Threads

MAX_ITEMS_SEARCHED = 3


class Model(PythonWorkload):
    """A benchmark's setup function, and the run that it returned."""

    @classmethod
    def before_load(cls, spec: Spec, profile_to: str | None, watches: bool) -> None:
        """Imports the benchmark. Only its setup counts as load time."""
        super().before_load(spec, profile_to, watches)
        cls._process.sessions.profile_to(profile_to)
        seed_everything(spec["python"]["seed"])
        with as_the_users_error():
            _imported(spec["model"], spec["setup"]["module"])
        seed_everything(spec["python"]["seed"])

    @classmethod
    def trace_start_up(cls, spec: Spec) -> list[list[Any]]:
        tracer = StartUpTracer(Path(spec["python"]["root"]))
        with tracer.tracing("imports"):
            cls.before_load(spec, None, False)
        with tracer.tracing("load"):
            model = cls(spec, None)
        with tracer.tracing("prepare"):
            model.prepare() if model.prepare else None
        with tracer.tracing("first run"):
            model.run()
        model.close()
        return tracer.costs()

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        super().__init__(spec, profile_to)
        self._setup, name, self._url = spec["setup"], spec["setup"]["function"], spec.get("url")
        self._threads: Threads | None = None
        self._is_async = False
        setup = getattr(_imported(spec["model"], self._setup["module"]), name, None)
        if not callable(setup):
            raise WorkerError(f"{spec['model']} has no function '{name}'. Correct the part of `python` after the colon")
        with as_the_users_error():
            made = self._caller.awaited(setup(**self._arguments_for(setup)))
            self._teardown = made if inspect.isgenerator(made) or inspect.isasyncgen(made) else None
            made = self._advance_setup() if self._teardown else made
            self._caller.look_for_devices()
            self._caller.finished(None)
        functions = made if isinstance(made, tuple) and len(made) == 2 else (made,)
        if not all(map(callable, functions)):
            raise WorkerError(
                f"{name}() gave {type(made).__name__}. "
                "Have it return or yield a function that makes one run, or `prepare, run`"
            )
        self._run: Callable[[], Any] = functions[-1]
        if len(functions) == 2:
            self.prepare = partial(self._prepare, *functions, _argument_of(functions[1]))
        self._runs = self._backlog = 0
        self._result: list[Any] = []  # That of the first or second run, until it has been looked through.
        self._suspects: dict[int, object] = {}

    def _advance_setup(self) -> Any:
        """Runs a setup that yields up to its next `yield`, or to its end."""
        steps: Any = self._teardown
        with suppress(StopAsyncIteration):
            return next(steps, None) if inspect.isgenerator(steps) else self._caller.awaited(steps.__anext__())

    def _prepare(self, prepare: Callable[[], Any], run: Callable[..., Any], argument: str | None) -> None:
        self._run = run  # Lets go of the last run's argument.
        with as_the_users_error():
            prepared = self._caller.finished(prepare())
        if argument == "required" or (argument and prepared is not None):
            self._run = partial(run, prepared)

    def take_turn(self, turn: Turn) -> Callable[[], Any]:
        from ..load import loops  # asyncio is slow to import.

        def prepared() -> Callable[[], Any]:
            self.prepare() if self.prepare else None
            return self._run

        def describe(error: BaseException) -> str:
            return str(users_error(error))

        caller, runs = self._caller, [prepared() for _ in range(loops.most_requests(turn))]
        self._runs += len(runs)
        if self._is_async:
            calls = [partial(caller.call_in_a_task, run) for run in runs]
            return lambda: caller.awaited(loops.take_in_tasks(turn, calls, describe))
        threads = self._threads = self._threads or loops.Threads()
        return partial(threads.take, turn, [partial(caller.call_in_a_thread, run) for run in runs], describe)

    def _end_threads(self) -> None:
        if self._threads:
            self._threads.close()
        self._threads = None

    def close(self) -> None:
        self._end_threads()
        if self._teardown:
            with as_the_users_error():
                self._advance_setup()

    def _arguments_for(self, setup: Callable[..., Any]) -> dict[str, Any]:
        taken = inspect.signature(setup).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
        given, optional = (
            {**self._setup["arguments"], **({"url": self._url} if self._url else {})},
            self._setup["optional"],
        )
        return {name: size for name, size in given.items() if takes_any or name in taken or name not in optional}

    def run(self) -> Streamed | None:
        try:
            if self._recorder:
                return self._recorder.record(self._call)[1]  # type: ignore[no-any-return]
            return self._call()[1]
        except (Exception, SystemExit) as error:
            raise users_error(error) from error

    def outputs(self) -> Any:
        items = Items()
        with as_the_users_error():
            value, streamed = self._call(items.add)
        return value if streamed is None else {"items": items.kept}

    def _call(self, keep: Callable[[Any], None] | None = None) -> tuple[Any, Streamed | None]:
        self._runs += 1
        self._result.clear()
        if self._runs > 2:
            return self._caller.call(self._run, keep)
        first_items: list[Any] = []

        def keep_some(item: Any) -> None:
            first_items.extend([item] * (len(first_items) < MAX_ITEMS_SEARCHED))
            if keep:
                keep(item)

        awaited_before = self._caller.awaited_in_the_loop
        value, streamed = self._caller.call(self._run, keep_some)
        self._is_async |= self._caller.awaited_in_the_loop > awaited_before
        self._result.append(value if streamed is None else first_items)
        return value, streamed

    def after_runs(self, run_ns: int) -> None:
        if self._result and self._runs == 1:
            self._suspects = lasting_suspects(self._result.pop())
        elif self._result:
            refuse_undone_work(self._result.pop(), self._suspects, run_ns)
            self._suspects = {}
            self._backlog = backlog() if self._process.watch else 0

    def uses(self) -> dict[str, Any]:
        self._end_threads()
        refuse_a_backlog(backlog() - self._backlog, self._runs - 2)
        return super().uses()


def _argument_of(run: Callable[..., Any]) -> str | None:
    """Says whether a function's first argument is "required" or "optional". None if it takes none."""
    with suppress(ValueError):  # A function in C may have no signature.
        first = next(
            (each for each in inspect.signature(run).parameters.values() if "POSITIONAL" in each.kind.name), None
        )
        is_required = first and first.default is first.empty and first.kind is not first.VAR_POSITIONAL
        return "required" if is_required else "optional" if first else None
    return "optional"


@lru_cache(None)
def _imported(file: str, module: str | None) -> Any:
    if module:
        return import_module(module)
    stem = Path(file).stem
    spec = spec_from_file_location(f"benchmark_{stem}" if stem in sys.modules else stem, file)
    assert spec and spec.loader
    loaded = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded
