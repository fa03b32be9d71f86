"""Makes cases and sides of files that are named on the command line, with no git and no config."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from perfgate.config.case import Case
from perfgate.config.document import DocumentError
from perfgate.config.kinds import split_function
from perfgate.config.load import Config, build_config
from perfgate.errors import PerfgateError
from perfgate.git.trees import Folder
from perfgate.kinds import runnable_kind
from perfgate.kinds.sides import SideMaker
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.run.side import Side, SideError
from perfgate.system.scratch import Scratch


def standalone_config(argument: str, settings: Mapping[str, Any], kind: str | None = None) -> Config:
    """Makes a config of one benchmark, named after its file. `settings` are its other keys."""
    printable = "".join(filter(str.isprintable, Path(argument).name)).strip()
    name = printable.encode()[:60].decode(errors="ignore") or "traces"
    kind = kind or runnable_kind(argument) or "traces"
    try:
        return build_config({"benchmarks": {name: {**settings, kind: argument}}}, "")
    except DocumentError as error:
        outer = f"benchmarks.{name}"  # The user never wrote these keys.
        raise PerfgateError(str(error).removeprefix(f"{outer}.").removeprefix(f"{outer}: ")) from error


class Standalone:
    """A model or a Python benchmark from the command line. It runs in the working directory."""

    def __init__(self, argument: str, settings: Mapping[str, Any], options: RunOptions, scratch: Scratch) -> None:
        path, sample = Path(argument).parent.resolve() / Path(argument).name, settings.get("sample")
        settings = {**settings, "sample": sample and str(Path(sample).absolute())}
        here = Path.cwd()
        if is_a_script := runnable_kind(argument) == "python":
            file, function = split_function(str(path))
            path = Path(f"{Path(file).resolve()}:{function}")
        self.config = standalone_config(str(path), settings)
        # Code is imported, and lines are looked up, in the checkout that holds the file.
        is_apart = is_a_script and here not in path.parents
        root = next((each for each in path.parents if (each / ".git").exists()), path.parent if is_apart else here)
        self._tree = Folder(root, scratch)
        self._sides = SideMaker(options, self._tree)

    def side(self, role: Role, case: Case) -> Side:
        try:
            side = self._sides.make(role, self._tree, case)
        except SideError as error:  # It names the file, which says more than "at the head".
            raise PerfgateError(error.reason) from error
        return replace(side, root=Path.cwd(), env={**side.env, "PWD": str(Path.cwd())})
