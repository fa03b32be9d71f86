"""Profiles of ONNX Runtime's WebGPU provider."""

import json

import pytest

from perfgate.normalize.reduce import normalize
from perfgate.traces.formats import load_trace
from tests.live import run_here


@pytest.mark.parametrize(("name", "total_us"), [("lavapipe", 77_288), ("lavapipe-unnamed-nodes", 6_419_249)])
def test_every_shader_has_its_nodes_op_and_shape(corpus, name, total_us):
    profile = normalize(load_trace(corpus / f"onnxruntime/webgpu/webgpu-1.27-{name}.json"), 0)
    keys = [key for key in profile.groups if key.kind == "api"]
    assert (profile.runs, profile.calls(*keys), profile.times(*keys).sum()) == (5, 5, total_us)
    assert {key.op for key in keys} == {"MatMul", "Softmax", "Tanh"} and all("[64,64]" in key.shape for key in keys)


def test_the_widened_matmuls_are_the_culprit(corpus, tmp_path):
    run = run_here("compare", "base*", "head*", "--json", tmp_path / "r.json", cwd=corpus / "onnxruntime/webgpu/pair")
    culprit = json.loads((tmp_path / "r.json").read_text())["cases"][0]["culprit"]
    assert run.status == 1 and culprit["op"] == "MatMul" and "1024" in culprit["shape"], run


def test_shaders_that_outnumber_their_unnamed_nodes_keep_the_op_and_claim_no_shape(tmp_path):
    def event(category, name, ts, **args):
        return {"cat": category, "tid": 1, "ts": ts, "dur": 10, "name": name, "args": args}

    facts = {"op_name": "Conv", "provider": "WebGpuExecutionProvider"}
    events = [
        event("Node", f"Conv_{n}_kernel_time", 20 * n, input_type_shape=[{"float": [n]}], **facts) for n in (1, 2)
    ]
    events += [event("Session", "model_run", 15) | {"dur": 100}]
    events += [event("Api", f"&Conv&{shader}", n) for n, shader in enumerate(("Transpose", "Conv", "Conv"))]
    (tmp_path / "t.json").write_text(json.dumps(events))
    groups = normalize(load_trace(tmp_path / "t.json")).groups
    assert [(key.op, key.shape, each.calls) for key, each in groups.items() if key.kind == "api"] == [("Conv", "", 3)]
