"""Where in a model's source a node came from, as far as the trace or the model says."""

import re
from functools import lru_cache
from typing import NamedTuple

# What ONNX Runtime appends to the name of a node that it has fused with others.
FUSION_SUFFIX = re.compile(r"(/\w*(Fusion|Transformer)\w*/?(_token_\d+)?)+$")
KERNEL_OF = ": "  # Between the name of a node and that of a kernel which it launched.
TENSORFLOW_WRAPPER = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")
CLASS_AND_ATTRIBUTE = re.compile(r"(?:\w+\.)+[A-Z][A-Za-z\d]*(?:_(\w+))?")


class Frame(NamedTuple):
    """One frame of a Python stack."""

    path: str  # On the machine that exported or ran the model.
    line: int
    text: str | None = None  # What the line held then. None if the file has not changed since.


class Origin(NamedTuple):
    """The module and the stack that a node came from."""

    module: str | None = None  # Such as "blocks.0.attn". The top module's path is empty.
    frames: tuple[Frame, ...] = ()  # Innermost last.
    callee: str | None = None  # The library's or native function that the last frame was in.
    is_fused: bool = False  # Whether its frames also hold the lines of other ops that were compiled into it.


NOWHERE = Origin()


@lru_cache(1 << 14)
def origin_in_name(name: str) -> Origin:
    """Reads the module path that PyTorch's older exporter, tf2onnx and TFLite's converters write into a name."""
    # TFLite's tools list a node's output tensors in brackets, and a fused tensor has a name for each of its parts.
    parts = FUSION_SUFFIX.sub("", re.split(r"[;,\]]", name.removeprefix("["))[0]).split("/")
    if len(parts) < 2 or parts[0] == "Delegate":
        return NOWHERE
    if all(classes := [CLASS_AND_ATTRIBUTE.fullmatch(part) for part in parts]):
        return Origin(".".join(each[1] for each in classes if each and each[1]))
    scopes = [part for part in parts[:-1] if part and not TENSORFLOW_WRAPPER.fullmatch(part)]
    # The members of a Sequential repeat its name, as in /layer1/layer1.0/Relu.
    steps = (scope.removeprefix(f"{outer}.") for outer, scope in zip(["", *scopes], scopes, strict=False))
    return Origin(".".join(steps))
