"""QNN's CSV, alone and with the JSON profile and the model."""

import io
import json

import pytest
from onnx import helper

from perfgate.errors import PerfgateError
from perfgate.normalize.grouping import grouped
from perfgate.run.recorded import read_profiles, read_samples
from perfgate.traces.qnn import calls_in
from perfgate.traces.trace import Trace
from tests.onnx_models import mlp

HEADER = "Msg Timestamp,Message,Time,Unit of Measurement,Timing Source,Event Level,Event Identifier\n"
LOAD = "0,FINALIZE,9000,US,BACKEND,ROOT,QNN (finalize) time\n"


def call(cycles):
    """Ten cycles take a microsecond, and the call 50 more than its nodes."""
    rows = [("BACKEND", sum(cycles.values()), "CYCLES", "Accelerator (execute) time (cycles)")]
    rows += [("NODE", count, "CYCLES", f"{name}:OpId_17 (cycles)") for name, count in cycles.items()]
    rows += [("BACKEND", sum(cycles.values()) // 10, "US", "Accelerator (execute) time")]
    rows += [("EXECUTE", sum(cycles.values()) // 10 + 50, "US", "QNN (execute) time")]
    return "".join(f"0,{message},{time},{unit},BACKEND,ROOT,{name}\n" for message, time, unit, name in rows)


def times(folder, table, by="op"):
    (folder / "qnn.csv").write_text(HEADER + LOAD + table)
    ((_, profile),) = read_profiles(sorted(folder.iterdir()), None)
    profile = grouped(profile, by)
    return profile, {key.op if by == "op" else key[1:4:2]: profile.times(key).mean() for key in profile.groups}


def write_json(folder, calls):
    events = []
    for number in range(calls):
        args = {"op_name": "QNNExecutionProvider_123456789012_1", "provider": "QNNExecutionProvider"}
        events += [
            {"cat": "Node", "tid": 1, "ts": 1000 * number + 5, "dur": 400, "name": "p_kernel_time", "args": args},
            {"cat": "Session", "tid": 1, "ts": 1000 * number, "dur": 410, "name": "model_run"},
        ]
    (folder / "ort.json").write_text(json.dumps(events))


def test_cycles_become_time_and_two_partitions_make_one_run(tmp_path):
    profile, found = times(tmp_path, (call({"/a/Conv_token_1_2": 1000, "a,b": 0}) + call({"/b/Add_3": 2000})) * 3)
    assert found == {"Conv": 100, "a,b": 0, "Add": 200, "QNN overhead": 100} and profile.run_us.tolist() == [400, 400]


@pytest.mark.parametrize("names", [["/mlp/up/MatMul_token_4_2", "/mlp/act/Relu"], ["MatMul0", "Relu1"]])
def test_the_model_gives_shapes_and_a_fused_activation_gives_its_time_to_its_matmul(tmp_path, names):
    (tmp_path / "net.onnx").write_bytes(mlp(64, is_named="/" in names[0]).SerializeToString())
    _, found = times(tmp_path, call(dict(zip(names, (0, 3000), strict=True))) * 2, "shape")
    assert found["MatMul", "float[32,32], float[32,64] -> float[32,64]"] == 300
    assert found["Relu", "float[32,64] -> float[32,64]"] == 0


def test_with_the_json_profile_the_npus_time_counts_once(tmp_path):
    write_json(tmp_path, 3)
    (tmp_path / "qnn_qnn.log").write_bytes(b"\x01binary")
    profile, found = times(tmp_path, call({"/a/Conv": 3000}) * 3)
    assert found == {"Conv": 300, "QNN overhead": 100} and not any("opaque" in gap for gap in profile.gaps())


def test_a_json_profile_of_other_runs_is_refused(tmp_path):
    write_json(tmp_path, 2)
    with pytest.raises(PerfgateError, match="has 3 calls, and the JSON profile beside it 2"):
        times(tmp_path, call({"/a/Conv": 3000}) * 3)


def test_only_the_last_session_of_an_appended_file_counts(tmp_path):
    profile, found = times(tmp_path, call({"/a/Conv": 1000}) * 9 + LOAD + call({"/a/Conv": 5000}) * 2)
    assert found["Conv"] == 500 and "last session" in profile.warnings[0]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("1000,CYCLES", "many,CYCLES", "line 2 is damaged"),
        ("Accelerator", "Other", "lacks its two rows"),
        ("QNN (execute) time\n$", "QNN (ex", "cut off"),
    ],
)
def test_a_damaged_file_gives_no_verdict(tmp_path, old, new, said):
    (path := tmp_path / "qnn.csv").write_text((HEADER + call({"/a/Conv": 1000}) * 3 + "$").replace(old, new))
    with pytest.raises(PerfgateError, match=said):
        read_samples([path], None, False)


@pytest.mark.parametrize(
    ("name", "runs", "rows", "cycles"),
    [("qnn/qnn-htp-detailed.csv", 3, 21, 361_269_689), ("winml_qnn_optrace.csv", 5, 395, 17_277_741)],
)
def test_the_totals_of_real_files(corpus, name, runs, rows, cycles):
    calls = calls_in(io.BytesIO((corpus / "onnxruntime" / name).read_bytes()), Trace("qnn"))
    nodes = [time for each in calls for _, time, _ in each.nodes]
    assert (len(calls), len(nodes), sum(nodes)) == (runs, rows, cycles)
    ((_, profile),) = read_profiles([corpus / "onnxruntime" / name], None, 0)
    assert (len(profile.run_us), len(profile.log.event)) == (runs, rows + runs)


def test_an_activation_gives_its_time_to_its_matmul_across_a_bias(tmp_path):
    model = mlp(32)
    model.graph.node[1].input[0] = "biased"
    model.graph.node.insert(1, helper.make_node("Add", ["t0", "down"], ["biased"], "/mlp/up/Add"))
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    _, found = times(tmp_path, call({"/mlp/up/MatMul/MatMulAddFusion": 100, "/mlp/act/Relu": 3000}) * 2)
    assert (found["MatMul"], found["Relu"]) == (310, 0)


@pytest.mark.parametrize("separator", [";", "\t", ", "])
def test_a_spreadsheet_may_change_the_separator_and_add_a_column(tmp_path, separator):
    lines = (HEADER + call({"/a/Conv": 1000}) * 2).splitlines()
    (path := tmp_path / "qnn.csv").write_text("".join(f"{line},note\n" for line in lines).replace(",", separator))
    ((_, profile),) = read_profiles([path], None, 0)
    assert profile.run_us.tolist() == [150, 150]
