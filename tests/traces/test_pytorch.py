import gzip
import json
import os
import subprocess
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfgate.errors import PerfgateError
from perfgate.normalize.reduce import normalize
from perfgate.traces.formats import load_trace
from perfgate.traces.trace import Node
from tests.live import run_here


def event(cat, name, ts, dur, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 7, "tid": tid, "ts": ts, "dur": dur, "args": args}


def op(name, ts, dur, tid=1, **args):
    return event("cpu_op", name, ts, dur, tid, **args)


def step(number, ts, dur):
    return event("user_annotation", f"ProfilerStep#{number}", ts, dur)


def launch(name, ts, correlation, tid=1, call="cuda_runtime", cat="kernel", delay=500):
    return [
        event(call, "cudaLaunchKernel", ts, 2, tid, correlation=correlation),
        event(cat, name, ts + delay, 30, "stream 7", correlation=correlation),
    ]


def inputs(dims, types):
    return {"Input Dims": dims, "Input type": types}


def document(*events, **metadata):
    return json.dumps({"schemaVersion": 1, **metadata, "traceEvents": events}, indent=1).encode()


def totals(trace, kind="op", warmup=0):
    groups = normalize(trace, warmup, "op").groups
    return {key.op: group.times_us.sum() for key, group in groups.items() if key.kind == kind}


SAMPLE = document(
    step(3, 1000, 100),
    op("aten::linear", 1010, 50),
    op("aten::addmm", 1020, 30, **inputs([[4], [1, 8], []], ["float", "float", "Scalar"])),
    *launch("sgemm", 1025, 1),
    step(4, 1110, 90),
    op("aten::relu", 1120, 8),
    step(5, 1210, 3),
)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("pytorch") / "trace.json"

    def load(data):
        path.write_bytes(data)
        return load_trace(path)

    return load


def test_steps_become_runs_and_ops_get_their_self_time(load):
    trace = load(SAMPLE)
    assert (trace.source, trace.warnings, trace.defects) == ("pytorch", [], [])
    assert normalize(trace, 0).run_us.tolist() == [100, 90]
    assert totals(trace) == {"aten::linear": 20, "aten::addmm": 30, "aten::relu": 8}


@pytest.mark.parametrize(
    "save",
    [
        gzip.compress,
        lambda data: data.decode().encode("utf-16"),
        lambda data: data.decode().replace("\n", "\r\n").encode("utf-8-sig"),
        lambda data: json.dumps(json.loads(data), sort_keys=True).encode(),
        lambda data: json.dumps(json.loads(data)["traceEvents"][::-1]).encode(),
        lambda data: data.replace(b'"ts": 1020', b'"ts": "1020.000"'),
        lambda data: data.replace(b'"pid": 7', b'"pid": 7.0', 2).replace(b'ation": 1', b'ation": "1"', 1),
    ],
)
def test_a_trace_saved_another_way_reads_the_same(load, save):
    for kind in ("op", "kernel"):
        assert totals(load(save(SAMPLE)), kind) == totals(load(SAMPLE), kind)


def test_times_since_1970_keep_every_nanosecond(load):
    trace = load(document(op("aten::add", "TS", 1.001)).replace(b'"TS"', b"1712345678901234.567"))
    assert (trace.events.start_ns[0], trace.events.duration_ns[0]) == (1712345678901234567, 1001)


def test_a_trace_without_steps_is_one_run_and_says_how_to_get_more(load):
    trace = load(document(op("aten::mm", 10, 20), *launch("sgemm", 15, 1)))
    assert normalize(trace).run_us.tolist() == [535]
    assert "schedule" in trace.warnings[0]


def test_the_device_copy_of_a_step_is_no_run(load):
    copy = event("gpu_user_annotation", "ProfilerStep#1", 5, 200, tid=9)
    assert normalize(load(document(step(1, 0, 100), copy, op("aten::mm", 10, 5))), 0).run_us.tolist() == [100]


def test_ops_on_the_backward_thread_belong_to_the_step_but_do_not_nest_in_the_main_thread(load):
    trace = load(document(step(1, 0, 100), op("aten::mm", 10, 50), op("MmBackward0", 20, 10, tid=2)))
    assert totals(trace) == {"aten::mm": 50, "MmBackward0": 10}


