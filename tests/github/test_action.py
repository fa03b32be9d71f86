"""The action's own shell steps, run as GitHub would run them."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
import yaml

from tests.github_stand_in import BOT
from tests.onnx_models import stack
from tests.repos import MODEL_CONFIG, PROJECT, REPLAY_CONFIG

ACTION = yaml.safe_load((PROJECT / "action.yml").read_bytes())
pytestmark = pytest.mark.posix


class Job:
    """Runs the steps that are scripts, and notes the inputs of the others."""

    def __init__(self, clone, env, install=False, **inputs):
        temp = Path(clone.root.parent, f"job{len(list(clone.root.parent.glob('job*')))}")
        temp.mkdir()
        self.values = {f"inputs.{name}": str(each["default"]) for name, each in ACTION["inputs"].items()}
        self.values |= {f"inputs.{name}": value for name, value in {"token": "test-token", **inputs}.items()}
        self.log, self.uploads, self.status = "", [], 0
        env = (
            os.environ | env | {"GITHUB_ACTIONS": "true", "GITHUB_ACTION_PATH": str(PROJECT), "RUNNER_TEMP": str(temp)}
        )
        env |= {"GITHUB_OUTPUT": str(temp / "output"), "GITHUB_STEP_SUMMARY": str(temp / "summary")}
        for step in ACTION["runs"]["steps"][0 if install else 1 :]:
            if not self.status and self.holds(step.get("if")):
                self.run(step, clone.root, env)
        self.summary = (temp / "summary").read_text()
        self.outputs = {name: self.fill(each["value"]) for name, each in ACTION["outputs"].items()}

    def fill(self, text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: self.values.get(match[1], ""), text)

    def holds(self, condition):
        return all(self.values[name] == value for name, value in re.findall(r"(\S+) == '(.*?)'", condition or ""))

    def run(self, step, root, env):
        if "uses" in step:
            self.uploads.append({name: self.fill(str(value)) for name, value in step["with"].items()})
            return
        Path(env["GITHUB_OUTPUT"]).write_text("")
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=root / self.fill(step.get("working-directory", ".")),
            env=env | {name: self.fill(value) for name, value in step["env"].items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log += done.stdout
        self.status = 0 if step.get("continue-on-error") else done.returncode
        for line in Path(env["GITHUB_OUTPUT"]).read_text().splitlines():
            name, value = line.split("=", 1)
            self.values[f"steps.{step['id']}.outputs.{name}"] = value


@pytest.fixture
def slow_pull_request(repo):
    return repo.config(REPLAY_CONFIG).timings(100).branch().timings(200).pull_request()


@pytest.mark.download
def test_from_installing_to_a_failed_check_in_a_depth_one_clone(repo, github):
    home = repo.root.parent / "python"
    venv.create(home)
    # The dependencies are borrowed, so that only perfgate itself is built and installed.
    (home / sysconfig.get_path("purelib", "venv", {"base": "."}) / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    base = repo.config(MODEL_CONFIG).write("net.onnx", stack(2)).commit()
    repo.git("checkout", "--quiet", "-b", "feature")
    clone, env = repo.write("net.onnx", stack(8)).pull_request()
    job = Job(clone, env | {"PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"}, install=True)
    assert (home / "bin/perfgate").exists()
    assert (job.status, job.outputs["verdict"], job.outputs["failed"], job.outputs["base-commit"]) == (
        1,
        "fail",
        "1",
        base,
    ), job.log
    assert job.summary.startswith("### ❌ perfgate: 1 failed") and "**Most added:** `MatMul`" in job.summary
    assert "\n::error title=perfgate%3A net latency,file=perfgate.yaml,line=2::" in job.log
    assert sorted(each.name for each in Path(job.uploads[0]["path"]).iterdir()) == [
        "junit.xml",
        "report.html",
        "report.md",
        "result.json",
    ]
    assert github.comments[0]["body"].endswith(job.summary)


def test_one_comment_is_kept_up_to_date_among_many(slow_pull_request, github):
    for _ in range(130):
        github.add("<!-- perfgate:perfgate -->\npasted by a person", {"login": "someone", "type": "User"})
    github.add("<!-- perfgate:other -->\nanother job's", BOT)
    Job(*slow_pull_request)
    slow_pull_request[0].timings(100)
    assert Job(*slow_pull_request).status == 0
    assert github.writes == [("POST", 200), ("PATCH", 200)]
    assert "1 passed" in github.comments[131]["body"]


def test_a_refused_comment_never_changes_the_verdict(slow_pull_request, github):
    github.read_only = True
    job = Job(*slow_pull_request)
    assert job.status == 1 and "403" in job.log
    github.read_only, github.longest_body = False, 10
    slow_pull_request[0].config(REPLAY_CONFIG + "    budgets: {latency: {max_regression: 500%}}")
    assert Job(*slow_pull_request).status == 0
    assert github.writes == [("POST", 403), ("POST", 422), ("POST", 422)]


def test_inputs_are_data_and_never_script(slow_pull_request, github):
    job = Job(*slow_pull_request, args="-k '$(touch pwned); x'", name="a\nb=c", comment="false")
    assert job.status == 2 and "-k '$(touch pwned); x' selects nothing" in job.log
    assert (job.outputs["verdict"], job.uploads[0]["name"], github.writes) == ("error", "a-b-c", [])
    assert not (slow_pull_request[0].root / "pwned").exists()


def test_200_cases_over_4_shards_merge_within_githubs_limits(repo, github, junit_schema):
    sizes = list(range(200))
    repo.config(f"benchmarks:\n  net:\n    traces: timings.json\n    dims: {{n: {sizes}}}").timings(100).commit()
    repo.run("update")
    clone, env = repo.branch().timings(900).pull_request()
    shards = repo.root.parent / "shards"
    for number in (3, 1, 4, 2):
        (upload,) = Job(clone, env, shard=f"{number}/4").uploads
        shutil.copytree(upload["path"], shards / upload["name"])
    assert github.writes == []

    job = Job(clone, env, results=str(shards))
    assert (job.status, job.outputs["failed"]) == (1, "200"), job.log
    reports = Path(job.outputs["reports"])
    junit_schema.validate(reports / "junit.xml")
    assert [case["name"] for case in json.loads((reports / "result.json").read_text())["cases"]] == [
        f"net[n={n}]" for n in sizes
    ]
    assert github.writes == [("POST", 200)] and len(job.summary.encode()) <= 1 << 20
    assert job.log.count("\n::error") == 10

    files = sorted(shards.glob("*/result.json"))
    assert "shard 4/4 is missing" in clone.run("report", *files[:3]).err
    assert "shard 1/4 is given 2 times" in clone.run("report", files[0], *files).err
    files[0].write_text(json.dumps(json.loads(files[0].read_text()) | {"head_commit": "f" * 40}))
    run = clone.run("report", *files)
    assert run.status == 2 and "different head commits" in run.err


@pytest.mark.parametrize("linter", [["actionlint"], ["zizmor", "--offline", "."]], ids=lambda command: command[0])
def test_the_action_and_the_workflows_are_clean(linter):
    if not shutil.which(linter[0]):
        pytest.skip(f"needs {linter[0]}")
    done = subprocess.run(linter, cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
