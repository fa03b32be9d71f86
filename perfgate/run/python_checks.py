"""Checks which files a benchmark in Python has read."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from perfgate.normalize.sample import Role
from perfgate.run.side import Side, SideError

WORKER = Path(__file__).parent.parent / "worker"  # Every worker reads these, and perfgate may be gating itself.


def check_files_read(sides: Mapping[Role, Side], read: Mapping[Role, Sequence[str]]) -> None:
    head = sides[Role.HEAD]
    if head.sources is not None:
        undeclared = [path for path in _tracked_by(head, read[Role.HEAD]) if path not in head.sources]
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
    return sorted(path for path in inside if path in side.tracked and not Path(side.root, path).is_relative_to(WORKER))