def test_a_little_work_after_the_loop_is_neither_a_run_nor_part_of_one(load):
    body = [op("aten::mm", ts, 1) for ts in range(0, 100, 4)]
    after = [step(2, 110, 50), op("aten::item", 120, 20), *launch("reduce", 125, 1)]
    trace = load(document(step(1, 0, 100), *body, *after))
    assert (totals(trace, warmup=None), totals(trace, "kernel")) == ({"aten::mm": 25}, {})
    assert trace.warnings == ["Left out 2 of 27 events, which are in no full step."]


def test_a_step_takes_in_ops_just_before_it_but_not_earlier_setup(load):
    ops = [op("aten::randn", 100, 50), op("aten::zeros", 990, 4), op("aten::mm", 1100, 70)]
    trace = load(document(step(1, 1000, 1000), *ops))
    assert totals(trace) == {"aten::zeros": 4, "aten::mm": 70}
    assert normalize(trace).run_us.tolist() == [1010]
    assert "lengthened by 10.0 µs" in trace.warnings[0]
    assert "Left out 1 of 3" in trace.warnings[1]


def test_annotations_python_frames_and_runtime_calls_are_not_ops(load):
    others = [event(cat, "other", 12, 5) for cat in ("user_annotation", "python_function", "cuda_runtime")]
    old_range = event("Operator", "Optimizer.step#SGD.step", 0, 50)
    assert totals(load(document(op("aten::mm", 10, 20), old_range, *others))) == {"aten::mm": 20}


def test_a_kernel_takes_the_op_shape_and_step_of_its_launch(load):
    trace = load(SAMPLE)
    assert Node("kernel", "aten::addmm", "gpu", "float[4], float[1,8]", "sgemm") in trace.nodes
    assert (totals(trace, "kernel"), totals(trace, "kernel", warmup=1)) == ({"aten::addmm": 30}, {})


def test_kernels_join_driver_calls_on_their_own_thread_whatever_their_external_id(load):
    call, kernel = launch("triton_", 30, 5, tid=2, call="cuda_driver")
    kernel["args"]["External id"] = 5
    ops = [op("aten::other", 28, 10, **{"External id": 5}), op("outer", 0, 90, 2), op("over", 5, 10, 2)]
    assert totals(load(document(*ops, call, kernel)), "kernel") == {"outer": 30}


def test_kernels_without_an_op_or_a_launch_go_by_their_own_name(load):
    unlaunched = event("kernel", "lost", 40, 7, "stream 7")
    ops = [op("aten::mm", 0, 10), event("cuda_runtime", "cudaMalloc", 2, 2)]
    trace = load(document(*ops, *launch("replayed", 20, 1), unlaunched))
    assert totals(trace, "kernel") == {"replayed": 30, "lost": 7}


def test_copies_and_fills_are_kept_apart_from_kernels(load):
    work = launch("Memcpy HtoD", 2, 1, cat="gpu_memcpy") + launch("Memset", 6, 2, cat="gpu_memset")
    trace = load(document(op("aten::copy_", 0, 10), *work))
    assert (totals(trace, "api"), totals(trace, "kernel")) == ({"aten::copy_": 60}, {})


@pytest.mark.parametrize(
    ("args", "shape"),
    [
        (inputs([[1, 3], [], [], [], [6]], ["float", "", "Scalar", "ScalarList", "bool"]), "float[1,3], bool[6]"),
        (inputs([[], [0]], ["double", "int"]), "double[], int32[0]"),
        (inputs([[[5, 8], []], []], ["TensorList", "Scalar"]), "tensor[5,8], tensor[]"),
        (inputs([[], []], ["TensorList", "Scalar"]), ""),
        ({"Input dims": [[2, 2], []]}, "tensor[2,2]"),
        ({}, ""),
    ],
)
def test_a_shape_lists_the_tensor_inputs(load, args, shape):
    assert [node.shape for node in load(document(op("aten::any", 0, 1, **args))).nodes] == [shape]


@pytest.mark.parametrize(
    ("dtype", "spellings"),
    [
        ("int64", ["long int", "long", "long long", "__int64"]),
        ("uint16", ["short unsigned int", "unsigned short"]),
        ("int8", ["signed char"]),
        ("uint8", ["unsigned char"]),
        ("float16", ["c10::Half", "struct c10::Half"]),
        ("bfloat16", ["c10::BFloat16"]),
        ("float8_e4m3fn", ["c10::Float8_e4m3fn"]),
        ("complex_float", ["c10::complex<float>"]),
    ],
)
def test_a_dtype_has_one_name_on_every_platform(load, dtype, spellings):
    trace = load(document(*(op("aten::any", 0, 1, **inputs([[2]], [each])) for each in spellings)))
    assert [node.shape for node in trace.nodes] == [f"{dtype}[2]"]


