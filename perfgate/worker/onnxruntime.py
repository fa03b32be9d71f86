"""A model under ONNX Runtime, 1.17 or later."""

from __future__ import annotations

import difflib
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from . import onnxruntime_plugins as plugins
from .contract import Input, Spec, WorkerError, Workload

QNN = "QNNExecutionProvider"
NUMPY_NAMES = {"float": "float32", "double": "float64"}
# ONNX's numbers for the types that numpy lacks. Their inputs arrive as raw bits.
RAW_TYPES = {
    "bfloat16": 16,
    "float8e4m3fn": 17,
    "float8e4m3fnuz": 18,
    "float8e5m2": 19,
    "float8e5m2fnuz": 20,
    "uint4": 21,
    "int4": 22,
    "float4e2m1": 23,
    "float8e8m0": 24,
    "uint2": 25,
    "int2": 26,
}
STRING, IR_VERSION, OPSET = 8, 7, 13  # Of the model that returns strings.


class OnnxModel(Workload):
    """One InferenceSession."""

    @staticmethod
    def version(spec: Spec) -> str:
        commit = re.search(r"git-commit-id=(\w+)", ort.get_build_info())
        others = "".join(f", {each.__name__} {plugins.version_of(each)}" for each in plugins.modules_of(spec))
        return f"onnxruntime {ort.__version__}" + (f" ({commit[1][:7]})" if commit else "") + others

    @classmethod
    def preload(cls, spec: Spec) -> None:
        """Makes a first session, which registers every op."""
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        ort.InferenceSession(_constant_strings(np.array([""])), options, providers=[plugins.CPU])

    @staticmethod
    def save_optimised(spec: Spec, path: str) -> None:
        """Saves the graph with its weights in a file of their own, as a protobuf holds only 2 GB."""
        options = _session_options(spec, None)
        options.optimized_model_filepath = path
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        _new_session(spec, options, None)

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        plugins.register(spec)
        asked = [name for name, _ in spec["providers"]]
        available = list(dict.fromkeys([*ort.get_available_providers(), *plugins.devices()]))
        for name in asked:
            if name not in available:
                known = {_short(each): each for each in ort.get_all_providers()}
                guess = [] if name in known.values() else difflib.get_close_matches(_short(name), known, 1)
                fix = f"Did you mean '{known[guess[0]]}'?" if guess else _how_to_get(name, spec)
                raise WorkerError(f"provider '{name}' is not available; there are {', '.join(available)}. {fix}")
        self._folder = Path(profile_to) if profile_to and QNN in asked else None  # For its CSV and the JSON.
        if self._folder:
            self._folder.mkdir()
            profile_to = str(self._folder / "profile")
        self.session = _new_session(spec, _session_options(spec, profile_to), profile_to)
        self.session.disable_fallback()
        for name in asked:
            if name not in self.session.get_providers():
                fault = f"provider '{name}' failed to start, and the model would have run without it"
                raise WorkerError(f"{fault}. Check its device, libraries and options")

    def inputs(self) -> list[Input]:
        return [
            Input(name=each.name, dtype=_element_type(each), shape=list(each.shape or []), stored_shape=None)
            for each in self.session.get_inputs()
        ]

    def settings(self) -> dict[str, str]:
        return {"providers": ", ".join(self.session.get_providers())}

    def feed(self, arrays: dict[str, Any]) -> None:
        outputs = self.session.get_outputs()
        self.output_names = [each.name for each in outputs]
        self.call = self.session.run
        self.values = {each.name: _value(arrays[each.name], each) for each in self.session.get_inputs()}
        # Only this call can return a type that numpy lacks, and it takes nothing but the runtime's own values.
        if any(raw in each.type for each in outputs for raw in RAW_TYPES):
            self.call = self.session.run_with_ort_values
            self.values = {name: _ort_value(each) for name, each in self.values.items()}

    def run(self) -> None:
        self.call(self.output_names, self.values)

    def outputs(self) -> Any:
        return dict(zip(self.output_names, self.call(self.output_names, self.values)))

    def end_profile(self) -> str:
        path = self.session.end_profiling()
        return str(self._folder if self._folder and (self._folder / "profile.csv").exists() else path)


def _short(provider: str) -> str:
    return provider.lower().replace("executionprovider", "")


def _how_to_get(provider: str, spec: Spec) -> str:
    if spec["plugin_libraries"] or plugins.modules_of(spec):
        return "No plugin found a device for it. Check its driver"
    package = {QNN: ", onnxruntime-qnn", "WebGpuExecutionProvider": ", onnxruntime-ep-webgpu"}.get(provider)
    return f"Install its plugin{package or ' and list it under `plugins`'}, or a build of onnxruntime that has it"


