"""Checks that commands which run on a device really compare the sides, and lost no connection."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.normalize.sample import Role
from perfgate.run.side import SideError
from perfgate.system.scratch import Scratch
from perfgate.workspace.devices import Devices, Step
from perfgate.workspace.hashes import file_digest
from perfgate.workspace.remote_calls import CONNECTION_LOST, RemoteCall

USE_SIDE = "Push the files under `deploy` to a path with {side} in it, and run that path in `command`"
REPEATED = f"The sides' files share a place on the device, so they were pushed again before each turn. {USE_SIDE}."


def refuse_a_lost_connection(calls: Sequence[RemoteCall], files: Sequence[Path], what: str, scratch: Scratch) -> None:
    """Raises if a command that exited with 0 went on after a failed call, with a result that may not be of this run."""
    if not calls:
        return
    earlier = scratch.once(refuse_a_lost_connection, set[str])
    own = {file_digest(file) for file in files if file.stat().st_size}
    for call in (each for each in calls if each.status):
        if call.status == CONNECTION_LOST or (own and own <= earlier):
            stale = ", and gave the result of an earlier run" if own and own <= earlier else ""
            raise PerfgateError(
                f"in {what}, `{' '.join((call.tool, *call.words))}` failed with exit status {call.status}{stale}. "
                "Check the connection to the device"
            )
    earlier |= own


def share_a_place(steps: Mapping[Role, Sequence[Step]], devices: Devices) -> bool:
    """Whether the steps of two versions wrote to the same place."""
    by_tree = {own[0].tree: devices.places_of(own) for own in steps.values() if own}
    return sum(map(len, by_tree.values())) > len(set[str]().union(*by_tree.values()))


def separate(asked: Mapping[Role, object], steps: Mapping[Role, Sequence[Step]], devices: Devices) -> bool:
    """Makes sure that sides which `asked` a device for the same do not run the same. Gives true if they just did."""
    for role in (each for each in asked if each is not Role.HEAD and asked[each] and asked[each] == asked[Role.HEAD]):
        both = {each: steps[each] for each in (role, Role.HEAD)}
        if share_a_place(both, devices):
            continue
        unseen = [step for own in both.values() for step in own if not devices.places_of(own)]
        if not unseen or not steps[Role.HEAD]:
            raise SideError(Role.HEAD, f"the command runs the same on the device for the {role} too. {USE_SIDE}")
        for step in unseen:  # It must reach the device by means of its own.
            devices.take_as_shared(step)
        return True
    return False
