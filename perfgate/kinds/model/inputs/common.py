"""Finds inputs that every side takes, since times on different inputs cannot be compared."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfgate.config.schema import InputSpec
from perfgate.errors import PerfgateError
from perfgate.kinds.model import ModelLaunch
from perfgate.kinds.model.inputs.dimensions import USUAL_SIZES, Sizes
from perfgate.kinds.model.inputs.feed import Feed, make_feed
from perfgate.kinds.model.inputs.generate import generate
from perfgate.normalize.findings import FedInput, described
from perfgate.normalize.sample import Role
from perfgate.run.channel import call
from perfgate.run.process import WorkerProcess
from perfgate.run.sampler import Subject
from perfgate.run.side import InputsError, OtherInputsError, RefusedError, RejectedInputsError, Side, SideError, blaming
from perfgate.system.scratch import Scratch
from perfgate.text import and_more
from perfgate.worker.contract import CaseSpec, Input
from perfgate.worker.serve import Requests


@dataclass(frozen=True)
class Loaded:
    """A worker that has loaded its model."""

    worker: WorkerProcess
    side: Side  # With the case to feed, which need not be the one that the worker was started for.
    inputs: list[Input]

    @property
    def launch(self) -> ModelLaunch:
        return self.side.launched_as(ModelLaunch)

    def refusal_of(self, feed: Feed) -> str | None:
        """Runs the model once. Gives the reason if it does not run on this feed."""
        entered = refusal = None
        try:
            entered = self.worker.ask(call(Requests.enter, CaseSpec(files=feed.files)))
            self.worker.ask(call(Requests.run, 1, 1, 0.0))
        except RefusedError as error:
            refusal = error.reason
        if entered:
            self.worker.ask(call(Requests.leave))
        return refusal


class CommonFeed:
    """The inputs of every side: the head's if the base takes them, and else the base's if the head takes those."""

    def __init__(self, sides: Mapping[Role, Loaded], seed: int, scratch: Scratch) -> None:
        self._sides, self._seed, self._scratch = sides, seed, scratch
        self.source = Role.HEAD
        self.had_to_search = False
        self._shared_inputs: list[str] = []  # Set if each side also has inputs that the other lacks.
        # The head goes first, so that inputs which fit no side are reported as its own fault.
        self.feeds = {Role.HEAD: self._heads_feed()}
        if Role.BASE in sides and (refusal := self._offer(Role.BASE)):
            self._turn_to_the_base(refusal)
        for role in (each for each in sides if each not in (Role.HEAD, Role.BASE)):
            if refusal := self._offer(role):
                self._own_feed(role)
                raise OtherInputsError(role, f"the model does not take the {self.source}'s inputs ({refusal})")

    def describe(self, subject: Subject) -> None:
        subject.record(inputs_from=self.source, inputs=self.feeds[Role.HEAD].inputs)
        if self._shared_inputs:
            lead = "The sides' inputs differ, so they were compared on those that they share"
            subject.warn(f"{lead} ({and_more(self._shared_inputs)}). Each was given its own defaults for the others.")
        if self.source is not Role.HEAD:
            subject.warn("The base does not take the head's inputs, so both sides were compared on the base's.")
        elif defaults := self.feeds[Role.HEAD].default_dims:
            sizes = ", ".join(f"{name}={size}" for name, size in defaults.items())
            searched = "The model rejected the default inputs, and ran at"
            lead = searched if self.had_to_search else "Open dimensions took default sizes:"
            subject.record(notes=[f"{lead} {sizes}. To choose others, use `dims` (--dim)."])

    def _heads_feed(self) -> Feed:
        try:
            return self._own_feed(Role.HEAD)
        except RejectedInputsError as error:
            # A branch that no inputs reach is passed over, but one that the base runs and the head does not is broken.
            if self._sides[Role.HEAD].launch.case.branch and Role.BASE in self._sides:
                with suppress(RejectedInputsError, InputsError):
                    self._own_feed(Role.BASE)
                    raise SideError(Role.HEAD, error.reason) from error
            raise

    def _turn_to_the_base(self, refusal: str) -> None:
        base = self._sides[Role.BASE]
        # If it fails on its own inputs too, they were not the cause.
        self.source, self.feeds[Role.BASE] = Role.BASE, self._own_feed(Role.BASE)
        if not base.side.has_the_case:
            raise OtherInputsError(Role.BASE, f"the model does not take this size ({refusal})")
        if self._offer(Role.HEAD):
            neither = "the model does not accept the head's inputs, and the head does not accept the base's"
            raise OtherInputsError(Role.BASE, f"{neither} ({refusal})")

    def _offer(self, role: Role) -> str | None:
        """Gives the reason if that side does not run on the source's inputs."""
        loaded, offered = self._sides[role], self.feeds[self.source]
        refusals = []
        for sources in _matchings(offered, loaded.inputs):
            with blaming(role):
                feed = _translated(offered, sources, loaded, self._seed, self._scratch.new_directory("inputs"))
            if refusal := loaded.refusal_of(feed):
                refusals.append(" ".join(refusal.split()))
                continue
            self.feeds[role] = feed
            if role is Role.BASE and len(sources) < min(len(offered.inputs), len(loaded.inputs)):
                self._shared_inputs = list(sources)
            return None
        return refusals[0] if refusals else f"its inputs are {', '.join(each['name'] for each in loaded.inputs)}"

    def _own_feed(self, role: Role) -> Feed:
        """The first that the side runs on: the defaults, the plainest values, or other usual sizes."""
        loaded = self._sides[role]
        first = self._make(role, {}, steers=True)
        if not (refusal := loaded.refusal_of(first)):
            return first
        tried = {first.ids}
        fitting = [sizes for sizes in USUAL_SIZES if sizes.keys() & first.kinds.values()]
        for sizes in ({}, *fitting):
            with suppress(InputsError):
                feed = self._make(role, sizes, steers=bool(sizes))
                if feed.ids not in tried and not loaded.refusal_of(feed):
                    self.had_to_search = True
                    return feed
                tried.add(feed.ids)
        fed = "".join(f"\n  {line}" for line in described(first.inputs, most=30))
        also = "Other usual sizes failed too. " if fitting else ""
        fix = "If the model needs other inputs, use `dims` (--dim), `sample` (--sample) or `inputs`"
        raise RejectedInputsError(role, f"{refusal}\nIt was fed:{fed}\n{also}{fix}")

    def _make(self, role: Role, sizes: Sizes, steers: bool) -> Feed:
        launch, own_dims = self._sides[role].launch, self._sides[role].side.own_dims
        launch = launch if own_dims is None else launch.at(own_dims)
        try:
            folder = self._scratch.new_directory("inputs")
            return make_feed(self._sides[role].inputs, launch, self._seed, folder, role is Role.HEAD, sizes, steers)
        except PerfgateError as error:
            raise InputsError(role, str(error)) from error


