"""Tries a model, to find settings under which it runs."""

from dataclasses import dataclass, field, replace

from perfgate.errors import PerfgateError
from perfgate.git.repository import FetchError
from perfgate.git.trees import WorkingTree
from perfgate.kinds.model.inputs.common import CommonFeed, Loaded
from perfgate.kinds.model.inputs.dimensions import SEQUENCE
from perfgate.kinds.model.inputs.feed import CACHE_FLAG, Feed, make_feed
from perfgate.kinds.sides import SideMaker
from perfgate.kinds.standalone import standalone_config
from perfgate.normalize.findings import FedInput
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.run.channel import call
from perfgate.run.process import WorkerProcess
from perfgate.run.side import reason_of
from perfgate.worker.serve import Requests

PAST_TOKENS = 128


@dataclass(frozen=True)
class DecoderCase:
    name: str
    dims: dict[str, int]
    flags: dict[str, str]  # The fill of each boolean input that selects the cache.
    length: str | None  # The dimension that counts its tokens.
    failure: str | None


@dataclass(frozen=True)
class Tried:
    """What `init` found out about one model."""

    name: str
    path: str
    is_ignored: bool
    failure: str | None = None
    inputs: list[FedInput] = field(default_factory=list)
    dims: dict[str, int] = field(default_factory=dict)
    cases: list[DecoderCase] = field(default_factory=list)


def try_model(tree: WorkingTree, name: str, path: str) -> Tried:
    is_ignored = tree.is_ignored(path)
    try:
        side = SideMaker(RunOptions(), tree).make(Role.HEAD, tree, standalone_config(path, {}, "model").cases[0])
        with WorkerProcess(side, tree.scratch) as worker:
            worker.ask(call(Requests.start, worker.launch.spec))
            loaded = Loaded(worker, side, worker.ask(call(Requests.load, None, None)).inputs)
            feed = CommonFeed({Role.HEAD: loaded}, 0, tree.scratch).feeds[Role.HEAD]
            cases = _decoder_cases(loaded, feed, tree)
    except (PerfgateError, FetchError) as error:
        return Tried(name, path, is_ignored, reason_of(error))
    in_cases = {dim for case in cases if not case.failure for dim in case.dims}
    dims = {dim: size for dim, size in feed.default_dims.items() if dim not in in_cases}
    return Tried(name, path, is_ignored, None, feed.inputs, dims, cases)


def _decoder_cases(loaded: Loaded, feed: Feed, tree: WorkingTree) -> list[DecoderCase]:
    """Tries the two kinds of work of a model with a key-value cache: a whole prompt, and one token at a time."""
    pasts = [dim for dim, kind in feed.kinds.items() if kind == "past"]
    # An encoder's length is that of the input, and does not shrink to one token.
    lengths = [dim for dim, kind in feed.kinds.items() if kind == "length" and "encoder" not in dim]
    flags = [flag for flag in loaded.launch.graph.branch_flags() if CACHE_FLAG.search(flag.lower())]
    wanted = {"prefill": (SEQUENCE, 0, "false"), "decode": (1, PAST_TOKENS, "true")}
    cases = []
    for name, (length, past, flag) in wanted.items():
        if not pasts or (name == "prefill" and not lengths):
            continue
        dims = dict.fromkeys(lengths, length) | dict.fromkeys(pasts, past)
        settings = {"dims": feed.default_dims | dims, "inputs": {each: {"fill": flag} for each in flags}}
        (case,) = standalone_config(loaded.launch.spec["model"], settings, "model").cases
        folder = tree.scratch.new_directory("inputs")
        failure = loaded.refusal_of(make_feed(loaded.inputs, replace(loaded.launch, case=case), 0, folder))
        cases.append(DecoderCase(name, dims, dict.fromkeys(flags, flag), next(iter(lengths), None), failure))
    return cases
