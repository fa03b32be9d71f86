"""Models that LiteRT's Interpreter runs and its CompiledModel refuses."""

import gc
import os
import random
import sys
import weakref

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from perfgate.kinds.model.sampler import ModelSampler
from perfgate.kinds.standalone import Standalone
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.run.sampler import Subject
from perfgate.run.session import Purpose, Session
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import WorkerError
from perfgate.worker.tasks import thread_ids
from tests import tflite_models as models
from tests.live import run_here
from tests.tflite_models import load, ones_for, record, separate_process, spec_for

BUILTIN = {"xnnpack": False}
GEMM = "Fully Connected (NC, F32) GEMM"
RNN = "UNIDIRECTIONAL_SEQUENCE_RNN"
REFUSED_AT_THE_LOAD_OR_THE_RUN = pytest.mark.parametrize("build", [models.recurrent, models.computed_reshape])


@pytest.fixture(scope="module")
def apart():
    with separate_process() as call:
        yield call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


@pytest.fixture
def trace_of(apart, tmp_path):
    return lambda model, *feeds, **spec: apart(record, spec_for("litert", model, **spec), tmp_path, *feeds)


def shapes(trace):
    return {node.op: node.shape for node in trace.nodes}


def after_runs(spec, arrays=None, runs=2, profile_to=None):
    model = load(spec, profile_to)
    model.feed(arrays or ones_for(model))
    for _ in range(runs):
        model.run()
    return model


def first_output(model):
    interpreter = model.engine.interpreter
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def output_of(spec, arrays=None):
    return first_output(after_runs(spec, arrays))


def api_of(spec, profile_to):
    return after_runs(spec, profile_to=profile_to).settings()["API"]


@pytest.mark.parametrize(
    ("build", "api"),
    [
        (models.two_signatures, "CompiledModel"),
        (models.recurrent, "Interpreter"),
        (models.lstm, "Interpreter"),
        (models.nonzero, "Interpreter"),
        (models.computed_reshape, "Interpreter"),
    ],
)
def test_the_settings_name_the_api_that_is_timed(apart, path, build, api):
    spec = spec_for("litert", build(path))
    assert apart(api_of, spec, None) == apart(api_of, spec, path.with_name("profile")) == api


def test_a_model_with_variable_tensors_has_op_times(trace_of, path):
    trace = trace_of(models.recurrent(path))
    assert shapes(trace)[RNN].endswith("float[1,32] -> float[1,16,32]")
    assert (GEMM in shapes(trace), len(trace.runs), trace.warnings) == (True, 3, [])


def test_a_fused_lstm_has_op_times(trace_of, path):
    assert list(shapes(trace_of(models.lstm(path)))) == ["UNIDIRECTIONAL_SEQUENCE_LSTM"]


def test_the_signature_and_the_kernels_are_those_asked_for(trace_of, path):
    trace = trace_of(models.recurrent(path, signature="step"), signature="step", options=BUILTIN)
    assert [(node.op, node.name) for node in trace.nodes] == [
        (RNN, "subgraph 1, op 0"),
        ("FULLY_CONNECTED", "subgraph 1, op 1"),
    ]


def nodes_that_ran(spec):
    return [node["op_name"] for node in after_runs(spec).engine.interpreter._get_ops_details()]


@pytest.mark.parametrize("xnnpack", [True, False])
def test_the_interpreter_delegates_only_when_asked(apart, path, xnnpack):
    spec = spec_for("litert", models.recurrent(path), options={"xnnpack": xnnpack})
    assert ("DELEGATE" in apart(nodes_that_ran, spec)) == xnnpack


def state_of_the_second_signature(spec):
    interpreter = after_runs(spec).engine.interpreter
    (state,) = (each for each in interpreter.get_tensor_details(1) if each["name"] == "state")
    return interpreter.get_tensor(state["index"], 1)


def test_the_interpreter_runs_the_signature_asked_for(apart, path):
    spec = spec_for("litert", models.recurrent(path, signature="step"), signature="step")
    assert apart(state_of_the_second_signature, spec).all()


@pytest.mark.parametrize("rows", [1, 5])
def test_a_computed_reshape_follows_its_input(apart, trace_of, path, rows):
    arrays = {"x": np.arange(rows * 16, dtype=np.float32).reshape(rows, 16)}
    output = apart(output_of, spec_for("litert", models.computed_reshape(path)), arrays)
    assert output.tolist() == arrays["x"].reshape(rows, 4, 4).tolist()
    trace = trace_of(path, arrays)
    assert shapes(trace)["RESHAPE"].endswith(f"-> float[{rows},4,4]")
    assert (GEMM in shapes(trace), "RANK" in shapes(trace), len(trace.runs)) == (True, False, 3)


def test_a_shape_that_depends_on_values_is_the_one_that_ran(trace_of, path):
    trace = trace_of(models.nonzero(path), {"x": np.float32([1, 0, 0, 1, 0, 0, 0, 1])})
    assert shapes(trace) == {"WHERE": "float[8] -> int64[3,1]"}


def move_the_weights_to_the_end(path):
    """As the converter does for large models."""
    model, after = schema.ModelT.InitFromPackedBuf(path.read_bytes()), 2**14
    weights = b""
    for buffer in model.buffers[1:]:
        data = buffer.data.tobytes()
        buffer.data, buffer.offset, buffer.size = None, after + len(weights), len(data)
        weights += data + bytes(-len(data) % 16)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output().ljust(after, b"\0") + weights)
    return path


