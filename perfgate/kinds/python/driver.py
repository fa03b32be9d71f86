"""Warms up and profiles a pair of Python benchmarks, and checks what they have used."""

import os
from collections.abc import Mapping

from perfgate.kinds.dependencies import Dependencies
from perfgate.kinds.python.launch import COMPILE_CACHES
from perfgate.kinds.usage import Usage, check_usage
from perfgate.normalize.findings import are_equal
from perfgate.normalize.sample import Role
from perfgate.run.driver import Driver
from perfgate.run.forks import ForkServer, fork_server_for
from perfgate.run.pair import Pair, Runs, slowest_us
from perfgate.run.sampler import Subject
from perfgate.run.schedule import Plan, more_warmup
from perfgate.run.side import OtherInputsError

MAX_SETTLING_RUNS = 30
STILL_SPEEDING_UP = 0.8
SAMPLING_FACTOR, MAX_SAMPLED_RUNS = 3, 1000  # Samples need longer than a record of every op.


class PythonDriver(Driver):
    _shared_modules: list[str] | None = None  # The libraries that every side of the first pair imported.

    def fork_server(self, subject: Subject) -> ForkServer | None:
        """Gives one that has imported the shared libraries, and nothing of any side's own."""
        if self._shared_modules is None:
            return None
        records, scratch = list(map(Dependencies.of, subject.sides.values())), self.scratch.directory
        # One server does for all the commits that are checked out.
        roots = (scratch if each.tree.root.is_relative_to(scratch) else each.tree.root for each in records)
        trees = sorted({*map(str, roots), *(str(each.view.working_root) for each in records)})
        own = sorted({name for each in records for name in each.runs_in.own_modules()})
        preload = {"modules": self._shared_modules, "trees": trees, "own_modules": own}
        return fork_server_for(subject.sides.values(), self.scratch, (*COMPILE_CACHES, "PYTHONPATH"), **preload)

    def can_stop_profiler(self, pair: Pair) -> bool:
        return True

    def check_setup(self, pair: Pair, subject: Subject) -> None:
        if len(pair.sides) > 1 and not subject.taken:
            replies = pair.ask_untimed("inspect", {role: {} for role in pair.sides})
            connected_to = {role: reply.get("connected_to", []) for role, reply in replies.items()}
            if any(connected_to.values()):
                pair.refuse_a_shared_port(connected_to)

    def warm_up(self, pair: Pair, first: Mapping[Role, Runs]) -> list[dict[Role, Runs]]:
        """Runs all sides in step, until none is compiling or still getting quicker. They may keep state."""
        batches, unsettled = list[dict[Role, Runs]](), set(pair.sides)
        best, compiled = dict[Role, float](), dict[Role, int]()
        while unsettled and len(batches) < MAX_SETTLING_RUNS:
            replies = pair.ask_untimed("run", {role: {"count": 1} for role in pair.sides})
            batches.append({role: Runs.of([reply]) for role, reply in replies.items()})
            for role, reply in replies.items():
                took, has_compiled = batches[-1][role].times[0], compiled.get(role) != reply["compilations"]
                if not has_compiled and took > STILL_SPEEDING_UP * best[role]:
                    unsettled.discard(role)
                best[role], compiled[role] = took, reply["compilations"]
        count = more_warmup(slowest_us(batches[-1])) - len(batches)
        return [*batches, pair.run_untimed(count)] if count > 0 else batches

    def prepare_forks(self, pair: Pair, subject: Subject) -> None:
        """Starts the server of the later pairs, to import while this one is measured."""
        if self._shared_modules is None:
            uses, records = pair.ask_all("uses"), map(Dependencies.of, subject.sides.values())
            # A library may read a variable or a folder's name as it is imported, and would then have the job's.
            is_private = any(each["sets_variables"] for each in uses.values())
            is_private = is_private or any(each.view.folders.hold_files() for each in records)
            self._shared_modules = [
                name
                for name, file in uses[Role.HEAD]["modules"].items()
                if not is_private
                and f"-packages{os.sep}" in file
                and all(each["modules"].get(name) == file for each in uses.values())
            ]
            self.fork_server(subject)

    def begin_profile(self, pair: Pair) -> bool:
        pair.ask_all("begin_profile")
        pair.run_untimed(1)  # The traced run, which the trace does not count among its runs.
        return True

    def profile_plan(self, run_us: float, seconds: float) -> Plan:
        return Plan.fit(run_us, SAMPLING_FACTOR * seconds, max_runs=MAX_SAMPLED_RUNS)

    def check_first_pair(self, pair: Pair, subject: Subject) -> None:
        used = {role: Usage.of_worker(reply) for role, reply in pair.ask_all("uses").items()}
        check_usage(subject.sides, used, checks_sources=True)
        base = subject.sides.get(Role.BASE)
        if base and base.must_match_outputs and not are_equal(subject.findings.outputs):
            why = "it gives other outputs" if subject.findings.outputs else "its run returns nothing to compare"
            raise OtherInputsError(Role.BASE, f"the benchmark may not do the same job: {why}")
