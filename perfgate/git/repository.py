"""Calls git."""

import errno
import os
import re
import shutil
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from subprocess import PIPE, TimeoutExpired, run

from perfgate.errors import PerfgateError
from perfgate.git.access import Setting, credentials, trust_in, with_settings
from perfgate.system.scratch import child_environment

OLDEST_GIT, FETCHES_FROM_STDIN = (2, 25), (2, 29)
FETCH_TIMEOUT_S = 600
NOT_FETCHED = "could not be fetched. Check that the remote can be reached, and that the job has a token for it"
Variables = dict[str, str] | None  # Those to add to git's environment.


class FetchError(OSError):
    """A committed file could not be read. It must never be taken for one that is absent or broken."""


@dataclass(frozen=True)
class Repository:
    """A git checkout, and the git commands that perfgate runs in it."""

    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        if (version := cls(folder).version) < OLDEST_GIT:
            needed, found = (".".join(map(str, each)) for each in (OLDEST_GIT, version))
            raise PerfgateError(f"perfgate needs git {needed} or later, and this is {found}. Install a newer git")
        try:
            return cls(Path(cls(folder).text("rev-parse", "--show-toplevel")).resolve())
        except PerfgateError as error:
            if any((each / ".git").exists() for each in (folder, *folder.parents)):
                raise
            fix = "Run this inside a git checkout, or use `perfgate compare BASE HEAD`, which needs none"
            raise PerfgateError(f"{error}\n{fix}") from error

    def output(self, *arguments: str, stdin: bytes = b"", env: Variables = None, to: Path | None = None) -> bytes:
        """Runs git and returns its stdout. Every call gets credentials, as in a partial clone any may fetch."""
        access = [*trust_in(self.root), *([] if arguments[0] in ("config", "version") else self._credentials)]
        settings = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"}
        env = with_settings(child_environment(), access) | settings | (env or {})
        git = ["git", *arguments]
        try:
            with to.open("wb") if to else nullcontext(PIPE) as out:
                done = run(git, cwd=self.root, env=env, input=stdin, stdout=out, stderr=PIPE, timeout=FETCH_TIMEOUT_S)
        except FileNotFoundError as error:
            fix = "Check the folder, and that git is installed"
            raise PerfgateError(f"cannot run git in {self.root}. {fix}") from error
        except TimeoutExpired as error:
            if to:
                to.unlink()
            raise PerfgateError(f"git {arguments[0]} hung for {FETCH_TIMEOUT_S} s. Check the remote") from error
        if done.returncode and to:
            disk_is_full = not shutil.disk_usage(to.parent).free  # git does not say why it failed.
            to.unlink()  # The next case would take the part for the whole.
            if disk_is_full:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(to))
        if done.returncode:
            raise PerfgateError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout or b""

    def text(self, *arguments: str, env: Variables = None) -> str:
        return os.fsdecode(self.output(*arguments, env=env)).strip()

    def maybe(self, *arguments: str, env: Variables = None) -> str | None:
        try:
            return self.text(*arguments, env=env)
        except PerfgateError:
            return None

    def paths(self, *arguments: str, env: Variables = None) -> list[str]:
        """Runs a git command that is given -z, and returns the paths that it lists."""
        return os.fsdecode(self.output(*arguments, env=env)).split("\0")[:-1]

    def renames(self, *command: str, inside: str = "") -> list[tuple[str, str]]:
        """Runs a git command that compares trees, and returns the old and the new path of each file that moved."""
        folders = [inside] if inside else []
        fields = self.paths(*command, "--find-renames", "--diff-filter=R", "--name-status", "-z", "--", *folders)
        return list(zip(fields[1::3], fields[2::3], strict=True))

    def commit(self, ref: str) -> str | None:
        if not ref or ref.startswith("-"):
            raise PerfgateError(f"'{ref}' is not a git ref. Give a branch, a tag or a commit")
        # A partial clone would fetch a commit that it lacks, with all of its history.
        return self.maybe("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}", env={"GIT_ALLOW_PROTOCOL": ""})

    @cached_property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.text("version"))[:2]))

    @cached_property
    def head(self) -> str | None:
        """The commit that was checked out when this run first asked."""
        return self.commit("HEAD")

    def blob(self, object_id: str, name: str, to: Path | None = None) -> bytes:
        try:
            return self.output("cat-file", "blob", object_id, to=to)
        except PerfgateError as error:
            raise FetchError(f"{name} is not in this clone, and {NOT_FETCHED} ({error})") from error

    def file_at(self, commit: str, path: str) -> bytes | None:
        facts = self.text("ls-tree", commit, "--", path).split()
        return self.blob(facts[2], f"{path} at {commit[:7]}") if facts[1:2] == ["blob"] else None

    def prefetch(self, object_ids: Collection[str]) -> None:
        """Fetches a partial clone's missing objects in one request instead of one at a time."""
        if not object_ids or not self.is_partial or self.version < FETCHES_FROM_STDIN:
            return
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--filter=blob:none")
        command = "-c", "fetch.negotiationAlgorithm=noop", "fetch", *options, "--stdin", "--", self.remote or ""
        try:
            self.output(*command, stdin="\n".join(sorted(set(object_ids))).encode())
        except PerfgateError as error:
            raise FetchError(f"this partial clone lacks files, and they {NOT_FETCHED} ({error})") from error

    def prefetch_versions(self, path: str, commit: str) -> None:
        """Fetches every version of a file up to a commit, if a partial clone lacks them."""
        if self.is_partial:
            listed = self.text("rev-list", "--objects", "--missing=print", "--full-history", commit, "--", path)
            self.prefetch(re.findall(r"^\?(\w+)", listed, re.MULTILINE))

    @cached_property
    def is_partial(self) -> bool:
        return bool(self.maybe("config", "--get-regexp", r"^remote\..*\.promisor$|^extensions\.partialclone$"))

    def parents(self, commit: str) -> list[str]:
        """Reads a commit's parents from its object, since a shallow clone hides them from other commands."""
        header = self.text("cat-file", "commit", commit).split("\n\n")[0]
        return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]

    def is_shallow(self) -> bool:
        return self.text("rev-parse", "--is-shallow-repository") == "true"

    def is_clean(self) -> bool:
        """Whether every tracked file is as it was committed."""
        return not self.text("status", "--porcelain", "--untracked-files=no")

    @cached_property
    def remote(self) -> str | None:
        remotes = self.text("remote").split()
        return "origin" if "origin" in remotes else next(iter(remotes), None)

    def fetch(self, *what: str, depth: str = "--depth=1") -> None:
        """Fetches refs or commits from the remote. `depth` applies only to a clone that is already shallow."""
        if (remote := self.remote) is None:
            raise PerfgateError("the repository has no remote to fetch it from")
        options = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc"]
        if self.is_shallow():
            options.append(depth)
        self.output("fetch", *options, "--", remote, *what)

    def ensure(self, commit: str) -> str:
        if self.commit(commit) is None:
            try:
                self.fetch(commit)
            except PerfgateError as error:
                raise PerfgateError(f"commit {commit[:7]} is not in this clone. Fetch it first ({error})") from error
        return commit

    @cached_property
    def _credentials(self) -> list[Setting]:
        return credentials(partial(self.maybe, "config"))
