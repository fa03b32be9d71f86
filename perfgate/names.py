"""Names that several layers share. They stand apart from the config's models, which are slow to import."""

from typing import Literal

Runtime = Literal["onnxruntime", "litert", "tflite"]

RUNTIME_BY_SUFFIX: dict[str, Runtime] = {".onnx": "onnxruntime", ".ort": "onnxruntime", ".tflite": "litert"}
CONFIG_PATHS = ("configs/perfgate.yaml", "perfgate.yaml")
CPU = "CPUExecutionProvider"
GPU_PROVIDERS = frozenset(
    f"{name}ExecutionProvider" for name in ("CUDA", "Tensorrt", "ROCM", "MIGraphX", "Dml", "WebGpu")
)
