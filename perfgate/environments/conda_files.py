"""Reads the files of conda and pixi, to see which packages a change moves."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml
from packaging.requirements import Requirement

from perfgate.environments.declared import Declared, as_requirement, for_here
from perfgate.environments.pip_files import Read, text_of, toml_of

# A lock names each package by its file: name-version-build.conda, or a wheel.
LOCKED_FILE = re.compile(r"/(?:([\w.+-]+)-([^-/\s]+-[^-/\s]+)\.(?:conda|tar\.bz2)|([\w.]+)-([^-/\s]+)-[^/\s]+\.whl)")


def environment_file(path: str, read: Read) -> Declared:
    entries = (yaml.safe_load(text_of(path, read)) or {}).get("dependencies") or []
    by_pip = [line for entry in entries if isinstance(entry, dict) for line in entry.get("pip") or []]
    # As in conda-forge::onnxruntime=1.17.3=py311_cpu.
    specs = (re.match(r"([\w.-]*)(.*)", each.rpartition("::")[2]) for each in entries if isinstance(each, str))
    return Declared(for_here(by_pip), conda=[each for spec in specs if spec for each in _pins(spec[1], spec[2])])


def pixi_manifest(path: str, read: Read) -> Declared:
    return Declared(conda=list(pins_in_tables(toml_of(path, read))))


def pins_in_tables(section: Mapping[str, Any]) -> Iterator[Requirement]:
    """Features and targets nest their own tables of dependencies."""
    for key, table in section.items():
        if isinstance(table, dict) and key.endswith("dependencies"):
            for name, spec in table.items():
                yield from _pins(name, " ".join(map(str, spec.values())) if isinstance(spec, dict) else spec)
        elif isinstance(table, dict):
            yield from pins_in_tables(table)


def conda_lock(path: str, read: Read) -> Declared:
    files = {tuple(filter(None, found)) for found in LOCKED_FILE.findall(text_of(path, read))}
    return Declared(conda=for_here(f"{name.strip('_')}==={version}" for name, version in sorted(files)), is_locked=True)


def _pins(name: str, spec: str) -> list[Requirement]:
    """Gives a conda spec as a requirement. One that pip could not read counts as an exact version of that text."""
    name, spec = name.strip("_"), spec.strip()
    version, _, build = re.sub(r"^=?(?=\d)", "==", spec).replace("==", "", 1).replace(" ", "=").partition("=")
    if re.match(r"=*\d", spec):
        lines = [f"{name}=={version}", f"{name}==={version}-{build}"] if build else [f"{name}=={version}"]
    else:
        lines = [name + spec * (spec != "*")]
    found = list(map(as_requirement, lines))
    return list(filter(None, found)) if all(found) else for_here([f"{name}==={re.sub(r'[^A-Za-z0-9.]+', '-', spec)}"])
