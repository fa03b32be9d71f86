"""Runs a .tflite model on LiteRT's CompiledModel, through the C API because only that can profile."""

from __future__ import annotations

import os
from ctypes import Array, byref, c_char_p, c_size_t, c_void_p, memmove
from typing import Any

from ...contract import Input, Spec, WorkerError
from ..graph import Graph
from ..native import int_array, keep_alive, released_with, text_of
from ..request import checked_arrays, describe_inputs, requested_settings, wants_xnnpack
from ..trace_writer import TraceWriter
from .api import VERSION, Destructor, EnvironmentOption, Layout, StatusError, TensorType, call, get, library
from .profiler import take_run
from .replay import Replay, loading_error

CPU, INTEGER, FOR_WRITING = 1, 2, 1
REGISTER_ONLY_THE_CPU = EnvironmentOption(24, (INTEGER, CPU))
LOG_ONLY_ERRORS = EnvironmentOption(25, (INTEGER, 3))
# The name has changed between versions, and one that LiteRT does not know is silently ignored.
CPU_OPTION_NAMES = (b"xnnpack", b"cpu_options", b"cpu_delegate")
LEAVE_TO_PYTHON = Destructor(lambda payload: None)


def version(spec: Spec) -> str:
    library()
    return VERSION


class Model:
    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        self._spec, graph = spec, Graph(spec["model"])
        self._trace = TraceWriter(spec, graph, profile_to) if profile_to else None
        self._releases = released_with(self)
        try:
            self._compile(profiling=bool(profile_to))
        except StatusError as error:
            raise WorkerError(
                f"LiteRT cannot load {spec['model']}: {loading_error(spec['model']) or error}. "
                f"Check that the file is whole and that {VERSION} has all of its ops"
            ) from error
        self._signature = graph.signature(spec["signature"])
        self._buffer_releases = self._releases.enter_context(released_with(self))
        self._replay = Replay(spec["model"], self._signature, {})
        self._invoke = library().RunCompiledModel

    def inputs(self) -> list[Input]:
        return describe_inputs(self._signature)

    def settings(self) -> dict[str, str]:
        return requested_settings(self._spec)

    def feed(self, arrays: dict[str, Any]) -> None:
        arrays = checked_arrays(self._signature, arrays)
        if self._trace:
            self._trace.label_runs(self._replay.shape_of)
        self._replay = Replay(self._spec["model"], self._signature, arrays)
        self._buffer_releases.close()
        try:
            signature = get("GetModelSignature", self._model, self._signature.position)
            inputs = self._input_buffers(signature, arrays)
            self.outputs = outputs = self._output_buffers(signature)
        except StatusError as error:
            raise self._cannot_run(error) from error
        self._arguments = (self._compiled, self._signature.position, len(inputs), inputs, len(outputs), outputs)

    def run(self) -> None:
        if self._trace:
            call("StartProfiler", self._profiler)
        status = self._invoke(*self._arguments)
        if status:
            raise self._cannot_run(f"status {status}")
        if self._trace:
            self._trace.add(take_run(self._profiler))

    def end_profile(self) -> str:
        assert self._trace
        return self._trace.write(self._replay.shape_of)

    def _compile(self, profiling: bool) -> None:
        cpu = f'kernel_mode = "{"xnnpack" if wants_xnnpack(self._spec) else "builtin"}"\n'
        if self._spec["threads"]:
            cpu += f"num_threads = {self._spec['threads']}\n"
        blocks = dict.fromkeys(CPU_OPTION_NAMES, cpu.encode())
        # Sent even when off: any such block also inlines composites, and both models must run alike.
        blocks[b"runtime_options_string"] = f"enable_profiling = {str(profiling).lower()}\n".encode()
        keep_alive(self._releases, blocks)

        quiet_cpu = (EnvironmentOption * 2)(REGISTER_ONLY_THE_CPU, LOG_ONLY_ERRORS)
        self._environment = self._own("Environment", get("CreateEnvironment", len(quiet_cpu), quiet_cpu))
        path = os.fsencode(self._spec["model"])
        self._model = self._own("Model", get("CreateModelFromFile", self._environment, path))
        options = self._own("Options", get("CreateOptions"))
        call("SetOptionsHardwareAccelerators", options, CPU)
        for name, toml in blocks.items():
            call("AddOpaqueOptions", options, get("CreateOpaqueOptions", name, toml, LEAVE_TO_PYTHON))
        compiled = get("CreateCompiledModel", self._environment, self._model, options)
        self._compiled = self._own("CompiledModel", compiled)
        self._profiler = get("CompiledModelGetProfiler", compiled)
        if profiling and not self._profiler:
            raise WorkerError(f"{VERSION} did not turn its profiler on. Install another version, such as 2.4.1")

    def _own(self, kind: str, handle: c_void_p) -> c_void_p:
        self._releases.callback(getattr(library(), f"Destroy{kind}"), handle)
        return handle

    def _input_buffers(self, signature: c_void_p, arrays: dict[str, Any]) -> Array[c_void_p]:
        names = list(arrays)
        if self._signature.key is not None:  # LiteRT has an order of its own.
            found = [get("GetSignatureInputName", signature, i, result=c_char_p) for i in range(len(names))]
            names = [text_of(name.value) for name in found]
        where = (self._compiled, self._signature.position)
        for index, name in enumerate(names):
            if min(self._signature.inputs[name].declared_shape, default=0) < 0:
                shape = arrays[name].shape
                call("CompiledModelResizeInputTensor", *where, index, int_array(shape), len(shape))
        buffers = (c_void_p * len(names))()
        for index, name in enumerate(names):
            layout = get("GetCompiledModelInputTensorLayout", *where, index, result=Layout)
            buffers[index] = buffer = self._buffer("Input", signature, index, layout)
            _fill(buffer, arrays[name])
        return buffers

    def _output_buffers(self, signature: c_void_p) -> Array[c_void_p]:
        count: int = get("GetNumSignatureOutputs", signature, result=c_size_t).value
        layouts = (Layout * count)()
        call("GetCompiledModelOutputTensorLayouts", self._compiled, self._signature.position, count, layouts, True)
        return (c_void_p * count)(*(self._buffer("Output", signature, i, layouts[i]) for i in range(count)))

    def _buffer(self, side: str, signature: c_void_p, index: int, layout: Layout) -> c_void_p:
        tensor = get(f"GetSignature{side}TensorByIndex", signature, index)
        tensor_type = get("GetRankedTensorType", tensor, result=TensorType)
        tensor_type.layout = layout
        needs = get(f"GetCompiledModel{side}BufferRequirements", self._compiled, self._signature.position, index)
        buffer: c_void_p = get(
            "CreateManagedTensorBufferFromRequirements", self._environment, byref(tensor_type), needs
        )
        self._buffer_releases.callback(library().DestroyTensorBuffer, buffer)
        return buffer

    def _cannot_run(self, status: object) -> WorkerError:
        if self._replay.error():
            return WorkerError(
                f"LiteRT cannot run the model on these inputs: {self._replay.error()}. "
                f"Check their shapes and values, and that {VERSION} has all of the model's ops"
            )
        return WorkerError(
            f"LiteRT's CompiledModel cannot run this model ({status}), though its Interpreter can. "
            "That happens when an output's size is known only during the run: fix that size, "
            "or use `runtime: tflite`"
        )


def _fill(buffer: c_void_p, array: Any) -> None:
    size = get("GetTensorBufferSize", buffer, result=c_size_t).value
    if size < array.nbytes:
        raise StatusError(f"it gave a buffer of {size} bytes for an input of {array.nbytes}")
    address = c_void_p()
    call("LockTensorBuffer", buffer, byref(address), FOR_WRITING)
    memmove(address, array.ctypes.data, array.nbytes)
    call("UnlockTensorBuffer", buffer)
