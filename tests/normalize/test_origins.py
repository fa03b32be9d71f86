"""From a profiled node to its module and line."""

import json
import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import perfgate
from perfgate.normalize.source import Source, family_of, folded
from perfgate.traces.origin import Frame, Origin, origin_in_name
from tests.live import run_here
from tests.onnx_models import model_of


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("/blocks.0/attn/qkv/MatMul/MatMulAddFusion", "blocks.0.attn.qkv"),
        ("/layer2/layer2.0/downsample/downsample.0/Conv_output_0_nchwc", "layer2.0.downsample.0"),
        ("/Relu", ""),
        ("StatefulPartitionedCall/model/dense_1/MatMul", "model.dense_1"),
        ("[net/block_1/Relu6;net/block_1/BiasAdd]:3", "net.block_1"),
        ("models.ResNet/torch.nn.Sequential_layer1/models.Block_0/torch.nn.Conv2d_conv1;", "layer1.0.conv1"),
        ("node_matmul/MatMulScaleFusion/", None),
        ("Conv_12", None),
    ],
)
def test_names_give_modules(name, module):
    assert origin_in_name(name).module == module


def test_only_repeated_layers_fold():
    assert family_of("layer1.0.conv1") == family_of("layer2.1.conv1") != family_of("layer1.0.conv2")
    assert folded(["layer1.0.conv1", "layer2.0.conv1"]) == "layer*.0.conv1"


@pytest.mark.parametrize(
    ("path", "text", "place"),
    [
        ("/home/other/repo/pkg/net.py", "y = f(x)", ("pkg/net.py", 3)),
        ("C:\\work\\repo\\pkg\\net.py", "y = f(x)", ("pkg/net.py", 3)),
        ("/app/net.py", "y = f(x)", ("pkg/net.py", 3)),
        ("/env/lib/site-packages/pkg/net.py", "y = f(x)", ("pkg/net.py", 3)),
        ("/env/lib/site-packages/torch/net.py", "y = f(x)", ("main.py", 1)),
        ("/library/pkg/net.py", "another line", ("main.py", 1)),
        ("/repo/pkg/net.py", "another line", ("pkg/net.py", None)),
    ],
)
def test_the_innermost_frame_of_the_repository_counts(path, text, place):
    files = {"pkg/net.py": b"\xef\xbb\xbf# Added since.\r\ndef forward(x):\r\n    y = f(x)\r\n", "main.py": b"net(x)"}
    origin = Origin("", (Frame("/repo/main.py", 1, "net(x)"), Frame(path, 2, text)))
    assert Source(files.get, files.keys).paths_of([origin])[0][0][1:] == place


def test_fused_inserted_and_expanded_nodes_keep_their_own_lines(tmp_path):
    steps = [("Conv", "w"), ("Relu",), ("Conv", "w"), ("Mish",), ("Conv", "w"), ("Relu",)]
    nodes = [
        helper.make_node(op, [f"t{n}", *weights], [f"t{n + 1}"], f"node_{n}", **({"pads": [1] * 4} if weights else {}))
        for n, (op, *weights) in enumerate(steps)
    ]
    for number, node in enumerate(nodes, 1):
        stack = f'File "/exported/net.py", line {number}, in forward\n    step{number}()'
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=stack)
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", f"m{number}", node.name]))
    ends = [[(name, TensorProto.FLOAT, [1, 32, 16, 16])] for name in ("t0", "t6")]
    onnx.save(model_of(nodes, *ends, {"w": np.full((32, 32, 3, 3), 0.01, np.float32)}), tmp_path / "net.onnx")
    (tmp_path / "net.py").write_text("".join(f"step{number}()\n" for number in range(1, 7)))
    rows = json.loads(run_here("show", "net.onnx", "--by", "line", "--json", "-", cwd=tmp_path).out)["ops"]
    assert all((row["file"], row["module"]) == ("net.py", f"m{row['line']}") for row in rows), rows
    assert {1, 3, 4, 5} <= {row["line"] for row in rows}