@pytest.mark.parametrize(
    ("name", "stable"),
    [
        ("Torch-Compiled Region: 0/1", "Torch-Compiled Region"),
        ("## Call CompiledFxGraph fq3xk7a2 ##", "Call CompiledFxGraph"),
        ("triton_poi_fused_add_relu_12", "triton_poi_fused_add_relu"),
        ("graph_1_cpp_fused_mul_0", "cpp_fused_mul"),
        ("AddmmBackward0", "AddmmBackward0"),
        ("aten::atleast_2d", "aten::atleast_2d"),
    ],
)
def test_counters_stay_in_the_label_and_out_of_the_op(load, name, stable):
    assert list(load(document(op(name, 0, 1))).nodes) == [Node("op", stable, "cpu", "", name)]


def test_the_bare_array_from_before_kineto_gives_its_cpu_ops(load):
    events = [
        {"name": name, "ph": "X", "ts": ts, "dur": dur, "tid": 1, "pid": f"{device} functions", "args": {}}
        for name, ts, dur, device in [("linear", 1.5, 9, "CPU"), ("mm", 2, 4, "CPU"), ("mm", 3, 50, "CUDA")]
    ]
    assert totals(load(json.dumps(events).encode())) == {"linear": 5, "mm": 4}


def test_metadata_about_the_user_stays_out_of_the_trace(load):
    trace = load(document(op("aten::mm", 0, 1), traceName="/home/alice/t.json", host_name="alice-pc"))
    assert "alice" not in repr(trace)


@pytest.mark.parametrize("flaw", [b'"Process Group Description": , "rank": 0', b'"occupancy": N/A', b'"load": NaN'])
def test_the_two_known_json_flaws_are_repaired_with_a_warning(load, flaw):
    trace = load(SAMPLE.replace(b'"args": {}', b'"args": {%s}' % flaw))
    assert totals(trace) == totals(load(SAMPLE))
    assert "not valid JSON" in trace.warnings[0]


@pytest.mark.parametrize(("written", "read"), [(b"re\nl\x01u", "re l u"), (b"re\xfflu", "re\ufffdlu")])
def test_control_characters_and_bad_utf8_in_names_are_tolerated(load, written, read):
    assert totals(load(SAMPLE.replace(b"aten::relu", written)))[read] == 8


@pytest.mark.parametrize("name", ['say "hi"', '"a", "b"', r"C:\Users\new\utils.py(3): run", "C:\\models\\"])
@pytest.mark.parametrize("sample", [SAMPLE, json.dumps(json.loads(SAMPLE)).encode()], ids=["indented", "one line"])
def test_unescaped_names_are_mended_with_a_warning(load, sample, name):
    trace = load(sample.replace(b"aten::relu", name.encode()).replace(b"aten::linear", rb"well \"escaped\""))
    assert totals(trace) == {'well "escaped"': 20, "aten::addmm": 30, name: 8}
    assert ["not escaped" in warning for warning in trace.warnings] == [True]


def test_a_windows_path_outside_a_name_is_mended(load):
    assert totals(load(document(op("aten::mm", 0, 4), traceName="PATH").replace(b"PATH", rb"D:\logs\u.json"))) == {
        "aten::mm": 4
    }


def test_other_invalid_json_fails_with_its_line_and_a_hint(load):
    line = SAMPLE[: SAMPLE.index(b"Scalar")].count(b"\n") + 1
    with pytest.raises(PerfgateError, match=rf"line {line}: .*\(byte \d+\).*with_stack"):
        load(SAMPLE.replace(b"Scalar", b'say "hi"'))


@pytest.mark.parametrize(
    ("odd", "said", "is_defect"),
    [
        (event("python_function", None, 1010, 5), "1 unreadable event,", False),
        ({"ph": "i", "name": "[memory]", "ts": "", "args": None}, "1 unreadable event,", False),
        (None, "1 unreadable event,", False),
        (event("npu_kernel", "gemm", 1030, 5), "1 event of a kind that perfgate does not know (npu_kernel)", False),
        (event("kernel", "gemm", 1030, None), "1 damaged event", True),
        (event("cuda_runtime", "cudaMalloc", 1030, 1.8e19), "1 damaged event", True),
    ],
    ids=["frame", "instant", "null", "unknown device", "kernel", "call"],
)
def test_one_odd_event_that_is_no_op_does_not_lose_the_file(load, odd, said, is_defect):
    trace = load(document(odd, *json.loads(SAMPLE)["traceEvents"]))
    assert totals(trace) == totals(load(SAMPLE))
    assert [said in text for text in trace.warnings + trace.defects] == [True]
    assert bool(trace.defects) == is_defect


