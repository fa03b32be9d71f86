"""Checks that commands which run on a device really compare the sides, and lost no connection."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.normalize.sample import Role
from perfgate.run.side import SideError
from perfgate.system.scratch import Scratch
from perfgate.workspace.devices import CHECK_THE_CONNECTION, SIDE_VARIABLE, Devices, Step
from perfgate.workspace.hashes import file_digest
from perfgate.workspace.remote_calls import RemoteCall, first_loss

USE_SIDE = "Push the files under `deploy` to a path with {side} in it, and run that path in `command`"
REPEATED = f"The sides' files share a place on the device, so they were pushed again before each turn. {USE_SIDE}."


def refuse_a_lost_connection(calls: Sequence[RemoteCall], files: Sequence[Path], what: str, scratch: Scratch) -> None:
    """Raises if a command that exited with 0 went on after a failed call, with a result that may not be of this run."""
    if not calls:
        return
    earlier = scratch.once(refuse_a_lost_connection, set[str])
    own = {file_digest(file) for file in files if file.stat().st_size}
    if lost := first_loss(calls):
        raise PerfgateError(f"in {what}, {lost.describe_failure()}. {CHECK_THE_CONNECTION}")
    if own and own <= earlier and (failed := next((call for call in calls if call.status), None)):
        stale = f"in {what}, {failed.describe_failure()}, and the result is that of an earlier run"
        raise PerfgateError(f"{stale}. {CHECK_THE_CONNECTION}")
    earlier |= own


def share_a_place(steps: Mapping[Role, Sequence[Step]], devices: Devices) -> bool:
    """Whether the steps of two versions wrote to the same place."""
    by_tree = {own[0].tree: devices.places_of(own) for own in steps.values() if own}
    return sum(map(len, by_tree.values())) > len(set[str]().union(*by_tree.values()))


def separate(ran: Mapping[Role, Sequence[RemoteCall]], steps: Mapping[Role, Sequence[Step]], devices: Devices) -> bool:
    """Makes sure that the programs which each side `ran` on a device are its own. Gives true if not so far."""
    if len(steps) < 2 or share_a_place(steps, devices):
        return False
    unseen = list[Step]()
    for role, own in ((role, steps[role]) for role in ran if ran[role]):
        others = (name for other in steps if other != role for name in devices.names_in(steps[other]))
        side = own[0].variables[SIDE_VARIABLE] if own else ""
        its_files = {name for name in devices.names_in(own) - set(others) if side in name}
        if its_files and not any(its_files & call.names for call in ran[role]):
            raise SideError(Role.HEAD, f"the command does not run {min(its_files)}, the {role}'s own. {USE_SIDE}")
        if not devices.places_of(own):  # They must reach the device by means of their own.
            unseen += (step for step in own if not step.names_its_side)
    for step in unseen:
        devices.take_as_shared(step)
    words = {role: sorted(call.words for call in calls) for role, calls in ran.items()}
    for role in (each for each in ran if each is not Role.HEAD and words[each] == words[Role.HEAD] != []):
        if not (unseen and steps[Role.HEAD]):
            raise SideError(Role.HEAD, f"the command runs the same on the device for the {role} too. {USE_SIDE}")
    return bool(unseen)
