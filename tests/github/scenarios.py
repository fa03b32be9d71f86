"""What a team does with the workflows. `python -m tests.github.scenarios NAME FOLDER` runs one, inside a namespace."""

import json
import re
import sys
import time
from pathlib import Path

from tests.github.forge import ACTION, NAME, serving
from tests.live import LiveRepo
from tests.onnx_models import stack
from tests.repos import PROJECT


class Team:
    """Has a private repository with its model in LFS, and a pull request that makes the model much slower."""

    def __init__(self, forge):
        self.forge, self.repo = forge, (repo := LiveRepo.create(forge.folder / "repo"))
        repo.git("remote", "add", "origin", forge.remote)
        repo.git("lfs", "install", "--local")
        repo.git("lfs", "track", "*.onnx")
        repo.write("net.onnx", stack(2)).git("add", "--all")
        assert repo.run("init", "--action", ACTION).status == 0
        repo.branch().write("net.onnx", stack(12)).commit()
        repo.git("push", "--quiet", "origin", "main", "feature")
        while forge.api(f"/repos/{NAME}")["empty"]:  # Gitea notes a push a little later.
            time.sleep(0.1)
        forge.api(f"/repos/{NAME}/pulls", {"base": "main", "head": "feature", "title": "A deeper model"})

    def merge_commit(self):
        """GitHub makes one for each pull request, and Gitea does not."""
        repo, (target, tip) = self.repo, self.repo.git("rev-parse", "main", "feature").split()
        merge = repo.git("commit-tree", "feature^{tree}", "-p", target, "-p", tip, "-m", f"Merge {tip} into {target}")
        repo.git("push", "--quiet", "--force", "origin", "feature", f"{merge}:refs/heads/merged")
        return merge

    def on_the_pull_request(self, workflow):
        merge, pull = self.merge_commit(), self.forge.api(f"/repos/{NAME}/pulls/1")
        pull["head"]["sha"] = self.repo.git("rev-parse", "feature")
        payload = {"number": 1, "pull_request": pull, "repository": pull["base"]["repo"]}
        return self.forge.run(workflow, "pull_request", payload, merge, "refs/pull/1/merge")

    def approve(self):
        assert self.repo.run("update", "--allow", "2000%", "--reason", "It is more accurate").status == 0
        self.repo.commit()

    def after_the_merge(self, workflow, event, variable):
        self.repo.git("push", "--quiet", "origin", f"{(merge := self.merge_commit())}:refs/heads/main")
        payload = {"repository": {"default_branch": "main"}}
        return self.forge.run(workflow, event, payload, merge, "refs/heads/main", f"--var={variable}=true")


def example(name):
    """One of this project's workflows, as another repository would copy it. Its Python has perfgate already."""
    text = (PROJECT / f".github/workflows/{name}.yml").read_text()
    return re.sub(r"python -m pip install .*", ":", re.sub(r"uses: \./ .*", f"uses: {ACTION}", text))


def fail_and_approve(team):
    workflow = (team.repo.root / ".github/workflows/perfgate.yml").read_text()
    status, log = team.on_the_pull_request(workflow)
    assert status == 1 and "verdict=fail" in log and f"base-commit={team.repo.git('rev-parse', 'main')}" in log, log
    (comment,) = team.forge.comments()
    assert "1 failed" in comment and "only edit causes it" in comment, comment
    team.approve()
    status, log = team.on_the_pull_request(workflow)
    assert status == 0 and "verdict=accepted" in log, log
    (comment,) = team.forge.comments()
    assert "1 accepted" in comment and "It is more accurate" in comment, comment


def shards(team):
    status, log = team.on_the_pull_request(example("perfgate-sharded").replace("workflow_dispatch", "pull_request"))
    assert status == 1 and re.search(r"/verdict *\].*verdict=fail", log), log
    (comment,) = team.forge.comments()
    assert "1 failed" in comment


def history(team):
    status, log = team.after_the_merge(example("history"), "workflow_dispatch", "PERFGATE_HISTORY")
    assert status == 0 and any((team.forge.store / "cache").iterdir()), log
    assert len(json.loads((team.forge.store / "perfgate-history/history.json").read_text())["series"][0]["steps"]) == 1


def recording(team):
    """GitHub's own client cannot talk to Gitea, so the branch is pushed and no pull request is opened."""
    team.approve()
    login = 'git config http.extraheader "Authorization: token $GH_TOKEN"'
    workflow = example("record-baselines").replace("gh auth setup-git", login).replace("gh pr create", "echo")
    status, log = team.after_the_merge(workflow, "push", "PERFGATE_RECORD")
    assert status == 0 and "perfgate/record-" in team.repo.git("ls-remote", "origin"), log


if __name__ == "__main__":
    with serving(Path(sys.argv[2])) as served:
        globals()[sys.argv[1]](Team(served))
