"""Every source through show, compare, update and check."""

import json
import os
import shlex

import pytest

import perfgate
from tests.benchmark_model_text import report
from tests.etl_builder import etl_file, instrumented_trace, stock_events
from tests.live import run_here
from tests.ort_profiles import profile_text
from tests.tflite_models import dense_stack, tflite_library

TRACES = "benchmarks:\n  net:\n    traces: trace\n    sources: [perfgate.yaml]\n"


def torch_trace(slow):
    events = []
    for step in range(3):
        for cat, name, at, dur in (
            ("user_annotation", f"ProfilerStep#{step}", 0, 110 + slow),
            ("cpu_op", "Fast", 1, 99),
            ("cpu_op", "Slow", 101, slow),
        ):
            events.append(
                {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": 1, "ts": 10_000 * step + at, "dur": dur}
            )
    return json.dumps({"schemaVersion": 1, "traceEvents": events})


WRITERS = {
    "onnxruntime": lambda slow: profile_text([[("Fast", 100), ("Slow", slow)]] * 3),
    "etw": lambda slow: instrumented_trace([[("Fast", 100), ("Slow", slow)]] * 3, compressed=True),
    "benchmark_model": lambda slow: report([("Fast", 0.1), ("Slow", slow / 1000)]),
    "pytorch": torch_trace,
}


@pytest.mark.parametrize("source", WRITERS)
def test_a_recorded_slowdown_is_shown_compared_stored_and_caught(live, source):
    live.config(TRACES + "    budgets: {ops: [{op: Slow, max_regression: 10%}]}").write("trace", WRITERS[source](100))
    shown = json.loads(live.run("show", "trace", "--json", "-").out)
    assert (shown["source"], shown["ops"][0]["total_us"] / shown["runs"]) == (source, 100)
    assert live.run("update").status == 0
    live.branch().write("old", WRITERS[source](100)).write("trace", WRITERS[source](900))
    for result in (live.gate(), perfgate.compare(live.root / "old", live.root / "trace")):
        (case,) = result.cases
        assert {check.verdict for check in case.checks} == {"fail"}
        assert (case.ops[0].op, case.ops[0].added_us) == ("Slow", 800)
        assert "Latency includes the profiler, as every run was profiled." in case.notes


@pytest.mark.parametrize(
    ("trace", "budget", "said"),
    [
        (WRITERS["benchmark_model"](5), "{p95: {max: 1s}}", "gives no p95"),
        (WRITERS["onnxruntime"](5), "{memory: {max: 1GB}}", "gives no memory"),
        (WRITERS["etw"](5), "{ops: [{shape: '[1]', max_count: 0}]}", "gives no shapes"),
        (etl_file(stock_events([50, 60])), "{ops: [{op: Cast, max_count: 0}]}", "gives no operators"),
        (instrumented_trace([[("A", 5)]], events_lost=3), "{}", "A verdict needs a whole trace"),
    ],
    ids=["samples", "memory", "shapes", "ops", "lost events"],
)
def test_a_verdict_that_needs_what_the_source_lacks_is_an_error(live, trace, budget, said):
    run = live.branch().config(f"{TRACES}    budgets: {budget}").write("trace", trace).check()
    assert run.status == 2 and said in run.out
    assert live.run("show", "trace").status == 0


def test_the_real_runtime_regression_heads_the_comparison(corpus):
    run = run_here("compare", "1.20.1_reg.json", "1.21.1_reg.json", "--json", "-", cwd=corpus / "onnxruntime/generated")
    top = json.loads(run.out)["cases"][0]["ops"][0]
    assert top["op"] == "MatMul" and top["shape"].startswith("int64")


@pytest.mark.parametrize("runtime", ["litert", "tflite"])
def test_a_slowdown_planted_in_a_tflite_model_is_caught_and_blamed(live, runtime):
    library = f"    runtime: tflite\n    library: {tflite_library()}\n" if runtime == "tflite" else ""
    live.config(f"benchmarks:\n  net:\n    model: net.tflite\n    dims: {{batch_size: 256}}\n{library}")
    dense_stack(live.root / "net.tflite", 4, width=32)
    live.branch()
    dense_stack(live.root / "net.tflite", 4, "LOG_SOFTMAX", width=32)
    (case,) = live.gate().cases
    assert (case.verdict, case.mode) == ("fail", "paired"), case.error
    assert (case.ops[0].op, case.ops[0].shape) == ("LOG_SOFTMAX", "float[256,32] -> float[256,32]")


TORCH_SCRIPT = """
    import sys, torch
    from torch.profiler import profile, schedule
    torch.set_num_threads(1)
    x = torch.rand(256, 256)
    with profile(schedule=schedule(wait=0, warmup=1, active=10, repeat=1), record_shapes=True) as profiler:
        for _ in range(11):
            torch.relu(x @ x)PLANTED
            profiler.step()
    profiler.export_chrome_trace(sys.argv[1])
"""


@pytest.mark.skipif(not os.environ.get("PERFGATE_TEST_TORCH_PYTHON"), reason="PERFGATE_TEST_TORCH_PYTHON is not set")
def test_a_slowdown_planted_in_a_pytorch_script_is_caught(live):
    build = json.dumps(f"{shlex.quote(os.environ['PERFGATE_TEST_TORCH_PYTHON'])} bench.py trace.json")
    live.config(f"benchmarks:\n  net:\n    build: {build}\n    command: [cat, trace.json]")
    live.write("bench.py", TORCH_SCRIPT.replace("PLANTED", "")).branch()
    (case,) = live.write("bench.py", TORCH_SCRIPT.replace("PLANTED", ".add(x).sort()")).gate().cases
    assert (case.verdict, case.ops[0].op, case.ops[0].shape) == ("fail", "aten::sort", "float[256,256]"), case.error


def test_different_kinds_of_source_are_never_compared(live):
    live.config(TRACES).write("trace", WRITERS["onnxruntime"](900)).run("update")
    live.branch().write("old", WRITERS["onnxruntime"](900)).write("trace", WRITERS["pytorch"](100))
    for run in (live.check(), live.run("compare", "old", "trace")):
        assert run.status == 2 and "different profilers (onnxruntime and pytorch)" in run.out


def test_the_files_of_one_job_are_one_recording_unless_the_user_says_otherwise(live):
    for side, middle in (("base", 1000), ("head", 1400)):
        for offset in (-5, 0, 5):
            live.write(f"{side}/{offset}.json", profile_text([[("Conv", middle + offset)]] * 3))
    verdicts = [
        perfgate.compare(live.root / "base", live.root / "head", separate_jobs=each).verdict for each in (False, True)
    ]
    assert verdicts == ["inconclusive", "fail"]
    for setting, said in (("", "1 recording "), ("separate_jobs: true", "3 recordings")):
        assert said in live.config(f"benchmarks:\n  net:\n    traces: base\n    {setting}").run("update").out


def test_an_op_that_only_some_runs_call_is_judged_by_its_share_of_all(live):
    def trace(rare):
        return profile_text([[("Conv", 1000), *([("Rare", rare)] if run % 5 in (1, 3) else [])] for run in range(11)])

    live.config(TRACES + "    budgets: {ops: [{op: Rare, max_regression: 10%}]}").write("trace", trace(500)).run(
        "update"
    )
    (case,) = live.branch().write("trace", trace(50_000)).gate().cases
    assert case.checks[-1].verdict == "fail" and "200 µs → 20.0 ms" in case.checks[-1].message
    for budgets, budget in (("{}", 0.25), ("{mean: {max_regression: 10%}}", 0.1)):
        (case,) = live.config(TRACES + f"    budgets: {budgets}").gate().cases
        assert [(check.name, check.verdict, check.budget) for check in case.checks][1:] == [("mean", "fail", budget)]


def test_show_refuses_to_average_different_profilers(live):
    live.write("a/trace", WRITERS["onnxruntime"](100)).write("b/trace", WRITERS["pytorch"](100))
    refused = live.run("show", "a/trace", "b/trace")
    assert refused.status == 2 and "onnxruntime and pytorch cannot be averaged" in refused.err
