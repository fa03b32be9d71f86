"""Warms up and profiles a pair of Python benchmarks, and checks what they have used."""

import os
from collections.abc import Mapping

from perfgate.kinds.dependencies import Dependencies
from perfgate.kinds.python import COMPILE_CACHES
from perfgate.kinds.usage import Usage, check_usage
from perfgate.normalize.findings import are_equal
from perfgate.normalize.sample import Role
from perfgate.run.driver import Driver
from perfgate.run.forks import ForkServer, fork_server_for
from perfgate.run.pair import Pair, Runs, quickest_us
from perfgate.run.sampler import Subject
from perfgate.run.schedule import more_warmup
from perfgate.run.side import OtherInputsError

SETTLING_RUNS = 2  # The fewest that `settle` makes.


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

    def warm_up(self, pair: Pair, first: Mapping[Role, Runs]) -> list[dict[Role, Runs]]:
        settling = pair.run_untimed("settle")
        count = more_warmup(quickest_us(settling)) - SETTLING_RUNS
        return [settling, pair.run_untimed(count=count)] if count > 0 else [settling]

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
        return True

    def check_first_pair(self, pair: Pair, subject: Subject) -> None:
        used = {role: Usage.of_worker(reply) for role, reply in pair.ask_all("uses").items()}
        check_usage(subject.sides, used, checks_sources=True)
        base = subject.sides.get(Role.BASE)
        if base and base.must_match_outputs and not are_equal(subject.findings.outputs):
            why = "it gives other outputs" if subject.findings.outputs else "its run returns nothing to compare"
            raise OtherInputsError(Role.BASE, f"the benchmark may not do the same job: {why}")
