"""The part of TFLite's C API that perfgate calls, from a library that the user built."""

from __future__ import annotations

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from functools import lru_cache
from typing import Any

from ..native import Library


class XnnpackOptions(Structure):
    # The struct grows with each version, so leave room for the library to fill in its defaults.
    _fields_ = (("num_threads", c_int32), ("the_rest", c_uint32), ("room", c_uint64 * 63))


class TelemetrySettings(Structure):
    _fields_ = (("source", c_uint32), ("data", c_void_p))


class TelemetryProfiler(Structure):
    """TfLiteTelemetryProfilerStruct. Each callback takes the struct's address first, and none may be null."""

    _fields_ = (
        ("data", c_void_p),
        ("event", CFUNCTYPE(None, c_void_p, c_char_p, c_uint64)),
        ("op_event", CFUNCTYPE(None, c_void_p, c_char_p, c_int64, c_int64, c_uint64)),
        ("settings", CFUNCTYPE(None, c_void_p, c_char_p, POINTER(TelemetrySettings))),
        ("begin_op", CFUNCTYPE(c_uint32, c_void_p, c_char_p, c_int64, c_int64)),
        ("end_op", CFUNCTYPE(None, c_void_p, c_uint32)),
        ("timed_op", CFUNCTYPE(None, c_void_p, c_char_p, c_uint64, c_int64, c_int64)),
    )


# Its last argument is a va_list, which every supported platform passes as one pointer.
ErrorReporter = CFUNCTYPE(None, c_void_p, c_char_p, c_void_p)

STATUS, HANDLE = c_int, c_void_p
ESSENTIAL: dict[str, tuple[Any, ...]] = {
    "Version": (c_char_p,),
    "ModelCreateFromFile": (HANDLE, c_char_p),
    "ModelDelete": (None, HANDLE),
    "InterpreterOptionsCreate": (HANDLE,),
    "InterpreterOptionsDelete": (None, HANDLE),
    "InterpreterOptionsSetErrorReporter": (None, HANDLE, ErrorReporter, c_void_p),
    "InterpreterOptionsSetNumThreads": (None, HANDLE, c_int32),
    "InterpreterOptionsSetTelemetryProfiler": (None, HANDLE, c_void_p),
    "InterpreterCreate": (HANDLE, HANDLE, HANDLE),
    "InterpreterDelete": (None, HANDLE),
    "InterpreterAllocateTensors": (STATUS, HANDLE),
    "InterpreterGetInputTensor": (HANDLE, HANDLE, c_int32),
    "InterpreterInvoke": (STATUS, HANDLE),
    "TensorCopyFromBuffer": (STATUS, HANDLE, c_void_p, c_size_t),
}
XNNPACK: dict[str, tuple[Any, ...]] = {
    "XNNPackDelegateOptionsDefault": (XnnpackOptions,),
    "XNNPackDelegateCreate": (HANDLE, c_void_p),
    "XNNPackDelegateDelete": (None, HANDLE),
    "InterpreterOptionsAddDelegate": (None, HANDLE, HANDLE),
}
LIVE_SHAPES: dict[str, tuple[Any, ...]] = {
    "InterpreterGetTensor": (HANDLE, HANDLE, c_int),
    "TensorNumDims": (c_int32, HANDLE),
    "TensorDim": (c_int32, HANDLE, c_int32),
}
INTERPRETER_SETTINGS: dict[str, tuple[Any, ...]] = {
    "TelemetryInterpreterSettingsGetNumSubgraphInfo": (c_size_t, HANDLE),
    "TelemetryInterpreterSettingsGetConversionMetadata": (HANDLE, HANDLE),
    "TelemetryConversionMetadataGetNumModelOptimizationModes": (c_size_t, HANDLE),
    "TelemetryConversionMetadataGetModelOptimizationModes": (POINTER(c_int32), HANDLE),
}
GPU_SETTINGS: dict[str, tuple[Any, ...]] = {
    "TelemetryGpuDelegateSettingsGetNumNodesDelegated": (c_size_t, HANDLE),
    "TelemetryGpuDelegateSettingsGetBackend": (c_int, HANDLE),
}
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    **ESSENTIAL,
    **XNNPACK,
    **LIVE_SHAPES,
    **INTERPRETER_SETTINGS,
    **GPU_SETTINGS,
    "XNNPackDelegateGetFlags": (c_int, HANDLE),
    "InterpreterResizeInputTensor": (STATUS, HANDLE, c_int32, c_void_p, c_int32),
    "InterpreterGetSignatureRunner": (HANDLE, HANDLE, c_char_p),
    "SignatureRunnerDelete": (None, HANDLE),
    "SignatureRunnerResizeInputTensor": (STATUS, HANDLE, c_char_p, c_void_p, c_int32),
    "SignatureRunnerAllocateTensors": (STATUS, HANDLE),
    "SignatureRunnerGetInputTensor": (HANDLE, HANDLE, c_char_p),
    "SignatureRunnerInvoke": (STATUS, HANDLE),
}


@lru_cache(maxsize=None)
def library(path: str | None) -> Library:
    assert path  # The config requires it.
    fix = "Build TFLite's C library (tensorflowlite_c) with its experimental API, or use `runtime: litert`"
    loaded = Library(path, "TfLite", PROTOTYPES, fix)
    loaded.require(*ESSENTIAL)
    return loaded
