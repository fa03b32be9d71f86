"""Runs a .tflite model on the first of LiteRT's engines that takes it.

A refusal may come at the load, the feed or a run, so each of them can move on to the next engine.
"""

from __future__ import annotations

import struct
from contextlib import suppress
from functools import partial
from typing import Any, Callable, Union

from ...contract import Input, Spec, WorkerError, Workload
from ..graph import Graph
from ..request import checked_arrays, describe_inputs, requested_settings
from ..trace_writer import TraceWriter
from .api import VERSION, library
from .compiled import Compiled
from .interpreted import Interpreted
from .pins import keeping_affinity
from .refusal import REFUSALS, reason_for
from .replay import Replay
from .stand_in import StandIn

Engine = Union[Compiled, Interpreted]

NO_OP_TIMES = (
    "There are no op times for this model, only latency. It runs on LiteRT's Interpreter, which has no profiler, "
    "since CompiledModel refuses it: {}."
)


class Model(Workload):
    """A .tflite model under the best of LiteRT's APIs that accepts it."""

    engine: Engine

    @staticmethod
    def version(spec: Spec) -> str:
        library()
        return VERSION

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        self._spec, graph = spec, Graph(spec["model"])
        self._settings = requested_settings(spec)
        self._trace = TraceWriter(spec, graph, profile_to) if profile_to else None
        try:
            self._signature = signature = graph.signature(spec["signature"])
        except (struct.error, IndexError) as error:
            raise WorkerError(f"{spec['model']} is cut off or damaged. Check that the file is whole") from error
        self._openers: list[Callable[[], Engine]] = [partial(Compiled, spec, signature, bool(profile_to))]
        if profile_to:
            self._openers.append(partial(StandIn, spec, signature, True))
        self._openers.append(partial(Interpreted, spec, signature))
        self._arrays: dict[str, Any] | None = None
        self._replay = Replay(spec, signature, {})
        self._choose_engine(0)

    def inputs(self) -> list[Input]:
        return describe_inputs(self._signature)

    def settings(self) -> dict[str, str]:
        return dict(self._settings)

    def feed(self, arrays: dict[str, Any]) -> None:
        arrays = checked_arrays(self._signature, arrays)
        if self._trace:
            self._trace.label_runs(self._replay.shape_of)
        self._replay = Replay(self._spec, self._signature, arrays)
        # Starting over clears the state of earlier runs, and the earlier inputs may be all that was refused.
        starts_over = self._arrays is not None and self._position > 0
        self._arrays = arrays
        with keeping_affinity():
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
        with keeping_affinity():
            self._choose_engine(self._position + 1, refusal, running=True)
            self.run()

    def outputs(self) -> dict[str, Any]:
        self.run()
        return self.engine.read_outputs()

    def end_profile(self) -> str:
        assert self._trace
        return self._trace.write(self._replay.shape_of)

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
        return reason_for(lambda: self._fed_engine(position).run() if running else self._fed_engine(position))

    def _failure(self, reason: str) -> WorkerError:
        # CompiledModel puts off some refusals until it is fed, so ask whether the inputs have a part in this one.
        if self._arrays is None or reason_for(self._openers[-1]):
            return WorkerError(
                f"LiteRT cannot load {self._spec['model']}: {reason}. "
                f"Replace it with a valid model that has only the ops and types of {VERSION}"
            )
        return WorkerError(
            f"LiteRT cannot run the model on these inputs: {reason}. "
            f"Check their shapes and values, and that {VERSION} has all of the model's ops"
        )
