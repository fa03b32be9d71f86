"""Runs a .tflite model on the user's own build of TFLite, and profiles it through its telemetry."""

from __future__ import annotations

import ctypes
import os
from ctypes import CFUNCTYPE, Structure, byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import lru_cache, partial
from typing import Any, Callable, Sequence

from ...contract import Spec, WorkerError
from ..graph import Graph, Tensor
from ..native import Library, int_array, keep_alive, released_with, text_of
from ..workload import LiteModel, wants_xnnpack
from .telemetry import Telemetry

CANNOT_LOAD = "load the model", "Check that the file is whole and that the library has all of its ops"
CANNOT_RUN = "run the model on these inputs", "Check their shapes and the range of their values"


class XnnpackOptions(Structure):
    # The struct grows with each version, so leave room for the library to fill in its defaults.
    _fields_ = (("num_threads", c_int), ("the_rest", c_uint32), ("room", c_uint64 * 63))


# Its last argument is a va_list, which every supported platform passes as one pointer.
ErrorReporter = CFUNCTYPE(None, c_void_p, c_char_p, c_void_p)

RESULTS = {
    "Version": c_char_p,
    "ModelCreateFromFile": c_void_p,
    "InterpreterOptionsCreate": c_void_p,
    "InterpreterCreate": c_void_p,
    "InterpreterGetTensor": c_void_p,
    "InterpreterGetInputTensor": c_void_p,
    "InterpreterGetSignatureRunner": c_void_p,
    "SignatureRunnerGetInputTensor": c_void_p,
    "XNNPackDelegateOptionsDefault": XnnpackOptions,
    "XNNPackDelegateCreate": c_void_p,
}


@lru_cache(maxsize=None)
def library(path: str | None) -> Library:
    assert path  # The config requires it.
    fix = "Build TFLite's C library (tensorflowlite_c) with its experimental API, or use `runtime: litert`"
    loaded = Library(path, "TfLite", fix, RESULTS)
    loaded.require("Version", "InterpreterOptionsSetTelemetryProfiler")
    return loaded


