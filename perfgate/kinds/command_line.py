"""Makes a command line from the config into one side's own."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.kinds.kind import Installation
from perfgate.workspace.devices import SIDE


def words_for(as_written: Sequence[str], case: Case, installation: Installation) -> list[str]:
    """Fills in the case's sizes and the side's name, and leads paths into the side's own tree."""
    words = list(map(installation.view.remapped, as_written))
    for dim, size in case.dims.items():
        words = [word.replace(f"{{{dim}}}", str(size)) for word in words]
    return [SIDE.sub(installation.name, word) for word in words]


def find_program(word: str, root: Path, env: Mapping[str, str]) -> str:
    """Finds a program from a side's own folder and PATH. Windows would use this process's, which are the head's."""
    suffixes = ["", *filter(None, env.get("PATHEXT", "").split(";"))]
    folders = env.get("PATH", "").split(os.pathsep) if Path(word).name == word else [""]
    if sys.platform == "win32":
        folders, suffixes = ["", *folders], suffixes if Path(word).suffix else suffixes[1:]
    for candidate in (root / folder / (word + suffix) for folder in folders for suffix in suffixes):
        if candidate.is_file() and os.access(candidate, os.X_OK):
            return str(candidate)
    raise PerfgateError(f"cannot start '{word}': there is no such program. Check its path, and that it is executable")
