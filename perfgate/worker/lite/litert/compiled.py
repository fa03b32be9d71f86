"""Runs a .tflite model on LiteRT's CompiledModel, through the C API because only that can profile."""

from __future__ import annotations

import os
from ctypes import Array, byref, c_char_p, c_int, c_size_t, c_void_p, memmove
from typing import Any

import numpy as np

from ...contract import Spec, WorkerError
from ...outputs import UNCOMPARABLE
from ...timeline import Call
from ..graph import Signature
from ..native import int_array, keep_alive, released_with, text_of
from ..workload import wants_xnnpack
from .api import VERSION, Destructor, EnvironmentOption, Event, Layout, StatusError, TensorType, call, get, library

CPU, INTEGER, FOR_READING, FOR_WRITING = 1, 2, 0, 1
REGISTER_ONLY_THE_CPU = EnvironmentOption(24, (INTEGER, CPU))
LOG_ONLY_ERRORS = EnvironmentOption(25, (INTEGER, 3))
# The name has changed between versions, and one that LiteRT does not know is silently ignored.
CPU_OPTION_NAMES = (b"xnnpack", b"cpu_options", b"cpu_delegate")
LEAVE_TO_PYTHON = Destructor(lambda payload: None)

# Event types. A tag alone means nothing: "Invoke" is also a status whose time is an error code.
SPAN, OP, KERNEL_IN_DELEGATE_NODE, KERNEL = 1, 2, 4, 8
BUFFER_EVENTS = 512 * 1024


class Compiled:
    """Runs and profiles a model on LiteRT's CompiledModel."""

    api = "CompiledModel"

    def __init__(self, spec: Spec, signature: Signature, profiling: bool) -> None:
        if any(tensor.dtype == "string" for tensor in signature.inputs.values()):
            raise StatusError("its C API cannot be given string inputs")
        names = [tensor.name for tensor in signature.inputs.values() if tensor.name]
        if signature.key is None and len(set(names)) < len(names):  # It would abort the process.
            raise StatusError("it cannot tell apart two inputs of one name")
        self._spec, self._signature = spec, signature
        self._releases = released_with(self)
        self._compile(profiling)
        self._buffer_releases = self._releases.enter_context(released_with(self))

    def feed(self, arrays: dict[str, Any]) -> None:
        self._buffer_releases.close()
        inputs = self._input_buffers(arrays)
        self.outputs = outputs = self._output_buffers()
        self._invoke = library().bind("RunCompiledModel", *self._entry, len(inputs), inputs, len(outputs), outputs)

    def run(self) -> None:
        status = self._invoke()
        if status:
            raise StatusError(f"LiteRtRunCompiledModel gave status {status}")

    def read_outputs(self) -> dict[str, Any]:
        found = {}
        names = self._in_order("Output", list(self._signature.outputs)[: len(self.outputs)])
        for name, buffer, layout in zip(names, self.outputs, self._layouts):
            dtype = self._signature.outputs[name].dtype
            shape = layout.dimensions[: layout.rank_and_flags & 0x7F]
            found[name] = _read(buffer, np.empty(shape, dtype)) if dtype in np.sctypeDict else UNCOMPARABLE
        return found

    def profiled_run(self) -> Call:
        """Makes a run and reads its events at once, as their tags point into the profiler's buffer."""
        call("StartProfiler", self._profiler)
        self.run()
        call("StopProfiler", self._profiler)
        count = get("GetNumProfilerEvents", self._profiler, result=c_int).value
        if count >= BUFFER_EVENTS:
            fault = f"one run filled LiteRT's buffer of {BUFFER_EVENTS:,} profile events, so some were lost"
            raise WorkerError(f"{fault}. Use inputs that make the model's loops shorter")
        events = (Event * count)()
        if count:
            call("GetProfilerEvents", self._profiler, count, events)
        return _nest(events)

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
        model = self._own("Model", self._read_model())
        options = self._own("Options", get("CreateOptions"))
        call("SetOptionsHardwareAccelerators", options, CPU)
        for name, toml in blocks.items():
            call("AddOpaqueOptions", options, get("CreateOpaqueOptions", name, toml, LEAVE_TO_PYTHON))
        compiled = self._own("CompiledModel", get("CreateCompiledModel", self._environment, model, options))
        self._its_signature = get("GetModelSignature", model, self._signature.position)
        self._entry = compiled, self._signature.position  # The first arguments of many calls.
        self._profiler = get("CompiledModelGetProfiler", compiled)
        if profiling and not self._profiler:
            raise WorkerError(f"{VERSION} did not turn its profiler on. Install another version, such as 2.4.1")

    def _read_model(self) -> c_void_p:
        model: c_void_p = get("CreateModelFromFile", self._environment, os.fsencode(self._spec["model"]))
        return model

    def _own(self, kind: str, handle: c_void_p) -> c_void_p:
        self._releases.callback(library().bind(f"Destroy{kind}", handle))
        return handle

    def _in_order(self, side: str, names: list[str]) -> list[str]:
        """Puts the names of the inputs or the outputs in LiteRT's order, which for a named signature is its own."""
        if self._signature.key is None:
            return names
        found = (get(f"GetSignature{side}Name", self._its_signature, i, result=c_char_p) for i in range(len(names)))
        return [text_of(name.value) for name in found]

    def _input_buffers(self, arrays: dict[str, Any]) -> Array[c_void_p]:
        names = self._in_order("Input", list(arrays))
        for index, name in enumerate(names):
            if min(self._signature.inputs[name].declared_shape, default=0) < 0:
                shape = arrays[name].shape
                call("CompiledModelResizeInputTensor", *self._entry, index, int_array(shape), len(shape))
        buffers = (c_void_p * len(names))()
        for index, name in enumerate(names):
            layout = get("GetCompiledModelInputTensorLayout", *self._entry, index, result=Layout)
            buffers[index] = buffer = self._buffer("Input", index, layout)
            _fill(buffer, arrays[name])
        return buffers

    def _output_buffers(self) -> Array[c_void_p]:
        count: int = get("GetNumSignatureOutputs", self._its_signature, result=c_size_t).value
        layouts = self._layouts = (Layout * count)()
        if count:
            call("GetCompiledModelOutputTensorLayouts", *self._entry, count, layouts, True)
        return (c_void_p * count)(*(self._buffer("Output", i, layouts[i]) for i in range(count)))

    def _buffer(self, side: str, index: int, layout: Layout) -> c_void_p:
        tensor = get(f"GetSignature{side}TensorByIndex", self._its_signature, index)
        its_type = get("GetRankedTensorType", tensor, result=TensorType)
        its_type.layout = layout
        needs = get(f"GetCompiledModel{side}BufferRequirements", *self._entry, index)
        buffer: c_void_p = get("CreateManagedTensorBufferFromRequirements", self._environment, byref(its_type), needs)
        self._buffer_releases.callback(library().DestroyTensorBuffer, buffer)
        return buffer


