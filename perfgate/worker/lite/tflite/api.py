"""The part of TFLite's C API that perfgate calls, from a library that the user built."""

from __future__ import annotations

from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import lru_cache

from ..native import Library


class XnnpackOptions(Structure):
    # The struct grows with each version, so leave room for the library to fill in its defaults.
    _fields_ = (("num_threads", c_int), ("the_rest", c_uint32), ("room", c_uint64 * 63))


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
# The getters of the interpreter's settings, which a build may lack.
INTERPRETER_SETTINGS = {
    "TelemetryInterpreterSettingsGetNumSubgraphInfo": c_size_t,
    "TelemetryInterpreterSettingsGetConversionMetadata": c_void_p,
    "TelemetryConversionMetadataGetNumModelOptimizationModes": c_size_t,
    "TelemetryConversionMetadataGetModelOptimizationModes": POINTER(c_int),
}


@lru_cache(maxsize=None)
def library(path: str | None) -> Library:
    assert path  # The config requires it.
    fix = "Build TFLite's C library (tensorflowlite_c) with its experimental API, or use `runtime: litert`"
    loaded = Library(path, "TfLite", fix, {**RESULTS, **INTERPRETER_SETTINGS})
    loaded.require("Version", "InterpreterOptionsSetTelemetryProfiler")
    return loaded