def test_weights_after_the_flatbuffer_are_found_by_the_profiled_copy(trace_of, path):
    trace = trace_of(move_the_weights_to_the_end(models.computed_reshape(path)))
    assert (GEMM in shapes(trace), trace.warnings) == (True, [])


def test_string_inputs_give_latency_and_say_why_that_is_all(apart, trace_of, path):
    arrays = {"text": np.array(["süd", "east", "northwest"])}
    output = apart(output_of, spec_for("litert", models.words(path)), arrays)
    assert output.tolist() == ["süd".encode(), b"northwest"]
    trace = trace_of(path, arrays)
    assert (len(trace.runs), len(trace.events)) == (3, 0)
    assert "no op times" in trace.warnings[0] and "string inputs" in trace.warnings[0]


def record_with_the_marks_in_sight(spec, folder):
    from contextlib import nullcontext

    from perfgate.worker.lite.litert import stand_in

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stand_in, "_marks_hidden", nullcontext)
        return record(spec, folder)


def test_a_refused_copy_leaves_latency_and_the_reason_from_the_log(apart, path):
    trace = apart(record_with_the_marks_in_sight, spec_for("litert", models.recurrent(path)), path.parent)
    assert (len(trace.runs), len(trace.events)) == (3, 0)
    assert "Variable tensors not yet supported" in trace.warnings[0]


def test_a_model_that_no_engine_loads_is_refused_in_the_runtimes_words(trace_of, path):
    with pytest.raises(WorkerError, match=r"cannot load .*unresolved custom op: Mystery") as raised:
        trace_of(models.recurrent(path, ["Mystery"]))
    assert "whole" not in str(raised.value)


def outputs_after_each_feed(spec):
    model, outputs = load(spec), []
    for runs in (1, 2, 1):
        model.feed({"x": np.full((1, 16, 32), 0.1, np.float32)})
        for _ in range(runs):
            model.run()
        outputs.append(first_output(model).tolist())
    return outputs


def test_state_is_carried_between_runs_and_cleared_by_a_feed(apart, path):
    fresh, carried, fed_again = apart(outputs_after_each_feed, spec_for("litert", models.recurrent(path)))
    assert fresh == fed_again != carried


def api_after_bad_inputs(spec):
    model = load(spec)
    model.feed({"ids": np.int32([1, 99])})
    with pytest.raises(WorkerError, match="on these inputs: gather index out of bounds"):
        model.run()
    model.feed({"ids": np.int32([1, 2])})
    model.run()
    return model.settings()["API"]


def test_bad_inputs_do_not_move_a_model_to_the_interpreter(apart, path):
    assert apart(api_after_bad_inputs, spec_for("litert", models.lookup(path))) == "CompiledModel"


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores to pin")
@REFUSED_AT_THE_LOAD_OR_THE_RUN
def test_the_threads_asked_for_keep_their_own_cores(path, build):
    cores = sorted(os.sched_getaffinity(0))[:2]
    with Scratch() as scratch:
        named = Standalone(str(build(path)), {"threads": 3}, RunOptions(), scratch)
        subject = Subject("net", {Role.HEAD: named.side(Role.HEAD, named.config.cases[0])})
        with Session(subject.sides, Purpose(), random.Random(0), scratch) as session:
            session.pair.pin(cores)
            session.enter(ModelSampler(RunOptions(), scratch).cases(session, subject))
            session.pair.run_untimed(2)
            threads = thread_ids(session.pair.workers[Role.HEAD].family.process.pid)
            assert sorted(map(sorted, map(os.sched_getaffinity, threads))) == [cores[:1], cores[1:], cores[1:]]


def engines_left_alive(spec, profile_to):
    gc.disable()
    model = load(spec, profile_to)
    engines = [weakref.ref(model.engine)]
    model.feed(ones_for(model))
    model.run()
    engines.append(weakref.ref(model.engine))
    del model
    return [repr(engine()) for engine in engines if engine()]


@REFUSED_AT_THE_LOAD_OR_THE_RUN
@pytest.mark.parametrize("profiled", [False, True])
def test_engines_are_released_without_the_garbage_collector(apart, path, build, profiled):
    assert apart(engines_left_alive, spec_for("litert", build(path)), profiled and path.with_name("profile")) == []


def test_a_slowdown_planted_beside_variable_tensors_fails_and_is_blamed(tmp_path):
    models.recurrent(tmp_path / "base.tflite")
    models.recurrent(tmp_path / "head.tflite", ["LOG_SOFTMAX"] * 60)
    run = run_here("compare", "base.tflite", "head.tflite", cwd=tmp_path)
    assert (run.status, "LOG_SOFTMAX" in run.out) == (1, True), run


def test_a_move_to_the_interpreter_shows_as_a_change(live):
    live.config("benchmarks:\n  net:\n    model: net.tflite\n")
    model = models.ModelBuilder()
    graph = model.subgraph()
    graph.outputs(graph.op("TANH", [graph.input("x", [1, 16, 32])]))
    model.save(live.root / "net.tflite")
    live.branch()
    models.recurrent(live.root / "net.tflite", ["LOG_SOFTMAX"] * 60)
    (case,) = live.gate().cases
    assert "API: CompiledModel → Interpreter" in [change.message for change in case.exact_changes], case.error


def test_two_inputs_of_one_name_are_both_fed(tmp_path):
    model = models.ModelBuilder()
    graph = model.subgraph()
    graph.outputs(graph.op("MAXIMUM", [graph.input("x", [1, 8]), graph.input("x", [1, 8])]))
    run = run_here("show", model.save(tmp_path / "net.tflite"), cwd=tmp_path)
    assert run.status == 0 and "input_1 float32[1,8]" in run.out