def _fill(buffer: c_void_p, array: Any) -> None:
    size = get("GetTensorBufferSize", buffer, result=c_size_t).value
    if size < array.nbytes:
        raise StatusError(f"it gave a buffer of {size} bytes for an input of {array.nbytes}")
    address = c_void_p()
    call("LockTensorBuffer", buffer, byref(address), FOR_WRITING)
    memmove(address, array.ctypes.data, array.nbytes)
    call("UnlockTensorBuffer", buffer)


def _read(buffer: c_void_p, into: Any) -> Any:
    address, size = c_void_p(), get("GetTensorBufferSize", buffer, result=c_size_t).value
    call("LockTensorBuffer", buffer, byref(address), FOR_READING)
    memmove(into.ctypes.data, address, min(size, into.nbytes))
    call("UnlockTensorBuffer", buffer)
    return into


def _nest(events: Array[Event]) -> Call:
    """Nests events into calls. They come in order of start, and a span opens each call of a subgraph."""
    run = None
    callers: dict[int, Call] = {}  # By the subgraph that they called.
    begun: list[tuple[Call, int]] = []  # Each with the time of its end.
    for event in events:
        kind, end_us = event.type, event.start_us + event.elapsed_us
        if kind == SPAN and event.tag == b"Invoke":
            if run is None:
                # The spans around this one are mostly the profiler's own sampling of memory.
                run = _call_of(event)
                begun.append((run, end_us))
            while len(begun) > 1 and begun[-1][1] < end_us:
                begun.pop()
            callers[event.subgraph] = begun[-1][0]
        elif kind in (OP, KERNEL, KERNEL_IN_DELEGATE_NODE) and event.subgraph in callers:
            op = _call_of(event)
            (begun[-1][0] if kind == KERNEL_IN_DELEGATE_NODE else callers[event.subgraph]).inner.append(op)
            if kind == OP:
                begun.append((op, end_us))
    if run is None:
        raise WorkerError(f"the profiler of {VERSION} recorded no run. Install another version, such as 2.4.1")
    return run


def _call_of(event: Event) -> Call:
    start_ns = event.start_us * 1000 if event.type in (SPAN, OP) else None
    return Call(text_of(event.tag), event.subgraph, event.index, start_ns, event.elapsed_us * 1000)
