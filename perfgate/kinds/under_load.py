"""What servers and Python benchmarks have in common under load."""

from collections.abc import Mapping
from typing import Any

from perfgate.config.case import Case
from perfgate.kinds.python.driver import PythonDriver
from perfgate.kinds.usage import Usage, check_usage
from perfgate.normalize.sample import Role
from perfgate.run.forks import ForkServer, fork_server_for
from perfgate.run.load.launch import LoadLaunch
from perfgate.run.load.sampler import LoadDriver
from perfgate.run.load.servers import Servers
from perfgate.run.pair import Pair, Runs
from perfgate.run.sampler import Subject
from perfgate.run.side import WorkerLaunch


def load_launch(case: Case, client: WorkerLaunch, **more: Any) -> LoadLaunch:
    """Puts a client under a case's load. `more` are optional fields of `LoadLaunch`."""
    return LoadLaunch(
        spec=client.spec,
        cores=client.cores,
        activities={**client.activities, **dict.fromkeys(("apply_load", "pin", "status"), "running under load")},
        may_spawn=client.may_spawn,
        clients=int(case.load.get("clients", 0)),
        rate=case.load.get("rate", 0.0),
        items=case.stated_items,
        tolerates_failures=case.benchmark.budgets.errors.max is not None,
        **more,
    )


def _are_python(pair_or_subject: Pair | Subject) -> list[bool]:
    return [not side.launched_as(LoadLaunch).is_perfgates for side in pair_or_subject.sides.values()]


class ClientDriver(PythonDriver, LoadDriver):
    """Treats a client in Python as any Python benchmark. perfgate's own client needs no such care."""

    def fork_server(self, subject: Subject) -> ForkServer | None:
        if all(_are_python(subject)):
            return super().fork_server(subject)
        return fork_server_for(subject.sides.values(), self.scratch)

    def warm_up(self, pair: Pair, first: Mapping[Role, Runs]) -> list[dict[Role, Runs]]:
        return super().warm_up(pair, first) if any(_are_python(pair)) else []

    def prepare_forks(self, pair: Pair, subject: Subject) -> None:
        if all(_are_python(pair)):
            super().prepare_forks(pair, subject)

    def check_first_pair(self, pair: Pair, subject: Subject) -> None:
        if any(_are_python(pair)):
            super().check_first_pair(pair, subject)

    def check_servers(self, servers: Servers, subject: Subject) -> None:
        used = {role: Usage.of_log(log, servers.ask(role, "uses")["read"]) for role, log in servers.usage_logs.items()}
        check_usage(subject.sides, used, checks_sources=True)
