"""Feeds a pair of models, and finds where the nodes in their profiles came from."""

from collections.abc import Mapping, Sequence

from perfgate.kinds.dependencies import Dependencies
from perfgate.kinds.model.inputs.common import CommonFeed, Loaded
from perfgate.kinds.model.inputs.feed import Feed
from perfgate.kinds.model.launch import ModelLaunch
from perfgate.kinds.usage import Usage, check_usage
from perfgate.normalize.onnx_origins import NodeOrigins
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.run.driver import Driver
from perfgate.run.forks import ForkServer, fork_server_for
from perfgate.run.pair import Pair, Replies, Runs, slowest_us
from perfgate.run.sampler import Samples, Subject
from perfgate.run.schedule import more_warmup
from perfgate.run.side import Side, SideError
from perfgate.runtimes.graph import Graph
from perfgate.runtimes.onnx_graph import read_graph
from perfgate.system.janitor import remove
from perfgate.system.scratch import Scratch

# The others compile their part of the graph, which can take minutes and cannot be saved.
PLAIN_PROVIDERS = {"CUDAExecutionProvider", "ROCMExecutionProvider"}


class ModelDriver(Driver):
    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        super().__init__(options, scratch)
        self._feeds: dict[Subject, Mapping[Role, Feed]] = {}
        self._origins: dict[tuple[Role, str], NodeOrigins] = {}

    def fork_server(self, subject: Subject) -> ForkServer | None:
        uses_a_device = any(_launch(side).case.benchmark.devices for side in subject.sides.values())
        return None if uses_a_device else fork_server_for(subject.sides.values(), self.scratch)

    def can_stop_profiler(self, pair: Pair) -> bool:
        """A thread pool would go on keeping statistics, which slows it."""
        runtimes = (_launch(side).case.benchmark.model_runtime for side in pair.sides.values())
        return not pair.has_pools and all(each.can_stop_profiler for each in runtimes)

    def choose_inputs(self, pair: Pair, subject: Subject, loads: Replies) -> Mapping[Role, tuple[str, ...]]:
        pair.resume()
        loaded = {r: Loaded(pair.workers[r], side, loads[r]["inputs"]) for r, side in subject.sides.items()}
        common = CommonFeed(loaded, self.options.seed or 0, self.scratch)
        self._feeds[subject] = common.feeds
        common.describe(subject)
        return {role: feed.ids for role, feed in common.feeds.items()}

    def feed(self, pair: Pair, subject: Subject) -> None:
        pair.ask_untimed("feed", {role: {"files": feed.files} for role, feed in self._feeds[subject].items()})

    def warm_up(self, pair: Pair, first: Mapping[Role, Runs]) -> list[dict[Role, Runs]]:
        """Makes as many runs on every side, since runs can leave state behind."""
        count = more_warmup(slowest_us(first))
        return [pair.run_untimed(count)] if count else []

    def check_first_pair(self, pair: Pair, subject: Subject) -> None:
        """Only native code of the user's, or a package that conda moved, can differ unseen."""
        records = list(map(Dependencies.of, subject.sides.values()))
        if any(each.inputs.runs_other_code or each.unmet_pins for each in records):
            check_usage(subject.sides, {role: Usage.of_worker(each) for role, each in pair.ask_all("uses").items()})

    def locate_nodes(self, pair: Pair, taken: Sequence[Samples]) -> None:
        """Asks for the graph that the runtime really runs, to place its fused nodes. A failure costs only labels."""
        for role, side in pair.sides.items():
            logs = (profile.log for samples in taken if (profile := samples[role].profile))
            names = list(dict.fromkeys(label.name for log in logs if log for label in log.labels))
            origins = self.origins(side)
            if PLAIN_PROVIDERS.issuperset(_launch(side).case.benchmark.devices) and origins.needs_tracing(names):
                path = self.scratch.new_directory("optimised") / "model.onnx"
                try:
                    pair.ask(role, "save_optimised", path=str(path))
                    origins.trace_through(read_graph(path), names)
                except (SideError, OSError):
                    origins.trace_through(Graph())
                remove(path.parent)

    def origins(self, side: Side) -> NodeOrigins:
        if (key := (side.role, _launch(side).spec["model"])) not in self._origins:
            self._origins[key] = NodeOrigins(_launch(side).graph)
        return self._origins[key]


def _launch(side: Side) -> ModelLaunch:
    return side.launched_as(ModelLaunch)
