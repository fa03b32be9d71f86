"""Calls git."""

import base64
import errno
import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.system.scratch import child_environment

FETCH_TIMEOUT_S = 600


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        try:
            return cls(Path(cls(folder).text("rev-parse", "--show-toplevel")).resolve())
        except PerfgateError as error:
            raise PerfgateError(
                f"{error}\nRun this inside a git checkout, or use `perfgate compare BASE HEAD`, which needs none"
            ) from error

    def output(
        self, *arguments: str, stdin: bytes = b"", env: dict[str, str] | None = None, to: Path | None = None
    ) -> bytes:
        settings = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"}
        try:
            with (to or Path(os.devnull)).open("wb") as file:
                done = subprocess.run(
                    ["git", *arguments],
                    cwd=self.root,
                    input=stdin,
                    stdout=file if to else subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=child_environment() | settings | (env or {}),
                    timeout=FETCH_TIMEOUT_S,
                    check=False,
                )
        except FileNotFoundError as error:
            raise PerfgateError(
                f"cannot run git in {self.root}. Check the folder, and that git is installed"
            ) from error
        except subprocess.TimeoutExpired as error:
            raise PerfgateError(f"git {arguments[0]} hung for {FETCH_TIMEOUT_S} s. Check the remote") from error
        if done.returncode and to:
            disk_is_full = not shutil.disk_usage(to.parent).free  # git does not say why it failed.
            to.unlink()  # The next case would take the part for the whole.
            if disk_is_full:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(to))
        if done.returncode:
            raise PerfgateError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout or b""

    def text(self, *arguments: str) -> str:
        return os.fsdecode(self.output(*arguments)).strip()

    def maybe(self, *arguments: str) -> str | None:
        try:
            return self.text(*arguments)
        except PerfgateError:
            return None

    def paths(self, *arguments: str) -> list[str]:
        """For a command that is given -z."""
        return os.fsdecode(self.output(*arguments)).split("\0")[:-1]

    def commit(self, ref: str) -> str | None:
        if not ref or ref.startswith("-"):
            raise PerfgateError(f"'{ref}' is not a git ref. Give a branch, a tag or a commit")
        return self.maybe("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")

    def parents(self, commit: str) -> list[str]:
        """From the commit itself, since a shallow clone hides them from every other command."""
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
        """`depth` applies only to a clone that is already shallow."""
        if (remote := self.remote) is None:
            raise PerfgateError("the repository has no remote to fetch it from")
        options = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc"]
        if self.is_shallow():
            options.append(depth)
        self.output("fetch", *options, "--", remote, *what, env=self.credentials())

    def ensure(self, commit: str) -> str:
        if self.commit(commit) is None:
            try:
                self.fetch(commit)
            except PerfgateError as error:
                raise PerfgateError(f"commit {commit[:7]} is not in this clone. Fetch it first ({error})") from error
        return commit

    def credentials(self) -> dict[str, str]:
        """The job's token, for GitHub alone, where the checkout kept none. It never lands in a file."""
        token, server = os.environ.get("GITHUB_TOKEN"), os.environ.get("GITHUB_SERVER_URL")
        if not (token and server) or self.maybe("config", "--get-urlmatch", "http.extraheader", f"{server}/"):
            return {}
        login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        slot = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        return {
            "GIT_CONFIG_COUNT": str(slot + 1),
            f"GIT_CONFIG_KEY_{slot}": f"http.{server}/.extraheader",
            f"GIT_CONFIG_VALUE_{slot}": f"Authorization: basic {login}",
        }
