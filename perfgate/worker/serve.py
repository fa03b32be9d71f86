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
from time import thread_time_ns
from typing import Any

from . import forking
from .contract import REPLY_MARK, Spec, WorkerError, Workload
from .memory import peak_memory, resident_libraries, shuffle_the_heap
from .stopwatch import Stopwatch, Timing, thread_ids


class Requests:
    """One method for each request that the gate can make."""

    workload: Workload

    def __init__(self, reply_descriptor: int = 1) -> None:
        self.reply_descriptor = reply_descriptor
        self.parents_libraries = 0

    def preload(self, worker: str, **facts: Any) -> dict[str, Any]:
        """Readies this process to be forked, and says whether it can be."""
        import_module("numpy")
        return {"can_fork": _workload_type(worker).preload(facts) and forking.can_fork()}

    def fork(self, requests: str, replies: str, log: str, cwd: str, env: dict[str, str]) -> dict[str, Any] | None:
        libraries = resident_libraries()
        if child := forking.fork(requests, replies, log, self.reply_descriptor):
            return {"pid": child}
        self.parents_libraries = libraries
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        return None

    def reap(self, child: int, waits: bool) -> dict[str, Any]:
        return {"status": forking.reap(child, waits)}

    def start(self, spec: Spec) -> dict[str, Any]:
        self.spec, self.stopwatch = spec, Stopwatch()
        forking.adopt_orphans()
        self.all_cores = os.sched_getaffinity(0) if sys.platform == "linux" else set()
        try:
            self.numpy = import_module("numpy")
            self.runtime = _workload_type(spec["worker"])
            return {"runtime": self.runtime.version(spec)}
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
        vars(self).pop("workload", None)  # Two copies of a large model may not fit.
        self.older_threads = thread_ids()
        self.pin([])
        self.padding = shuffle_the_heap()
        self.runtime.before_load(self.spec, profile_to, watches)
        (timing,) = self.stopwatch.time(lambda: setattr(self, "workload", self.runtime(self.spec, profile_to)), 1)
        return {"load_ns": timing.own, "inputs": self.workload.inputs()}

    def feed(self, files: dict[str, str]) -> dict[str, Any]:
        self.workload.feed({name: self.numpy.load(path, allow_pickle=False) for name, path in files.items()})
        return {}

    def pin(self, cores: list[int]) -> dict[str, Any]:
        """Gives this thread the first core and each of the model's threads the next. No cores lets go."""
        if sys.platform == "linux":
            os.sched_setaffinity(0, cores[:1] or self.all_cores)
            for thread, core in zip(sorted(thread_ids() - self.older_threads), cycle(cores[1:])):
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread, [core])
        return {}

    def run(self, count: int, slowdown: float = 0.0) -> dict[str, Any]:
        """Times some runs. `slowdown` plants a known one, for calibration, by spinning after each run."""
        self.workload.before_runs()
        if not slowdown:
            return {"timings": self.stopwatch.time(self.workload.run, count)}
        timings = []
        for _ in range(count):
            (timing,), started = self.stopwatch.time(self.workload.run, 1), thread_time_ns()
            while (spun := thread_time_ns() - started) < timing.own * slowdown:
                pass
            timings.append(timing._replace(own=timing.own + spun))
        return {"timings": timings}

    def save_outputs(self, folder: str) -> dict[str, Any]:
        """Makes one run, and saves what it returned."""
        from .outputs import save  # It needs numpy, whose absence `start` explains.

        self.workload.before_runs()
        returned: list[Any] = []
        timings = self.stopwatch.time(lambda: returned.append(self.workload.outputs()), 1)
        return {"timings": timings, "outputs": save(returned[0], Path(folder))}

    def settle(self) -> dict[str, Any]:
        timings: list[Timing] = []

        def time_one() -> int:
            timings.extend(self.run(1)["timings"])
            return timings[-1].own

        self.workload.settle(time_one)
        return {"timings": timings}

    def uses(self) -> dict[str, Any]:
        return self.workload.uses()

    def begin_profile(self) -> dict[str, Any]:
        self.workload.begin_profile()
        return {}

    def save_optimised(self, path: str) -> dict[str, Any]:
        vars(self).pop("workload", None)
        self.runtime.save_optimised(self.spec, path)
        return {}

    def status(self) -> dict[str, Any]:
        peak = peak_memory()
        if peak and self.parents_libraries:
            peak += max(0, self.parents_libraries - resident_libraries())
        return {"peak_bytes": peak, "settings": self.workload.settings()}

    def end_profile(self) -> dict[str, Any]:
        return {"path": self.workload.end_profile()}


def _workload_type(worker: str) -> type[Workload]:
    found: type[Workload] = import_module(f".{worker}", __package__).Model
    return found


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, WorkerError) else f"{type(error).__name__}: {error}"


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)
    gc.disable()
    requests = Requests(replies.fileno())
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = getattr(requests, request.pop("do"))(**request)
        except Exception as error:
            reply = {"error": explain(error)}
        if reply is not None:  # A child that was just forked has been asked nothing yet.
            replies.write(f"\n{REPLY_MARK}{json.dumps(reply)}\n")
            replies.flush()
    os._exit(0)
