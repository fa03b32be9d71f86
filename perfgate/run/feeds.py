"""Finds inputs that every side takes, since times on different inputs cannot be compared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from perfgate.errors import PerfgateError
from perfgate.normalize.sample import Role
from perfgate.run.inputs import Feed, make_feed, translated
from perfgate.run.process import RefusedError, WorkerProcess
from perfgate.run.side import OtherInputsError, blaming
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import Input


@dataclass(frozen=True)
class Loaded:
    worker: WorkerProcess
    inputs: list[Input]

    def run_on(self, feed: Feed) -> None:
        self.worker.ask("feed", files=feed.files)
        self.worker.ask("run", count=1)


class CommonFeed:
    """The head's inputs if the base takes them, and else the base's if the head takes those."""

    def __init__(self, sides: Mapping[Role, Loaded], seed: int, scratch: Scratch) -> None:
        self._sides, self._seed, self._scratch = sides, seed, scratch
        self.source = Role.HEAD
        self.feeds = {Role.HEAD: self._own_feed(Role.HEAD)}
        # The head goes first, so that inputs which fit no side are reported as its own fault.
        try:
            sides[Role.HEAD].run_on(self.feeds[Role.HEAD])
        except RefusedError as error:
            raise PerfgateError(f"{error}\nIf the model needs other inputs, set `dims` or `inputs`") from error
        if Role.BASE in sides and (refusal := self._offer(Role.BASE)):
            self._turn_to_the_base(refusal)
        if Role.ANCHOR in sides and (refusal := self._offer(Role.ANCHOR)):
            sides[Role.ANCHOR].run_on(self._own_feed(Role.ANCHOR))
            raise OtherInputsError(Role.ANCHOR, f"the model does not take the {self.source}'s inputs ({refusal})")

    def _turn_to_the_base(self, refusal: str) -> None:
        base = self._sides[Role.BASE]
        self.source, self.feeds[Role.BASE] = Role.BASE, self._own_feed(Role.BASE)
        base.run_on(self.feeds[Role.BASE])  # If it fails on these too, the inputs were not the cause.
        if not base.worker.side.has_the_case:
            raise OtherInputsError(Role.BASE, f"the model does not take this size ({refusal})")
        if self._offer(Role.HEAD):
            raise OtherInputsError(
                Role.BASE, f"the model does not take the head's inputs, nor the head the base's ({refusal})"
            )

    def _offer(self, role: Role) -> str | None:
        """Gives the reason if that side does not run on the source's inputs."""
        loaded, folder = self._sides[role], self._scratch.new_directory("inputs")
        with blaming(role):
            feed = translated(self.feeds[self.source], loaded.inputs, loaded.worker.side, self._seed, folder)
        if feed is None:
            return f"its inputs are {', '.join(each['name'] for each in loaded.inputs)}"
        try:
            loaded.run_on(feed)
        except RefusedError as error:
            return " ".join(error.reason.split())
        self.feeds[role] = feed
        return None

    def _own_feed(self, role: Role) -> Feed:
        side = self._sides[role].worker.side
        if side.own_dims is not None:
            side = replace(side, case=replace(side.case, dims=dict(side.own_dims)))
        with blaming(role):
            folder = self._scratch.new_directory("inputs")
            return make_feed(self._sides[role].inputs, side, self._seed, folder, check_names=role is Role.HEAD)
