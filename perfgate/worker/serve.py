"""The worker's loop: one JSON request a line on stdin, one marked JSON reply a line on stdout."""

from __future__ import annotations

import gc
import json
import os
import random
import sys
from contextlib import suppress
from importlib import import_module
from itertools import cycle
from pathlib import Path
from time import perf_counter_ns
from typing import Any

from .contract import Spec, WorkerError, Workload

# Start-up scripts can print before stdout is taken away, so replies carry a mark.
REPLY_MARK = "\x1eperfgate "


class Requests:
    """One method for each request that the gate can make."""

    workload: Workload

    def start(self, spec: Spec) -> dict[str, Any]:
        self.spec = spec
        self.all_cores = os.sched_getaffinity(0) if sys.platform == "linux" else set()
        try:
            self.numpy = import_module("numpy")
            self.runtime = import_module(f".{spec['worker']}", __package__)
            return {"runtime": self.runtime.version(spec)}
        except ModuleNotFoundError as error:
            raise WorkerError(
                f"{error.name} is not installed for {sys.executable}. "
                f"Install perfgate with its extra, perfgate[{spec['extra']}], or the runtime itself"
            ) from error

    def load(self, profile_to: str | None) -> dict[str, Any]:
        vars(self).pop("workload", None)  # Two copies of a large model may not fit.
        self.older_threads = thread_ids()
        self.pin([])
        self.padding = shuffle_the_heap()
        started = perf_counter_ns()
        self.workload = self.runtime.Model(self.spec, profile_to)
        return {"load_ns": perf_counter_ns() - started, "inputs": self.workload.inputs()}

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

    def run(self, count: int, stretch: float = 0.0) -> dict[str, Any]:
        """`stretch` plants a known slowdown, for calibration, by spinning after each run."""
        run, times = self.workload.run, []
        for _ in range(count):
            started = perf_counter_ns()
            run()
            elapsed = perf_counter_ns() - started
            if stretch:
                target = elapsed * (1 + stretch)
                while elapsed < target:
                    elapsed = perf_counter_ns() - started
            times.append(elapsed)
        return {"times_ns": times}

    def status(self) -> dict[str, Any]:
        return {"peak_bytes": peak_memory(), "settings": self.workload.settings()}

    def end_profile(self) -> dict[str, Any]:
        return {"path": self.workload.end_profile()}


def shuffle_the_heap() -> list[bytearray]:
    """Leaves blocks and holes of random sizes, about a megabyte in all.

    Where a runtime's buffers fall within pages and cache lines changes its speed by a few percent, and
    follows from trifles such as the length of a node's name. Made random, that averages out over processes.
    """
    blocks = [bytearray(random.randrange(513, 4096)) for _ in range(random.randrange(400, 600))]
    return random.sample(blocks, len(blocks) * 9 // 10)


def thread_ids() -> set[int]:
    return {int(task.name) for task in Path("/proc/self/task").glob("*")}


def peak_memory() -> int | None:
    """None on Windows, where the gate can ask from outside."""
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":
        # getrusage would report the gate's own peak, which Linux carries across exec.
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, WorkerError) else f"{type(error).__name__}: {error}"


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)
    gc.disable()
    requests = Requests()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = getattr(requests, request.pop("do"))(**request)
        except Exception as error:
            reply = {"error": explain(error)}
        replies.write(f"\n{REPLY_MARK}{json.dumps(reply)}\n")
        replies.flush()
    os._exit(0)
