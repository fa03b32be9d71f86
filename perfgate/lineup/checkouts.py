"""Cases at earlier commits, made ready to run. Each commit is checked out and built once."""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.environments.choose import Wanted
from perfgate.errors import PerfgateError
from perfgate.git.line import Commit
from perfgate.git.trees import EXECUTABLE, LINK, SUBMODULE
from perfgate.kinds import kind_of
from perfgate.kinds.dependencies import SHARED_LIBRARIES, as_globs
from perfgate.kinds.recipe import recipe
from perfgate.kinds.sides import SideMaker, requirements_in
from perfgate.lineup.discovery import listing_of
from perfgate.lineup.moved import has, with_earlier_paths
from perfgate.lineup.reference import Reference
from perfgate.lineup.renames import old_names_in
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.run.exploration import Listing
from perfgate.run.side import AbsentError, Side
from perfgate.workspace.hashes import source_paths, text_digest

if TYPE_CHECKING:
    from perfgate.environments.requirements import Requirements

EVERYTHING = "*"


class Checkouts:
    """The commits that `history` or `bisect` has open, with their sides."""

    def __init__(self, project: Project, newest: str) -> None:
        """The cases of a suite go by their names at the commit `newest`."""
        self.project, self._newest = project, newest
        self._listings: dict[tuple[str, str], Listing] = {}
        self._old_names: dict[tuple[str, str], dict[str, str]] = {}
        self._maker = SideMaker(project.options, project.tree, None, project.config.shared_caches)
        self._open: dict[str, Reference] = {}
        self._sides: dict[tuple[str, str], Side] = {}
        self._identities: dict[tuple[str, str], str] = {}
        self._moved: dict[tuple[str, str], Benchmark] = {}
        self.removed: set[str] = set()

    def __len__(self) -> int:
        return len(self._open)

    @property
    def model_bytes(self) -> int:
        return sum({side.fingerprint: side.size_bytes or 0 for side in self._sides.values()}.values())

    def reference(self, commit: str) -> Reference:
        if commit not in self._open:
            self._open[commit] = Reference(self.project, commit)
            self.removed.discard(commit)
        return self._open[commit]

    def own_case(self, case: Case, commit: str) -> Case:
        """Gives a case with that commit's settings, or the head's if it has none, at the head's sizes."""
        reference = self.reference(commit)
        own = reference.counterpart(case) or case
        if reference.name_of(case.benchmark_name):
            return own
        if (key := (commit, case.name)) not in self._moved:
            self._moved[key] = with_earlier_paths(own.benchmark, self.project.tree, reference.tree)
        return replace(own, benchmark=self._moved[key])

    def lacks(self, case: Case, commit: str, fault: PerfgateError | None = None) -> bool:
        """Whether a commit is from before a case existed, so that a `fault` there does not mean that it is broken."""
        reference, benchmark = self.reference(commit), self.own_case(case, commit).benchmark
        if isinstance(fault, AbsentError):
            return True
        if reference.name_of(case.benchmark_name) or reference.config_fault:
            return False
        kind, head = kind_of(benchmark), self.project.tree
        if reference.tree.borrowed and isinstance(fault, kind.absence_errors):
            return True
        inputs = kind.inputs(benchmark)
        if inputs.committed_artifact:
            return not reference.tree.find(inputs.committed_artifact)
        words = [*inputs.arguments, *(benchmark.build or "").split()]
        needed = [path for path in (*benchmark.sources, *words) if has(head, path)]
        return not all(has(reference.tree, path) for path in needed)

    def had_other_paths(self, case: Case, commit: str) -> bool:
        self.own_case(case, commit)
        return self._moved.get((commit, case.name), case.benchmark) != case.benchmark

    def side(self, case: Case, commit: str) -> Side:
        if (commit, case.name) not in self._sides:
            reference, own, project = self.reference(commit), self.own_case(case, commit), self.project
            at_the_head = requirements_in(project.tree, case.benchmark)
            wanted = Wanted(self._requirements(case, commit), [at_the_head], hides=False)
            config = reference.config or project.config
            side = self._maker.make(Role.HEAD, reference.tree, own, config, wanted)
            self._sides[commit, case.name] = replace(side, discovered=self._name_at(case, commit))
        return self._sides[commit, case.name]

    def _requirements(self, case: Case, commit: str) -> "Requirements | None":
        reference, own = self.reference(commit), self.own_case(case, commit).benchmark
        is_moved = not reference.name_of(case.benchmark_name) and own.requirements != case.benchmark.requirements
        return requirements_in(reference.tree, own) if is_moved else reference.requirements(case.benchmark_name)

    def _name_at(self, case: Case, commit: str) -> str:
        if not (suite := case.suite) or not suite.benchmark.row.is_suite or commit == self._newest:
            return case.discovered
        if (commit, suite.name) not in self._old_names:
            was, now = (self._listing(suite, each) for each in (commit, self._newest))
            self._old_names[commit, suite.name] = old_names_in(was, now)
        return self._old_names[commit, suite.name].get(case.discovered, case.discovered)

    def _listing(self, suite: Case, commit: str) -> Listing:
        if (commit, suite.name) not in self._listings:
            found = None
            with suppress(PerfgateError):  # Running the case reports the fault.
                found = listing_of(self.side(suite, commit), suite, self.project)
            self._listings[commit, suite.name] = found or Listing({})
        return self._listings[commit, suite.name]

    def identity(self, case: Case, commit: str) -> str:
        """Gives a hash that is the same for two commits only if they cannot differ in speed."""
        if (commit, case.name) not in self._identities:
            side, reference = self.side(case, commit), self.reference(commit)
            wanted, made_from, tree = self._requirements(case, commit), side.fingerprint, reference.tree
            if made_from is None:
                made_from = recipe(self.own_case(case, commit).benchmark, tree, self.project.baseline_folders, True)
                made_from += repr([path for path, entry in tree.tracked().items() if entry.mode == EXECUTABLE])
                made_from += "".join(text_digest(tree.root / path) for path in sorted(tree.borrowed))
            made_from += side.dependencies.digest
            facts = made_from, wanted and wanted.digest, commit if side.runtime_folders else None
            self._identities[commit, case.name] = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        return self._identities[commit, case.name]

    def depends_on(self, case: Case, commit: str) -> list[str]:
        """Lists patterns of the paths from which a case was made there, or in which making it failed."""
        benchmark, tree = self.own_case(case, commit).benchmark, self.reference(commit).tree
        side = self._sides.get((commit, case.name))
        if (inputs := kind_of(benchmark).inputs(benchmark)).is_whole_tree or (side and side.runtime_folders):
            return [EVERYTHING]
        targets: list[str] = []
        with suppress(PerfgateError):  # The commit is then broken, and its fault is recorded.
            sources = ((tree.root / each).resolve() for each in source_paths(benchmark.sources, tree, must_match=False))
            targets = [path.relative_to(tree.root).as_posix() for path in sources]
        # What a pattern matches inside a link or a submodule can change with that one entry.
        links = [
            path for path, entry in tree.tracked().items() if benchmark.sources and entry.mode in (LINK, SUBMODULE)
        ]
        others = [*(["*.whl"] if benchmark.requirements else []), *(SHARED_LIBRARIES if inputs.libraries else ())]
        named = (path.replace("[", "[[]") for path in (*tree.looked_up, *targets, *links))
        return sorted({*named, *as_globs(benchmark.sources), *others})

    def may_change(self, commit: Commit, patterns: Sequence[str]) -> bool:
        """Whether a commit changes a path that matches, or a link or submodule above one."""
        if EVERYTHING in patterns or "./*" in patterns:
            folders = tuple(f"{folder}/" for folder in self.project.baseline_folders())
            return not all(path.startswith(folders) and path.endswith(".json") for path in commit.changed)
        return any(
            fnmatchcase(path, each) or each.startswith(f"{path}/") for path in commit.changed for each in patterns
        )

    def remove_all_but(self, commits: Collection[str]) -> None:
        self._sides = {key: side for key, side in self._sides.items() if key[0] in commits}
        for commit in [each for each in self._open if each not in commits]:
            self._open.pop(commit).tree.remove()
            self.removed.add(commit)
