"""No output of any command holds the value of an environment variable."""

import json

import pytest

from perfgate.errors import PerfgateError, redacted
from perfgate.gate import run_gate
from perfgate.kinds.standalone import Standalone
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.system.scratch import Scratch
from tests.suites import edit, pytest_suite

CANARY = "canary-4f9a1c"
ENV = {"DEPLOY_HOOK": CANARY}
TELLS = "import os\nraise RuntimeError(os.environ['DEPLOY_HOOK'])\n"
REPORTS = ["--json", "../out/r.json", "--html", "../out/r.html", "--markdown", "../out/r.md"]
KINDS = {
    "build": "{model: net.onnx, build: 'echo $DEPLOY_HOOK; false'}",
    "python": "{python: 'tells.py:setup'}",
    "pytest": "{pytest: tells.py}",
    "command": "{command: [python, tells.py]}",
    "program": "{program: [python, tells.py]}",
    "server": "{server: [python, tells.py], request: {path: /}}",
}
COMMANDS = [
    ["check", "--baseline", "main", "--explain", "--junit", "../out/r.xml", *REPORTS],
    ["update"],
    ["calibrate"],
    ["bisect", "main", "HEAD"],
    ["history", "HEAD", "--keep", "../out/kept", *REPORTS],
    ["show", "tells.py:setup"],
    ["compare", "tells.py:setup", "tells.py:setup", "--always-measure", *REPORTS],
]


def all_output(repo, *arguments):
    run = repo.run(*arguments, env=ENV)
    files = [path for path in (repo.root.parent / "out").rglob("*") if path.is_file()]
    return "\n".join([run.out, run.err, *(path.read_text("utf-8") for path in files)])


def telling(repo, kind):
    repo.config(f"benchmarks: {{net: {KINDS[kind]}}}").write("tells.py", TELLS).branch()
    repo.write("more.py", "").commit()
    return repo


@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda arguments: arguments[0])
def test_every_command_quotes_a_variable_by_its_name(live, arguments):
    output = all_output(telling(live, "python"), *arguments)
    assert CANARY not in output and "$DEPLOY_HOOK" in output


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_does(live, kind):
    output = all_output(telling(live, kind), *COMMANDS[0])
    assert CANARY not in output and "$DEPLOY_HOOK" in output


def test_a_reason_to_skip_does(live):
    skips = "import os, pytest\ndef test_it(benchmark): pytest.skip(os.environ['DEPLOY_HOOK'])"
    output = all_output(pytest_suite(live, skips).branch(), *COMMANDS[0])
    assert CANARY not in output and "$DEPLOY_HOOK" in output


def test_a_bug_in_perfgate_does(scripted, monkeypatch, capsys):
    monkeypatch.setattr(f"{run_gate.__module__}.heading", lambda *_: {}[CANARY])
    with pytest.raises(AssertionError, match=r"(?s)this is a bug.*KeyError: '\$DEPLOY_HOOK'"):
        all_output(telling(scripted, "python"), *COMMANDS[0])
    assert CANARY not in (scripted.root.parent / "out/r.json").read_text()


def test_the_repr_of_a_side_has_no_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_HOOK", CANARY)
    (tmp_path / "bench.py").touch()
    with Scratch() as scratch:
        named = Standalone(f"{tmp_path}/bench.py:setup", {}, RunOptions(), scratch)
        side = named.side(Role.HEAD, named.config.cases[0])
        assert side.env["DEPLOY_HOOK"] == CANARY and CANARY not in repr(side)


@pytest.mark.parametrize(
    ("name", "value", "is_kept"),
    [
        ("INDEX", "https://me:word@host.invalid", False),
        ("DB_PASSWORD", "letters", False),
        ("GITHUB_TOKEN", "ghs_1234", False),
        ("ANY", "/", True),
        ("ANY", __file__, True),
        ("JOB", "benchmarks", True),
        ("VERSION", "3.11.7", True),
        ("GITHUB_SHA", "4f9a1c22", True),
    ],
)
def test_only_what_an_error_needs_is_kept(monkeypatch, name, value, is_kept):
    monkeypatch.setenv(name, value)
    assert redacted(f"<{value}>") == (f"<{value}>" if is_kept else f"<${name}>")


def test_each_line_of_a_key_is_replaced(monkeypatch):
    monkeypatch.setenv("SSH_KEY", "first-line\nsecond-line")
    assert redacted("cut short: second-line") == "cut short: $SSH_KEY"


@pytest.mark.slow
def test_a_history_passes_through_a_commit_whose_suite_raises(live):
    pytest_suite(live, "import lib\ndef test_parse(benchmark): benchmark(lib.parse)").commit()
    broken = edit(live, "lib.py", "spin(200)", "spun(200)").commit()
    slower = edit(live, "lib.py", "spun(200)", "spin(4000)").commit()
    (series,) = json.loads(live.run("history", "main", "--min-step", "50%", "--json", "-").out)["series"]
    assert [each["commit"] for each in (*series["broken"], *series["steps"])] == [broken, slower]


def test_a_secret_that_python_escaped_or_pytest_shortened_is_replaced(monkeypatch):
    monkeypatch.setenv("API_KEY", "sk-canary-0123456789-abcdefghij")
    monkeypatch.setenv("PASSWORD", "canary\\word")
    said = str(PerfgateError("assert 'sk-can...6789-abcdefghij' == " + repr("canary\\word")))
    assert said == "assert '$API_KEY...$API_KEY' == '$PASSWORD'"