def _matchings(feed: Feed, inputs: list[Input]) -> Iterator[dict[str, FedInput]]:
    """Gives the ways of matching another model's inputs with a feed's, which may be renamed, merged, more or fewer."""
    offered = {each.name: each for each in feed.inputs}
    by_name = {each["name"]: offered[each["name"]] for each in inputs if each["name"] in offered}
    spare = [each for each in feed.inputs if each.name not in by_name]
    extra = [each["name"] for each in inputs if each["name"] not in by_name]
    if len(spare) == len(extra):
        yield by_name | dict(zip(extra, spare, strict=True))
    # A model's first input is its data. The others may be its state.
    if by_name and (not (spare and extra) or inputs[0]["name"] == feed.inputs[0].name) and (spare or extra):
        yield by_name


def _translated(feed: Feed, sources: Mapping[str, FedInput], loaded: Loaded, seed: int, directory: Path) -> Feed:
    """Gives another model the same values, in its own types. An input without a source gets its own default."""
    inputs = loaded.inputs
    launch = loaded.launch.at(loaded.launch.case.dims | feed.default_dims)
    own = make_feed(inputs, launch, seed, directory, check_names=False) if len(inputs) > len(sources) else Feed({}, [])
    files, fed = dict(own.files), {each.name: each for each in own.inputs}
    for number, tensor in enumerate(each for each in inputs if each["name"] in sources):
        name, source = tensor["name"], sources[tensor["name"]]
        files[name], fed[name] = feed.files[source.name], FedInput(name, tensor["dtype"], source.shape, source.given)
        if source.dtype != tensor["dtype"]:
            files[name] = str(directory / f"converted-{number}.npy")
            np.save(files[name], _converted(np.load(feed.files[source.name]), source.dtype, tensor, seed))
    return replace(feed, files=files, inputs=list(fed.values()))


def _converted(array: NDArray[Any], dtype: str, tensor: Input, seed: int) -> NDArray[Any]:
    """A cast where it keeps the values. Else, as between floats and quantized integers, others of the same shape."""
    wanted = tensor["dtype"]
    if dtype in np.sctypeDict and wanted in np.sctypeDict:
        cast = array.astype(wanted)
        if cast.dtype.kind == array.dtype.kind == "f" or np.array_equal(cast, array):
            return cast
    return generate(tensor, array.shape, InputSpec(), np.random.default_rng(seed)).array