def test_a_pytorch_trace_with_stacks_gives_modules_and_functions(tmp_path, monkeypatch):
    spans = [
        ("user_annotation", "ProfilerStep#1", 100, 100),
        ("python_function", "nn.Module: Block_0", 101, 90),
        ("python_function", "net.py(2): forward", 102, 80),
        ("python_function", "torch/nn/functional.py(9): relu", 103, 50),
        ("cpu_op", "aten::relu", 104, 40),
    ]
    events = [
        {"ph": "X", "pid": 1, "tid": 1, "cat": cat, "name": name, "ts": ts, "dur": dur} for cat, name, ts, dur in spans
    ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    (tmp_path / "net.py").write_text("class Block:\n    def forward(self, x):\n")
    monkeypatch.chdir(tmp_path)
    (row,) = perfgate.read_trace("trace.json", by="line").ops
    assert (row.module, row.file, row.line, row.total_us) == ("Block.0", "net.py", 2, 40)


SLEEPING = """
import time

def setup():
    def run():
        time.sleep(0.002)
        time.sleep(%s)

    return run
"""


def test_the_slower_line_of_a_python_function_is_named_and_annotated(live):
    live.config("benchmarks: {net: {python: 'bench.py:setup'}}").write("bench.py", SLEEPING % "0.001").branch()
    run = live.write("bench.py", "# Moved down." + SLEEPING % "0.012").check("--github")
    assert "bench.py:7 adds" in run.out and "This change edits that line." in run.out, run
    assert "::error title=perfgate%3A net latency,file=bench.py,line=7::bench.py:7 adds" in run.out


def test_the_line_after_a_quick_operator_that_was_edited_is_not_named(live):
    source = """
        def run():
            out = []
            for x in range(900):
                out %s [x]
                str(x)
        def setup():
            return run
    """
    live.config("benchmarks: {net: {python: 'bench.py:setup'}}").write("bench.py", source % "+=").branch()
    run = live.write("bench.py", source % "= out +").check()
    assert run.status == 1 and (run.case["culprit"] or {}).get("text") in ("out = out + [x]", None), run


EAGER = """
import torch

class Block(torch.nn.Module):
    def forward(self, x):
        x = x.tanh()
        return %s

def setup():
    model, x = torch.nn.Sequential(), torch.rand(400, 400)
    model.add_module("blocks", torch.nn.Sequential(Block(), Block()))
    return lambda: model(x)
"""


@pytest.mark.skipif("PERFGATE_TEST_TORCH_PYTHON" not in os.environ, reason="needs PERFGATE_TEST_TORCH_PYTHON")
def test_eager_pytorch_ops_have_their_module_and_line(tmp_path):
    (tmp_path / "bench.py").write_text(EAGER % "torch.nn.Softmax(-1)(x.repeat(8, 1)).sum(0).repeat(400, 1)")
    python = os.environ["PERFGATE_TEST_TORCH_PYTHON"]
    run = run_here("show", "bench.py:setup", "--by", "line", "--python", python, "--json", "-", cwd=tmp_path)
    first, *others = json.loads(run.out)["ops"]
    assert {row["module"] for row in others} <= {"blocks.*", "blocks.0", "blocks.1", "blocks", "", None}
    assert (first["module"], first["file"], first["line"]) == ("blocks.*", "bench.py", 7), run


@pytest.mark.parametrize(
    ("source", "lines"), [("#\n#\na()\nact()\nb()\nact()", [3, 4, 5, 6]), ("a()\nact()\nb()\nother()", [1, 2, 3, None])]
)
def test_a_repeated_line_moves_with_its_neighbours(source, lines):
    origins = [
        Origin("", (Frame("/old/net.py", n, text),)) for n, text in enumerate(["a()", "act()", "b()", "act()"], 1)
    ]
    assert [path[0].line for path in Source({"net.py": source.encode()}.get).paths_of(origins)] == lines


def test_the_edited_caller_of_a_slow_helper_is_named_and_annotated(live):
    helper = "import time\n\ndef blur(size):\n    time.sleep(size / 1000)\n"
    bench = "import helper\n\ndef warp():\n    helper.blur(1)\n    helper.blur(%d)\n\ndef setup():\n    return warp\n"
    live.config("benchmarks: {net: {python: 'bench.py:setup'}}").write("helper.py", helper)
    run = live.write("bench.py", bench % 0).branch().write("bench.py", bench % 12).check("--github")
    culprit = run.case["culprit"]
    assert (culprit["file"], culprit["line"], culprit["callee"]) == ("helper.py", 4, "time.sleep"), run
    assert culprit["called_from"] == {"file": "bench.py", "line": 5, "text": "helper.blur(12)"}
    assert "file=bench.py,line=5::helper.py:4 adds" in run.out