LATE = 7_000_000_000


@pytest.mark.parametrize("dur", [0, 12])
def test_events_at_time_zero_are_lost_and_do_not_stretch_the_run(load, dur):
    trace = load(document(op("aten::add", LATE, 10), *[op("aten::mm", 0, dur)] * 2, op("aten::add", LATE + 70, 10)))
    assert (normalize(trace).run_us.tolist(), totals(trace)) == ([80], {"aten::add": 20})
    assert ["2 events without times" in defect for defect in trace.defects] == [True]


def test_a_clock_that_starts_at_zero_loses_nothing(load):
    trace = load(document(op("aten::view", 0, 0), op("aten::mm", 0, 3_000_000), op("aten::add", 3_000_100, 1)))
    assert (trace.defects, len(trace.events)) == ([], 3)


def test_events_without_times_give_no_verdict(tmp_path):
    for name, start in (("base", LATE + 20), ("head", 0)):
        (tmp_path / name).write_bytes(document(step(1, LATE, 99), op("aten::add", LATE, 9), op("aten::mm", start, 0)))
    run = run_here("compare", "base", "head", cwd=tmp_path)
    assert run.status == 2
    assert "1 event without times" in run.err


def test_events_lost_after_the_profiler_started_again_are_a_defect_of_a_python_trace(load):
    first = document(step(0, LATE, 50), op("aten::add", LATE + 10, 9))
    later = document(step(1, LATE + 100, 50), op("aten::add", LATE + 110, 9), op("aten::mm", 0, 0))
    runs = [event("run", "run", start, 50) for start in (0, 100)]
    whole = {"perfgatePythonTrace": 1, "startNs": LATE * 1000, "traceEvents": runs, "sessions": []}
    trace = load(json.dumps({**whole, "pytorch": first.decode(), "laterPytorch": [later.decode()]}).encode())
    assert ["1 event without times" in defect for defect in trace.defects] == [True]


def test_a_file_cut_off_anywhere_says_so(load):
    for length in range(SAMPLE.index(b"["), len(SAMPLE)):
        with pytest.raises(PerfgateError, match="cut off"):
            load(SAMPLE[:length])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"schema": "1.1.1-chakra.0.0.4", "nodes": [{"id": 2}]}', "execution trace"),
        (document(step(1, 0, 5), event("toplevel", "RunTask", 0, 5)), "no PyTorch ops"),
        (document(op("aten::mm", "soon", 1)), r"the op 'aten::mm' is damaged.*\.ts"),
        (b'{"traceEvents": 5}', "not laid out"),
        (document(op("aten::mm", 1e300, 1)), "'aten::mm' has no usable ts or dur"),
        (document(op("aten::mm", 0, 1)).replace(b'"dur"', b'"d"'), "no usable ts or dur"),
        (document(op("aten::mm", 5, 1), op("aten::mm", 1.7e15, 1)), "weeks apart"),
        (document(op("aten::mm", 0, 1, **inputs("2x2", ["float"]))), "shapes are damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(load, data, cause):
    with pytest.raises(PerfgateError, match=cause):
        load(data)


def normalizes_or_is_refused(load, data):
    try:
        trace = load(data)
    except PerfgateError:
        return
    assert normalize(trace).runs >= 1


@given(st.integers(0, len(SAMPLE)), st.integers(0, 40) | st.just(len(SAMPLE)), st.binary(max_size=20))
def test_any_bytes_give_a_trace_or_a_clear_error(load, position, removed, inserted):
    normalizes_or_is_refused(load, inserted)
    normalizes_or_is_refused(load, SAMPLE[:position] + inserted + SAMPLE[position + removed :])


TIMES = st.integers(-10, 2000) | st.integers() | st.floats() | st.sampled_from(["sNaN", "1e999999999"])
VALUES = st.recursive(st.none() | TIMES | st.text(max_size=3), lambda inner: st.lists(inner, max_size=3))
EDITS = (
    st.tuples(st.sampled_from(["ts", "dur", "tid"]), TIMES)
    | st.tuples(st.just("cat"), st.sampled_from(["cpu_op", "kernel", "cuda_runtime", "Memset", "other"]))
    | st.tuples(st.just("args"), st.builds(inputs, VALUES, VALUES))
    | st.tuples(st.sampled_from(["ph", "name", "pid", "args"]), VALUES)
)


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(0, 7), EDITS), max_size=4))
def test_any_change_of_fields_gives_a_trace_or_a_clear_error(load, edits):
    events = json.loads(SAMPLE)["traceEvents"]
    for position, (field, value) in edits:
        events[position][field] = value
    normalizes_or_is_refused(load, document(*events))


