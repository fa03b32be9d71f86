"""A fivefold slowdown against every state of the base, the baseline, the approval and the mode.

Each combination that exits with 0 must give its reason, and no other may exit with 0.
"""

import json
import shutil
from functools import cache
from itertools import product

import pytest

from perfgate.errors import PerfgateError
from perfgate.git.repository import Repository
from tests.ort_profiles import profile_text
from tests.scripted import ScriptedRepo

SOURCES = {
    "model": "model: net.onnx",
    "build": "model: built.onnx, build: cp net.onnx built.onnx, sources: [net.onnx]",
    "command": "command: [bench, net.onnx], sources: [net.onnx]",
    "traces": "traces: trace.json, sources: [net.onnx]",
}
BASES = ("runs", "broken", "lacks it")
BASELINES = ("none", "current", "outdated", "other machine", "damaged")
APPROVALS = {"none": None, "too small": "10%", "large enough": "450%", "waiver": "0%", "lapsed": "450%"}
MODES = ("auto", "paired", "stored")
ABOUT_COMMITS = {"rev-parse", "rev-list", "cat-file", "ls-tree", "diff-tree", "merge-base", "show-ref", "for-each-ref"}
ABOUT_COMMITS |= {"branch", "remote", "config"}
FAIL, ERROR = (1, None), (2, None)


def expected(source, base, baseline, approval, mode):
    """The exit status, and for 0 the reason."""
    if base == "lacks it":
        return 0, "new"
    compared = (0, "approved") if approval == "large enough" else FAIL
    if source != "traces" and base == "runs" and mode != "stored":
        return compared
    asked_for_stored = source == "traces" or mode == "stored"
    if baseline == "current" or (baseline == "other machine" and asked_for_stored):
        if mode == "paired":
            return ERROR
        return compared if baseline == "current" else (0, "other_machine")
    return (0, "waived") if approval == "waiver" else ERROR


def set_time(repo, microseconds):
    return repo.write("net.onnx", str(microseconds)).write("trace.json", profile_text([[("MatMul", microseconds)]] * 3))


def config_of(source):
    return f"benchmarks: {{net: {{{SOURCES[source]}, noise: 2%, machine: lab}}}}"


@pytest.fixture(scope="module")
def updated(tmp_path_factory):
    """Gives the baseline that `update` writes where there is none. It does not depend on the base."""
    repo = ScriptedRepo.create(tmp_path_factory.mktemp("updated") / "repo")
    repo.write(".gitignore", "built.onnx").commit()

    @cache
    def update(source, microseconds, *words):
        shutil.rmtree(repo.root / "baselines", ignore_errors=True)
        set_time(repo.config(config_of(source)), microseconds).git("add", "--all")
        assert repo.run("update", *words).status == 0
        return json.dumps(repo.baseline())

    return update


def remember_the_commits(monkeypatch, repo):
    """Has git answer each question about the commits once, for the many checks of a test that makes no more."""
    ask, answers = Repository.output, {}

    def output(repository, *arguments, to=None, **options):
        if repository.root != repo.root or arguments[0] not in ABOUT_COMMITS:
            return ask(repository, *arguments, to=to, **options)
        if arguments not in answers:
            try:
                answers[arguments] = ask(repository, *arguments, **options)
            except PerfgateError as error:
                answers[arguments] = error
        if isinstance(answer := answers[arguments], PerfgateError):
            raise answer
        return to.write_bytes(answer) if to else answer

    monkeypatch.setattr(Repository, "output", output)


def is_distinct(source, base, baseline):
    """Traces are never run, and a base that lacks the benchmark reads no baseline.

    A base that runs matters to its baseline only under --mode stored, which is the same for every source.
    """
    if base == "runs" and source in ("build", "command") and baseline != "current":
        return False
    if source == "build" and baseline in ("other machine", "damaged"):  # It differs from a model only in its recipe.
        return False
    return (source, base) != ("traces", "broken") and (base != "lacks it" or baseline == "none")


@pytest.mark.parametrize(
    ("source", "base", "baseline"), [row for row in product(SOURCES, BASES, BASELINES) if is_distinct(*row)]
)
def test_a_fivefold_slowdown_exits_with_0_only_for_a_reason(scripted, updated, monkeypatch, source, base, baseline):
    repo, config = scripted, config_of(source)
    recorded = 9000 if baseline == "outdated" else 1000
    set_time(repo.config(config).write(".gitignore", "built.onnx"), recorded).commit()
    if baseline != "none":
        text = updated(source, recorded)
        repo.write(
            "baselines/net.json",
            {"other machine": text.replace('"lab"', '"phone"'), "damaged": text[:40]}.get(baseline, text),
        )
    set_time(repo, 1000)
    if base == "lacks it":
        repo.config("benchmarks: {other: {traces: elsewhere.json}}")
    set_time(repo.branch().config(config), 5000)

    remember_the_commits(monkeypatch, repo)
    found, wanted = {}, {}
    for approval, size in APPROVALS.items():
        shutil.rmtree(repo.root / "baselines", ignore_errors=True)
        if size:
            approved = 5001 if approval == "lapsed" else 5000
            repo.write("baselines/net.json", updated(source, approved, "--allow", size, "--reason", "meant"))
        # Under --mode stored the base is not run, so one state of it is enough.
        for mode in MODES[:2] if base == "broken" else MODES:
            run = repo.check("--mode", mode, env={"SCRIPTED_OUTAGE": "base" if base == "broken" else ""})
            found[approval, mode] = (run.status, run.case["checks"][0]["reason"] if run.status == 0 else None)
            wanted[approval, mode] = expected(source, base, baseline, approval, mode)
    assert found == wanted


@pytest.mark.parametrize(
    ("head", "verdict", "reason"),
    [("1000", "pass", "same"), ("1001", "pass", "within_budget"), ("700 1400 1100", "inconclusive", "undecided")],
)
def test_the_reasons_that_need_no_slowdown(scripted, head, verdict, reason):
    run = (
        scripted.config("benchmarks: {net: {model: net.onnx}}")
        .write("net.onnx", "1000")
        .branch()
        .write("net.onnx", head)
        .check()
    )
    assert (run.status, run.case["verdict"], run.case["checks"][0]["reason"]) == (0, verdict, reason)
