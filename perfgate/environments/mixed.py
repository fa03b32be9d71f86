"""Mixes two sides' packages by linking to their installed files, so that nothing is installed again."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from perfgate.environments.environment import Packages
from perfgate.environments.installed import Distribution, installed_in
from perfgate.environments.venvs import create_venv
from perfgate.system.scratch import Scratch


def differing(base: Packages, head: Packages) -> list[str]:
    """Names the packages that are not the same on both sides."""

    def identity(package: Distribution | None) -> object:
        return package and (package.label, package.local_origin and package.content)

    was, now = base.installed(), head.installed()
    elsewhere = [name for name in sorted({*was, *now}) if was.get(name) != now.get(name)]
    return [name for name in elsewhere if identity(was.get(name)) != identity(now.get(name))]


def mixed(base: Packages, head: Packages, from_the_head: Collection[str], scratch: Scratch) -> Packages:
    """Gives the base's packages, with some replaced by the head's."""
    if not from_the_head:
        return base
    python = head.python if head.layer else base.python
    chosen = {name: each for name, each in installed_in(base.layer_sites).items() if name not in from_the_head}
    chosen |= {name: each for name, each in installed_in(head.layer_sites).items() if name in from_the_head}
    hidden = (base.hidden - {*from_the_head}) | (head.hidden & {*from_the_head})
    if not chosen:
        return Packages(python, None, hidden)
    layer = create_venv(scratch.new_path("layer"), python, scratch)
    for package in chosen.values():
        _link(package, layer.site)
    return Packages(python, layer, hidden, tuple(sorted(package.metadata for package in chosen.values())))


def _link(package: Distribution, site: Path) -> None:
    """Links file by file, as packages may share a folder."""
    files = [Path(each) for each in package.files if "__pycache__" not in each]
    compiled = {each.with_name("__pycache__") for each in files if each.suffix == ".py"}
    for path in (each for each in (*files, *compiled) if (package.metadata.parent / each).exists()):
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (site / path).symlink_to(package.metadata.parent / path)
