"""Cases at earlier commits, made ready to run. Each commit is checked out and built once."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import permutations

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.git.edited import with_files_of
from perfgate.git.line import Commit
from perfgate.git.trees import EXECUTABLE, LINK, SUBMODULE
from perfgate.kinds import kind_of
from perfgate.kinds.installation import SHARED_LIBRARIES, as_globs, identity_of
from perfgate.kinds.recipe import recipe
from perfgate.lineup.listings import Marks, files_of_a_suite, marks_in, old_names_in
from perfgate.lineup.probes import Probes
from perfgate.lineup.sides import Sides
from perfgate.lineup.version import Version
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.run.side import Side
from perfgate.worker.contract import Listing
from perfgate.workspace.hashes import source_paths, text_digest

EVERYTHING = "*"


class Checkouts:
    """The commits that `history` or `bisect` has open, with their sides."""

    def __init__(self, project: Project, newest: str) -> None:
        """The cases of a suite go by their names at the commit `newest`."""
        self.project = project
        self.removed: set[str] = set()
        self._newest = newest
        self._maker = Sides(project)
        self._open: dict[str, Version] = {}
        # Each of these is by commit, and by the name of a case or a suite.
        self._sides: dict[tuple[str, str], Side] = {}
        self._identities: dict[tuple[str, str], str] = {}
        self._listings: dict[tuple[str, str], tuple[Listing, dict[str, Marks]]] = {}
        self._old_names: dict[tuple[str, str], dict[str, str]] = {}

    def __len__(self) -> int:
        return len(self._open)

    @property
    def model_bytes(self) -> int:
        return sum({side.fingerprint: side.size_bytes or 0 for side in self._sides.values()}.values())

    def version(self, commit: str) -> Version:
        if commit not in self._open:
            self._open[commit] = Version(self.project, commit)
            self.removed.discard(commit)
        return self._open[commit]

    def side(self, case: Case, commit: str, role: Role = Role.HEAD) -> Side:
        if (commit, case.name) not in self._sides:
            side = self._maker.of(self.version(commit), Role.HEAD, case)
            self._sides[commit, case.name] = replace(side, discovered=self._name_at(case, commit))
        return replace(self._sides[commit, case.name], role=role)

    def ends(self, case: Case, oldest: str) -> dict[Role, Side]:
        """Makes the newest commit's side, and an older one's as its base if that can be made."""
        sides = {Role.HEAD: self.side(case, self._newest)}
        with suppress(PerfgateError):
            if oldest != self._newest and (base := self.side(case, oldest, Role.BASE)).kind == sides[Role.HEAD].kind:
                sides[Role.BASE] = base
        return sides

    def pairings(self, case: Case, older: str, newer: str) -> Iterator[dict[Role, Side]]:
        """Yields the ways to compare two commits, the best first. Of an edited suite, they run one version."""
        commits = {Role.HEAD: newer, Role.BASE: older}
        own = {role: self.side(case, commit, role) for role, commit in commits.items()}
        files = self.edited_files(case, older, newer)
        for lender, borrower in permutations(commits) if files else ():
            source = self.version(commits[lender])
            if (name := f"{case.benchmark_name} of {source.commit} at {commits[borrower]}") not in self._open:
                tree = with_files_of(source.tree, self.version(commits[borrower]).tree, files)
                self._open[name] = Version(self.project, commits[borrower], tree=tree)
            with suppress(PerfgateError):
                side = self._maker.of_a_borrower(self._open[name], borrower, case, source.own_case(case))
                yield own | {borrower: replace(side, discovered=own[lender].discovered)}
        yield own

    def edited_files(self, case: Case, older: str, newer: str) -> frozenset[str]:
        """Lists the files of a case's suite that differ between two commits."""
        if not (case.suite and case.benchmark.row.is_suite):
            return frozenset()
        changed = self.version(newer).tree.changed_since(self.version(older).tree)
        return files_of_a_suite(changed, [self._listed(case.suite, commit)[0] for commit in (older, newer)])

    def _name_at(self, case: Case, commit: str) -> str:
        if not (suite := case.suite) or not suite.benchmark.row.is_suite or commit == self._newest:
            return case.discovered
        if (commit, suite.name) not in self._old_names:
            was, now = (self._listed(suite, each)[1] for each in (commit, self._newest))
            self._old_names[commit, suite.name] = old_names_in(was, now)
        return self._old_names[commit, suite.name].get(case.discovered, case.discovered)

    def _listed(self, suite: Case, commit: str) -> tuple[Listing, dict[str, Marks]]:
        if (commit, suite.name) not in self._listings:
            self._listings[commit, suite.name] = Listing(), {}
            with suppress(PerfgateError):  # Running the case reports the fault.
                side = self.side(suite, commit)
                with Probes({Role.HEAD: side}, suite.name, self.project.options, self.project.scratch) as probes:
                    listing = probes.listings[Role.HEAD] or Listing()
                self._listings[commit, suite.name] = listing, marks_in(listing, side.root)
        return self._listings[commit, suite.name]

    def identity(self, case: Case, commit: str) -> str:
        """Gives a hash that is the same for two commits only if they cannot differ in speed."""
        if (commit, case.name) not in self._identities:
            side = self.side(case, commit)
            self._identities[commit, case.name] = identity_of(side, side.fingerprint or self._files_hash(case, commit))
        return self._identities[commit, case.name]

    def _files_hash(self, case: Case, commit: str) -> str:
        """Hashes a benchmark's `sources`, or without those the whole commit."""
        version = self.version(commit)
        tree = version.tree
        files = recipe(version.own_case(case).benchmark, tree, self.project.baseline_folders, in_git_only=True)
        files += repr([path for path, entry in tree.tracked().items() if entry.mode == EXECUTABLE])
        return files + "".join(text_digest(tree.root / path) for path in sorted(tree.borrowed))

    def depends_on(self, case: Case, commit: str) -> list[str]:
        """Lists patterns of the paths from which a case was made there, or in which making it failed."""
        tree = self.version(commit).tree
        benchmark = self.version(commit).own_case(case).benchmark
        inputs = kind_of(benchmark).inputs(benchmark)
        side = self._sides.get((commit, case.name))
        if inputs.is_whole_tree or (side and side.runtime_folders):
            return [EVERYTHING]
        paths = []
        with suppress(PerfgateError):  # The commit is then broken, and its fault is recorded.
            sources = ((tree.root / path).resolve() for path in source_paths(benchmark.sources, tree, must_match=False))
            paths += [source.relative_to(tree.root).as_posix() for source in sources]
        if benchmark.sources:  # What a pattern matches inside a link or a submodule can change with that one entry.
            paths += [path for path, entry in tree.tracked().items() if entry.mode in (LINK, SUBMODULE)]
        patterns = {path.replace("[", "[[]") for path in (*paths, *tree.looked_up)} | set(as_globs(benchmark.sources))
        patterns.update(["*.whl"] if benchmark.requirements else [], SHARED_LIBRARIES if inputs.libraries else [])
        return sorted(patterns)

    def may_change(self, commit: Commit, patterns: Sequence[str]) -> bool:
        """Whether a commit changes a path that matches, or a link or submodule above one."""
        if EVERYTHING in patterns or "./*" in patterns:
            folders = tuple(f"{folder}/" for folder in self.project.baseline_folders())
            return not all(path.startswith(folders) and path.endswith(".json") for path in commit.changed)
        pairs = ((path, pattern) for path in commit.changed for pattern in patterns)
        return any(fnmatchcase(path, pattern) or pattern.startswith(f"{path}/") for path, pattern in pairs)

    def remove_all_but(self, commits: Collection[str]) -> None:
        self._sides = {key: side for key, side in self._sides.items() if key[0] in commits}
        for commit in self._open.keys() - set(commits):
            self._open.pop(commit).tree.remove()
            self.removed.add(commit)
