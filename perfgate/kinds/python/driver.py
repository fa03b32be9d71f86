"""Warms up and profiles a pair of Python benchmarks, and checks which files they have read."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from perfgate.kinds.python.launch import COMPILE_CACHES, PythonLaunch
from perfgate.normalize.sample import Role
from perfgate.run.driver import Driver
from perfgate.run.forks import ForkServer, fork_server_for
from perfgate.run.pair import Pair, Runs, quickest_us
from perfgate.run.sampler import Subject
from perfgate.run.schedule import more_warmup
from perfgate.run.side import Side, SideError
from perfgate.workspace.variables import REDIRECT_VARIABLES

# Every worker reads these, and perfgate may be gating itself.
WORKER = Path(__file__).parents[2] / "worker"
SETTLING_RUNS = 2  # The fewest that `settle` makes.


class PythonDriver(Driver):
    _shared_modules: list[str] | None = None  # The libraries that every side of the first pair imported.

    def fork_server(self, subject: Subject) -> ForkServer | None:
        """Gives one that has imported the shared libraries, and nothing of any side's own."""
        if self._shared_modules is None:
            return None
        sides, scratch = subject.sides.values(), self.scratch.directory
        # One server does for all the commits that are checked out.
        roots = (scratch if each.root.is_relative_to(scratch) else each.root for each in sides)
        trees = sorted({*map(str, roots), *filter(None, (each.env.get("PERFGATE_HEAD_TREE") for each in sides))})
        own = (*COMPILE_CACHES, *REDIRECT_VARIABLES)
        return fork_server_for(sides, self.scratch, own, modules=self._shared_modules, trees=trees)

    def can_stop_profiler(self, pair: Pair) -> bool:
        return True

    def warm_up(self, pair: Pair, first: Mapping[Role, Runs]) -> list[dict[Role, Runs]]:
        settling = pair.run_untimed("settle")
        count = more_warmup(quickest_us(settling)) - SETTLING_RUNS
        return [settling, pair.run_untimed(count=count)] if count > 0 else [settling]

    def prepare_forks(self, pair: Pair, subject: Subject) -> None:
        """Starts the server of the later pairs, to import while this one is measured."""
        if self._shared_modules is None:
            uses = pair.ask_all("uses")
            everywhere = set.intersection(*(set(each["modules"]) for each in uses.values()))
            self._shared_modules = [name for name in uses[Role.HEAD]["modules"] if name in everywhere]
            self.fork_server(subject)

    def begin_profile(self, pair: Pair) -> bool:
        pair.ask_all("begin_profile")
        return True

    def check_first_pair(self, pair: Pair, subject: Subject) -> None:
        _check_files_read(subject.sides, {role: each["files"] for role, each in pair.ask_all("uses").items()})


def _check_files_read(sides: Mapping[Role, Side], read: Mapping[Role, Sequence[str]]) -> None:
    head = sides[Role.HEAD]
    if (sources := head.launched_as(PythonLaunch).sources) is not None:
        undeclared = [path for path in _tracked_by(head, read[Role.HEAD]) if path not in sources]
        if undeclared:
            raise SideError(
                Role.HEAD,
                f"the benchmark read {', '.join(undeclared[:10])}, which `sources` does not cover, "
                "so a change there would not be measured. Add it to `sources`",
            )
    for role in (role for role, side in sides.items() if side.root != head.root):
        if borrowed := _tracked_by(head, read[role]):
            raise SideError(
                Role.HEAD,
                f"the {role}'s run read the head's {borrowed[0]}, so both sides would run the same. "
                "Have the benchmark find its files by relative paths, or from __file__",
            )


def _tracked_by(side: Side, files: Sequence[str]) -> list[str]:
    paths = {spelling for file in map(Path, files) for spelling in (file, file.resolve())}
    inside = (path.relative_to(side.root).as_posix() for path in paths if side.root in path.parents)
    tracked = side.launched_as(PythonLaunch).tracked
    return sorted(path for path in inside if path in tracked and not Path(side.root, path).is_relative_to(WORKER))
