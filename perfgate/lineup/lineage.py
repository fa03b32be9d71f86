"""A baseline's past on the base's first-parent line: which approvals are spent, and which commit is the anchor."""

import math
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from perfgate.baselines.store import Approval, Baseline, parse_baseline, path_of
from perfgate.errors import PerfgateError
from perfgate.git.base import DEEPER
from perfgate.lineup.version import Version

CLOCK_ERROR_S = 86_400


@dataclass(frozen=True)
class BaselineVersion:
    """A baseline file as one commit left it."""

    commit: str
    path: str
    baseline: Baseline | None  # None where the file was removed or broken.


class Lineage:
    """The past of the base's baseline files, followed through renames."""

    def __init__(self, base: Version) -> None:
        self.base, self.repository = base, base.project.repository
        self._reference_at = cache(lambda commit: Version(base.project, commit))
        self._read = cache(self._read_baseline)
        self.is_spent = cache(self._is_spent)
        self.anchor = cache(self._anchor)

    def _is_spent(self, benchmark: str) -> bool:
        """Whether the working tree's approval has ever been at the base, so that a revert cannot bring it back."""
        own = self.base.project.baseline_of(benchmark)
        approval = own.approval if own else None
        for versions in self._ever_further_back(benchmark, approval):
            # An approval may also have come and gone on a branch that was merged.
            for path in {version.path for version in versions} | {self.base.baseline_path(benchmark)}:
                for commit in self.repository.text("rev-list", "--full-history", self.base.commit, "--", path).split():
                    if (baseline := self._read(commit, path)) and baseline.approval == approval:
                        return True
        return False

    def _anchor(self, benchmark: str) -> Version:
        """Finds the commit that first brought in the base's approval, or with none the baseline file."""
        baseline = self.base.baseline(benchmark)
        approval = baseline.approval if isinstance(baseline, Baseline) else None
        for versions in self._ever_further_back(benchmark, approval):
            # Where a shallow clone ends, a commit has no parent, and only seems to add every file.
            was_added = versions and self.repository.commit(f"{versions[-1].commit}^")
            if was_added or any(version.baseline is None for version in versions):
                break
        anchor, path = self.base.commit, self.base.baseline_path(benchmark)
        for version in versions:
            if version.baseline is None:
                break
            if version.path != path:  # A file that was recorded anew under a new name approves nothing.
                approval, path = approval or version.baseline.approval, version.path
            if version.baseline.approval == approval:
                anchor = version.commit
        return self._reference_at(anchor)

    def _ever_further_back(self, benchmark: str, approval: Approval | None) -> Iterator[list[BaselineVersion]]:
        """Lists versions, newest first, and again after each deepening of a clone that ends after the approval."""
        yield self._visible(benchmark)
        for depth in DEEPER:
            if not self.repository.is_shallow() or self._goes_back_to(approval):
                return
            self.repository.fetch(self.base.commit, depth=depth)
            yield self._visible(benchmark)

    def _visible(self, benchmark: str) -> list[BaselineVersion]:
        versions: list[BaselineVersion] = []
        start, path = self.base.commit, self.base.baseline_path(benchmark)
        while commits := self.repository.text("rev-list", "--first-parent", start, "--", path).split():
            self.repository.prefetch_versions(path, start)
            versions += [BaselineVersion(commit, path, self._read(commit, path)) for commit in commits]
            start = self.repository.commit(f"{commits[-1]}^") or ""
            if not start or not (path := self._earlier_path(benchmark, versions[-1], start) or ""):
                break
        return versions

    def _earlier_path(self, benchmark: str, first: BaselineVersion, parent: str) -> str | None:
        """Finds where the baseline was before a commit that renamed its benchmark, its folder or the file alone."""
        by_config = self._reference_at(parent).baseline_path(benchmark)
        if by_config != first.path and self._read(parent, by_config):
            return by_config
        folder = posixpath.dirname(first.path)
        renames = self.repository.renames("diff-tree", "-r", parent, first.commit, inside=folder)
        moved_from = {new: old for old, new in renames}.get(first.path)
        return moved_from or self._left_behind(benchmark, folder, parent)

    def _left_behind(self, benchmark: str, folder: str, commit: str) -> str | None:
        """Finds a baseline that kept its file's name when its benchmark was renamed."""
        config = self._reference_at(commit).config
        in_use = {path_of(config, name) for name in config.benchmarks} if config else set()
        for path in set(self.repository.paths("ls-tree", "-z", "--name-only", commit, f"{folder}/")) - in_use:
            written = self._reference_at(self.repository.text("rev-list", "-1", "--first-parent", commit, "--", path))
            if written.name_of(benchmark) and written.baseline_path(benchmark) == path:
                return path
        return None

    def _read_baseline(self, commit: str, path: str) -> Baseline | None:
        content = self.repository.file_at(commit, path)
        with suppress(PerfgateError):
            return parse_baseline(content, path)
        return None

    def _goes_back_to(self, approval: Approval | None) -> bool:
        oldest = self.repository.text("log", "--first-parent", "--format=%H %ct", self.base.commit).splitlines()[-1]
        commit, seconds = oldest.split()
        written = -math.inf
        with suppress(ValueError):
            written = datetime.fromisoformat((approval and approval.written) or "").timestamp()
        return not self.repository.parents(commit) or int(seconds) < written - CLOCK_ERROR_S
