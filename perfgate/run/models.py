"""Samples models: a fresh worker for each side, taking turns in short blocks."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from perfgate.errors import PerfgateError
from perfgate.normalize.profile import Grouping
from perfgate.normalize.reduce import normalize
from perfgate.normalize.sample import Sample, p95
from perfgate.run.inputs import Feed, make_feed
from perfgate.run.process import RefusedError, Worker
from perfgate.run.sampler import Bench, Sampler
from perfgate.run.schedule import Plan, is_steady, more_warmup, turn_orders
from perfgate.run.side import Side, SideError, blaming
from perfgate.stats.arrays import Floats
from perfgate.system.cores import choose_cores
from perfgate.system.janitor import remove
from perfgate.traces.formats import load_trace
from perfgate.traces.trace import EventCapError
from perfgate.worker.contract import Input

TIMING_S = 0.06  # For each side of a pair, at the least.
PROFILING_S = 0.05
MOST_PROFILED_RUNS = 100
RUNS_FOR_P95 = 60
MOST_EXTENSIONS = 2


class ModelSampler(Sampler):
    def __init__(
        self, sides: list[Side], bench: Bench, times_load: bool = False, needs_p95: bool = False, by: Grouping = "shape"
    ) -> None:
        super().__init__(sides, bench)
        self.times_load, self.needs_p95, self.by = times_load, needs_p95, by
        self.has_pools = any(side.cores_needed != 1 for side in sides)
        self.feeds: list[dict[str, str]] = []
        self.plans: dict[bool, Plan] = {}  # Without the profiler, and with it.
        self.cap_hits = 0

    def take(self, profile: bool) -> list[Sample]:
        started = time.monotonic()
        with ExitStack() as stack:
            order = self.rng.sample(range(len(self.sides)), len(self.sides))
            by_index = {i: stack.enter_context(Worker(self.sides[i], self.bench.scratch)) for i in order}
            workers = [by_index[i] for i in range(len(order))]
            for i in order:
                workers[i].send("start", spec=self.sides[i].spec)
            runtimes = [worker.reply()["runtime"] for worker in workers]
            loads = self._load(workers, order, [None] * len(workers))
            warm = self._warm_up(workers, order)
            # A pair that is dear to start is worth timing for longer.
            seconds = max(TIMING_S, (time.monotonic() - started) / 4)
            least = RUNS_FOR_P95 if self.needs_p95 else 1
            plan = self.plans.setdefault(False, Plan.fit(_typical_us(warm), seconds, least))
            samples = []
            for worker, runtime, load_us, blocks in zip(
                workers, runtimes, loads, self._timed_rounds(workers, plan), strict=True
            ):
                status = self._ask_awake(worker, "status")
                peak = status["peak_bytes"] or worker.peak_bytes_on_windows()
                samples.append(
                    Sample(np.median(blocks, axis=1), p95(blocks), None, load_us, peak, runtime, status["settings"])
                )
            while profile and self.cap_hits < 2 and samples[-1].profile is None:
                self._profile(workers, order, samples)
        return samples

    def _load(self, workers: list[Worker], order: list[int], profile_to: list[str | None]) -> list[float | None]:
        """Loads side by side, unless the load itself is being timed."""
        alone = len(workers) == 1 or (self.times_load and not profile_to[0])
        replies = {}
        for i in order:
            workers[i].set_frozen(False)
            workers[i].send("load", profile_to=profile_to[i])
            if alone:
                replies[i] = workers[i].reply()
        loaded = [replies[i] if alone else worker.reply() for i, worker in enumerate(workers)]
        if not self.feeds:
            self._choose_feeds(workers, [reply["inputs"] for reply in loaded])
        return [reply["load_ns"] / 1000 if alone else None for reply in loaded]

    def _choose_feeds(self, workers: list[Worker], inputs: list[list[Input]]) -> None:
        head = self._feed(self.sides[0], inputs[0])
        if head.default_dims:
            sizes = ", ".join(f"{name}={size}" for name, size in head.default_dims.items())
            self.notes.append(f"Open dimensions took default sizes: {sizes}. Set them under `dims`.")
        self.feeds = [head.files]
        # The head goes first, so that inputs which fit no side are reported as its own fault.
        try:
            _try(workers[0], head.files)
        except RefusedError as error:
            raise PerfgateError(f"{error}\nIf the model needs other inputs, set `dims` or `inputs`") from error
        for worker, own in zip(workers[1:], inputs[1:], strict=True):
            files = head.for_inputs(own)
            if files is None or not _accepts(worker, files):
                files = self._feed(worker.side, own).files
                self.warnings.append(f"The {worker.side.label} rejects the head's inputs, so each side ran on its own.")
            self.feeds.append(files)

    def _feed(self, side: Side, inputs: list[Input]) -> Feed:
        with blaming(side.label):
            folder = self.bench.scratch.new_directory("inputs")
            return make_feed(inputs, side, self.bench.seed or 0, folder, check_names=side is self.sides[0])

    def _warm_up(self, workers: list[Worker], order: list[int], briefly: bool = False) -> list[Floats]:
        cores = choose_cores([side.cores_needed for side in self.sides], self.rng)
        times = {}
        for i in order:
            workers[i].ask("pin", cores=cores[: self.sides[i].cores_needed])
            workers[i].ask("feed", files=self.feeds[i])
            first = self._run(workers[i], 1)
            times[i] = first if briefly else np.append(first, self._run(workers[i], more_warmup(first[0])))
        return [times[i] for i in range(len(workers))]

    def _timed_rounds(self, workers: list[Worker], plan: Plan) -> list[Floats]:
        """A disturbed pair runs on, as that is cheaper than the further pairs that its noise would cost."""
        blocks = self._rounds(workers, plan)
        for _ in range(MOST_EXTENSIONS if len(workers) > 1 else 0):
            if is_steady(*(np.median(side, axis=1) for side in blocks[:2])):
                break
            blocks = [np.vstack(parts) for parts in zip(blocks, self._rounds(workers, plan), strict=True)]
        return blocks

    def _rounds(self, workers: list[Worker], plan: Plan) -> list[Floats]:
        """For each side, a row of timed runs a round."""
        blocks: list[list[Floats]] = [[] for _ in workers]
        for order in turn_orders(len(workers), plan.rounds, self.rng):
            for i in order:
                blocks[i].append(self._run(workers[i], plan.block)[plan.dropped :])
        return [np.array(rows) for rows in blocks]

    def _run(self, worker: Worker, count: int) -> Floats:
        reply = self._ask_awake(worker, "run", count=count, stretch=worker.side.stretch)
        return np.array(reply["times_ns"], dtype=np.float64) / 1000

    def _ask_awake(self, worker: Worker, do: str, **arguments: object) -> dict[str, Any]:
        """Thread pools spin while they wait, so a side that has one is frozen between its turns."""
        if not self.has_pools:
            return worker.ask(do, **arguments)
        worker.set_frozen(False)
        reply = worker.ask(do, **arguments)
        worker.set_frozen(True)
        return reply

    def _profile(self, workers: list[Worker], order: list[int], samples: list[Sample]) -> None:
        folder = self.bench.scratch.new_directory("profiles")
        self._load(workers, order, [str(folder / worker.side.label) for worker in workers])
        warm = self._warm_up(workers, order, briefly=self.cap_hits > 0)
        if self.cap_hits:
            dropped = [[False]] * len(workers)
        else:
            seconds = max(PROFILING_S, self.plans[False].rounds * self.plans[False].block * _typical_us(warm) / 4e6)
            plan = self.plans.setdefault(True, Plan.fit(_typical_us(warm), seconds, most_runs=MOST_PROFILED_RUNS))
            self._rounds(workers, plan)
            rounds = ([True] * plan.dropped + [False] * plan.timed) * plan.rounds
            dropped = [[True] * len(times) + rounds for times in warm]
        try:
            profiles = []
            for worker, sample, flags in zip(workers, samples, dropped, strict=True):
                sample.settings |= self._ask_awake(worker, "status")["settings"]
                path = Path(self._ask_awake(worker, "end_profile")["path"])
                self.keep(path, worker.side)
                profiles.append(normalize(load_trace(path), flags, self.by))
        except EventCapError:
            self.cap_hits += 1
            fate = "one cold run a process was profiled" if self.cap_hits == 1 else "there are no op times"
            self.warnings.append(f"The model's runs overflow the profiler's cap on events, so {fate}.")
            return
        except SideError:
            raise
        except PerfgateError as error:
            # The runtime does not report a write that failed.
            raise PerfgateError(f"{error}. Check that the disk which holds TMPDIR is not full") from error
        finally:
            remove(folder)
        for sample, profile in zip(samples, profiles, strict=True):
            sample.profile = profile


def _try(worker: Worker, files: dict[str, str]) -> None:
    worker.ask("feed", files=files)
    worker.ask("run", count=1)


def _accepts(worker: Worker, files: dict[str, str]) -> bool:
    try:
        _try(worker, files)
    except RefusedError:
        return False
    return True


def _typical_us(warm_up_times: list[Floats]) -> float:
    return max(1.0, float(np.mean([times.min() for times in warm_up_times])))
