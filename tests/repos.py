"""Scratch git repositories, and perfgate run in them as a user would."""

import json
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import perfgate
from tests.ort_profiles import profile_text

PROJECT = Path(__file__).parent.parent
# A real command whose timings are whatever its tree's file says, so tests of git and approvals are exact.
REPLAY = ["git", "show", ":timings.json"]
REPLAY_CONFIG = f"benchmarks:\n  net:\n    command: {json.dumps(REPLAY)}\n    sources: [timings.json]\n"
MODEL_CONFIG = "benchmarks:\n  net:\n    model: net.onnx\n"


@dataclass
class Run:
    status: int
    out: str
    err: str
    result: dict | None

    @property
    def case(self):
        return self.result["cases"][0]

    def __repr__(self):
        return f"status {self.status}\n{self.out}\n{self.err}"


def run_cli(*arguments, cwd, env=None, before=()):
    done = subprocess.run(
        [*before, sys.executable, "-P", "-m", "perfgate", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert "Traceback" not in done.stderr.split("Its last output")[0], done.stderr
    return Run(done.returncode, done.stdout, done.stderr, None)


class Repo:
    def __init__(self, root):
        self.root = root

    @classmethod
    def create(cls, root):
        root.mkdir(parents=True)
        repo = cls(root)
        repo.git("init", "--quiet", "--template=")
        return repo

    def git(self, *arguments):
        done = subprocess.run(["git", *map(str, arguments)], cwd=self.root, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        file.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        return self

    def config(self, text):
        return self.write("perfgate.yaml", text)

    def timings(self, microseconds, op="MatMul"):
        self.write("timings.json", profile_text([[(op, microseconds)]] * 3)).git("add", "timings.json")
        return self

    def commit(self, message="change"):
        self.git("add", "--all")
        said = self.git("-c", "core.abbrev=no", "commit", "--allow-empty", "--message", message)
        return re.search(r" (\w{40,})\]", said)[1]

    def branch(self, name="feature"):
        """Commits what there is, then starts a branch."""
        self.commit()
        self.git("checkout", "--quiet", "-b", name)
        return self

    def squash_into_main(self):
        self.commit()
        branch = self.git("branch", "--show-current")
        self.git("checkout", "--quiet", "main")
        self.git("merge", "--squash", branch)
        return self.commit(f"Squash {branch}")

    def shallow_clone(self, ref="HEAD"):
        """As actions/checkout leaves it: one commit, a detached head and no local branch."""
        number = len(list(self.root.parent.glob("clone*")))
        bare = self.root.parent / f"remote{number}.git"
        self.git("clone", "--quiet", "--mirror", self.root, bare)
        clone = self.create(self.root.parent / f"clone{number}")
        clone.git("remote", "add", "origin", bare.as_uri())
        clone.git("fetch", "--quiet", "--depth=1", "origin", f"+{ref}:refs/remotes/pull/1/merge")
        clone.git("checkout", "--quiet", "--detach", "refs/remotes/pull/1/merge")
        return clone

    def pull_request(self):
        """A depth-1 clone of the merge of this branch into main, and the variables that GitHub would set."""
        tip, branch, target = self.commit(), self.git("branch", "--show-current"), self.git("rev-parse", "main")
        self.git("checkout", "--quiet", "--detach", "main")
        self.git("merge", "--quiet", "--no-ff", "--message", f"Merge {tip} into {target}", tip)
        self.git("update-ref", "refs/pull/1/merge", "HEAD")
        self.git("checkout", "--quiet", branch)
        clone = self.shallow_clone("refs/pull/1/merge")
        event = {"pull_request": {"number": 1, "head": {"sha": tip}}}
        return clone, clone.event("pull_request", event, GITHUB_BASE_REF="main", GITHUB_REF="refs/pull/1/merge")

    def event(self, name, payload, **variables):
        path = self.root.with_suffix(".event.json")
        path.write_text(json.dumps(payload))
        facts = {"GITHUB_EVENT_NAME": name, "GITHUB_EVENT_PATH": str(path), "GITHUB_REPOSITORY": "team/models"}
        return facts | {"GITHUB_SHA": self.git("rev-parse", "HEAD")} | variables

    def run(self, *arguments, env=None, cwd=".", before=()):
        return run_cli(*arguments, cwd=self.root / cwd, env=env, before=before)

    def check(self, *arguments, **options):
        path = self.root.with_suffix(".result.json")
        run = self.run("check", "--baseline", "main", "--json", path, *arguments, **options)
        run.result = json.loads(path.read_text())
        return run

    def gate(self, **options):
        """In this process, which is quicker."""
        return perfgate.check("main", cwd=self.root, **options)

    def baseline(self, name="net"):
        return json.loads((self.root / f"baselines/{name}.json").read_bytes())
