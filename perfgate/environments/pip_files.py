"""Reads requirements files for pip."""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable
from typing import Any

Read = Callable[[str], bytes | None]  # Gives a file of one tree, by its path.
INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S+)")
CONSTRAINTS = re.compile(r"-c|--constraint")
LOCAL_FOLDER = re.compile(
    r"(?:(?:-e|--editable)[\s=]+(?:file:)?|(?=\.))(?!\S*(?:://|\.whl|\.tar\.gz|\.zip))([^\s\[;#]+)(?:\[(.*?)\])?"
)


def text_of(path: str, read: Read) -> str:
    """Decodes a file, which is empty if it is missing. `pip freeze >` in PowerShell writes UTF-16."""
    content = read(path) or b""
    return content.decode(json.detect_encoding(content), "replace").replace("\r\n", "\n")


def toml_of(path: str, read: Read) -> dict[str, Any]:
    return tomllib.loads(text_of(path, read))


def pip_lines(text: str) -> list[str]:
    """Splits a file into lines, without comments and with continued lines joined."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.replace("\\\n", " ").splitlines())
    return list(filter(None, lines))


def beside(path: str, other: str) -> str:
    """Resolves a path that the file at `path` names from its own folder."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), other))


def with_includes(path: str, read: Read, with_constraints: bool = True) -> dict[str, list[str]]:
    """Gives the lines of a file, and of those that it includes, by path."""
    files, wanted = {}, [path]
    for name in wanted:
        if name not in files and read(name) is not None:
            files[name] = pip_lines(text_of(name, read))
            lines = (line for line in files[name] if with_constraints or not CONSTRAINTS.match(line))
            wanted += [beside(name, match[1]) for match in map(INCLUDE.match, lines) if match]
    return files
