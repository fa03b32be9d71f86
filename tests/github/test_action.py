"""The action's own shell steps, run as GitHub would run them."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import yaml
from uv import find_uv_bin

from tests.github_stand_in import BOT
from tests.onnx_models import stack
from tests.repos import MODEL_CONFIG, PROJECT, REPLAY_CONFIG, Repo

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
        env.pop("RUNNER_TOOL_CACHE", None)
        env |= {"GITHUB_OUTPUT": str(temp / "output"), "GITHUB_STEP_SUMMARY": str(temp / "summary")}
        env |= {"GITHUB_PATH": str(temp / "path"), "GITHUB_WORKSPACE": env.get("GITHUB_WORKSPACE", str(clone.root))}
        self.values["github.server_url"], self.env = env.get("GITHUB_SERVER_URL", "https://github.com"), env
        for step in ACTION["runs"]["steps"][0 if install else 1 :]:
            if not self.status and self.holds(step.get("if")):
                self.run(step, clone.root, env)
        assert (temp / "summary").exists(), self.log
        self.summary = (temp / "summary").read_text()
        self.outputs = {name: self.fill(each["value"]) for name, each in ACTION["outputs"].items()}

    def fill(self, text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: self.values.get(match[1], ""), text)

    def holds(self, condition):
        return all(self.values[name] == value for name, value in re.findall(r"(\S+) == '(.*?)'", condition or ""))

    def run(self, step, root, env):
        if "uses" in step:
            assert (Path(env["GITHUB_WORKSPACE"]) / step["uses"] / "action.yml").is_file()
            self.uploads.append({name: self.fill(str(value)) for name, value in step["with"].items()})
            return
        Path(env["GITHUB_OUTPUT"]).write_text("")
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=root / self.fill(step.get("working-directory", ".")),
            env=env | {name: self.fill(value) for name, value in step.get("env", {}).items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log += done.stdout
        if Path(env["GITHUB_PATH"]).exists():
            env["PATH"] = os.pathsep.join([*Path(env["GITHUB_PATH"]).read_text().splitlines(), env["PATH"]])
        self.status = 0 if step.get("continue-on-error") else done.returncode
        for line in Path(env["GITHUB_OUTPUT"]).read_text().splitlines():
            name, value = line.split("=", 1)
            self.values[f"steps.{step['id']}.outputs.{name}"] = value


@pytest.fixture
def slow_pull_request(repo):
    return repo.config(REPLAY_CONFIG).timings(100).branch().timings(200).pull_request()


@pytest.mark.download
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="onnxruntime 1.18 has no wheel for this Python")
def test_in_a_container_over_old_packages_and_a_private_sparse_clone(repo, github, git_server, tmp_path):
    job_python = tmp_path / "job's python/bin/python"
    venv.create(job_python.parent.parent, symlinks=True)
    uv = [find_uv_bin(), "pip"]
    subprocess.run([*uv, "install", "-q", "--python", job_python, "onnxruntime==1.18.1", "numpy==1.26.4"], check=True)
    installed = subprocess.check_output([*uv, "freeze", "--python", job_python])

    weights = Repo.create(tmp_path / "weights")
    for each in (repo, weights):
        each.git("lfs", "install", "--local")
        each.git("lfs", "track", "*.bin")
    old = weights.write("net.bin", stack(2)).commit()
    new = weights.write("net.bin", stack(8)).commit()
    git_server.publish(weights, "weights.git")
    repo.write(".gitmodules", '[submodule "w"]\npath = code/w\nurl = git@127.0.0.1:weights.git\n')
    repo.write(
        "code/export.py", "import onnxruntime, shutil; shutil.copy('code/w/net.bin', f'{onnxruntime.__version__}.onnx')"
    )
    repo.config("benchmarks: {net: {model: 1.18.1.onnx, build: python code/export.py, sources: [code]}}")
    repo.write("onnxruntime/notes.txt", "not a package").write("data/huge.bin", "unused")
    (repo.root / "code/w").mkdir()
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{old},code/w")
    repo.branch().git("update-index", "--cacheinfo", f"160000,{new},code/w")
    _, env = repo.pull_request()
    git_server.publish(repo, "models.git")
    clone = git_server.check_out("models.git", "refs/pull/1/merge", sparse=["code", "onnxruntime"])
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", "1001", clone.root], check=True)

    path = os.pathsep.join([str(job_python.parent), *(each for each in os.get_exec_path() if sys.prefix not in each)])
    job = Job(clone, env | git_server.variables | {"PATH": path}, install=True)
    assert (job.status, job.outputs["failed"], job.outputs["base-commit"]) == (1, "1", repo.git("rev-parse", "main")), (
        job.log
    )
    result = json.loads(Path(job.outputs["reports"], "result.json").read_text())
    assert result["cases"][0]["recorded"]["runtime"].startswith("onnxruntime 1.18.1")
    assert subprocess.check_output([*uv, "freeze", "--python", job_python]) == installed
    assert shutil.which("python", path=job.env["PATH"]) == str(job_python)
    assert "perfgate" in subprocess.check_output(["perfgate", "--version"], env=job.env, text=True)
    assert b"unused" not in git_server.downloads and job.uploads == []  # This server is not github.com.
    assert job.summary.startswith("### ❌ perfgate: 1 failed") and "`MatMul`" in job.summary
    assert github.comments[0]["body"].endswith(job.summary)


def test_a_failure_is_annotated_and_its_reports_are_uploaded(slow_pull_request, github):
    job = Job(*slow_pull_request)
    assert "\n::error title=perfgate%3A net latency,file=perfgate.yaml,line=2::MatMul" in job.log
    names = sorted(each.name for each in Path(job.uploads[0]["path"]).iterdir())
    assert names == ["junit.xml", "report.html", "report.md", "result.json"]
    assert slow_pull_request[0].git("status", "--porcelain") == ""


def test_setting_the_action_up_fetches_no_other_action():
    """A runner fetches those whatever their condition, and an Enterprise Server may lack them."""
    assert [step["uses"] for step in ACTION["runs"]["steps"] if "uses" in step] == ["./.perfgate-upload"]


@pytest.mark.parametrize("headers", [{"Retry-After": "1"}, {"X-RateLimit-Remaining": "0"}, {}])
def test_a_rate_limit_is_named_and_is_no_permission_error(slow_pull_request, github, headers):
    github.limits.append(headers)
    job = Job(*slow_pull_request)
    assert (job.status, github.comments) == (1, [])
    assert job.summary.startswith("### ❌ perfgate: 1 failed")
    assert "rate limit" in job.log
    assert "pull-requests: write" not in job.log


def test_an_error_is_printed_once_in_the_log(repo, github):
    clone, env = repo.config(MODEL_CONFIG + "    dims: {n: [1, 2]}").branch().pull_request()
    lines = [line for line in Job(clone, env).log.splitlines() if not line.startswith("::")]
    assert sum("there is no file net.onnx" in line for line in lines) == 1


@pytest.mark.slow
def test_one_comment_is_kept_up_to_date_among_many(slow_pull_request, github):
    for _ in range(130):
        github.add("<!-- perfgate:perfgate -->\npasted by a person", {"login": "someone", "type": "User"})
    github.add("<!-- perfgate:other -->\nanother job's", BOT)
    Job(*slow_pull_request)
    slow_pull_request[0].timings(100)
    assert Job(*slow_pull_request).status == 0
    assert github.writes == [("POST", 200), ("PATCH", 200)]
    assert "1 passed" in github.comments[131]["body"]


@pytest.mark.slow
def test_a_refused_comment_never_changes_the_verdict(slow_pull_request, github):
    github.read_only = True
    job = Job(*slow_pull_request)
    assert job.status == 1 and "403" in job.log
    github.read_only, github.longest_body = False, 10
    slow_pull_request[0].config(REPLAY_CONFIG + "    budgets: {latency: {max_regression: 500%}}")
    assert Job(*slow_pull_request).status == 0
    assert github.writes == [("POST", 403), ("POST", 422)]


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


@pytest.mark.slow
def test_explain_adds_the_cause_to_the_summary(slow_pull_request, github):
    job = Job(*slow_pull_request, explain="true", comment="false")
    assert job.status == 1 and "only edit causes it" in job.summary, job.log
