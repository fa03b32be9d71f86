"""The two runtimes for .tflite models."""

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
