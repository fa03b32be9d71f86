"""The generated models that the recipes' servers run."""

import numpy as np
from onnx import TensorProto, helper

from tests.onnx_models import model_of

WORDS = 256


def encoder(layers=6, width=1024):
    """Its weights outgrow a core's cache, so a batch costs little more than one row."""
    rng, names = np.random.default_rng(0), ["x", *(f"h{n}" for n in range(layers - 1)), "y"]
    weights = {f"w{n}": rng.normal(0, width**-0.5, (width, width)).astype(np.float32) for n in range(layers)}
    nodes = [helper.make_node("MatMul", [names[n], f"w{n}"], [names[n + 1]]) for n in range(layers)]
    return model_of(nodes, [("x", TensorProto.FLOAT, ["batch", width])], [("y", TensorProto.FLOAT, None)], weights)


def write_llama(path, layers=4, width=256, hidden=768):
    """Writes a Llama with random weights, which only ever generates whole words."""
    import gguf

    path.parent.mkdir(parents=True, exist_ok=True)
    rng, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    writer.add_context_length(1024)
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    kinds = gguf.TokenType
    tokens = {"<unk>": kinds.UNKNOWN, "<s>": kinds.CONTROL, "</s>": kinds.CONTROL}
    tokens |= {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)}
    tokens |= {f"▁w{number}": kinds.NORMAL for number in range(WORDS)}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_token_scores([0.0] * len(tokens))

    def matrix(rows, columns):
        return rng.normal(0, columns**-0.5, (rows, columns)).astype(np.float32)

    output, ones = matrix(len(tokens), width), np.ones(width, np.float32)
    output[:-WORDS] = 0
    tensors = {"token_embd": matrix(len(tokens), width), "output_norm": ones, "output": output}
    for layer in range(layers):
        block = {name: matrix(width, width) for name in ("attn_q", "attn_k", "attn_v", "attn_output")}
        block |= {"ffn_gate": matrix(hidden, width), "ffn_up": matrix(hidden, width), "ffn_down": matrix(width, hidden)}
        tensors |= {f"blk.{layer}.{n}": each for n, each in (block | {"attn_norm": ones, "ffn_norm": ones}).items()}
    for name, tensor in tensors.items():
        writer.add_tensor(f"{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
