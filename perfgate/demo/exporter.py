"""The demo's network in ONNX, with the modules and lines that `torch.onnx.export` records. It needs no PyTorch."""

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper, parser

BLOCKS = 3
WEIGHTS = {"wq": (128, 128), "wk": (128, 128), "wv": (128, 128), "up": (128, 512), "down": (512, 128)}
EMPTY_MODEL = '<ir_version: 9, opset_import: ["" : 17]> encoder (float[256, 128] x) => (float[256, 128] y) {}'
# One block in ONNX's text syntax, by the module and the line that the nodes come from.
BLOCK = {
    (".attn", 8): ["q = MatMul(x, wq)", "k = MatMul(x, wk)", "keys = Transpose(k)", "scores = MatMul(q, keys)"],
    (".attn", 9): ["p = Softmax(scores)"],
    (".attn", 10): ["v = MatMul(x, wv)", "attended = MatMul(p, v)"],
    ("", 17): ["sum = Add(x, attended)"],
    ("", 18): ["wide = MatMul(sum, up)", "active = Tanh(wide)", "out = MatMul(active, down)", "y = Add(sum, out)"],
}
IN_DOUBLE = {(".attn", 9): ["doubles = Cast<to = 11>(scores)", "exact = Softmax(doubles)", "p = Cast<to = 1>(exact)"]}


def export(source: str) -> ModelProto:
    """Builds the model of one of the two versions of the demo's source."""
    model = parser.parse_model(EMPTY_MODEL)
    random = np.random.default_rng(0)
    nodes = BLOCK | IN_DOUBLE if ".double()" in source else BLOCK
    for block in range(BLOCKS):
        for name, shape in WEIGHTS.items():
            values = random.normal(0, 0.5 / np.sqrt(shape[0]), shape).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(values, f"{name}{block}"))
        for (module, line), texts in nodes.items():
            stack = f'File "src/net.py", line {line}, in forward\n{source.splitlines()[line - 1]}'
            model.graph.node.extend(_node(text, block, f"blocks.{block}{module}", stack) for text in texts)
    model.graph.node[-1].output[0] = "y"
    return model


def _node(text: str, block: int, module: str, stack: str) -> NodeProto:
    """Parses a node, and gives its tensors their block's number. A block's `x` is the `y` of the one before."""
    node = parser.parse_node(text)
    block_input = f"y{block - 1}" if block else "x"
    node.input[:] = [block_input if name == "x" else f"{name}{block}" for name in node.input]
    node.output[0] += str(block)
    node.name = node.output[0]
    node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=stack)
    node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr([module, node.name]))
    return node
