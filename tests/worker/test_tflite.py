"""What only the TFLite runtime does. The rest is in test_litert.py, which runs on both."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from perfgate.normalize.reduce import normalize
from perfgate.traces.formats import load_trace
from perfgate.worker.contract import WorkerError
from perfgate.worker.lite.graph import Graph
from perfgate.worker.lite.tflite import model as tflite_model
from perfgate.worker.lite.tflite import telemetry as tflite_telemetry
from perfgate.worker.lite.trace_writer import TraceWriter
from tests import tflite_models as models
from tests.tflite_models import load, ones_for, record, separate_process, spec_for

INTERPRETER, GPU, XNNPACK = 1, 3, 6


@pytest.fixture(scope="module")
def apart():
    with separate_process() as call:
        yield call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def test_the_version_is_the_librarys(apart, path):
    assert apart(tflite_model.Model.version, spec_for("tflite", path)).startswith("TFLite 2.")


def runs_without_litert(spec, folder):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in sys.modules if name.startswith(("ai_edge_litert", "flatbuffers"))]:
            patch.setitem(sys.modules, name, None)
        for name in [name for name in sys.modules if name.startswith("perfgate.worker.")]:
            patch.delitem(sys.modules, name)
        return len(record(spec, folder).runs)


def test_it_needs_no_litert_wheel(path):
    with separate_process() as call:
        assert call(runs_without_litert, spec_for("tflite", models.loop(path, 2)), path.parent) == 3


def output_of(spec, arrays, size):
    model, library = load(spec), ctypes.CDLL(spec["library"])
    model.feed(arrays)
    model.run()
    library.TfLiteInterpreterGetOutputTensor.restype = ctypes.c_void_p
    tensor = ctypes.c_void_p(library.TfLiteInterpreterGetOutputTensor(ctypes.c_void_p(model.interpreter), 0))
    output = (ctypes.c_float * size)()
    assert library.TfLiteTensorCopyToBuffer(tensor, output, ctypes.c_size_t(4 * size)) == 0
    return list(output)


def test_the_output_is_that_of_the_inputs_fed(apart, path):
    x = np.linspace(-2, 2, 8, dtype=np.float32)
    spec = spec_for("tflite", models.single_op(path, "TANH"))
    assert apart(output_of, spec, {"x": x[None]}, 8) == pytest.approx(np.tanh(x), abs=1e-6)


def settings_of(spec, profile_to):
    model = load(spec, profile_to)
    model.feed(ones_for(model))
    model.run()
    return model.settings()


def test_only_the_profiled_model_has_telemetry_and_its_settings_are_the_same_in_any_process(apart, path):
    spec = spec_for("tflite", models.dense_stack(path, 1), threads=2)
    plain, profiled = apart(settings_of, spec, None), apart(settings_of, spec, path.with_name("profile"))
    assert plain == {"kernels": "xnnpack", "threads": "2", "XNNPACK flags": "0x3"}
    assert profiled == {**plain, "telemetry InterpreterBuilder::operator()": "reported by interpreter"}
    with separate_process() as call:
        assert call(settings_of, spec, path.with_name("profile")) == profiled


def test_a_shape_that_depends_on_values_is_the_one_that_ran(apart, path):
    arrays = {"x": np.float32([1, 0, 0, 1, 0, 0, 0, 1])}
    trace = apart(record, spec_for("tflite", models.nonzero(path)), path.parent, arrays)
    assert [node.shape for node in trace.nodes] == ["float[8] -> int64[3,1]"]


@pytest.mark.parametrize(("rows", "shape"), [(16, "float[?,64] -> float[?,64]"), (3, "")])
def test_shapes_that_the_library_hides_are_never_guessed(apart, path, rows, shape):
    arrays = {"x": np.ones((rows, 64), np.float32)}
    trace = apart(record, spec_for("tflite", models.loop(path, 2)), path.parent, arrays)
    assert [node.shape for node in trace.nodes if node.op == "L2_NORMALIZATION"] == [shape]


@pytest.mark.parametrize(
    ("library", "message"),
    [
        (__file__, "cannot load the library"),
        (np.random.mtrand.__file__, "does not export TfLiteVersion, .*SetTelemetryProfiler"),
    ],
    ids=["not a library", "another library"],
)
def test_a_wrong_library_is_refused(library, message):
    with pytest.raises(WorkerError, match=message):
        tflite_model.Model.version({"library": library})


def record_without(symbol, spec, folder, *feeds):
    tflite_model.library.cache_clear()
    library = tflite_model.library(spec["library"])
    exports = library.exports
    library.exports = lambda name: name != symbol and exports(name)
    try:
        return record(spec, folder, *feeds)
    finally:
        tflite_model.library.cache_clear()


@pytest.mark.parametrize(
    ("symbol", "fix"),
    [
        ("XNNPackDelegateCreate", "xnnpack: false"),
        ("InterpreterGetSignatureRunner", "Build TFLite's C library"),
        ("SignatureRunnerResizeInputTensor", "Build TFLite's C library"),
    ],
)
def test_a_missing_function_is_named_only_when_it_is_needed(apart, path, symbol, fix):
    model = models.two_signatures(path)
    plain = spec_for("tflite", model, options={"xnnpack": False})
    assert len(apart(record_without, symbol, plain, path.parent).runs) == 3
    arrays = {"left": np.ones((2, 4), np.float32), "right": np.ones(4, np.float32)}
    with pytest.raises(WorkerError, match=f"does not export TfLite{symbol}. .*{fix}"):
        apart(record_without, symbol, spec_for("tflite", model, signature="decode"), path.parent, arrays)


class Reporter:
    """Stands in for the builds that report what the real library never does, by calling the C struct."""

    def __init__(self, path):
        self.path = path
        self.telemetry = tflite_telemetry.Telemetry({})
        self.struct = self.telemetry.profiler()
        self.telemetry.begin_run()

    def __getattr__(self, callback):
        return lambda *arguments: getattr(self.struct, callback)(None, *arguments)

    def self_times(self, xnnpack=True):
        recording = TraceWriter("tflite", xnnpack, Graph(str(self.path)), str(self.path))
        recording.add(self.telemetry.end_run())
        groups = normalize(load_trace(Path(recording.write(lambda tensor: None)))).groups
        return {(key.op, key.provider): round(float(each.times_us[0]), 1) for key, each in groups.items()}


@pytest.fixture
def reporter(path, monkeypatch):
    """Its clock moves 100 µs each time that it is read."""
    monkeypatch.setattr(tflite_telemetry, "perf_counter_ns", count(1, 100_000).__next__)
    return Reporter(models.single_op(path, "TANH"))


def test_a_delegate_node_keeps_only_the_time_outside_its_kernels(reporter):
    node = reporter.begin_op(b"TfLiteXNNPackDelegate", 1, 0)
    reporter.timed_op(b"Clamp", 30, 0, 0)
    reporter.timed_op(b"Copy", 45, 1, 0)
    reporter.end_op(node)
    assert reporter.self_times() == {
        ("TfLiteXNNPackDelegate", "xnnpack"): 25,
        ("Clamp", "xnnpack"): 30,
        ("Copy", "xnnpack"): 45,
    }


def test_another_delegates_kernels_lose_their_numbers_and_are_not_taken_for_builtins(reporter):
    node = reporter.begin_op(b"TfLiteGpuDelegateV2", 1, 0)
    reporter.end_op(reporter.begin_op(b"convolution_2d 1 -> relu 2", 0, 0))
    reporter.end_op(node)
    assert reporter.self_times(xnnpack=False) == {
        ("TfLiteGpuDelegateV2", "delegate"): 200,
        ("convolution_2d -> relu", "delegate"): 100,
    }


def test_kernels_on_many_threads_are_all_counted_and_share_their_nodes_time(reporter):
    def kernels(_):
        for _ in range(200):
            reporter.end_op(reporter.begin_op(b"tile", 0, 0))
        reporter.timed_op(b"long", 10**6, 1, 0)

    node = reporter.begin_op(b"MyDelegate", 1, 0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(kernels, range(4)))
    reporter.end_op(node)
    times = reporter.self_times(xnnpack=False)
    assert sum(times.values()) == pytest.approx((2 * 800 + 1) * 100, abs=1)
    assert len(load_trace(Path(f"{reporter.path}.json")).events) == 1 + 800 + 4


def test_a_library_that_applies_xnnpack_by_default_cannot_pass_for_builtin(reporter):
    reporter.timed_op(b"Fully Connected (NC, F32) GEMM", 5, 0, 0)
    with pytest.raises(WorkerError, match="applies it by default"):
        reporter.self_times(xnnpack=False)


def test_an_error_status_fails_the_run(reporter):
    reporter.event(b"Invoke", INTERPRETER << 32)
    reporter.telemetry.end_run()
    reporter.event(b"Prepare", XNNPACK << 32 | 2)
    with pytest.raises(WorkerError, match=r"Prepare failed with status 2 \(XNNPACK\)"):
        reporter.telemetry.end_run()


def test_an_ops_error_status_names_the_op(reporter):
    reporter.op_event(b"Eval", 7, 1, GPU << 32 | 1)
    with pytest.raises(WorkerError, match=r"Eval failed at op 7 of subgraph 1 with status 1 \(GPU\)"):
        reporter.telemetry.end_run()


def test_a_fault_inside_a_callback_is_raised_after_the_run(reporter):
    reporter.end_op(12345)
    with pytest.raises(WorkerError, match="sent something that perfgate cannot read"):
        reporter.telemetry.end_run()


def test_an_op_that_never_ends_fails_the_run(reporter):
    reporter.begin_op(b"TANH", 0, 0)
    with pytest.raises(WorkerError, match="began TANH but did not end it"):
        reporter.telemetry.end_run()


def test_settings_say_who_reported_them(reporter):
    reporter.settings(b"Builder", tflite_telemetry.TelemetrySettings(INTERPRETER, 0xBEEF))
    reporter.settings(b"GpuDelegate::DelegatePrepare", tflite_telemetry.TelemetrySettings(GPU, 0xBEEF))
    assert reporter.telemetry.settings == {
        "telemetry Builder": "reported by interpreter",
        "telemetry GpuDelegate::DelegatePrepare": "reported by GPU",
    }
