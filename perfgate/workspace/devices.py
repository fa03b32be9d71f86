"""Keeps each side's files on a device its own, though all sides share that device."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.normalize.sample import Role
from perfgate.system.scratch import Scratch
from perfgate.workspace.remote_calls import NAMES_A_TOOL, RemoteCall, first_loss, watching

SIDE_VARIABLE = "PERFGATE_SIDE"
SIDE = re.compile(r"(?<!\$)\{side\}")
CHECK_THE_CONNECTION = "Check the connection to the device"
SOMEWHERE = "the device"  # Stands for what a step may have written, where that was not seen.


@dataclass(frozen=True)
class Step:
    """A side's `build` or `deploy`."""

    key: str
    as_written: str
    tree: Tree
    command: str
    variables: Mapping[str, str] = field(compare=False, repr=False)
    timeout_s: float = field(compare=False)

    @property
    def names_its_side(self) -> bool:
        return bool(SIDE.search(self.as_written)) or SIDE_VARIABLE in self.as_written


class Devices:
    """Knows which step last wrote to each place on a device. One serves a whole run."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._names: dict[object, str] = {}
        self._written: dict[Step, set[str]] = {}
        self._calls: dict[Step, list[RemoteCall]] = {}
        self._last_writer: dict[str, Step] = {}

    @classmethod
    def of(cls, scratch: Scratch) -> "Devices":
        return scratch.once(cls, lambda: cls(scratch))

    def name_of(self, tree: Tree, role: Role) -> str:
        """Gives a tree the name of its first role, unless another version has that."""
        if tree not in self._names:
            is_free = role in tuple(Role) and role not in self._names.values()
            self._names[tree] = str(role) if is_free else f"v{len(self._names) + 1}"
        return self._names[tree]

    def run(self, step: Step) -> None:
        with watching(step.variables, self._scratch) as (env, calls):
            what = f"the {step.key} `{step.as_written}`"
            self._scratch.run(what, step.command, step.tree.whole(), env, step.timeout_s)
        places = {place for call in calls for place in call.destinations}
        if not places and (step.key == "deploy" or (not calls and NAMES_A_TOOL.search(step.as_written))):
            places = {step.variables[SIDE_VARIABLE] if step.names_its_side else SOMEWHERE}
        self._calls[step] = calls
        self._written[step] = self._written.get(step, set()) | places
        self._last_writer |= dict.fromkeys(self._written[step], step)

    def take_as_shared(self, step: Step) -> None:
        """Counts a step as writing where all others may, though it was not seen to."""
        self._written[step] = {SOMEWHERE}

    def places_of(self, steps: Sequence[Step]) -> set[str]:
        return {place for step in steps for place in self._written.get(step, ())}

    def names_in(self, steps: Sequence[Step]) -> set[str]:
        """Lists the names that some steps have sent to a device."""
        return {name for step in steps for call in self._calls.get(step, ()) for name in call.names}

    def restore(self, steps: Sequence[Step]) -> None:
        """Runs those of a side's steps that have not run yet, or whose files another side has replaced."""
        has_run = False
        for step in steps:
            is_stale = any(self._last_writer.get(place) not in steps for place in self._written.get(step, ()))
            if has_run := has_run or is_stale or step not in self._written:
                self.run(step)
            if lost := first_loss(self._calls[step]):
                what = f"in the {step.key} `{step.as_written}`, {lost.describe_failure()}"
                raise PerfgateError(f"{what}, so the device may hold old files. {CHECK_THE_CONNECTION}")
