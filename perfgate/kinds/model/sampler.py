"""Feeds a pair of models, and finds where the nodes in their profiles came from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from perfgate.kinds.model import ModelLaunch
from perfgate.kinds.model.coverage import ProfiledModel, changing_shapes, random_nodes, unexercised
from perfgate.kinds.model.inputs.common import CommonFeed, Loaded
from perfgate.kinds.model.inputs.feed import Feed
from perfgate.kinds.separation import check_usage
from perfgate.normalize.onnx_origins import NodeOrigins
from perfgate.normalize.profile import Profile
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.run.channel import call
from perfgate.run.sampler import Subject
from perfgate.run.session import Session
from perfgate.run.side import Side, SideError
from perfgate.run.workers import Profiles, WorkerSampler
from perfgate.runtimes.graph import Graph
from perfgate.runtimes.onnx_graph import read_graph
from perfgate.system.janitor import remove
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import CaseSpec
from perfgate.worker.serve import Requests

# The others compile their part of the graph, which can take minutes and cannot be saved.
PLAIN_PROVIDERS = {"CUDAExecutionProvider", "ROCMExecutionProvider"}


class ModelSampler(WorkerSampler):
    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        super().__init__(options, scratch, check_usage)
        self._feeds: dict[Subject, Mapping[Role, Feed]] = {}
        self._origins: dict[str, NodeOrigins] = {}

    def cases(self, session: Session, subject: Subject) -> Mapping[Role, CaseSpec]:
        """Finds inputs that every side takes, in a subject's first session."""
        if subject not in self._feeds:
            session.pair.resume()
            loaded = {}
            for role, side in subject.sides.items():
                loaded[role] = Loaded(session.pair.workers[role], side, session.loaded[role].inputs)
            common = CommonFeed(loaded, self.options.seed or 0, self.scratch)
            common.describe(subject)
            self._feeds[subject] = common.feeds
        return {role: CaseSpec(files=feed.files) for role, feed in self._feeds[subject].items()}

    def _input_ids(self, subject: Subject, role: Role) -> tuple[str, ...]:
        return self._feeds[subject][role].ids

    def _varies_from_run_to_run(self, subject: Subject) -> bool:
        return bool(random_nodes(self._origins_of(subject.head).graph))

    def _complete(self, session: Session, profiles: Profiles, to_locate: Sequence[Subject]) -> None:
        for subject, by_role in profiles.items():
            if not subject.taken:
                self._note_what_did_not_run(subject, by_role)
        for role, side in session.sides.items():
            origins = self._origins_of(side)
            logs = filter(None, (profiles[subject][role].log for subject in to_locate))
            names = list(dict.fromkeys(label.name for log in logs for label in log.labels))
            devices = side.launched_as(ModelLaunch).case.benchmark.devices
            if PLAIN_PROVIDERS.issuperset(devices) and origins.needs_tracing(names):
                origins.trace_through(_optimised_graph(session, role), names)
            for by_role in profiles.values():
                by_role[role] = replace(by_role[role], origin_by_name=origins)

    def _note_what_did_not_run(self, subject: Subject, profiles: Mapping[Role, Profile]) -> None:
        graphs = {role: self._origins_of(side).graph for role, side in subject.sides.items()}
        models = {role: ProfiledModel(graphs[role], profile) for role, profile in profiles.items()}
        subject.record(unexercised=unexercised(models[Role.HEAD], models.get(Role.BASE), subject.findings.inputs))
        if warning := changing_shapes(models[Role.HEAD]):
            subject.warn(warning)

    def _origins_of(self, side: Side) -> NodeOrigins:
        launch = side.launched_as(ModelLaunch)
        if (key := f"{side.role} {launch.spec['model']}") not in self._origins:
            self._origins[key] = NodeOrigins(launch.graph)
        return self._origins[key]


def _optimised_graph(session: Session, role: Role) -> Graph:
    """Asks for the graph that the runtime really runs, to place its fused nodes. A failure costs only labels."""
    path = session.scratch.new_directory("optimised") / "model.onnx"
    try:
        session.pair.ask(role, call(Requests.save_optimised, str(path)))
        return read_graph(path)
    except (SideError, OSError):
        return Graph()
    finally:
        remove(path.parent)
