"""OpenVINO, which runs ONNX models and those in its own format."""

from pathlib import Path

from perfgate.runtimes.graph import Graph
from perfgate.runtimes.onnx_files import external_data
from perfgate.runtimes.onnx_graph import read_graph
from perfgate.runtimes.runtime import Runtime


def _is_its_own_format(model: Path) -> bool:
    return model.suffix.lower() == ".xml"


OPENVINO = Runtime(
    name="openvino",
    worker="openvino.model:OpenVinoModel",
    module="openvino",
    extra="openvino",
    suffixes=(".xml",),
    packages=("openvino", "openvino-nightly"),
    find_companions=lambda model: [f"{model.stem}.bin"] if _is_its_own_format(model) else external_data(model),
    read_graph=lambda model: Graph() if _is_its_own_format(model) else read_graph(model),
    devices=lambda _, device: [device] if device and device != "CPU" else [],
    trace_sources=("openvino",),
)
