"""Recognises the rows of a profile that stand for many ops, which the profiler cannot see into."""

import re

OPAQUE_OPS = re.compile(
    r"TfLite\w*Delegate\w*|\w*Delegate(V\d)?|DispatchOp|DISPATCH_OP|edgetpu-custom-op"
    r"|TRTKernel|MGXKernel|COREML|CoreML|vitis_ai_ep|OpenVINO-EP-subgraph|DmlFusedNode|EPContext"
    r"|Torch-Compiled Region|Call CompiledFxGraph"
)


def is_opaque(op: str, provider: str) -> bool:
    """Whether an op is a delegate or a fused partition, which most providers name after themselves."""
    names = (provider.casefold(), provider.removesuffix("ExecutionProvider").casefold())
    return bool(OPAQUE_OPS.fullmatch(op)) or (provider.endswith("ExecutionProvider") and op.casefold() in names)
