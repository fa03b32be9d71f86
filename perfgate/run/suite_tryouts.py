"""Lists and tries the cases of suites that run in workers."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from perfgate.errors import redacted
from perfgate.measures import MEASURES
from perfgate.normalize.sample import Role
from perfgate.run import workers
from perfgate.run.exploration import Entry, Exploration, Listing, Tryout
from perfgate.run.process import WorkerProcess
from perfgate.run.side import Side, SideError
from perfgate.system.scratch import Scratch

TRACED_SLOWDOWN = 2


class WorkerExploration(Exploration):
    """One worker for each side, which collects its suite once. Nothing is timed, so they work at the same time."""

    def __init__(self, sides: Mapping[Role, Side], traces: bool, scratch: Scratch, stack: ExitStack) -> None:
        self._workers = {role: stack.enter_context(WorkerProcess(side, scratch)) for role, side in sides.items()}
        stack.callback(self._close)
        for role, worker in self._workers.items():
            other = sides[Role.BASE if role is Role.HEAD else Role.HEAD] if traces else None
            worker.send("start", spec=worker.launch.spec)
            worker.send("load", profile_to=None)
            worker.send("collect", other_root=other and str(other.root), tryout_s=TRACED_SLOWDOWN * workers.TIMING_S)
        listings, base_fault = {}, None
        for role, worker in list(self._workers.items()):
            try:
                listings[role] = _listing([worker.reply() for _ in range(3)][-1], worker.side.root)
            except SideError as error:
                del self._workers[role]
                if role is Role.HEAD:
                    raise
                base_fault = error
        super().__init__(listings, base_fault)

    def try_case(self, names: Mapping[Role, str]) -> Mapping[Role, Tryout]:
        """Once a side's worker has died or hung, its cases are taken to run. Timing them shows if they do not."""
        found, alive = dict.fromkeys(names, Tryout()), [role for role in names if role in self._workers]
        for role in alive:
            self._workers[role].send("try_case", name=names[role])
        for role in alive:
            try:
                found[role] = tryout_of(self._workers[role].reply(), self._workers[role].side)
            except SideError as error:
                found[role] = Tryout("failed", error.reason)
                del self._workers[role]
        if all(each.state == "too slow" for each in found.values()):
            # Sides that ran the same code until the timeout have no timing to compare under their own tool either.
            is_the_same = len(found) > 1 and not any(each.is_affected for each in found.values())
            return {role: each._replace(state="skipped") for role, each in found.items()} if is_the_same else found
        # The change may be what made one side too slow, so such a case is timed.
        return {role: Tryout() if each.state == "too slow" else each for role, each in found.items()}

    def _close(self) -> None:
        for worker in self._workers.values():
            worker.close_quietly()


def tryout_of(reply: Mapping[str, Any], side: Side) -> Tryout:
    message = reply.get("message", "").replace(f"{side.root}/", "").strip()
    return Tryout(reply["state"], redacted(message), reply.get("is_affected", True))


def _listing(reply: Mapping[str, Any], root: Path) -> Listing:
    measures = {measure.name: (measure,) for measure in MEASURES}
    by_function, places = dict[tuple[str, str], list[str]](), dict[str, str]()
    for each in reply["cases"]:
        by_function.setdefault((each["file"], re.split(r"[\[(]", each["name"])[0]), []).append(each["name"])
    files = {file for file, _ in by_function if (root / file).is_file()}
    digests = {file: hashlib.sha256((root / file).read_bytes()).hexdigest() for file in files}
    for (file, function), names in by_function.items():
        if text := digests.get(file):
            places |= {name: f"{text} {function} {number} of {len(names)}" for number, name in enumerate(names)}
    cases = {
        each["name"]: Entry(measures[each["measure"]], each["file"], each["signature"], places.get(each["name"], ""))
        for each in reply["cases"]
    }
    return Listing(cases, reply.get("skipped", {}), reply.get("left_out", ()))
