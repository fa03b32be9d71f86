"""Makes sides from the base with some of the change's edits applied."""

import time
from collections import OrderedDict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from perfgate.cause.edits import Change, Edit
from perfgate.cause.search import Edits
from perfgate.config.case import Case
from perfgate.environments.environment import Packages
from perfgate.environments.formats import is_for_pip
from perfgate.environments.installed import Distribution, installed_in
from perfgate.environments.venvs import create_venv
from perfgate.errors import PerfgateError
from perfgate.kinds.installation import Installation
from perfgate.kinds.sides import requirements_in
from perfgate.lineup.lineup import Lineup
from perfgate.lineup.sides import Sides
from perfgate.lineup.version import Version
from perfgate.normalize.sample import Role
from perfgate.run.side import Side
from perfgate.system.scratch import Scratch

MAX_OPEN_TREES = 4  # Beside the plain base.


class Variants:
    """The variants of one benchmark. Each is built in a tree of its own, and none in the working tree."""

    def __init__(self, base: Version, sides: Sides, change: Change, lineup: Lineup) -> None:
        self._base = base
        self._sides = sides
        self._change = change
        self.project = project = base.project
        at_the_head = requirements_in(project.tree, lineup.case.benchmark)
        requirements = list(filter(None, (at_the_head, base.requirements(lineup.case.benchmark_name))))
        records = [Installation.of(lineup.live[role]) for role in (Role.BASE, Role.HEAD)]
        self._was, self._now = (record.runs_in.packages for record in records)
        are_fixed = any(record.runs_in.named or record.runs_in.packages.has_local_projects for record in records)
        self._mixes = bool(requirements) and not are_fixed
        packages = [Edit("package", name) for name in _differing(self._was, self._now)] if self._mixes else []
        # The packages stand for the lines of the files that list them, unless the build reads those too.
        lists = set()
        if packages and not any(record.built_in.built_packages() for record in records):
            paths = {path for each in requirements for path in (each.path, *each.files)}
            lists = {path for path in paths if is_for_pip(path) or "lock" in path.rpartition("/")[2]}
        folders = tuple(f"{folder}/" for folder in project.baseline_folders())
        files = (each for each in change.edits if not (each.name.startswith(folders) and each.name.endswith(".json")))
        lent = lineup.facts.lent_files
        self.edits = [*(each for each in files if each.name not in lists | lent), *packages]
        # Every variant runs the same version of the benchmark as the check did.
        self._given = {each for each in change.edits if each.name in lent and Role.BASE in lineup.facts.versions}
        self.base_build_s = 0.0
        self._open = OrderedDict[Edits, tuple[Version, Packages | None]]()

    def side(self, case: Case, edits: Edits, timeout_s: float) -> Side:
        """Builds a variant. Raises PerfgateError if that fails, or takes longer than `timeout_s`."""
        reference, packages = self._opened(edits)
        if reference.config_fault and edits:
            raise PerfgateError(reference.config_fault)
        started = time.monotonic()
        side = self._sides.of(reference, Role.BASE, case, packages, timeout=timeout_s * 1e6)
        self.base_build_s += 0 if edits else time.monotonic() - started
        return side

    def _opened(self, edits: Edits) -> tuple[Version, Packages | None]:
        if edits not in self._open:
            tree, config = self._change.tree_with(edits | self._given), self._base.config
            path = config.path if config and tree.find(config.path) else None
            names = [each.name for each in edits if each.kind == "package"]
            packages = _mixed(self._was, self._now, names, tree.scratch) if self._mixes else None
            self._open[edits] = Version(self.project, self._base.commit, path, tree), packages
        self._open.move_to_end(edits)
        for old in [each for each in self._open if each][:-MAX_OPEN_TREES]:
            self._open.pop(old)[0].tree.remove()
        return self._open[edits]


def _differing(base: Packages, head: Packages) -> list[str]:
    """Names the packages that are not the same on both sides."""

    def identity(package: Distribution | None) -> object:
        return package and (package.label, package.local_origin and package.content)

    was, now = base.installed(), head.installed()
    elsewhere = [name for name in sorted({*was, *now}) if was.get(name) != now.get(name)]
    return [name for name in elsewhere if identity(was.get(name)) != identity(now.get(name))]


def _mixed(base: Packages, head: Packages, from_the_head: Collection[str], scratch: Scratch) -> Packages:
    """Gives the base's packages, with some replaced by links to the head's, so that nothing is installed again."""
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
