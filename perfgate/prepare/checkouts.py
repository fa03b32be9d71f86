"""Cases at earlier commits, made ready to run. Each commit is checked out and built once."""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.git.line import Commit
from perfgate.git.trees import LINK, SUBMODULE
from perfgate.normalize.sample import Role
from perfgate.prepare.environments import requirements_in
from perfgate.prepare.project import Project
from perfgate.prepare.recipe import recipe, source_paths
from perfgate.prepare.reference import PROSE, Reference
from perfgate.run.side import Side
from perfgate.system.janitor import remove

EVERYTHING = "*"
EXECUTABLE = "100755"


class Checkouts:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._open: dict[str, Reference] = {}
        self._sides: dict[tuple[str, str], Side] = {}
        self.removed: set[str] = set()

    def __len__(self) -> int:
        return len(self._open)

    @property
    def model_bytes(self) -> int:
        return sum({side.spec["model"]: side.size_bytes or 0 for side in self._sides.values() if side.spec}.values())

    def reference(self, commit: str) -> Reference:
        if commit not in self._open:
            self._open[commit] = Reference(self.project, commit)
            self.removed.discard(commit)
        return self._open[commit]

    def own_case(self, case: Case, commit: str) -> Case:
        """With that commit's settings, or the head's if it has none, at the head's sizes."""
        return replace(self.reference(commit).counterpart(case) or case, rules=case.rules)

    def side(self, case: Case, commit: str) -> Side:
        if (commit, case.name) not in self._sides:
            reference, own, project = self.reference(commit), self.own_case(case, commit), self.project
            if own.benchmark.traces:
                raise PerfgateError("at that commit the benchmark is a set of traces, which cannot be run")
            wanted = reference.requirements(case.benchmark_name)
            at_the_head = requirements_in(project.tree, case.benchmark, case.benchmark.requirements)
            config = reference.config or project.config
            self._sides[commit, case.name] = project.sides.make(
                Role.HEAD, reference.tree, own, config, wanted, [at_the_head]
            )
        return self._sides[commit, case.name]

    def identity(self, case: Case, commit: str) -> str:
        """The same for two commits only if they cannot differ in speed."""
        side, reference = self.side(case, commit), self.reference(commit)
        wanted, made_from = reference.requirements(case.benchmark_name), side.fingerprint
        if made_from is None:
            made_from = recipe(side.case.benchmark, reference.tree, self.project.baseline_folders, in_git_only=True)
            made_from += repr([path for path, entry in reference.tree.tracked().items() if entry.mode == EXECUTABLE])
        facts = made_from, wanted and wanted.digest, commit if side.runtime_folders else None
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def depends_on(self, case: Case, commit: str) -> list[str]:
        """Patterns of the paths from which a case was made there, or in which making it failed."""
        benchmark, tree = self.own_case(case, commit).benchmark, self.reference(commit).tree
        side = self._sides.get((commit, case.name))
        if ((benchmark.build or not benchmark.model) and not benchmark.sources) or (side and side.runtime_folders):
            return [EVERYTHING]
        with suppress(PerfgateError):
            self.reference(commit).requirements(case.benchmark_name)
            source_paths(benchmark.sources, tree, must_match=False)  # This follows the links among them.
        # What a pattern matches inside a link or a submodule can change with that one entry.
        doors = [
            path for path, entry in tree.tracked().items() if benchmark.sources and entry.mode in (LINK, SUBMODULE)
        ]
        globs = [each.removeprefix("./").rstrip("/").replace("**/", "*") for each in benchmark.sources]
        named = (path.replace("[", "[[]") for path in (*tree.asked_for, *doors))
        return sorted(
            {*named, *globs, *(f"{each}/*" for each in globs), *(["*.whl"] if benchmark.requirements else [])}
        )

    def may_change(self, commit: Commit, patterns: Sequence[str]) -> bool:
        """A changed link or submodule is listed as one path, with what was asked for below it."""
        if EVERYTHING in patterns or "./*" in patterns:
            folders = tuple(f"{folder}/" for folder in self.project.baseline_folders)
            return any(
                not (PROSE.fullmatch(path) or (path.startswith(folders) and path.endswith(".json")))
                for path in commit.changed
            )
        return any(
            fnmatchcase(path, each) or each.startswith(f"{path}/") for path in commit.changed for each in patterns
        )

    def remove_all_but(self, commits: Collection[str]) -> None:
        scratch = self.project.scratch.directory
        for commit, name in [key for key in self._sides if key[0] not in commits]:
            spec = self._sides.pop((commit, name)).spec
            if spec and (folder := Path(spec["model"]).parent).parent == scratch:  # The copy of a model that was built.
                remove(folder)
        for commit in [each for each in self._open if each not in commits]:
            remove(self._open.pop(commit).tree.root)
            self.removed.add(commit)
