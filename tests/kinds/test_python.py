"""Benchmarks in Python, under real workers.

A test of a verdict plants a slowdown of dozens of times. A test of a time itself runs on a scripted clock.
"""

import json
import os
import sys
import time
import venv

import psutil
import pytest

from tests.live import run_here
from tests.onnx_models import stack

CONFIG = "benchmarks:\n  net:\n    python: bench/run.py:setup\n    time_limit: 1ms\n"  # So there are five pairs.
WIDE = CONFIG + "    budgets:\n      latency: {max_regression: 100%}\n"
BENCH = "import net\n\ndef setup():\n    return net.work\n"
TORCH = os.environ.get("PERFGATE_TEST_TORCH_PYTHON")
QUICK, SLOW = 0.02, 5
# The worker's clock then moves only when the benchmark says that time has passed.
CLOCK = """
from perfgate_worker import stopwatch
from perfgate_worker.python import calling

now = stopwatch.perf_counter_ns()
stopwatch.perf_counter_ns = calling.perf_counter_ns = lambda: now
stopwatch.RunQueue.waited_ns = lambda _: 0

def spend(milliseconds):
    global now
    now += milliseconds * 1_000_000
"""


def net(milliseconds, result="[1.0, 2.0]"):
    pause = f"def pause():\n    time.sleep({milliseconds / 1000})"
    return f"import time\n\n{pause}\n\ndef work():\n    pause()\n    return {result}\n"


def changed(live, base=QUICK, head=SLOW, config=WIDE, bench=BENCH):
    live.config(config).write("bench/run.py", bench).write("src/net.py", net(base)).branch()
    return live.write("src/net.py", net(head))


def shown(folder, source, *arguments):
    (folder / "bench.py").write_text(source)
    run = run_here("show", "bench.py:setup", "--json", "-", *arguments, cwd=folder)
    assert run.status == 0, run
    return json.loads(run.out)


def test_a_slower_function_fails_and_is_named(live):
    run = changed(live).check()
    assert (run.status, run.case["ops"][0]["op"], run.case["ops"][0]["provider"]) == (1, "pause", "python"), run
    assert "Outputs are equal." in run.out and live.git("status", "--porcelain") == "M src/net.py"


@pytest.mark.posix
def test_each_side_imports_its_own_editable_install_in_every_pair(live, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    packages = [str(live.root / "lib"), *(path for path in sys.path if path.endswith("site-packages"))]
    (next(tmp_path.glob("env/lib/*/site-packages")) / "net.pth").write_text("\n".join(packages))
    live.config(WIDE.replace("bench/run.py", "lab.run")).write("lib/lab/run.py", BENCH)
    live.write("lib/net.py", f"{CLOCK}work = lambda: spend(1)").branch()
    live.write("lib/net.py", f"{CLOCK}work = lambda: spend(20)")
    python = tmp_path / "env/bin/python"
    samples = live.check("--python", python, "--baseline-python", python).case["samples"]
    assert (
        max(each["latency_us"] for each in samples["base"])
        < 15_000
        < min(each["latency_us"] for each in samples["head"])
    )


def test_the_change_that_adds_a_benchmark_is_measured_too(live):
    live.write("src/net.py", net(QUICK)).branch().config(WIDE).write("bench/run.py", f"import helper\n{BENCH}").write(
        "src/net.py", net(SLOW)
    ).write("bench/helper.py", "")
    (case,) = live.gate().cases
    assert (case.mode, case.verdict) == ("paired", "fail")


def test_the_base_is_never_given_the_code_that_a_new_benchmark_lies_beside(live):
    live.write("src/lab/__init__.py", "").write("src/lab/net.py", net(QUICK)).branch().git("mv", "src/lab", "lab")
    live.config(WIDE.replace("bench/", "lab/")).write("lab/run.py", BENCH.replace("import net", "from lab import net"))
    assert live.write("lab/net.py", net(SLOW)).gate().cases[0].verdict == "fail"


def test_a_generator_inside_a_tuple_is_refused(live):
    (case,) = changed(live, bench="def setup():\n    return lambda: ((x for x in 'ab'), 1)").gate().cases
    assert case.verdict == "error" and "result[0] is a generator" in case.error


def test_an_outputs_budget_never_passes_over_what_it_cannot_compare(live):
    bench = "import io\ndef setup():\n    return lambda: {'n': 1, 'audio': io.BytesIO()}"
    (case,) = changed(live, config=WIDE + "      outputs: {atol: 0}", bench=bench).gate().cases
    assert case.checks[1].verdict == "error" and "audio cannot be compared" in case.checks[1].message


def test_a_benchmark_of_new_code_is_new(live):
    live.branch().config(WIDE).write("bench/run.py", BENCH).write("src/net.py", net(QUICK))
    (case,) = live.gate().cases
    assert (case.mode, case.verdict) == ("new", "pass") and "No module named 'net'" in case.warnings[0]


def test_unchanged_sources_are_identical_and_changed_ones_are_measured(scripted):
    changed(scripted, head=QUICK, config=WIDE + "    sources: [src/]", bench="100").write("README", "more")
    assert [(case.mode, case.samples) for case in scripted.gate().cases] == [("identical", {})]
    assert scripted.write("bench/run.py", "100 # A comment.").gate().cases[0].mode == "paired"


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("import extra", "extra.py"),
        ("open('words.txt').read()", "words.txt"),
        pytest.param("import os; os.system('sh tool.sh')", "tool.sh", marks=pytest.mark.posix),
        pytest.param(
            "import os\nif not os.fork(): import extra; os._exit(0)\nos.wait()", "extra.py", marks=pytest.mark.posix
        ),
    ],
)
def test_reading_a_tracked_file_outside_sources_is_an_error(live, line, file):
    live.write(file, "")
    (case,) = changed(live, config=WIDE + "    sources: [src/]", bench=f"{line}\n{BENCH}").gate().cases
    assert case.verdict == "error" and f"read {file}, which `sources` does not cover" in case.error


