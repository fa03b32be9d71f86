"""One `Runtime` value for each runtime. Nothing here imports a runtime; only the worker does."""

from pathlib import PurePath

from perfgate.runtimes.lite import LITERT, TFLITE
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.runtimes.openvino import OPENVINO
from perfgate.runtimes.runtime import Runtime

RUNTIMES = {runtime.name: runtime for runtime in (ONNXRUNTIME, LITERT, TFLITE, OPENVINO)}
MODEL_SUFFIXES = {suffix: runtime for runtime in RUNTIMES.values() for suffix in runtime.suffixes}


def runtime_for(model: str) -> Runtime | None:
    return MODEL_SUFFIXES.get(PurePath(model).suffix.lower())


def is_model(path: str) -> bool:
    return runtime_for(path) is not None
