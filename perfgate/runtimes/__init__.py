"""One `Runtime` value for each runtime. Nothing here imports a runtime; only the worker does."""

from pathlib import PurePath

from perfgate.runtimes.onnx_files import external_data
from perfgate.runtimes.onnx_graph import read_graph
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.runtimes.runtime import Runtime

LITERT = Runtime(
    name="litert",
    worker="lite.litert.model:Model",
    module="ai_edge_litert",
    extra="litert",
    suffixes=(".tflite",),
    packages=("ai-edge-litert", "ai-edge-litert-nightly"),
    trace_sources=("litert",),
    names_file="lite_names.txt",
)

TFLITE = Runtime(
    name="tflite",
    worker="lite.tflite.model:Model",
    module="numpy",
    extra="onnx",
    needs_library=True,
    trace_sources=("tflite", "benchmark_model"),
    names_file="lite_names.txt",
)

OPENVINO = Runtime(
    name="openvino",
    worker="openvino.model:OpenVinoModel",
    module="openvino",
    extra="openvino",
    suffixes=(".xml",),
    packages=("openvino", "openvino-nightly"),
    find_companions=lambda model: [f"{model.stem}.bin"] if model.suffix.lower() == ".xml" else external_data(model),
    read_graph=read_graph,
    devices=lambda _, device: [device] if device and device != "CPU" else [],
    trace_sources=("openvino",),
)

RUNTIMES = {runtime.name: runtime for runtime in (ONNXRUNTIME, LITERT, TFLITE, OPENVINO)}
MODEL_SUFFIXES = {suffix: runtime for runtime in RUNTIMES.values() for suffix in runtime.suffixes}


def runtime_for(model: str) -> Runtime | None:
    return MODEL_SUFFIXES.get(PurePath(model).suffix.lower())


def is_model(path: str) -> bool:
    return runtime_for(path) is not None
