"""The worker's loop: one JSON request a line on stdin, one marked JSON reply a line on stdout."""

from __future__ import annotations

import gc
import json
import os
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, Any, Callable, NamedTuple

from . import forking
from .contract import (
    REPLY_MARK,
    Answer,
    CaseSpec,
    Compiled,
    Input,
    LineCost,
    Listing,
    Outcome,
    Saved,
    Spec,
    Traits,
    Turn,
    WorkerError,
    Workload,
)
from .memory import PeakMemory, resident_libraries, shuffle_the_heap
from .outputs import save, without_loss
from .stopwatch import Stopwatch, Timing
from .tasks import has_coarse_clocks
from .usage import LOG_VARIABLE, own_log

MIN_NS_TO_SEE_CORES = 1_000_000


class Started(NamedTuple):
    runtime: str  # With its version.
    has_coarse_clocks: bool


class Loaded(NamedTuple):
    inputs: list[Input]
    listing: Listing | None  # Of a suite.


class Ran(NamedTuple):
    timings: list[Timing]
    has_compiled: bool
    imported: int = 0  # Modules.
    outputs: list[Saved] = []  # noqa: RUF012


class TurnTaken(NamedTuple):
    answers: list[Answer]
    timing: Timing  # Of the whole turn, in the client.


class Status(NamedTuple):
    peak_bytes: int | None
    ended_children_bytes: int
    phases: dict[str, int]  # The nanoseconds of each part of the worker's start.
    settings: dict[str, str]
    compiled: Compiled | None = None


