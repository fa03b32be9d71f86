"""WebGPU on a software driver, and QNN on its emulated NPU."""

import subprocess

import pytest

from tests.onnx_models import mlp
from tests.repos import MODEL_CONFIG

WEBGPU = f"{MODEL_CONFIG}    providers: [WebGpuExecutionProvider]\n"
QNN = f"{MODEL_CONFIG}    providers: [QNNExecutionProvider: {{backend_type: htp, soc_model: 57}}]\n"


def widened(live, config, *options, **model):
    live.config(config).write("net.onnx", mlp(32, **model)).branch()
    return live.write("net.onnx", mlp(2048, **model)).check(*options)


def test_webgpu_blames_a_widened_matmul_without_a_name_by_its_device_time(live, with_webgpu, software_gpu):
    run = widened(live, WEBGPU, *with_webgpu, is_named=False)
    culprit = run.case["culprit"]
    assert run.status == 1 and culprit["op"] == "MatMul" and "float[32,2048]" in culprit["shape"], run
    (on_the_device,) = (op for op in run.case["ops"] if (op["kind"], op["shape"]) == ("api", culprit["shape"]))
    assert culprit["added_us"] == pytest.approx(on_the_device["head_us"])
    assert "no GPU kernels" not in run.out


def test_the_webgpu_plugin_is_found_by_its_providers_name(live, with_plugins, software_gpu):
    run = widened(live, WEBGPU, *with_plugins)
    assert run.status == 1 and "No operator caused this" not in run.out, run
    assert {op["provider"] for op in run.case["ops"]} == {"WebGpuExecutionProvider"}


def test_qnn_names_a_widened_matmul_and_counts_its_time_once(live, with_plugins):
    run = widened(live, QNN, *with_plugins, "--keep-traces", "kept")
    culprit = run.case["culprit"]
    assert run.status == 1 and culprit["op"] == "MatMul" and culprit["module"].startswith("mlp"), run
    shapes = {op["shape"] for op in run.case["ops"] if op["op"] == "MatMul"}
    assert "float[32,32], float[32,2048] -> float[32,2048]" in shapes
    assert 0.8 < sum(op["head_us"] for op in run.case["ops"]) / run.case["profiled"]["head_us"] <= 1
    assert "/mlp/up/MatMul" in live.run("show", "kept/net/head-1", "--by", "node").out
    assert live.git("status", "--short").split() == ["M", "net.onnx", "??", "kept/"]


def test_an_op_that_falls_back_from_qnn_to_the_cpu_is_shown(live, with_plugins, plugins_python):
    """The plugin is given by its library's path here."""
    code = "import onnxruntime_qnn as q; print(end=q.get_library_path())"
    library = subprocess.check_output([plugins_python, "-c", code], text=True)
    budgets = "{latency: {max_regression: 900%}, ops: [{provider: CPUExecutionProvider, max_count: 0}]}"
    live.config(f"{QNN}    plugins: [{library}]\n    budgets: {budgets}").write("net.onnx", mlp(32)).branch()
    run = live.write("net.onnx", mlp(32, last="Hardmax")).check(*with_plugins, "--time-limit", "1s")
    assert run.status == 1 and run.case["checks"][-1]["verdict"] == "fail", run
    changes = [each["message"] for each in run.case["exact_changes"]]
    assert {"new: Hardmax 0 → 1", "calls on CPUExecutionProvider: 0 → 1"} <= set(changes), changes


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (QNN, "Install its plugin, onnxruntime-qnn"),
        (f"{MODEL_CONFIG}    plugins: [absent]", "'absent' is not installed"),
    ],
)
def test_a_missing_plugin_is_an_error_that_names_it(live, config, said):
    run = widened(live, config)
    assert run.status == 2 and said in run.case["error"], run


@pytest.mark.parametrize(("plugins", "package"), [("[]", "onnxruntime-ep-webgpu"), ("[acme_npu]", "acme-npu")])
def test_a_moved_pin_of_a_plugin_is_never_identical(scripted, plugins, package):
    scripted.config(f"{WEBGPU}    plugins: {plugins}").write("net.onnx", "1000")
    scripted.write("requirements.txt", f"{package}==0.3.0").branch()
    run = scripted.write("requirements.txt", f"{package}==0.4.0").check()
    assert run.status == 2 and f"changes {package}==0.3.0 to {package}==0.4.0" in run.case["error"], run
