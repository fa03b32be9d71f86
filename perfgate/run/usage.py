"""What one side's processes have loaded and used."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import source_from_cache
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Usage:
    """Every process says which modules it loaded and which files it holds. Only a probe gives the rest."""

    modules: Mapping[str, str] = field(default_factory=dict, hash=False)  # Each one's file, by name.
    missed: frozenset[str] = frozenset()  # The modules that were looked for in vain.
    read: frozenset[str] = frozenset()  # With the modules' files, and the folders that were listed.
    written: frozenset[str] = frozenset()
    started: frozenset[str] = frozenset()  # Programs, as they were named.
    connected: frozenset[str] = frozenset()  # Local ports, as are the next two.
    listening: frozenset[str] = frozenset()
    bound: frozenset[str] = frozenset()  # Those that it asked for by number, even in vain.

    @classmethod
    def of_logs(cls, logs: Iterable[Path]) -> Self:
        content = b"".join(log.read_bytes() for log in logs if log.exists())
        records: dict[str, set[str]] = defaultdict(set)
        for record in os.fsdecode(content).split("\0")[:-1]:
            kind, _, value = record.partition("\t")
            records[kind].add(value)
        modules = dict(record.split("\t", 1) for record in sorted(records.pop("module", ())))
        records["read"] = {*map(_source_of, records["read"]), *modules.values()}
        records["missed"] -= modules.keys()
        return cls(modules, **{kind: frozenset(values) for kind, values in records.items()})

    @cached_property
    def real_paths(self) -> set[str]:
        """The files that were read, by their own names and by those that links lead to."""
        folders = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, self.read))}
        paths = {os.path.join(folders[folder], name) for folder, name in map(os.path.split, self.read)}  # noqa: PTH118
        return {*paths, *map(os.path.realpath, filter(os.path.islink, paths))}

    def inside(self, root: Path) -> list[str]:
        """Lists what was read in a folder, as paths from there."""
        prefix = f"{root}{os.sep}"
        paths = (path.removeprefix(prefix) for path in self.real_paths if path.startswith(prefix))
        return sorted(path.replace(os.sep, "/") for path in paths)


def _source_of(file: str) -> str:
    try:
        return source_from_cache(file) if file.endswith(".pyc") else file
    except ValueError:
        return file
