"""The worker's loop: one JSON request a line on stdin, one marked JSON reply a line on stdout."""

from __future__ import annotations

import gc
import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from itertools import cycle
from pathlib import Path
from typing import IO, Any, Callable

from . import forking
from .contract import REPLY_MARK, Outcome, Spec, Suite, Turn, WorkerError, Workload
from .memory import PeakMemory, resident_libraries, shuffle_the_heap
from .stopwatch import Stopwatch, Timing
from .tasks import descendants, has_coarse_clocks, thread_ids


class Requests:
    """One method for each request that the gate can make."""

    workload: Workload

    def __init__(self, asked: IO[bytes], replies: IO[str]) -> None:
        self._asked, self._replies = asked, replies
        self.phases: dict[str, int] = {}  # The nanoseconds of each part of its start.
        self.parents_libraries = 0

    def serve(self, reply: Any = None) -> None:
        """Sends any reply, and answers requests until `release`. A suite calls this again from inside each case."""
        while True:
            if reply is not None:  # A child that was just forked has been asked nothing yet.
                self._replies.write(f"\n{REPLY_MARK}{json.dumps(reply)}\n")
                self._replies.flush()
            if not (line := self._asked.readline()):
                os._exit(0)
            request = json.loads(line)
            if (do := request.pop("do")) == "release":
                return
            try:
                reply = getattr(self, do)(**request)
            except Exception as error:
                reply = {"error": explain(error)}

    def preload(self, worker: str, **facts: Any) -> dict[str, Any]:
        """Readies this process to be forked, and says whether it can be."""
        return {"can_fork": _workload_type(worker).preload(facts) and forking.can_fork()}

    def fork(self, requests: str, replies: str, log: str, cwd: str, env: dict[str, str]) -> dict[str, Any] | None:
        libraries = resident_libraries()
        if child := forking.fork(requests, replies, log, self._asked.fileno(), self._replies.fileno()):
            return {"pid": child}
        self.parents_libraries = libraries
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        return None

    def reap(self, child: int, waits: bool) -> dict[str, Any]:
        return {"status": forking.reap(child, waits)}

    def start(self, spec: Spec) -> dict[str, Any]:
        self.spec, self.stopwatch, self.memory = spec, Stopwatch(), PeakMemory()
        forking.adopt_orphans()
        self.all_cores = os.sched_getaffinity(0) if sys.platform == "linux" else set()
        try:
            self._in_phase("imports", lambda: _workload_type(spec["worker"]))
            self.runtime = _workload_type(spec["worker"])
            if self.runtime.may_spawn:
                self.stopwatch.tasks.note_endings()
            return {"runtime": self.runtime.version(spec), "has_coarse_clocks": has_coarse_clocks()}
        except ModuleNotFoundError as error:
            raise WorkerError(
                f"{error.name} is not installed for {sys.executable}. "
                f"Install perfgate with its extra, perfgate[{spec['extra']}], or the runtime itself"
            ) from error
        except ImportError as error:
            numpy = getattr(sys.modules.get("numpy"), "__version__", "")
            raise WorkerError(
                f"{spec['runtime']} is installed for {sys.executable}, but cannot be imported: "
                f"{str(error).strip() or 'it gives no reason'}. Check that it was built for numpy {numpy}. "
                "onnxruntime before 1.19 needs numpy<2"
            ) from error

    def load(self, profile_to: str | None, watches: bool = False) -> dict[str, Any]:
        self.close()  # Two copies of a large model may not fit.
        self.older_threads = thread_ids()
        self.pin([])
        self.padding = shuffle_the_heap()
        self._in_phase("imports", lambda: self.runtime.before_load(self.spec, profile_to, watches))
        load_ns = self._in_phase("load", lambda: setattr(self, "workload", self.runtime(self.spec, profile_to)))
        return {"load_ns": load_ns, "inputs": self.workload.inputs()}

    def feed(self, files: dict[str, str]) -> dict[str, Any]:
        load = import_module("numpy").load
        self.workload.feed({name: load(path, allow_pickle=False) for name, path in files.items()})
        return {}

    @property
    def _suite(self) -> Suite:
        assert isinstance(self.workload, Suite)
        return self.workload

    def collect(self, files: list[str] | None = None, other_root: str | None = None, tryout_s: float = 0) -> None:
        self._suite.collect(files, other_root, tryout_s, self.serve)

    def try_case(self, name: str) -> Outcome:
        return self._suite.try_case(name)

    def enter(self, name: str) -> Outcome:
        """If the case holds, this is the reply to `release`."""
        return self._suite.enter(name, self.serve)

    def set_loops(self, loops: int) -> dict[str, Any]:
        self._suite.set_loops(loops)
        return {}

    def pin(self, cores: list[int]) -> dict[str, Any]:
        """Confines the workload to some cores. No cores lets go."""
        if sys.platform != "linux":
            return {}
        if self.runtime.may_spawn:  # Any of its threads may be the busy ones, so each may use every core.
            threads = [*thread_ids(), *(each for child in descendants(os.getpid()) for each in thread_ids(child))]
            wanted = dict.fromkeys(threads, set(cores) or self.all_cores)
        else:
            pool = zip(sorted(thread_ids() - self.older_threads), cycle(cores[1:]))
            wanted = {0: set(cores[:1]) or self.all_cores, **{thread: {core} for thread, core in pool}}
        for thread, allowed in wanted.items():
            with suppress(OSError):
                os.sched_setaffinity(thread, allowed)
        return {}

    def run(self, count: int, slowdown: float = 0.0) -> dict[str, Any]:
        """Times some runs. `slowdown` plants a known one, for calibration, by spinning after the runs."""
        timings = self._time(self.workload.run, count)
        for number, timing in enumerate(timings if slowdown else ()):
            spun = self.stopwatch.spin(timing.own * slowdown)
            timings[number] = timing._replace(own=timing.own + spun, cpu=timing.cpu + spun)
        return {"timings": timings, "compilations": self.workload.compilations()}

    def apply_load(self, turn: Turn) -> dict[str, Any]:
        """Takes a turn under load, and says how busy that kept this process."""
        self.workload.before_runs()
        take, taken = self.workload.take_turn(turn), []
        (timing,) = self.stopwatch.time(lambda: taken.extend(take()), 1)
        return {"started_ns": taken[0], "requests": taken[1], "cpu_ns": timing.cpu, "own_ns": timing.own}

    def processor_time(self) -> dict[str, Any]:
        """Gives that of all threads and descendants so far, but for the thread that answers."""
        self.stopwatch.tasks.find()
        return {"ns": self.stopwatch.tasks.snapshot().ran}

    def save_outputs(self, folder: str) -> dict[str, Any]:
        """Makes one run, and saves what it returned."""
        from .outputs import save  # It needs numpy, whose absence `start` explains.

        returned: list[Any] = []
        timings = self._time(lambda: returned.append(self.workload.outputs()), 1)
        return {"timings": timings, "outputs": save(returned[0], Path(folder))}

    def _time(self, run: Callable[[], object], count: int) -> list[Timing]:
        self.workload.before_runs()
        timings = self.stopwatch.time(run, count, self.workload.prepare)
        self.workload.after_runs(timings[-1].own)
        if "first run" not in self.phases:
            self.phases["first run"] = timings[0].own
            self.memory.look()
        return timings

    def _in_phase(self, phase: str, work: Callable[[], object]) -> int:
        """Times a part of the start. Only the first load is one."""
        (timing,) = self.stopwatch.time(work, 1)
        if "load" not in self.phases:
            self.phases[phase] = self.phases.get(phase, 0) + timing.own
        self.memory.look()
        return timing.own

    def close(self) -> dict[str, Any]:
        if workload := vars(self).pop("workload", None):
            workload.close()
        return {}

    def trace_start_up(self) -> dict[str, Any]:
        return {"costs": self.runtime.trace_start_up(self.spec)}

    def uses(self) -> dict[str, Any]:
        return self.workload.uses()

    def inspect(self) -> dict[str, Any]:
        return self.workload.inspect()

    def begin_profile(self) -> dict[str, Any]:
        self.workload.begin_profile()
        return {}

    def save_optimised(self, path: str) -> dict[str, Any]:
        vars(self).pop("workload", None)
        self.runtime.save_optimised(self.spec, path)
        return {}

    def status(self) -> dict[str, Any]:
        peak = self.memory.look()
        if peak and self.parents_libraries:
            peak += max(0, self.parents_libraries - resident_libraries())
        facts = {"peak_bytes": peak, "ended_children_bytes": self.memory.of_ended_children(), "phases": self.phases}
        return {**facts, "settings": self.workload.settings()}

    def end_profile(self) -> dict[str, Any]:
        return {"path": self.workload.end_profile()}


def _workload_type(worker: str) -> type[Workload]:
    found: type[Workload] = import_module(f".{worker}", __package__).Model
    if found.needs_numpy:
        import_module("numpy")
    return found


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, WorkerError) else f"{type(error).__name__}: {error}"


def main() -> None:
    # The workload and its children get an empty stdin, and print to the log.
    asked, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    gc.disable()
    Requests(asked, replies).serve()
