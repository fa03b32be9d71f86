"""Benchmarks that are written in Python."""

from perfgate.runtimes.lite import LITERT
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.runtimes.runtime import Runtime

PYTHON = Runtime(
    name="python",
    worker="python.benchmark",
    module="numpy",
    extra="onnx",
    packages=("torch", "jax", "jaxlib", "tensorflow", "transformers", *ONNXRUNTIME.packages, *LITERT.packages),
    runs_plainly_after_a_profile=True,
)


def is_python_benchmark(text: str) -> bool:
    """As in bench/chat.py:setup."""
    return text.rpartition(":")[0].endswith(".py") and text.rpartition(":")[2].isidentifier()