@pytest.mark.parametrize(
    ("name", "self_us", "ops", "kernels", "unattributed"),
    [
        ("cpu_resnet18_2024.json", 219_373, 486, 0, 0),
        ("legacy_v100_2021.json", 9_377, 175, 30, 0),
        ("cuda_alexnet_2023.json.gz", 43_334_104, 359, 79, 0),
        ("rocm_mi250_train_2025.json.gz", 8_581.804, 70, 14, 0),
        ("rocm_vllm_graph_2026.json.gz", 397.917, 100, 425, 421),
    ],
)
def test_real_traces_give_their_known_totals(corpus, name, self_us, ops, kernels, unattributed):
    trace = load_trace(corpus / "pytorch" / name)
    calls = Counter()
    for key, group in normalize(trace, 0, "node").groups.items():
        calls[key.kind] += group.calls
        calls["unattributed"] += group.calls * (key.kind == "kernel" and not key.op.startswith("aten::"))
    assert sum(totals(trace).values()) == pytest.approx(self_us, abs=1e-4)
    assert (calls["op"], calls["kernel"], calls["unattributed"]) == (ops, kernels, unattributed)


def test_a_real_stub_step_does_not_push_out_the_real_one(corpus):
    profile = normalize(load_trace(corpus / "pytorch" / "rocm_mi250_train_2025.json.gz"))
    assert (profile.run_us.tolist(), profile.warnings) == ([9288.291], [])


LIVE_RUN = """
import json, sys
import torch
from torch import nn, profiler

model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(7200, 4))
image = torch.randn(2, 3, 32, 32)
with profiler.profile(
    activities=[profiler.ProfilerActivity.CPU],
    schedule=profiler.schedule(wait=1, warmup=1, active=100),
    record_shapes=True,
) as recording:
    for _ in range(7):
        model(image).sum().backward()
        recording.step()
recording.export_chrome_trace(sys.argv[1])
print(json.dumps({row.key: row.self_cpu_time_total for row in recording.key_averages()}))
"""


def test_self_times_match_key_averages_on_a_live_run(tmp_path):
    python = os.environ.get("PERFGATE_TEST_TORCH_PYTHON")
    if not python:
        pytest.skip("PERFGATE_TEST_TORCH_PYTHON does not name an interpreter with torch")
    path = tmp_path / "live.json"
    printed = subprocess.run([python, "-c", LIVE_RUN, path], stdout=subprocess.PIPE, check=True).stdout
    expected = json.loads(printed)
    del expected["ProfilerStep*"]
    trace = load_trace(path)
    assert (len(trace.runs), trace.warnings) == (5, [])
    assert totals(trace) == pytest.approx(expected, abs=0.001)
    assert ("aten::conv2d", "float[2,3,32,32], float[8,3,3,3], float[8]") in {
        (node.op, node.shape) for node in trace.nodes
    }


def test_a_kernel_that_was_launched_before_the_recording_counts_in_no_step(tmp_path):
    def span(category, name, start, length, **args):
        return {"ph": "X", "cat": category, "name": name, "ts": 5e6 + start, "dur": length, "args": args}

    events = [span("kernel", "early", 300, 400, correlation=7)]
    for step in range(2):
        events += [
            span("user_annotation", f"ProfilerStep#{step}", 1000 * step, 900),
            span("cuda_runtime", "cudaLaunchKernel", 1000 * step + 5, 5, correlation=50 + step),
            span("kernel", "gemm", 1000 * step + 700, 200, correlation=50 + step),
        ]
    (tmp_path / "t.json").write_text(json.dumps({"traceEvents": events}))
    profile = normalize(load_trace(tmp_path / "t.json"), 0)
    assert profile.times(*profile.groups).tolist() == [200, 200] and "before the recording" in profile.warnings[0]