def _for_qnn(settings: dict[str, str], profile_to: str | None) -> dict[str, str]:
    """Turns QNN's own profiler on for a profile, and off for timing."""
    kept = {key: value for key, value in settings.items() if not key.startswith("profiling_")}
    return {**kept, "profiling_level": "detailed", "profiling_file_path": f"{profile_to}.csv"} if profile_to else kept


def _new_session(spec: Spec, options: Any, profile_to: str | None) -> Any:
    names = [name for name, _ in spec["providers"]]
    settings = [_for_qnn(own, profile_to) if name == QNN else own for name, own in spec["providers"]]
    if any(name in plugins.devices() for name in names):
        plugins.add_providers(options, list(zip(names, settings)))
        return ort.InferenceSession(spec["model"], options)
    return ort.InferenceSession(spec["model"], options, providers=names, provider_options=settings)


def _session_options(spec: Spec, profile_to: str | None) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = spec["threads"]
    options.log_severity_level = 3
    # A pool that spins between runs would take the cores from the other side.
    for key, value in {"session.force_spinning_stop": "1", **spec["options"]}.items():
        if "." in key:
            options.add_session_config_entry(key, {"true": "1", "false": "0"}.get(str(value).lower(), str(value)))
        elif key == "graph_optimization":
            level = "ORT_DISABLE_ALL" if value == "disable" else f"ORT_ENABLE_{value.upper()}"
            options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
        elif key == "execution_mode":
            options.execution_mode = getattr(ort.ExecutionMode, f"ORT_{value.upper()}")
        elif key == "execution_order":
            options.execution_order = getattr(ort.ExecutionOrder, value.upper())
        elif hasattr(options, key):
            setattr(options, key, value)
        else:
            raise WorkerError(f"onnxruntime {ort.__version__} has no option '{key}'. Remove it")
    for library in spec["custom_ops"]:
        options.register_custom_ops_library(library)
    if profile_to:
        options.enable_profiling = True
        options.profile_file_prefix = profile_to
    return options


def _element_type(value: Any) -> str:
    """Returns an input's element type, or for a map the type of its keys."""
    found = re.fullmatch(r"(?:optional\()?(?:seq\()?(?:tensor\((\w+)|map\((\w+),.*)\)+", value.type)
    if found is None:
        raise WorkerError(f"input '{value.name}' is a {value.type}, not a tensor. Run the model with `command:`")
    return NUMPY_NAMES.get(found[1], found[1] or found[2])


def _value(array: Any, declared: Any) -> Any:
    element_type = _element_type(declared)
    if element_type in RAW_TYPES:
        if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
            raise WorkerError(f"onnxruntime {ort.__version__} cannot take a {element_type} input. Use 1.20 or later")
        value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, RAW_TYPES[element_type])
    elif "map(" in declared.type:
        one = "1" if "tensor(string)" in declared.type else 1 if "tensor(int" in declared.type else 1.0
        value = dict.fromkeys(array.ravel().tolist(), one)
    else:
        value = array.astype(object) if array.dtype.kind == "U" else array
    return [value] if "seq(" in declared.type else value


def _ort_value(value: Any) -> Any:
    if isinstance(value, ort.OrtValue):
        return value
    if isinstance(value, (list, dict)):
        raise WorkerError("a sequence or a map cannot be fed to a model with outputs that numpy lacks. Use `command:`")
    if value.dtype.kind != "O":
        return ort.OrtValue.ortvalue_from_numpy(value)
    # The runtime makes no value from strings, but it will return them from a model.
    session = ort.InferenceSession(_constant_strings(value), providers=[plugins.CPU])
    return session.run_with_ort_values(None, {})[0]


def _constant_strings(array: Any) -> bytes:
    """Encodes an ONNX model that only returns some strings. The numbers are those of the fields in onnx.proto."""
    dims = b"".join(_field(1, size) for size in array.shape)
    tensor = dims + _field(2, STRING) + b"".join(_field(6, text.encode()) for text in array.flat) + _field(8, b"in")
    node = _field(1, b"in") + _field(2, b"out") + _field(4, b"Identity")
    output = _field(1, b"out") + _field(2, _field(1, _field(1, STRING)))
    graph = _field(1, node) + _field(2, b"strings") + _field(5, tensor) + _field(12, output)
    return _field(1, IR_VERSION) + _field(7, graph) + _field(8, _field(2, OPSET))


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
