"""Models under the real OpenVINO, and its counters."""

import subprocess

import pytest

from perfgate.worker.openvino.layers import Counters
from tests.onnx_models import mlp
from tests.repos import MODEL_CONFIG

OPENVINO = f"{MODEL_CONFIG}    runtime: openvino\n"


def test_a_widened_matmul_is_named_and_no_telemetry_is_started(live, with_plugins, tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(tmp_path / 'started')!r}, 'w')")
    live.config(f"{OPENVINO}    dims: {{batch: 64}}").write("net.onnx", mlp(32, "batch")).branch()
    run = live.write("net.onnx", mlp(8192, "batch")).check(*with_plugins, env={"PYTHONPATH": str(tmp_path)})
    culprit = run.case["culprit"]
    assert run.status == 1 and culprit["op"] == "MatMul" and culprit["module"].startswith("mlp"), run
    (up,) = (op for op in run.case["ops"] if op["shape"] == "float[64,32], float[32,8192] -> float[64,8192]")
    assert up["provider"] == "CPU" and up["head_nodes"][0]["name"].endswith(", with Relu")
    assert run.case["outputs"][0]["name"] == "t3" and "Threads at work" not in run.out
    assert not (tmp_path / "started").exists()


def test_the_weights_of_an_xml_model_are_part_of_it(live, with_plugins, plugins_python):
    code = "import openvino as ov; ov.save_model(ov.Core().read_model('m.onnx'), 'net.xml', False)"
    subprocess.run([plugins_python, "-c", code], cwd=live.write("m.onnx", mlp(32)).root, check=True)
    live.config("benchmarks: {net: {model: net.xml, budgets: {outputs: {atol: 1e-6}}}}").branch()
    live.write("net.bin", bytes((live.root / "net.bin").stat().st_size))
    run = live.check(*with_plugins, "--time-limit", "1s")
    assert run.status == 1 and run.case["outputs"][0]["max_abs_error"] > 0.01, run


def test_a_lost_fusion_and_the_threads_are_exact_changes(live, with_plugins):
    live.config(OPENVINO).write("net.onnx", mlp(32)).branch().config(f"{OPENVINO}    threads: 2")
    run = live.write("net.onnx", mlp(32, last="Softmax")).check(*with_plugins, "--time-limit", "1s")
    changes = [each["message"] for each in run.case["exact_changes"]]
    assert any(each.startswith("fused into MatMul: 1 Relu, 1 Tanh → ") for each in changes), changes
    assert "threads: 1 → 2" in changes


GROWING_CACHE = """
import openvino as ov, openvino.opset13 as ops
from openvino.op.util import Variable, VariableInfo
info = VariableInfo()
info.data_shape, info.data_type, info.variable_id = ov.PartialShape([-1, 4]), ov.Type.f32, "cache"
token, cache = ops.parameter([1, 4], ov.Type.f32, name="token"), Variable(info)
tokens = ops.concat([ops.read_value(token, cache), token], 0)
ov.save_model(ov.Model([ops.result(ops.shape_of(tokens))], [ops.assign(tokens, cache)], [token]), "net.xml")
"""


def test_state_is_reset_and_layers_that_take_no_time_are_counted_whole(live, with_plugins, plugins_python):
    subprocess.run([plugins_python, "-c", GROWING_CACHE], cwd=live.root, check=True)
    live.config("benchmarks: {net: {model: net.xml}}").branch()
    run = live.check(*with_plugins, "--always-measure", "--time-limit", "1s")
    assert run.case["recorded"]["settings"]["state"] == "reset before every run", run
    assert {op["head_count"] % 1 for op in run.case["ops"]} == {0} and run.case["exact_changes"] == []


@pytest.mark.parametrize(
    ("options", "said"), [("device: NPU", "device 'NPU' is not available"), ("NO_SUCH_HINT: 1", "NO_SUCH_HINT")]
)
def test_an_absent_device_or_an_unknown_property_is_an_error(live, with_plugins, options, said):
    live.config(OPENVINO).write("net.onnx", mlp(32)).branch()
    run = live.config(f"{OPENVINO}    options: {{{options}}}").check(*with_plugins)
    assert run.status == 2 and said in run.case["error"], run


@pytest.mark.parametrize("usual_us", [12, 5000])
def test_a_cold_first_run_does_not_linger_in_the_running_means(usual_us):
    made = []
    counters = Counters(lambda: {"layer": sum(made) // len(made)})
    for took_us in [42_000, *[usual_us] * 300]:
        made.append(took_us)
        counters.add_run(took_us * 1500)
    counters.take_reading()
    assert [run.inner[0].duration_ns / 1000 for run in counters.runs] == pytest.approx(made, rel=0.1)
