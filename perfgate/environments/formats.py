"""Chooses the reader for a file of dependencies, by its name."""

import configparser
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress

import yaml
from more_itertools import flatten

from perfgate.environments import conda_files, lock_files, project_files
from perfgate.environments.declared import Declared, for_here
from perfgate.environments.pip_files import LOCAL_FOLDER, Read, with_includes
from perfgate.errors import PerfgateError

Reader = Callable[[str, Read], Declared]


def _pip_file(path: str, read: Read) -> Declared:
    wanted = with_includes(path, read, with_constraints=False)
    lines = list(flatten(wanted.values()))
    required = for_here(line for line in lines if not LOCAL_FOLDER.match(line))
    for folder in filter(None, map(LOCAL_FOLDER.match, lines)):
        required += project_files.of_folder(folder[1], re.findall(r"[\w.-]+", folder[2] or ""), read)
    limits = flatten(listed for name, listed in with_includes(path, read).items() if name not in wanted)
    return Declared(required, constraints=for_here(limits))


# The first whose pattern fits a file's name reads it. Any other file is for pip.
READERS: dict[str, Reader] = {
    r"Pipfile(\.lock)?": project_files.pipfile,
    r"pylock(\..+)?\.toml": lock_files.pylock,
    r"pixi\.toml": conda_files.pixi_manifest,
    r"pixi\.lock|.*conda-lock\.ya?ml|conda-.*\.lock": conda_files.conda_lock,
    r"requirements.*\.lock": _pip_file,  # Rye's.
    r".*\.toml": project_files.pyproject,
    r".*\.lock": lock_files.lock_file,
    r".*\.ya?ml": conda_files.environment_file,
    r".*\.cfg": project_files.setup_cfg,
    r".*\.py": project_files.setup_py,
}


def _reader_of(path: str) -> Reader:
    name = posixpath.basename(path)
    return next((reader for pattern, reader in READERS.items() if re.fullmatch(pattern, name)), _pip_file)


def is_for_pip(path: str) -> bool:
    return _reader_of(path) is _pip_file


def declared_in(path: str, read: Read) -> Declared:
    try:
        return _reader_of(path)(path, read)
    except (ValueError, SyntaxError, AttributeError, KeyError, TypeError, configparser.Error, yaml.YAMLError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise PerfgateError(f"cannot read the requirements in {path} ({cause}). Correct the file") from error


def declared_if_readable(path: str, read: Read) -> Declared | None:
    with suppress(PerfgateError):
        return declared_in(path, read)
    return None
