"""The gate on real models under real onnxruntime."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from benchmarks.models import feed_forward
from tests.live import run_here
from tests.onnx_models import looping, model_of, scanning, stack
from tests.repos import MODEL_CONFIG

WIDE_BUDGET = MODEL_CONFIG + "    budgets: {latency: {max_regression: 30%}}\n"


@pytest.mark.slow
def test_a_regression_fails_is_blamed_then_accepted_and_lapses(live):
    live.config(WIDE_BUDGET).write("net.onnx", stack(4)).branch().write("net.onnx", stack(8))
    status = live.git("status", "--porcelain")
    run = live.check("--keep-traces", live.root.parent / "kept", "--junit", "../junit.xml")
    assert (run.status, run.case["mode"]) == (1, "paired"), run
    assert [(op["op"], op["base_count"], op["head_count"]) for op in run.case["ops"]] == [
        ("MatMul", 4, 8),
        ("Tanh", 4, 8),
    ]
    assert "MatMul  float[112,128] → float[112,128]  4 → 8" in run.out
    assert "perfgate update -k net --allow" in run.out
    assert "\x1b" not in run.out and "measuring" not in run.out
    assert ElementTree.parse(live.root.parent / "junit.xml").getroot().get("failures") == "1"
    assert json.loads((live.root.parent / "kept/net/base-1.json").read_text())[0]["ph"] == "X"
    assert live.git("status", "--porcelain") == status

    assert "approved: deeper" in live.run("update", "--reason", "deeper").out
    run = live.check()
    assert (run.status, run.result["verdict"]) == (0, "accepted"), run
    assert "Approved: deeper" in run.out

    run = live.write("net.onnx", stack(8, seed=1)).check()
    assert run.status == 1 and "lapsed" in run.err


def test_an_untouched_model_is_not_run_and_other_bytes_are(live):
    live.config(WIDE_BUDGET).write("net.onnx", stack()).branch()
    (case,) = live.gate().cases
    assert (case.verdict, case.mode, case.samples) == ("pass", "identical", {})
    (case,) = live.write("net.onnx", stack(seed=1, prefix="other")).gate().cases
    assert (case.verdict, case.mode, case.exact_changes) == ("pass", "paired", [])
    assert case.pairs >= 4


def test_absolute_limits_apply_to_identical_and_new_benchmarks(live):
    limit = "    budgets: {ops: [{op: Tanh, max_count: 3}]}\n"
    live.config(MODEL_CONFIG + limit).write("net.onnx", stack()).branch()
    result = live.config(f"{MODEL_CONFIG}{limit}  second:\n    model: net.onnx\n{limit}").gate()
    assert [(case.mode, case.verdict) for case in result.cases] == [("identical", "fail"), ("new", "fail")]


def test_a_changed_option_shows_lost_fusions_even_under_a_new_name(live):
    live.config(MODEL_CONFIG).write("net.onnx", feed_forward(2)).branch()
    live.config(MODEL_CONFIG.replace("net:", "renamed:") + "    options: {graph_optimization: disable}")
    (case,) = live.gate(time_limit="1s").cases
    assert case.mode == "paired"
    assert (case.exact_changes[0].kind, case.exact_changes[0].message) == ("lost_fusion", "lost fusion: BiasGelu 2 → 0")
    assert "batch_size=1, sequence_length=32" in case.notes[0]


@pytest.mark.slow
def test_external_data_is_part_of_the_model_and_memory_is_measured(live):
    def save(padding):
        model = stack(1)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(padding, np.float32), "table"))
        model.graph.node.append(helper.make_node("Gather", ["table", "index"], ["picked"]))
        model.graph.input.append(helper.make_tensor_value_info("index", TensorProto.INT64, [1]))
        model.graph.node.append(helper.make_node("Add", ["table", "picked"], ["sum"]))
        model.graph.node.append(helper.make_node("ReduceMax", ["sum"], ["most"]))
        model.graph.output.append(helper.make_tensor_value_info("most", TensorProto.FLOAT, [1]))
        (live.root / "weights.bin").unlink(missing_ok=True)
        onnx.save(model, live.root / "net.onnx", save_as_external_data=True, location="weights.bin")

    live.config(MODEL_CONFIG + "    budgets: {memory: {max_regression: 10%}, load_time: {max: 1min}, p95: {max: 1min}}")
    save(1000)
    live.branch()
    weights = live.root / "weights.bin"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert live.gate(time_limit="1s").cases[0].mode == "paired"
    save(3_000_000)
    verdicts = {check.name: check.verdict for check in live.gate(time_limit="1s").cases[0].checks}
    assert verdicts == {"latency": "fail", "memory": "fail", "load_time max": "pass", "p95 max": "pass"}


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("providers: [CUDAExecutionProvider]", "provider 'CUDAExecutionProvider' is not available"),
        ("providers: [CpuExecutionProvider]", "Did you mean 'CPUExecutionProvider'"),
        ("budgets: {ops: [{op: cast, max_count: 0}]}", "Did you mean 'Cast'"),
        ("budgets: {ops: [{op: Conv, max_regression: 5%}]}", "perfgate.yaml:4: this budget matches no operator"),
    ],
)
def test_what_the_config_asks_for_in_vain_is_an_error_even_if_nothing_changed(live, setting, said):
    run = live.config(f"{MODEL_CONFIG}    {setting}").write("net.onnx", stack()).branch().check()
    assert run.status == 2 and said in run.out


@pytest.mark.slow
def test_stored_mode_reads_the_baseline_at_the_ref(live):
    live.config(MODEL_CONFIG).write("net.onnx", stack(2)).commit()
    assert live.run("update").status == 0
    assert str(live.root) not in json.dumps(live.baseline())
    assert live.branch().gate(mode="stored").cases[0].mode == "identical"
    live.write("net.onnx", stack(20)).write("baselines/net.json", '{"format": 1, "benchmark": "net", "recipe": ""}')
    (case,) = live.gate(mode="stored").cases
    assert (case.mode, case.verdict, case.ops[0].base_count) == ("stored", "fail", 2)


def test_an_op_that_loses_its_threads_is_diagnosed_from_a_real_pool(live):
    live.config(MODEL_CONFIG + "    threads: 2").write("net.onnx", stack(2, rows=512, width=256)).branch()
    live.config(MODEL_CONFIG).write("net.onnx", stack(8, rows=512, width=256))
    first = live.gate().cases[0].ops[0]
    assert (first.op, first.head_pool) == ("MatMul", None)
    assert first.base_pool.block_sizes and first.base_pool.run_us > 0
    assert "lost its parallelism" in first.diagnosis


def test_show_profiles_a_model_and_takes_self_time_under_scan(tmp_path):
    onnx.save(scanning(), tmp_path / "scan.onnx")
    run = run_here("show", "scan.onnx", "--threads", 2, "--json", "out.json", cwd=tmp_path)
    summary = json.loads((tmp_path / "out.json").read_text())
    assert {op["op"]: op["calls"] / summary["runs"] for op in summary["ops"]} == {"Sin": 20, "Scan": 1}
    assert sum(op["share"] for op in summary["ops"]) <= 1 + 1e-9
    assert "Thread pool" in run.out


@pytest.mark.slow
def test_a_model_of_very_many_events_is_profiled_under_the_cap(tmp_path):
    onnx.save(looping(70_000), tmp_path / "loop.onnx")
    run = run_here("show", "loop.onnx", "--by", "op", cwd=tmp_path)
    assert run.status == 0 and "70,000" in run.out


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs a C compiler on Linux")
def test_each_side_loads_its_own_custom_op_library(live):
    def build(version):
        log = live.root.parent / "loaded"
        source = f"""#include <stdio.h>
        void *RegisterCustomOps(void *options, const void *api) {{
            FILE *log = fopen("{log}", "a"); fputs("{version}", log); fclose(log); return 0;
        }}"""
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-", "-o", live.root / "ops.so"], input=source.encode(), check=True
        )
        return log

    build(1)
    live.config(WIDE_BUDGET + "    custom_ops: [ops.so]").write("net.onnx", stack()).branch()
    log = build(2)
    assert (live.gate().cases[0].mode, set(log.read_text())) == ("paired", {"1", "2"})


def test_an_ort_format_model_runs(tmp_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "net.ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(stack().SerializeToString(), options)
    assert "MatMul" in run_here("show", "net.ort", cwd=tmp_path).out


def test_inputs_that_the_model_rejects_are_an_error_with_the_fix(tmp_path):
    reshape = helper.make_node("Reshape", ["x", "to"], ["y"])
    ends = [("x", TensorProto.FLOAT, ["n"])], [("y", TensorProto.FLOAT, [7])]
    onnx.save(model_of([reshape], *ends, {"to": [7]}), tmp_path / "m.onnx")
    run = run_here("show", "m.onnx", cwd=tmp_path)
    assert run.status == 2 and "use `dims` (--dim), `sample` (--sample) or `inputs`" in run.err
    assert run_here("show", "m.onnx", "--dim", "n=7", cwd=tmp_path).status == 0


@pytest.mark.download
def test_minilm_losing_its_quantization(live):
    from huggingface_hub import hf_hub_download

    quantized, full = (hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/model{v}.onnx") for v in ("_quantized", ""))
    shutil.copy(quantized, live.root / "net.onnx")
    live.config(MODEL_CONFIG).branch()
    shutil.copy(full, live.root / "net.onnx")
    (case,) = live.gate(time_limit="1s").cases
    assert (case.ops[0].op, case.ops[0].cause) == ("MatMul", "new") and "[1,32,384]" in case.ops[0].shape
    assert any(op.cause == "removed" and "MatMul" in op.op for op in case.ops)
