"""OpenVINO, which runs ONNX models and those in its own format."""

from perfgate.runtimes.onnx_files import external_data
from perfgate.runtimes.onnx_graph import read_graph
from perfgate.runtimes.runtime import Runtime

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
