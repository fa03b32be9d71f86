"""perfgate beside the real pytest-benchmark, pytest-codspeed and asv, and under plugins that change a test's world."""

import json
import os
import subprocess

import pytest

from tests.suites import LIBRARY, WIDE, by_name, edit, pytest_suite

PYTHON = os.environ.get("PERFGATE_TEST_SUITES_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="PERFGATE_TEST_SUITES_PYTHON is not set")
TESTS = """
import lib, pytest

@pytest.mark.parametrize("size", [300, 3000])
def test_call(benchmark, size): benchmark(lib.spin, size)

def test_pedantic(benchmark): benchmark.pedantic(lib.spin, setup=lambda: ((lib.spin(5000) // 5,), {}), rounds=9)
"""
AWKWARD = """
import gc, lib, pytest, time_machine
from freezegun import freeze_time
from unittest.mock import mock_open, patch

@freeze_time("2024-01-01")
def test_freezegun(benchmark): benchmark(lib.work)

@time_machine.travel(0, tick=False)
def test_time_machine(benchmark): benchmark(lib.work)

def test_open(benchmark):
    with patch("builtins.open", mock_open(read_data="text")), patch("io.open", mock_open()):
        benchmark(lib.work)

@pytest.mark.asyncio
async def test_await(benchmark):
    async def work(): return lib.work()
    assert await benchmark(work)

def test_weave(benchmark_weave):
    benchmark_weave(lib.Job.step, lazy=True)
    lib.Job().step()

@pytest.mark.benchmark(disable_gc=True)
def test_gc(benchmark, pytestconfig):
    assert pytestconfig._benchmarksession.benchmarks == [] and pytestconfig.getoption("benchmark_min_rounds") == 5
    assert benchmark(lambda: lib.work() and not gc.isenabled())

def test_setup(benchmark): benchmark.pedantic(lambda items: lib.work(), args=([],), setup=list.clear, rounds=3)
"""
WORK = "def work(): return sum(range(10_000))\nclass Job:\n    def step(self): return work()"


@pytest.fixture(autouse=True)
def their_python(monkeypatch):
    monkeypatch.setenv("PERFGATE_PYTHON", PYTHON)
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # With it, pytest-benchmark turns itself off.


def run_tool(repo, *arguments):
    env = os.environ | {"PYTHONPATH": str(repo.root), "ASV_PYTHONPATH": str(repo.root), "HOME": str(repo.root.parent)}
    subprocess.run([PYTHON, "-m", *arguments], cwd=repo.root, env=env, check=True, capture_output=True)


def assert_agrees(repo, their_us):
    """The cases spin for a set time, so their least time is known even on a busy machine."""
    ours = by_name(repo.check("--always-measure"), "latency")
    assert {name: latency["head_us"] for name, latency in ours.items()} == pytest.approx(their_us, rel=0.6)


def test_pytest_benchmark_has_the_same_cases_and_times(live, tmp_path):
    pytest_suite(live, TESTS).branch()
    run_tool(
        live,
        "pytest",
        "bench",
        "-pno:codspeed",
        "--benchmark-max-time=0.02",
        f"--benchmark-json={tmp_path}/theirs.json",
    )
    theirs = json.loads((tmp_path / "theirs.json").read_text())["benchmarks"]
    assert_agrees(live, {each["name"]: each["stats"]["min"] * 1e6 for each in theirs})


def test_codspeed_has_the_same_cases_and_times(live):
    pytest_suite(live, TESTS).write(".gitignore", "__pycache__\n.codspeed").branch()
    run_tool(live, "pytest", "bench", "--codspeed", "--codspeed-max-time=0.05", "--codspeed-warmup-time=0.01")
    (results,) = live.root.glob(".codspeed/*.json")
    theirs = json.loads(results.read_text())["benchmarks"]
    assert_agrees(live, {each["name"]: each["stats"]["min_ns"] / 1000 for each in theirs})


def test_asv_has_the_same_cases_and_times(live):
    suite = "import lib\ndef time_spin(size): lib.spin(size)\ntime_spin.params = [300, 3000]"
    config = {"version": 1, "project": "lib", "repo": ".", "branches": ["main"], "environment_type": "existing"}
    live.config(f"benchmarks: {{g: {{asv: ., {WIDE}}}}}").write("asv.conf.json", json.dumps(config))
    live.write("lib.py", LIBRARY).write("benchmarks/__init__.py", "").write("benchmarks/a.py", suite)
    live.write(".gitignore", "__pycache__\nresults").branch()
    run_tool(live, "asv", "machine", "--yes")
    run_tool(live, "asv", "run", "--python=same", "--set-commit-hash=main", "-a", "rounds=1", "-a", "repeat=5")
    (results,) = live.root.glob("results/*/*existing*.json")
    theirs = json.loads(results.read_text())
    row = dict(zip(theirs["result_columns"], theirs["results"]["a.time_spin"], strict=False))
    sizes = zip(row["params"][0], row["stats_q_25"], strict=True)
    assert_agrees(live, {f"a.time_spin({size})": seconds * 1e6 for size, seconds in sizes})


def test_tests_that_change_clocks_files_and_loops_each_catch_a_slowdown(live):
    run = edit(pytest_suite(live, AWKWARD).write("lib.py", WORK).branch(), "lib.py", "10_000", "300_000").check()
    assert list(by_name(run, "verdict").values()) == ["fail"] * 7, run
    assert list(by_name(run, "verdict"))[:2] == ["test_freezegun", "test_time_machine"]  # pytest-randomly is active.
    assert not run.result["warnings"] and not any(by_name(run, "warnings").values())
