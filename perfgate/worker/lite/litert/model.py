"""Runs a .tflite model on the first of LiteRT's engines that takes it.

A refusal may come at the load, the feed or a run, so each of them can move on to the next engine.
LiteRT often gives the reason only in its log.
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import cycle
from typing import Any, Callable, Iterator, Sequence, Union

from ...contract import Spec, WorkerError
from ...tasks import thread_ids
from ..graph import Tensor
from ..workload import LiteModel
from .api import VERSION, StatusError, library
from .compiled import Compiled
from .interpreted import INTERPRETER_ERRORS, Interpreted
from .stand_in import StandIn

Engine = Union[Compiled, Interpreted]

NO_OP_TIMES = (
    "There are no op times for this model, only latency. It runs on LiteRT's Interpreter, which has no profiler, "
    "since CompiledModel refuses it: {}."
)

REFUSALS = (StatusError, *INTERPRETER_ERRORS)
LOGGED_ERROR = re.compile(r"^ERROR: (?:\[\S+\] )?(.+)", re.MULTILINE)
MAX_LINES = 4  # The first is the cause, and each caller above it adds one.
STDERR = 2


class Model(LiteModel):
    """A .tflite model under the best of LiteRT's APIs that accepts it."""

    engine: Engine

    @staticmethod
    def version(spec: Spec) -> str:
        library()
        return VERSION

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        super().__init__(spec, profile_to)
        self._openers: list[Callable[[], Engine]] = [partial(Compiled, spec, self._signature, bool(profile_to))]
        if profile_to:
            self._openers.append(partial(StandIn, spec, self._signature, True))
        self._openers.append(partial(Interpreted, spec, self._signature))
        self._arrays: dict[str, Any] | None = None
        self._choose_engine(0)

    def _set_inputs(self, arrays: dict[str, Any]) -> None:
        vars(self).pop("_replay", None)
        # Starting over clears the state of earlier runs, and the earlier inputs may be all that was refused.
        starts_over = self._arrays is not None and self._position > 0
        self._arrays = arrays
        with _keeping_affinity():
            if not starts_over:
                with suppress(*REFUSALS):
                    self.engine.feed(arrays)
                    return
            self._choose_engine(0 if starts_over else self._position + 1)

    def run(self) -> None:
        try:
            if self._trace:
                self._trace.add(self.engine.profiled_run())
            else:
                self.engine.run()
            return
        except REFUSALS as error:
            refusal = str(error)  # Not the error itself, which would keep the engine alive.
        with _keeping_affinity():
            self._choose_engine(self._position + 1, refusal, running=True)
            self.run()

    def outputs(self) -> dict[str, Any]:
        self.run()
        return self.engine.read_outputs()

    def _shape_of(self, tensor: Tensor) -> Sequence[int] | None:
        return self._replay.shape_of(tensor) if self._replay else None

    @cached_property
    def _replay(self) -> Interpreted | None:
        """An extra run on builtin kernels, for the shapes of inner tensors, which the C API keeps to itself."""
        try:
            replay = Interpreted({**self._spec, "threads": 1, "options": {"xnnpack": False}}, self._signature)
            replay.feed(self._arrays or {})
            replay.run()
        except INTERPRETER_ERRORS:
            return None
        return replay

    def _choose_engine(self, first: int, refusal: str = "", running: bool = False) -> None:
        vars(self).pop("engine", None)  # Two copies of a large model may not fit.
        for position in range(first, len(self._openers)):
            self._position = position
            try:
                self.engine = self._fed_engine(position)
                break
            except REFUSALS as error:
                refusal = str(error)
        else:
            raise self._failure(self._reason(-1, running) or refusal)
        self._settings["API"] = self.engine.api
        if self._trace and isinstance(self.engine, Interpreted):
            self._trace.keep_runs_only(NO_OP_TIMES.format(self._reason(-2, running) or refusal))

    def _fed_engine(self, position: int) -> Engine:
        engine = self._openers[position]()
        if self._arrays is not None:
            engine.feed(self._arrays)
        return engine

    def _reason(self, position: int, running: bool) -> str:
        return _reason_for(lambda: self._fed_engine(position).run() if running else self._fed_engine(position))

    def _failure(self, reason: str) -> WorkerError:
        # CompiledModel puts off some refusals until it is fed, so ask whether the inputs have a part in this one.
        if self._arrays is None or _reason_for(self._openers[-1]):
            fix = f"Replace it with a valid model that has only the ops and types of {VERSION}"
            return WorkerError(f"LiteRT cannot load {self._spec['model']}: {reason}. {fix}")
        fix = f"Check their shapes and values, and that {VERSION} has all of the model's ops"
        return WorkerError(f"LiteRT cannot run the model on these inputs: {reason}. {fix}")


def _reason_for(attempt: Callable[[], object]) -> str:
    """Repeats a failed attempt and returns the errors that it logs. Capturing all along would lose a crash's log."""
    raised = ""
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(STDERR)
        os.dup2(log.fileno(), STDERR)
        try:
            attempt()
        except REFUSALS as error:
            raised = str(error)
        finally:
            os.dup2(stderr, STDERR)
            os.close(stderr)
        log.seek(0)
        logged = LOGGED_ERROR.findall(log.read().decode(errors="replace"))
    lines = dict.fromkeys(" ".join(line.split()).rstrip(".") for line in [*logged[:MAX_LINES], raised])
    return ". ".join(filter(None, lines))


@contextmanager
def _keeping_affinity() -> Iterator[None]:
    """Pins threads that start to the cores of those that end. They would otherwise share this thread's one core."""
    if sys.platform != "linux":
        yield
        return
    before = {}
    for thread in thread_ids():
        with suppress(ProcessLookupError):
            before[thread] = os.sched_getaffinity(thread)
    yield
    after = thread_ids()
    for new, ended in zip(sorted(after - before.keys()), cycle(sorted(before.keys() - after))):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(new, before[ended])
