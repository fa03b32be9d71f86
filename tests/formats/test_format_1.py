"""Files written in format 1. Every later version must read them whole, so they are never edited."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from perfgate.baselines.store import parse_baseline
from perfgate.reports.json_file import read_result
from tests.ort_profiles import profile_text
from tests.repos import run_cli

FILES = Path(__file__).parent / "1"


def holds(new, old):
    """Whether all of `old` is in `new`, which may have gained fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_nothing_is_lost_on_reading():
    baseline = parse_baseline((FILES / "baseline.json").read_bytes(), "baseline.json")
    for name, read in (("baseline.json", baseline), ("result.json", read_result(FILES / "result.json"))):
        assert holds(msgspec.to_builtins(read), json.loads((FILES / name).read_bytes()))


def test_the_result_renders_in_every_report(tmp_path):
    reports = ["--junit", "junit.xml", "--markdown", "report.md", "--html", "report.html"]
    run = run_cli("report", FILES / "result.json", *reports, cwd=tmp_path)
    assert run.status == 1 and "FAIL  net" in run.out
    assert all("MatMul" in (tmp_path / name).read_text("utf-8") for name in reports[1::2])


def test_the_approval_still_fits_its_recipe(repo):
    shutil.copy(FILES / "perfgate.yaml", repo.root)
    repo.write("model.txt", "old").write("trace.json", profile_text([[("MatMul", 100)]])).commit()
    repo.run("update")
    repo.branch().write("model.txt", "new").write("trace.json", profile_text([[("MatMul", 150)]]))
    (case,) = repo.write("baselines/net.json", (FILES / "baseline.json").read_bytes()).gate().cases
    assert (case.verdict, case.approval_reason) == ("accepted", "A larger model")


@pytest.mark.parametrize("content", ['{"format": 2, "verdict": "pass"}', '{"verdict": "pass"}', "[]"])
def test_a_newer_or_foreign_result_is_refused(tmp_path, content):
    (tmp_path / "result.json").write_text(content)
    run = run_cli("report", "result.json", cwd=tmp_path)
    assert run.status == 2 and ("of format 2" if "format" in content else "no format number") in run.err
