"""The LiteRT runtime. Tests that take `runtime` hold for TFLite too, which shares the code under them."""

import ctypes
import gc
import weakref
from collections import Counter

import numpy as np
import psutil
import pytest

from perfgate.normalize.reduce import normalize
from perfgate.worker.contract import WorkerError
from tests import tflite_models as models
from tests.tflite_models import load, ones_for, record, separate_process, spec_for

BUILTIN = {"xnnpack": False}
GEMM = "Fully Connected (NC, F32) GEMM"


@pytest.fixture(scope="module", params=["litert", "tflite"])
def runtime(request):
    return request.param


@pytest.fixture(scope="module")
def apart(runtime):
    with separate_process() as call:
        yield call


@pytest.fixture(scope="module")
def in_litert():
    with separate_process() as call:
        yield call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


@pytest.fixture
def trace_of(runtime, apart, tmp_path):
    return lambda model, *feeds, **spec: apart(record, spec_for(runtime, model, **spec), tmp_path, *feeds)


def calls(trace):
    return {(key.op, key.provider): group.calls for key, group in normalize(trace, 0, "op").groups.items()}


def shapes(trace):
    return {(node.op, node.shape) for node in trace.nodes}


def parents(trace):
    """Each op with the ops whose intervals hold it."""
    nodes, events = list(trace.nodes), trace.events
    spans = [
        (nodes[number].op, start, start + duration)
        for number, start, duration in zip(trace.event_node, events.start_ns, events.duration_ns, strict=True)
    ]
    return {
        (inner[0], outer[0])
        for inner in spans
        for outer in spans
        if inner is not outer and outer[1] <= inner[1] and inner[2] <= outer[2]
    }


def test_builtin_ops_have_their_place_shapes_and_types(trace_of, runtime, path):
    trace = trace_of(models.dense_stack(path, 1, "TANH", rows=2, width=8), options=BUILTIN)
    assert [node[:5] for node in trace.nodes] == [
        ("op", "FULLY_CONNECTED", "builtin", "float[2,8], float[8,8] -> float[2,8]", "subgraph 0, op 0"),
        ("op", "TANH", "builtin", "float[2,8] -> float[2,8]", "subgraph 0, op 1"),
    ]
    assert (trace.source, len(trace.runs), len(trace.events), trace.warnings) == (runtime, 3, 6, [])


def test_xnnpack_is_the_default_and_its_kernels_have_partitions_but_no_shapes(trace_of, path):
    trace = trace_of(models.dense_stack(path, 2, "L2_NORMALIZATION"))
    assert calls(trace)[GEMM, "xnnpack"] == calls(trace)["L2_NORMALIZATION", "builtin"] == 2
    assert [(node.name.split(", ")[1], node.shape) for node in trace.nodes if node.op == GEMM] == [
        ("partition 0", ""),
        ("partition 1", ""),
    ]
    assert (parents(trace), trace.warnings) == (set(), [])


def test_a_model_that_xnnpack_leaves_alone_is_profiled_with_a_warning(trace_of, path):
    trace = trace_of(models.single_op(path, "L2_NORMALIZATION"))
    assert calls(trace) == {("L2_NORMALIZATION", "builtin"): 1}
    assert "took none of this model's ops" in trace.warnings[0]


def test_several_threads_give_the_same_ops(trace_of, path):
    model = models.dense_stack(path, 2, "L2_NORMALIZATION")
    assert calls(trace_of(model, threads=2)) == calls(trace_of(model, threads=0)) == calls(trace_of(model))


def threads_started(spec):
    before = psutil.Process().num_threads()
    model = load(spec)
    model.feed(ones_for(model))
    model.run()
    return psutil.Process().num_threads() - before


@pytest.mark.parametrize("threads", [1, 3])
def test_xnnpack_starts_the_threads_asked_for(runtime, apart, path, threads):
    spec = spec_for(runtime, models.dense_stack(path, 1), threads=threads)
    assert apart(threads_started, spec) == threads - 1


def inputs_of(spec):
    return load(spec).inputs()


def test_an_open_dimension_is_none_with_the_models_own_size_beside_it(runtime, apart, path):
    assert apart(inputs_of, spec_for(runtime, models.dense_stack(path, 1))) == [
        {"name": "x", "dtype": "float32", "shape": [None, 256], "stored_shape": [64, 256]}
    ]


def test_an_input_without_a_name_is_named_by_its_position(trace_of, path):
    model = models.single_op(path, "TANH", input_name="")
    assert len(trace_of(model, {"input_0": np.ones((1, 8), np.float32)}).runs) == 3