class Model(LiteModel):
    """A .tflite model under the C API of a TFLite library."""

    @staticmethod
    def version(spec: Spec) -> str:
        return f"TFLite {text_of(library(spec['library']).Version())}"

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        super().__init__(spec, profile_to)
        self._api = library(spec["library"])
        self._telemetry = Telemetry(self._settings) if profile_to else None
        self._releases = released_with(self)
        self._messages: list[str] = []
        model = self._own("Model", self._api.ModelCreateFromFile(os.fsencode(spec["model"])))
        self.interpreter = self._own("Interpreter", self._api.InterpreterCreate(model, self._options(spec)))
        self._choose_runner()
        inputs = self._signature.inputs
        self._shapes = {name: tensor.stored_shape for name, tensor in inputs.items()}
        # Allocating is part of loading, but the stored sizes of open dimensions may not fit the ops.
        if all(tensor.declared_shape == tensor.stored_shape for tensor in inputs.values()):
            self._check(self._bound("AllocateTensors")(), CANNOT_LOAD)

    def _set_inputs(self, arrays: dict[str, Any]) -> None:
        for name, array in arrays.items():
            if array.dtype.kind in "SU":
                fix = "Use `runtime: litert`"
                raise WorkerError(f"the input '{name}' holds strings, which TFLite's C API cannot be given. {fix}")
            if array.shape != self._shapes[name]:
                resize = self._bound("ResizeInputTensor", self._input_ids[name], int_array(array.shape), array.ndim)
                self._check(resize(), CANNOT_RUN)
                self._shapes[name] = array.shape
        self._check(self._bound("AllocateTensors")(), CANNOT_RUN)
        for name, array in arrays.items():
            tensor = self._bound("GetInputTensor", self._input_ids[name])()
            self._check(self._api.TensorCopyFromBuffer(tensor, array.ctypes.data, array.nbytes), CANNOT_RUN)

    def run(self) -> None:
        if self._telemetry:
            self._telemetry.begin_run()
        status = self._invoke()
        if status:
            self._check(status, CANNOT_RUN)
        if self._telemetry and self._trace:
            self._trace.add(self._telemetry.end_run())

    def outputs(self) -> None:
        self.run()

    def _options(self, spec: Spec) -> int:
        api = self._api
        options = self._own("InterpreterOptions", api.InterpreterOptionsCreate())
        reporter = ErrorReporter(partial(_keep_message, self._messages))
        keep_alive(self._releases, reporter)
        api.InterpreterOptionsSetErrorReporter(options, reporter, None)
        if spec["threads"]:
            api.InterpreterOptionsSetNumThreads(options, spec["threads"])
        if self._telemetry:
            profiler = self._telemetry.profiler()
            keep_alive(self._releases, profiler)
            api.InterpreterOptionsSetTelemetryProfiler(options, byref(profiler))
        if wants_xnnpack(spec):
            api.require("XNNPackDelegateCreate", fix="Build it with XNNPACK, or set `options: {xnnpack: false}`")
            xnnpack = api.XNNPackDelegateOptionsDefault()
            xnnpack.num_threads = spec["threads"] or xnnpack.num_threads
            delegate = self._own("XNNPackDelegate", api.XNNPackDelegateCreate(byref(xnnpack)))
            api.InterpreterOptionsAddDelegate(options, delegate)
            if api.exports("XNNPackDelegateGetFlags"):
                self._settings["XNNPACK flags"] = hex(api.XNNPackDelegateGetFlags(delegate))
        return options

    def _choose_runner(self) -> None:
        """Picks the interpreter for the main subgraph, so that most models need no signature runner."""
        key, inputs = self._signature.key, self._signature.inputs
        self._input_ids: dict[str, int | bytes]
        if key is not None and self._signature.subgraph:
            runner = self._api.InterpreterGetSignatureRunner(self.interpreter, key.encode())
            self._runner = "SignatureRunner", self._own("SignatureRunner", runner)
            self._input_ids = {name: name.encode() for name in inputs}
        else:
            self._runner = "Interpreter", self.interpreter
            numbers = Graph(self._spec["model"]).input_numbers(0)
            self._input_ids = {name: numbers.index(each.number) for name, each in inputs.items()}
        self._invoke = self._bound("Invoke")

    def _bound(self, action: str, *arguments: Any) -> Callable[[], int]:
        kind, handle = self._runner
        return self._api.bind(kind + action, handle, *arguments)

    def _shape_of(self, tensor: Tensor) -> Sequence[int] | None:
        if tensor.subgraph == 0 and self._api.exports("InterpreterGetTensor"):
            live = self._api.InterpreterGetTensor(self.interpreter, tensor.number)
            rank = self._api.TensorNumDims(live) if live else -1
            return [self._api.TensorDim(live, axis) for axis in range(rank)] if rank >= 0 else None
        # The C API reaches no other subgraph's tensors, and after a resize the file is out of date.
        resized = any(self._shapes[name] != each.stored_shape for name, each in self._signature.inputs.items())
        return tensor.declared_shape if tensor.has_rank and not resized else None

    def _own(self, kind: str, handle: int | None) -> int:
        if handle:
            self._releases.callback(self._api.bind(f"{kind}Delete", handle))
        else:
            self._messages.append(f"It gave no TfLite{kind}")
        self._check(not handle, CANNOT_LOAD)
        assert handle
        return handle

    def _check(self, status: int, failure: tuple[str, str]) -> None:
        if status:
            action, fix = failure
            cause = ". ".join(dict.fromkeys(self._messages)) or f"status {status}"
            self._messages.clear()
            raise WorkerError(f"TFLite cannot {action}: {cause}. {fix}")
        if self._telemetry:
            self._telemetry.raise_failure()


def _keep_message(messages: list[str], _user_data: int, template: bytes, arguments: int) -> None:
    text = ctypes.create_string_buffer(1024)
    # Python's own vsnprintf, as the C library's has no portable name.
    ctypes.pythonapi.PyOS_vsnprintf(text, c_size_t(len(text)), template, c_void_p(arguments))
    messages.append(" ".join(text_of(text.value).split()).rstrip("."))
