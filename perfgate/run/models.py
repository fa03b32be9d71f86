"""Samples models: a fresh worker for each side, taking turns in short blocks."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from perfgate.errors import PerfgateError
from perfgate.measures import LOAD_TIME, MEMORY
from perfgate.normalize.profile import Grouping, Profile
from perfgate.normalize.reduce import normalize
from perfgate.normalize.sample import Role, Sample, as_values, values_of_runs
from perfgate.options import RunOptions
from perfgate.run.coverage import ProfiledModel, changing_shapes, unexercised
from perfgate.run.inputs.common import CommonFeed, Loaded
from perfgate.run.inputs.feed import Feed
from perfgate.run.process import WorkerProcess
from perfgate.run.sampler import Sampler
from perfgate.run.schedule import Plan, is_steady, more_warmup, turn_orders
from perfgate.run.side import Side, SideError
from perfgate.stats.arrays import Floats
from perfgate.system.cores import choose_cores
from perfgate.system.janitor import remove
from perfgate.system.scratch import Scratch
from perfgate.traces.formats import load_trace
from perfgate.traces.trace import EventCapError
from perfgate.worker.contract import Input

TIMING_S = 0.06  # For each side of a pair, at the least.
PROFILING_S = 0.05
MOST_PROFILED_RUNS = 100
MOST_EXTENSIONS = 2


Workers = Mapping[Role, WorkerProcess]  # In the order in which they start, which is random.


class ModelSampler(Sampler):
    def __init__(
        self, sides: Mapping[Role, Side], options: RunOptions, scratch: Scratch, by: Grouping = "shape"
    ) -> None:
        super().__init__(sides, options, scratch)
        self.by = by
        self.has_pools = any(side.cores_needed != 1 for side in sides.values())
        self.feeds: dict[Role, Feed] = {}
        self.timing_plan: Plan | None = None
        self.profiling_plan: Plan | None = None
        self.cap_hits = 0

    def take(self, profile: bool) -> dict[Role, Sample]:
        started = time.monotonic()
        with ExitStack() as stack:
            order = self.rng.sample(list(self.sides), len(self.sides))
            workers = {role: stack.enter_context(WorkerProcess(self.sides[role], self.scratch)) for role in order}
            for worker in workers.values():
                worker.send("start", spec=worker.side.spec)
            runtimes = {role: workers[role].reply()["runtime"] for role in self.sides}
            loads_us = self._load(workers, None)
            warm = self._warm_up(workers)
            # A pair that is dear to start is worth timing for longer.
            seconds = max(TIMING_S, (time.monotonic() - started) / 4)
            least = max((measure.least_runs for measure in self.head.case.measures), default=1)
            plan = self.timing_plan = self.timing_plan or Plan.fit(_typical_us(warm), seconds, least)
            samples = {}
            for role, blocks in self._timed_rounds(workers, plan).items():
                status = self._ask_awake(workers[role], "status")
                peak = status["peak_bytes"] or workers[role].peak_bytes_on_windows()
                values = values_of_runs(blocks) | as_values({LOAD_TIME: loads_us.get(role), MEMORY: peak})
                samples[role] = Sample(values, None, runtimes[role], status["settings"], inputs=self.feeds[role].ids)
            while profile and self.cap_hits < 2 and samples[Role.HEAD].profile is None:
                self._profile(workers, samples, plan)
        return samples

    def _load(self, workers: Workers, profile_folder: Path | None) -> dict[Role, float]:
        """Loads side by side, unless the load itself is being timed. Gives the times of loads made alone."""
        is_timed = profile_folder is None and any(measure.needs_a_lone_load for measure in self.head.case.measures)
        alone = {}
        for role, worker in workers.items():
            worker.set_frozen(False)
            worker.send("load", profile_to=profile_folder and str(profile_folder / role))
            if is_timed or len(workers) == 1:
                alone[role] = worker.reply()
        replies = alone or {role: workers[role].reply() for role in self.sides}
        if not self.feeds:
            self._choose_feeds(workers, {role: reply["inputs"] for role, reply in replies.items()})
        return {role: reply["load_ns"] / 1000 for role, reply in alone.items()}

    def _choose_feeds(self, workers: Workers, inputs: Mapping[Role, list[Input]]) -> None:
        loaded = {role: Loaded(worker, inputs[role]) for role, worker in workers.items()}
        common = CommonFeed(loaded, self.options.seed or 0, self.scratch)
        self.feeds, findings = common.feeds, self.findings
        findings.inputs_from, findings.inputs = common.source, common.feeds[Role.HEAD].inputs
        if common.source is not Role.HEAD:
            findings.warnings.append(
                "The base does not take the head's inputs, so both sides were compared on the base's."
            )
        elif defaults := common.feeds[Role.HEAD].default_dims:
            sizes = ", ".join(f"{name}={size}" for name, size in defaults.items())
            lead = (
                "The model rejected the default inputs, and ran at"
                if common.had_to_search
                else "Open dimensions took default sizes:"
            )
            findings.notes.append(f"{lead} {sizes}. Set them under `dims`.")

    def _look_at_the_work(self, profiles: Mapping[Role, Profile]) -> None:
        models = {role: ProfiledModel(self.sides[role].graph, profile) for role, profile in profiles.items()}
        self.findings.unexercised = unexercised(models[Role.HEAD], models.get(Role.BASE), self.findings.inputs)
        if warning := changing_shapes(models[Role.HEAD], self.findings.inputs):
            self.findings.warnings.append(warning)

    def _warm_up(self, workers: Workers, briefly: bool = False) -> dict[Role, Floats]:
        cores = choose_cores([side.cores_needed for side in self.sides.values()], self.rng)
        times = {}
        for role, worker in workers.items():
            worker.ask("pin", cores=cores[: worker.side.cores_needed])
            worker.ask("feed", files=self.feeds[role].files)
            first = self._run(worker, 1)
            times[role] = first if briefly else np.append(first, self._run(worker, more_warmup(first[0])))
        return times

    def _timed_rounds(self, workers: Workers, plan: Plan) -> dict[Role, Floats]:
        """A disturbed pair runs on, as that is cheaper than the further pairs that its noise would cost."""
        blocks = self._rounds(workers, plan)
        for _ in range(MOST_EXTENSIONS if Role.BASE in workers else 0):
            if is_steady(np.median(blocks[Role.HEAD], axis=1), np.median(blocks[Role.BASE], axis=1)):
                break
            blocks = {role: np.vstack([blocks[role], more]) for role, more in self._rounds(workers, plan).items()}
        return blocks

    def _rounds(self, workers: Workers, plan: Plan) -> dict[Role, Floats]:
        """For each side, a row of timed runs a round."""
        blocks: dict[Role, list[Floats]] = {role: [] for role in workers}
        for order in turn_orders(list(workers), plan.rounds, self.rng):
            for role in order:
                blocks[role].append(self._run(workers[role], plan.block)[plan.dropped :])
        return {role: np.array(rows) for role, rows in blocks.items()}

    def _run(self, worker: WorkerProcess, count: int) -> Floats:
        reply = self._ask_awake(worker, "run", count=count, stretch=worker.side.stretch)
        return np.array(reply["times_ns"], dtype=np.float64) / 1000

    def _ask_awake(self, worker: WorkerProcess, do: str, **arguments: object) -> dict[str, Any]:
        """Thread pools spin while they wait, so a side that has one is frozen between its turns."""
        if not self.has_pools:
            return worker.ask(do, **arguments)
        worker.set_frozen(False)
        reply = worker.ask(do, **arguments)
        worker.set_frozen(True)
        return reply

    def _profile(self, workers: Workers, samples: Mapping[Role, Sample], timing: Plan) -> None:
        folder = self.scratch.new_directory("profiles")
        self._load(workers, folder)
        warm = self._warm_up(workers, briefly=self.cap_hits > 0)
        if self.cap_hits:
            dropped = {role: [False] for role in workers}
        else:
            seconds = max(PROFILING_S, timing.rounds * timing.block * _typical_us(warm) / 4e6)
            plan = self.profiling_plan or Plan.fit(_typical_us(warm), seconds, most_runs=MOST_PROFILED_RUNS)
            self.profiling_plan = plan
            self._rounds(workers, plan)
            rounds = ([True] * plan.dropped + [False] * plan.timed) * plan.rounds
            dropped = {role: [True] * len(times) + rounds for role, times in warm.items()}
        try:
            profiles = {}
            for role, worker in workers.items():
                samples[role].settings |= self._ask_awake(worker, "status")["settings"]
                path = Path(self._ask_awake(worker, "end_profile")["path"])
                self.keep(path, role)
                profiles[role] = normalize(load_trace(path), dropped[role], self.by)
        except EventCapError:
            self.cap_hits += 1
            fate = "one cold run a process was profiled" if self.cap_hits == 1 else "there are no op times"
            self.findings.warnings.append(f"The model's runs overflow the profiler's cap on events, so {fate}.")
            return
        except SideError:
            raise
        except PerfgateError as error:
            # The runtime does not report a write that failed.
            raise PerfgateError(f"{error}. Check that the disk which holds TMPDIR is not full") from error
        finally:
            remove(folder)
        for role, profile in profiles.items():
            samples[role].profile = profile
        if self.taken == 1:
            self._look_at_the_work(profiles)


def _typical_us(warm_up_times: Mapping[Role, Floats]) -> float:
    return max(1.0, float(np.mean([times.min() for times in warm_up_times.values()])))
