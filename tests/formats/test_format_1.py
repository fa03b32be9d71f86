"""Files written in format 1. Every later version must read them whole, so they are never edited."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

import perfgate
from perfgate.baselines.store import parse_baseline
from perfgate.reports.json_file import read_result
from tests.ort_profiles import profile_text

FILES = Path(__file__).parent / "1"


def holds(new, old):
    """Whether all of `old` is in `new`, which may have gained fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize(
    "name",
    [
        "history.json",
        *(f"{folder}/{name}.json" for folder in (".", "python", "suite") for name in ("baseline", "result")),
    ],
)
def test_nothing_is_lost_on_reading(name):
    path = FILES / name
    read = {
        "baseline.json": lambda: parse_baseline(path.read_bytes(), name),
        "result.json": lambda: read_result(path),
        "history.json": lambda: msgspec.json.decode(path.read_bytes(), type=perfgate.History),
    }[path.name]()
    assert holds(json.loads(msgspec.json.encode(read)), json.loads(path.read_bytes()))


@pytest.mark.parametrize(
    ("name", "heading", "op"), [("result.json", "net", "MatMul"), ("python/result.json", "chat", "generate")]
)
def test_the_result_renders_in_every_report(scripted, name, heading, op):
    reports = ["--junit", "junit.xml", "--markdown", "report.md", "--html", "report.html"]
    run = scripted.run("report", FILES / name, *reports)
    assert run.status == 1 and f"FAIL  {heading}" in run.out
    assert all(op in (scripted.root / report).read_text("utf-8") for report in reports[1::2])


@pytest.mark.slow
def test_the_approval_of_a_python_benchmark_still_fits_its_recipe(live):
    for name in ("perfgate.yaml", "bench.py"):
        shutil.copy(FILES / "python" / name, live.root)
    slow = (FILES / "python/net.py").read_text()
    live.write("net.py", slow.replace("0.005", "0.002")).branch().write("net.py", slow)
    (case,) = live.write("baselines/chat.json", (FILES / "python/baseline.json").read_bytes()).gate().cases
    assert (case.checks[0].verdict, case.approval_reason) == ("accepted", "It thinks for longer")


@pytest.mark.slow
def test_the_approval_of_a_suite_still_fits_its_recipe(live):
    for name in ("perfgate.yaml", "bench_ops.py"):
        shutil.copy(FILES / "suite" / name, live.root)
    slow = (FILES / "suite/lib.py").read_text()
    live.write("lib.py", slow.replace("0.005", "0.001")).branch().write("lib.py", slow)
    live.write("baselines/ops.json", (FILES / "suite/baseline.json").read_bytes())
    (case,) = live.gate(select="*test_parse*").cases
    assert (case.verdict, case.approval_reason) == ("accepted", "It parses more")


def test_the_approval_still_fits_its_recipe(live):
    shutil.copy(FILES / "perfgate.yaml", live.root)
    live.write("model.txt", "old").write("trace.json", profile_text([[("MatMul", 100)]])).commit()
    live.run("update")
    live.branch().write("model.txt", "new").write("trace.json", profile_text([[("MatMul", 150)]]))
    (case,) = live.write("baselines/net.json", (FILES / "baseline.json").read_bytes()).gate().cases
    assert (case.verdict, case.approval_reason) == ("accepted", "A larger model")


@pytest.mark.parametrize("content", ['{"format": 2, "verdict": "pass"}', '{"verdict": "pass"}', "[]"])
def test_a_newer_or_foreign_result_is_refused(scripted, content):
    run = scripted.write("result.json", content).run("report", "result.json")
    assert run.status == 2 and ("of format 2" if "format" in content else "no format number") in run.err


def test_a_python_trace_in_which_every_run_was_traced_still_opens(tmp_path):
    def event(category, name, start_us, took_us):
        return {"cat": category, "name": name, "ts": start_us, "dur": took_us, "args": {"place": "net.py:1"}}

    lines = [{"function": ["work", "net.py:1"], "file": "net.py", "line": line, "module": None} for line in (2, 3)]
    trace = {
        "perfgatePythonTrace": 1,
        "startNs": 0,
        "traceEvents": [
            event(*each, start, 100) for start in (0, 500) for each in (("run", "run"), ("function", "work"))
        ],
        "positions": [*lines, {"function": None, "file": None, "line": 0, "module": None}],
        "marks": [[1000 * (start + at), number] for start in (0, 500) for number, at in enumerate((0, 30, 100))],
        "pytorch": None,
        "sessions": [],
    }
    (tmp_path / "trace.json").write_text(json.dumps(trace))
    (row,) = perfgate.read_trace(tmp_path / "trace.json", by="op").ops
    assert (row.op, row.calls, row.median_us) == ("work", 1, 100)
