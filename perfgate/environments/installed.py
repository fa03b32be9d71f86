"""Lists installed packages from their folders, without starting their Python."""

import csv
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from perfgate.system.job_python import Python

METADATA_FOLDER = re.compile(r"(.+?)-(\d[^-]*)(?:-py.*)?\.(?:dist|egg)-info")
MODULE_SUFFIXES = (".py", ".so", ".pyd")


@dataclass(frozen=True)
class Distribution:
    """One installed package."""

    name: str
    version: str
    metadata: Path  # Its .dist-info folder.

    @cached_property
    def origin(self) -> dict[str, Any]:
        """Where it was installed from, if that was not an index."""
        with suppress(OSError, ValueError):
            return dict(json.loads((self.metadata / "direct_url.json").read_bytes()))
        return {}

    @property
    def local_origin(self) -> Path | None:
        url = urlsplit(self.origin.get("url", ""))
        is_local = url.scheme == "file" and "vcs_info" not in self.origin
        return Path(re.sub(r"^/(?=\w:)", "", unquote(url.path))).resolve() if is_local else None

    @property
    def is_compiled_here(self) -> bool:
        """Whether it was built from local files, and has extension modules or libraries."""
        return bool(self.local_origin) and any(re.search(r"\.(so|pyd|dylib|dll)\b", each) for each in self.files)

    @property
    def label(self) -> str:
        """Its version, with the commit if it came from git."""
        commit = self.origin.get("vcs_info", {}).get("commit_id")
        return f"{self.version} ({commit[:7]})" if commit else self.version

    @cached_property
    def requires(self) -> list[str]:
        with suppress(OSError):
            headers = (self.metadata / "METADATA").read_text("utf-8", "replace").partition("\n\n")[0]
            return re.findall(r"^Requires-Dist: (.*)", headers, re.MULTILINE)
        return []

    @cached_property
    def files(self) -> list[str]:
        """Its files, as paths from the folder that it is installed in."""
        with suppress(OSError), (self.metadata / "RECORD").open(encoding="utf-8", newline="") as record:
            return [row[0] for row in csv.reader(record) if row]
        site = self.metadata.parent
        with suppress(OSError):  # Debian's packages, and those of old tools, name only their top-level modules.
            names = (self.metadata / "top_level.txt").read_text("utf-8").split()
            found = (file for name in names for file in (*site.glob(f"{name}.*"), *(site / name).rglob("*")))
            return [file.relative_to(site).as_posix() for file in found]
        return []

    @property
    def content(self) -> list[str]:
        """The names and hashes of its files, but for those that hold the path of its source or environment."""
        lines = (self.metadata / "RECORD").read_text("utf-8").splitlines() if self.files else []
        return sorted(each for each in lines if not re.search(r"\.dist-info/|\.(pyc|pth),|editable|^\.\.", each))

    @cached_property
    def modules(self) -> dict[str, str]:
        """The file of each of its modules, by dotted name."""
        paths = (each for each in self.files if each.endswith(MODULE_SUFFIXES))
        names = {re.sub(r"(/__init__)?\.[^/]*$", "", path).replace("/", "."): path for path in paths}
        return {name: path for name, path in names.items() if all(map(str.isidentifier, name.split(".")))}

    @property
    def compiled_modules(self) -> set[str]:
        return {name for name, path in self.modules.items() if not path.endswith(".py")}

    @property
    def outermost_modules(self) -> dict[str, str]:
        """Those that lie in no other. A namespace package is shared, so it is not among them."""
        modules = self.modules
        outer = {name: [name[: dot.start()] for dot in re.finditer(r"\.", name)] for name in modules}
        return {name: path for name, path in modules.items() if modules.keys().isdisjoint(outer[name])}


def installed_in(folders: Iterable[str | Path]) -> dict[str, Distribution]:
    """Lists the packages in some folders, by name. As for an import, the first folder wins."""
    found: dict[str, Distribution] = {}
    for folder in map(Path, folders):
        with suppress(OSError):
            found = _installed_in(folder, folder.stat().st_mtime_ns) | found
    return found


@lru_cache(maxsize=64)
def _installed_in(folder: Path, _version: int) -> dict[str, Distribution]:
    matches = filter(None, map(METADATA_FOLDER.fullmatch, os.listdir(folder)))  # noqa: PTH208
    packages = (Distribution(canonicalize_name(match[1]), match[2], folder / match[0]) for match in matches)
    return {package.name: package for package in packages}


def files_of(package: str, found: Distribution | None, python: Python) -> set[str]:
    """Lists the real paths of a package's files, whether pip or conda installed it."""
    paths: list[Path] = []
    if found:
        paths += [found.metadata.parent.resolve() / each for each in found.files]
    for record in Path(python.prefix, "conda-meta").glob("*.json"):
        if canonicalize_name(record.stem.rsplit("-", 2)[0]) == package:
            paths += [record.parent.parent.resolve() / each for each in json.loads(record.read_bytes())["files"]]
    return set(map(os.path.normpath, paths))
