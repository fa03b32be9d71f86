"""Makes a command line from the config into one side's own."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.kinds.kind import Installation
from perfgate.workspace.devices import filled_in


def command_line_for(case: Case, installation: Installation) -> list[str]:
    """Fills in the case's sizes and the side's name, leads paths into the side's tree, and finds the program."""
    words = map(installation.view.remapped, installation.inputs.arguments)
    program, *arguments = (filled_in(word, case.dims, installation.name) for word in words)
    variables = installation.runs_in.variables(installation.view.variables)
    return [find_program(program, installation.tree.root, variables), *arguments]


def find_program(word: str, root: Path, env: Mapping[str, str]) -> str:
    """Finds a program from a side's own folder and PATH. Windows would use this process's, which are the head's."""
    suffixes = ["", *filter(None, env.get("PATHEXT", "").split(";"))]
    folders = env.get("PATH", "").split(os.pathsep) if Path(word).name == word else [""]
    if sys.platform == "win32":
        folders.insert(0, "")
        suffixes = suffixes if Path(word).suffix else suffixes[1:]
    for candidate in (root / folder / (word + suffix) for folder in folders for suffix in suffixes):
        if candidate.is_file() and os.access(candidate, os.X_OK):
            return str(candidate)
    raise PerfgateError(f"cannot start '{word}': there is no such program. Check its path, and that it is executable")