def test_shapes_follow_each_resize(trace_of, path):
    feeds = [{"x": np.ones((rows, 8), np.float32)} for rows in (5, 300)]
    trace = trace_of(models.dense_stack(path, 1, width=8), *feeds, options=BUILTIN)
    assert {key.shape: group.calls for key, group in normalize(trace, 0).groups.items()} == {
        "float[5,8], float[8,8] -> float[5,8]": 0.5,
        "float[300,8], float[8,8] -> float[300,8]": 0.5,
    }


def test_a_quantized_model_shows_its_integer_types(trace_of, path):
    model = models.quantized_dense(path)
    assert shapes(trace_of(model, options=BUILTIN)) == {("FULLY_CONNECTED", "int8[1,8], int8[4,8] -> int8[1,4]")}
    assert any("QS8" in op for op, _ in calls(trace_of(model)))


@pytest.mark.parametrize(
    ("signature", "op", "place"), [(None, "TANH", "subgraph 0, op 0"), ("decode", "SUB", "subgraph 1, op 0")]
)
def test_the_signature_chooses_what_runs(trace_of, path, signature, op, place):
    trace = trace_of(models.two_signatures(path), signature=signature, options=BUILTIN)
    assert [(node.op, node.name) for node in trace.nodes] == [(op, place)]


@pytest.mark.parametrize("xnnpack", [True, False])
def test_a_loop_holds_the_ops_of_every_iteration_and_no_others(trace_of, path, xnnpack):
    trace = trace_of(models.loop(path, 4), options={"xnnpack": xnnpack})
    body = ["TanH (NC)", "Sigmoid (NC)"] if xnnpack else ["TANH", "LOGISTIC"]
    inside = {"LESS": 5, "ADD": 4, "L2_NORMALIZATION": 4, **dict.fromkeys(body, 4)}
    outside = {"WHILE": 1, "Abs (NC)" if xnnpack else "ABS": 1}
    assert {op: count for (op, _), count in calls(trace).items()} == inside | outside
    assert parents(trace) == {(op, "WHILE") for op in inside}
    assert len(list(trace.nodes)) == len(inside | outside)
    profile = normalize(trace, 0)
    assert (profile.times(*profile.groups) <= profile.run_us).all()
    assert "WHILE's own time" in trace.warnings[0]


@pytest.mark.parametrize(("flag", "op"), [(True, "TanH (NC)"), (False, "L2_NORMALIZATION")])
def test_a_branch_holds_the_side_that_was_taken(trace_of, path, flag, op):
    trace = trace_of(models.branch(path), {"flag": np.array([flag]), "x": np.ones((1, 8), np.float32)})
    assert parents(trace) == {(op, "IF")}


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("mlperf_tiny_resnet8_f32.tflite", {"subgraph 0": 16}),
        ("generated/cnn.tflite", {"subgraph 0": 8}),
        ("generated/split.tflite", {"subgraph 0": 9}),
        ("generated/loop.tflite", {"subgraph 0": 1, "subgraph 1": 1, "subgraph 2": 2}),
    ],
)
def test_every_op_of_a_corpus_model_is_seen_with_its_shapes(trace_of, corpus, name, ops):
    trace = trace_of(corpus / "tflite" / name, options=BUILTIN)
    assert Counter(node.name.split(",")[0] for node in trace.nodes) == ops
    assert all(" -> " in node.shape for node in trace.nodes if node.name.startswith("subgraph 0"))
    assert "xnnpack" in {node.provider for node in trace_of(corpus / "tflite" / name).nodes}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"options": {"xnn": True}}, "has no option 'xnn'. Choose from: xnnpack"),
        ({"signature": "decoder"}, "has no signature 'decoder'. Choose from: encode, decode"),
    ],
)
def test_a_wrong_request_lists_what_is_known(trace_of, path, spec, message):
    with pytest.raises(WorkerError, match=message):
        trace_of(models.two_signatures(path), **spec)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones((1, 8), np.int32)}, "is float32 but was given int32"),
        ({"x": np.ones((1, 9), np.float32)}, r"has the shape \[any, 8\] but was given \[1, 9\]"),
        ({"x": np.ones(8, np.float32)}, r"but was given \[8\]"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(trace_of, path, arrays, message):
    with pytest.raises(WorkerError, match=message):
        trace_of(models.dense_stack(path, 1, width=8), arrays)


@pytest.mark.parametrize(("kept", "message"), [(0, "is not a .tflite model"), (200, "that the file is whole")])
def test_a_cut_off_model_is_refused(trace_of, path, kept, message):
    path.write_bytes(models.two_signatures(path).read_bytes()[:kept])
    with pytest.raises(WorkerError, match=message):
        trace_of(path)


def test_an_op_that_the_runtime_lacks_is_named(trace_of, path):
    with pytest.raises(WorkerError, match="unresolved custom op: Mystery"):
        trace_of(models.single_op(path, "Mystery"))


def test_a_run_that_fails_says_why(trace_of, path):
    with pytest.raises(WorkerError, match="gather index out of bounds"):
        trace_of(models.lookup(path), {"ids": np.int32([1, 99])})


def what_a_dropped_model_leaves(spec, profile_to):
    gc.disable()
    model = load(spec, profile_to)
    model.feed(ones_for(model))
    model.run()
    dropped = weakref.ref(model)
    del model
    return dropped(), [area.path for area in psutil.Process().memory_maps() if area.path == spec["model"]]


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="needs the process's memory maps")
@pytest.mark.parametrize("profiled", [False, True])
def test_a_dropped_model_is_released_without_the_garbage_collector(runtime, apart, path, profiled):
    spec = spec_for(runtime, models.dense_stack(path, 1))
    assert apart(what_a_dropped_model_leaves, spec, profiled and path.with_name("profile")) == (None, [])