class Requests:
    """One method for each request that the workload cannot answer by itself. Their signatures are the protocol."""

    workload: Workload
    _can_fork = False

    def __init__(self, asked: IO[bytes], replies: IO[str]) -> None:
        self._asked = asked
        self._replies = replies
        self._describe = Workload.describe
        self._phases: dict[str, int] = {}
        self._parents_libraries = 0

    def serve(self) -> None:
        """Answers requests until `leave`. Each case calls this again from inside itself."""
        for line in self._asked:
            name, arguments = json.loads(line)
            if name == "leave":
                return
            try:
                method = getattr(self, name, None) or getattr(self.workload, name)
                self._send("reply", method(*arguments))
            except (Exception, SystemExit) as error:
                self._send("error", self._describe(error))
        os._exit(0)

    def _send(self, kind: str, value: object) -> None:
        self._replies.write(f"\n{REPLY_MARK}{json.dumps({kind: value})}\n")
        self._replies.flush()

    def preload(self, spec: Spec) -> None:
        """Readies this process to be forked. If that fails, a fresh worker will report it."""
        _workload_type(spec["worker"]).preload(spec)
        self._can_fork = forking.can_fork()

    def fork(self, requests: str, replies: str, log: str, usage: str, place: tuple[str, dict[str, str]] | None) -> int:
        """Forks a worker that speaks through two named pipes, and returns its process id, or 0 if it cannot."""
        libraries = resident_libraries()
        if not self._can_fork:
            return 0
        if child := forking.fork(requests, replies, log, self._asked.fileno(), self._replies.fileno()):
            return child
        self._parents_libraries = libraries
        if place:
            os.chdir(place[0])
            os.environ.clear()
            os.environ.update(place[1])
        own_log().path = os.environ[LOG_VARIABLE] = usage
        self.serve()
        os._exit(0)

    def reap(self, child: int, waits: bool) -> int | None:
        return forking.reap(child, waits)

    def start(self, spec: Spec) -> Started:
        """Imports the runtime."""
        self._spec = spec
        self._start_watching()
        try:
            self._in_phase("imports", partial(_workload_type, spec["worker"]))
        except ImportError as error:
            raise WorkerError(_why_not_imported(error, spec)) from error
        self._type = _workload_type(spec["worker"])
        self._describe = self._type.describe
        return Started(self._type.version(spec), has_coarse_clocks())

    def _start_watching(self) -> None:
        self._pid = os.getpid()
        self._stopwatch = Stopwatch()
        self._stopwatch.tasks.note_endings()
        self._memory = PeakMemory()
        forking.adopt_orphans()

    def load(self, profile_to: str | None, files: list[str] | None) -> Loaded:
        """Loads the model, imports the benchmark, or collects the suite from these `files` or from all."""
        self._padding = shuffle_the_heap(513, 4096)
        self._in_phase("imports", partial(self._type.before_load, self._spec, profile_to))
        self._in_phase("load", lambda: setattr(self, "workload", self._type(self._spec, profile_to)))
        self.workload.collect(files, lambda listing: self._hold(Loaded([], listing)))
        return Loaded(self.workload.inputs(), None)

    def _hold(self, reply: object) -> None:
        self._send("reply", reply)
        self.serve()

    def enter(self, case: CaseSpec) -> Outcome:
        """Sets a case up. If its state is then "entered", the runs are its own until `leave`."""
        if "files" in case:
            load = import_module("numpy").load
            self.workload.feed({name: load(path, allow_pickle=False) for name, path in case["files"].items()})
        self._small_padding = shuffle_the_heap(1, 512)
        self._in_phase("load", partial(self.workload.set_up, case))
        return self.workload.run_case(case, self._serve_a_case)

    def _serve_a_case(self, traits: Traits) -> None:
        if is_forked := os.getpid() != self._pid:
            self._start_watching()
        self._hold(Outcome("entered", traits=traits._replace(is_forked=is_forked)))

    def leave(self) -> Outcome:
        """Lets the case make its own checks and its teardown. `enter` then returns the reply."""
        raise WorkerError("no case was entered")

    def try_runs(self) -> Outcome:
        self.workload.before_runs(1)
        cores: dict[str, Any] = {}
        outcome = self.workload.try_runs(lambda run: cores.update(self._use_of_cores(run)))
        return outcome._replace(**cores)

    def _use_of_cores(self, run: Callable[[], object]) -> dict[str, float]:
        tasks = self._stopwatch.tasks
        tasks.find()
        before = tasks.snapshot().threads
        (timing,) = self._stopwatch.time(run, 1)
        tasks.find()
        # One short run is too brief to show how much each thread of a pool did, so any that woke is counted.
        woken = tasks.snapshot().threads.items() - before.items()
        busy_cores = timing.cpu / max(timing.own, MIN_NS_TO_SEE_CORES)
        return {"threads": max(timing.threads, 1 + len(woken)), "busy_cores": max(1.0, busy_cores)}

    def run(self, count: int, loops: int, slowdown: float) -> Ran:
        """Times some runs of `loops` calls each. `slowdown` plants a known one, for calibration, by spinning."""
        ran = self._time(self.workload.run, count, loops)
        timings = ran.timings
        for number, timing in enumerate(timings if slowdown else ()):
            spun = self._stopwatch.spin(timing.own * slowdown)
            timings[number] = timing._replace(own=timing.own + spun, cpu=timing.cpu + spun)
        return ran

    def save_outputs(self, folder: str, is_strict: bool) -> Ran:
        """Makes one run, and saves what it returned."""
        returned: list[Any] = []
        ran = self._time(lambda: returned.append(self.workload.outputs()), 1, 1)
        return ran._replace(outputs=save(without_loss(returned[0]) if is_strict else returned[0], Path(folder)))

    def apply_load(self, turn: Turn) -> TurnTaken:
        self.workload.before_runs(1)
        take = self.workload.take_turn(turn)
        answers: list[Answer] = []
        (timing,) = self._stopwatch.time(lambda: answers.extend(take()), 1)
        return TurnTaken(answers, timing)

    def status(self) -> Status:
        peak = self._memory.look()
        if peak and self._parents_libraries:
            peak += max(0, self._parents_libraries - resident_libraries())
        children = self._memory.of_ended_children()
        return Status(peak, children, self._phases, self.workload.settings(), self.workload.compiled())

    def save_optimised(self, path: str) -> None:
        del self.workload  # Two copies of a large model may not fit.
        self._type.save_optimised(self._spec, path)

    def trace_start_up(self, case: CaseSpec) -> list[LineCost]:
        return self._type.trace_start_up(self._spec, case)

    def close(self) -> None:
        """Logs where its modules came from, and tears the workload down."""
        own_log().add_modules()
        if workload := vars(self).pop("workload", None):
            workload.close()

    def _time(self, run: Callable[[], object], count: int, loops: int) -> Ran:
        self.workload.before_runs(loops)
        compilations = self.workload.compilations()
        modules = len(sys.modules)
        timings = self._stopwatch.time(run, count, self.workload.prepare)
        if "first run" not in self._phases:
            self._phases["first run"] = timings[0].own
            self._memory.look()
        return Ran(timings, self.workload.compilations() != compilations, len(sys.modules) - modules)

    def _in_phase(self, phase: str, work: Callable[[], object]) -> None:
        """Does some work, and adds its time to a part of the start if the first run is still to come."""
        if "first run" in self._phases:
            work()
            return
        (timing,) = self._stopwatch.time(work, 1)
        self._phases[phase] = self._phases.get(phase, 0) + timing.own
        self._memory.look()


def _workload_type(worker: str) -> type[Workload]:
    module, _, name = worker.partition(":")
    found: type[Workload] = getattr(import_module(f".{module}", __package__), name)
    return found


def _why_not_imported(error: ImportError, spec: Spec) -> str:
    if isinstance(error, ModuleNotFoundError):
        fix = f"Install perfgate with its extra, perfgate[{spec['extra']}], or the runtime itself"
        return f"{error.name} is not installed for {sys.executable}. {fix}"
    numpy = getattr(sys.modules.get("numpy"), "__version__", "")
    reason = str(error).strip() or "it gives no reason"
    fix = f"Check that it was built for numpy {numpy}. onnxruntime before 1.19 needs numpy<2"
    return f"{spec['runtime']} is installed for {sys.executable}, but cannot be imported: {reason}. {fix}"


def main() -> None:
    # The workload and its children get an empty stdin, and print to the log.
    asked = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    gc.disable()
    Requests(asked, replies).serve()