def test_a_base_that_reads_the_heads_files_is_an_error(live):
    live.write("words.txt", "")
    (case,) = changed(live, bench=f"open({str(live.root / 'words.txt')!r})\n{BENCH}").gate().cases
    assert case.verdict == "error" and "the base's run read the head's words.txt" in case.error


@pytest.mark.parametrize("side", ["head", "base"])
def test_an_exception_shows_its_side_and_the_users_traceback(live, side):
    good, bad = net(QUICK), net(QUICK, "1 / 0")
    live.config(WIDE).write("bench/run.py", BENCH).write("src/net.py", bad if side == "base" else good).branch()
    (case,) = live.write("src/net.py", bad if side == "head" else good).gate().cases
    assert f"at the {side}, running the benchmark failed: ZeroDivisionError" in case.error
    assert 'File "src/net.py", line 8, in work' in case.error and "worker" not in case.error


STREAM = """
def setup(items):
    PREFIXdef run():
        spend(20)
        for item in range(items):
            yield item
            spend(STEP)
    return run
"""


@pytest.mark.parametrize("prefix", ["", "async "])
def test_slower_later_items_fail_per_item_and_throughput_but_not_first_item(live, prefix):
    budgets = "first_item: {max_regression: 100%}, per_item: {max_regression: 100%}, "
    budgets += "throughput: {max_regression: 30%, min: 1/s}"
    live.config(f"{CONFIG}    dims: {{items: 5}}\n    budgets: {{{budgets}}}")
    source = CLOCK + STREAM.replace("PREFIX", prefix)
    run = (
        live.write("bench/run.py", source.replace("STEP", "1"))
        .branch()
        .write("bench/run.py", source.replace("STEP", "12"))
        .check()
    )
    verdicts = {check["name"]: check["verdict"] for check in run.case["checks"]}
    assert verdicts == {
        "latency": "fail",
        "first_item": "pass",
        "per_item": "fail",
        "throughput": "fail",
        "throughput min": "pass",
    }
    assert "net   per_item   +" in run.out and "/s → " in run.out and "budget -30%" in run.out


def test_a_coroutine_is_awaited(tmp_path):
    source = """
import asyncio, time
async def setup():
    async def run():
        await asyncio.sleep(0)
        for _ in range(5):
            time.sleep(0.005)
    return run
"""
    assert shown(tmp_path, source)["run_us"] > 9_000


def test_threads_seeds_and_garbage_collection_are_as_promised(live):
    source = """
        import gc, os, random, numpy
        at_import = random.random()
        def setup():
            assert gc.isenabled() and os.environ["OMP_NUM_THREADS"] == os.environ["OPENBLAS_NUM_THREADS"] == "2"
            return lambda: (at_import, random.random(), numpy.random.rand(), hash("a"))
    """
    (case,) = live.config(WIDE + "    threads: 2").write("bench/run.py", source).branch().gate().cases
    assert case.outputs and {each.max_abs_error for each in case.outputs} == {0}, case.error


