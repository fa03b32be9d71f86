"""ONNX Runtime."""

from perfgate.runtimes.onnx_files import external_data
from perfgate.runtimes.onnx_graph import read_graph
from perfgate.runtimes.runtime import Runtime

CPU, QNN = "CPUExecutionProvider", "QNNExecutionProvider"
GPU_NAMES = ("CUDA", "Tensorrt", "ROCM", "MIGraphX", "Dml", "WebGpu")
GPU_PROVIDERS = frozenset(f"{name}ExecutionProvider" for name in GPU_NAMES)
BUILDS = "acl armnn azure cann coreml directml gpu migraphx openvino qnn rocm silicon training vitisai webgpu windowsml"

ONNXRUNTIME = Runtime(
    name="onnxruntime",
    worker="onnxruntime:OnnxModel",
    module="onnxruntime",
    extra="onnx",
    suffixes=(".onnx", ".ort"),
    packages=("onnxruntime", *(f"onnxruntime-{build}" for build in BUILDS.split())),
    find_companions=external_data,
    read_graph=read_graph,
    has_providers=True,
    devices=lambda providers, _: [name for name, _ in providers if name != CPU],
    trace_sources=("onnxruntime", "etw", "qnn"),
    names_file="onnx_names.txt",
    fusions={
        r".*Gelu": r"Erf|Tanh|Sigmoid|Gelu",
        r".*LayerNormalization": r"ReduceMean|(Simplified)?LayerNormalization",
        r".*Attention|BiasSoftmax": r"Softmax",
        r"Gemm|Fused(Gemm|MatMul)": r"MatMul|Gemm",
        r"FusedConv": r"Conv",
        r"DynamicQuantizeMatMul|MatMulIntegerToFloat": r"MatMulInteger.*",
        r"QLinear.*|QGemm": r"DequantizeLinear",
    },
)


def usual_plugins(provider: str) -> list[str]:
    """Names the modules in which a provider's plugin is usually shipped, as onnxruntime_qnn is for QNN."""
    short = provider.removesuffix("ExecutionProvider").lower()
    return [f"onnxruntime_ep_{short}", f"onnxruntime_{short}"] if provider != CPU and short.isalnum() else []