def output_and_the_interpreters(spec, arrays):
    from ai_edge_litert.interpreter import Interpreter

    from perfgate.worker.lite.litert import api as litert_api

    runner = Interpreter(spec["model"]).get_signature_runner(spec["signature"])
    (expected,) = runner(**arrays).values()
    model = load(spec)
    model.feed(arrays)
    model.run()
    address, for_reading = ctypes.c_void_p(), 0
    litert_api.call("LockTensorBuffer", model.engine.outputs[0], ctypes.byref(address), for_reading)
    return np.frombuffer(ctypes.string_at(address, expected.nbytes), expected.dtype), expected.ravel()


@pytest.mark.parametrize("xnnpack", [True, False])
def test_outputs_match_the_python_interpreters(in_litert, path, xnnpack):
    left = np.arange(24, dtype=np.float32).reshape(4, 6).T  # Not contiguous, and resized to 6 rows.
    arrays = {"left": left, "right": np.float32([1, 10, 100, 1000])}
    spec = spec_for("litert", models.two_signatures(path), signature="decode", options={"xnnpack": xnnpack})
    output, expected = in_litert(output_and_the_interpreters, spec, arrays)
    assert output.tolist() == expected.tolist() == (left - arrays["right"]).ravel().tolist()


def test_ops_inside_a_resized_loop_have_their_live_shapes(in_litert, path):
    arrays = {"x": np.ones((3, 64), np.float32)}
    trace = in_litert(record, spec_for("litert", models.loop(path, 2)), path.parent, arrays)
    assert ("L2_NORMALIZATION", "float[3,64] -> float[3,64]") in shapes(trace)


def test_a_run_that_overflows_the_event_buffer_is_an_error(in_litert, path):
    spec = spec_for("litert", models.loop(path, 1100, ["NEG"] * 500), options=BUILTIN)
    with pytest.raises(WorkerError, match="buffer of 524,288 profile events"):
        in_litert(record, spec, path.parent, {"x": np.ones((1, 64), np.float32)})


def record_with_the_cpu_options_ignored(spec, folder):
    from perfgate.worker.lite.litert import compiled

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "CPU_OPTION_NAMES", (b"renamed_again",))
        record(spec, folder)


def test_xnnpack_running_against_orders_is_an_error(in_litert, path):
    spec = spec_for("litert", models.dense_stack(path, 1), options=BUILTIN)
    with pytest.raises(WorkerError, match="`xnnpack: false` was asked for, but XNNPACK ran"):
        in_litert(record_with_the_cpu_options_ignored, spec, path.parent)


def struct_sizes_on(platform):
    import ai_edge_litert  # noqa: F401 (it must load for the real system)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.platform", platform)
        from perfgate.worker.lite.litert.api import Layout, TensorType
    return ctypes.sizeof(Layout), Layout.dimensions.offset, ctypes.sizeof(TensorType)


def test_a_layout_has_the_same_size_on_windows_as_elsewhere():
    with separate_process() as call:
        assert call(struct_sizes_on, "win32") == (68, 4, 72)


def version_when_the_wheel_says(number):
    import ai_edge_litert

    ai_edge_litert.__version__ = number
    from perfgate.worker.lite.litert.model import Model

    return Model.version({})


def test_the_version_names_the_wheel():
    with separate_process() as call:
        assert call(version_when_the_wheel_says, "2.10.0") == "ai-edge-litert 2.10.0"


def test_an_old_wheel_is_refused_by_name():
    with separate_process() as call, pytest.raises(WorkerError, match=r"ai-edge-litert 2\.1\.6 is too old"):
        call(version_when_the_wheel_says, "2.1.6")