@pytest.mark.posix
def test_children_are_frozen_between_turns_and_end_with_their_worker(live, tmp_path):
    source = f"""
        import os, psutil, subprocess, time
        LOG = {str(tmp_path / "children")!r}
        def setup():
            own = [subprocess.Popen(["sleep", "600"], start_new_session=apart).pid for apart in (False, True)]
            print(*own, file=open(LOG, "a"), flush=True)
            def state_of(pid):
                # A sleep runs only to start, or to act on a signal.
                while (state := psutil.Process(pid).status()) in ("running", "disk-sleep"):
                    time.sleep(0.001)
                return state
            def run():
                others = filter(psutil.pid_exists, set(map(int, open(LOG).read().split()[-4:])) - set(own))
                print(*map(state_of, others), file=open(LOG + ".states", "a"), flush=True)
            return run
    """
    live.config(f"{WIDE}shared_caches: [{tmp_path}]")
    assert live.write("bench/run.py", source).branch().gate().cases[0].pairs
    states = (tmp_path / "children.states").read_text().splitlines()
    assert "stopped stopped" in states[-5:]
    children, deadline = [int(pid) for pid in (tmp_path / "children").read_text().split()], time.monotonic() + 30
    while any(each.pid in children and each.info["status"] != "zombie" for each in psutil.process_iter(["status"])):
        assert time.monotonic() < deadline


def test_two_sessions_and_the_users_functions_add_up_to_the_run(tmp_path):
    for name, rows in (("encoder", 300), ("decoder", 200)):
        (tmp_path / f"{name}.onnx").write_bytes(stack(4, rows=rows).SerializeToString())
    source = """
import time, numpy, onnxruntime
encoder = onnxruntime.InferenceSession("encoder.onnx")
def prepare(rows):
    time.sleep(0.005)
    return {"x": numpy.ones((rows, 128), "f")}
def setup():
    decoder = onnxruntime.InferenceSession("decoder.onnx")
    def run():
        return encoder.run(None, prepare(300)), decoder.run(None, prepare(200))
    return run
"""
    summary = shown(tmp_path, source)
    calls = {(op["op"], op["shape"][:12]): op["calls"] / summary["runs"] for op in summary["ops"]}
    assert {("prepare", ""): 2, ("MatMul", "float[300,12"): 4, ("MatMul", "float[200,12"): 4}.items() <= calls.items()
    assert calls["InferenceSession.run", "encoder.onnx"] == calls["InferenceSession.run", "decoder.onnx"] == 1
    total = sum(op["total_us"] for op in summary["ops"]) / summary["runs"]
    assert 0.5 * summary["run_us"] < total and sum(op["share"] for op in summary["ops"]) <= 1 + 1e-9


@pytest.mark.skipif(not TORCH, reason="PERFGATE_TEST_TORCH_PYTHON is not set")
def test_a_pytorch_op_is_named_and_seeded_weights_agree(live):
    source = """
        import torch
        def setup():
            layer, x = torch.nn.Linear(256, 256), torch.rand(256, 256)
            def run():
                PLANTED
                return {"y": layer(x)}
            return run
    """
    live.config(WIDE.replace("1ms", "1s") + "    threads: 1\n")
    live.write("bench/run.py", source.replace("PLANTED", "pass")).branch()
    run = live.write("bench/run.py", source.replace("PLANTED", "x.repeat(3, 1).sort()")).check(
        "--python", TORCH, "--baseline-python", TORCH
    )
    assert (run.status, run.case["ops"][0]["op"]) == (1, "aten::sort"), run
    assert [(each["name"], each["max_abs_error"]) for each in run.case["outputs"]] == [("y", 0)]


def test_compare_takes_two_files_and_their_sizes(tmp_path):
    for name, factor in (("old", QUICK), ("new", SLOW)):
        (tmp_path / f"{name}.py").write_text(
            f"import time\ndef setup(n):\n    return lambda: time.sleep({factor} * n / 1000)"
        )
    assert (
        run_here("compare", "old.py:setup", "new.py:setup", "--dim", "n=1", "--time-limit", "1ms", cwd=tmp_path).status
        == 1
    )
    assert "has no function 'set_up'" in run_here("show", "old.py:set_up", cwd=tmp_path).err


def test_a_run_that_fails_only_under_the_profiler_still_gets_its_verdict(live):
    bench = "import net, sys\ndef setup():\n    return lambda: 1 / 0 if sys.gettrace() else net.work()"
    (case,) = changed(live, bench=bench).gate().cases
    assert case.verdict == "fail" and "failed under the profiler" in case.warnings[0]
