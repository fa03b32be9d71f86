"""What a model is fed when the config says nothing, and the ways of saying more."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from perfgate.commands.profile_model import profile_model
from perfgate.errors import PerfgateError
from perfgate.options import RunOptions
from tests.kinds.model import steered_models as models
from tests.kinds.model.steered_models import FLOAT, INT64, one_op
from tests.onnx_models import model_of

STRING = TensorProto.STRING
GRU = {"w": np.ones((1, 6, 4), np.float32), "r": np.ones((1, 6, 2), np.float32)}


@pytest.fixture
def shown(tmp_path, quick):
    def show(model, seed=0, **settings):
        onnx.save(model, tmp_path / "m.onnx")
        profile, inputs = profile_model(str(tmp_path / "m.onnx"), settings, RunOptions(seed=seed), "shape")
        return "\n".join([*(f"{key.op} {key.shape}" for key in profile.groups), *map(str, inputs), *profile.warnings])

    return show


def mirrored(name):
    return one_op("Pad", [(name, FLOAT, ["batch", "sequence"])], {"pads": [0, 100, 0, 100]}, mode="reflect")


def with_a_map():
    model = one_op("DictVectorizer", [("row", FLOAT, [])], domain="ai.onnx.ml", string_vocabulary=["x", "y", "z"])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(STRING, helper.make_tensor_type_proto(FLOAT, [])))
    return model


def with_a_sequence():
    model = one_op("ConcatFromSequence", [("parts", FLOAT, [])], axis=0)
    model.graph.input[0].CopyFrom(helper.make_tensor_sequence_value_info("parts", FLOAT, [5, 2]))
    return model


def strings_beside_bfloat16():
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in ("text", "x")]
    inputs = [("text", STRING, [3]), ("x", TensorProto.BFLOAT16, [2])]
    return model_of(nodes, inputs, [(f"{name}_out", *rest) for name, *rest in inputs])


def joined_categories():
    nodes = [helper.make_node("Concat", ["a", "b"], ["table"], axis=1)]
    for name in "ab":
        nodes.append(helper.make_node("Gather", ["table", f"{name}_at"], [f"{name}_column"], axis=1))
        settings = {"domain": "ai.onnx.ml", "cats_strings": [f"{name}0"], "zeros": 0}
        nodes.append(helper.make_node("OneHotEncoder", [f"{name}_column"], [f"{name}_hot"], **settings))
    ends = [(name, STRING, [None, 1]) for name in "ab"], [(f"{name}_hot", FLOAT, None) for name in "ab"]
    model = model_of(nodes, *ends, {"a_at": 0, "b_at": 1})
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return model


DEFAULTS = {
    "a rate by its name": (models.by_rate(1), "sr int64[]: 16000, by its name"),
    "a rate by its use": (models.by_rate(1, "k"), "k int64[]: 16000, as the model compares it"),
    "a length by its name": (models.cut_to_length(), "Sin float[1,32,4]"),
    "a length by its use": (models.cut_to_length("n"), "n int64[1]: 32, the length of tokens"),
    "a length through its maximum": (models.cut_to_longest(["batch", "time", 80], 1), "Sin float[1,32,80]"),
    "a length of what has time first": (models.cut_to_longest(["time", "batch", 80], 0), "Sin float[32,1,80]"),
    "a length beside mel bands": (
        one_op("Sin", [("x", FLOAT, [1, 80, 400]), ("x_len", INT64, [1])], operands=["x"]),
        ": 400, the length of x",
    ),
    "features that are not audio": (one_op("Sin", [("speech", FLOAT, ["batch", "length", "dim"])]), "[1,32,32]"),
    "channels last": (one_op("Sin", [("x", FLOAT, [None, None, None, 3])]), "Sin float[1,224,224,3]"),
    "audio with no batch": (one_op("Sin", [("audio", FLOAT, [None])]), "Sin float[16000]"),
    "a recurrent layer's time": (
        one_op("GRU", [("x", FLOAT, [None, None, 4])], GRU, hidden_size=2),
        "x float32[32,1,4]",
    ),
    "a total": (
        one_op(
            "Sin",
            [("x", FLOAT, ["seq_len"]), ("old", FLOAT, ["past_seq_len"]), ("mask", FLOAT, ["total_seq_len"])],
            operands=["mask"],
        ),
        "default sizes: seq_len=32, past_seq_len=0.",
    ),
    "categories that were joined": (joined_categories(), "b string[1,1]: b0, from the encoder's list"),
    "tokens within their table": (models.decoder(), "seeded from 1 up to 40"),
    "each ?": (one_op("Sin", [("x", FLOAT, ["?", 3, "?", "?"])]), "Sin float[1,3,224,224]"),
    "a state": (
        one_op(
            "GRU",
            [("x", FLOAT, [5, 1, 4]), ("h", FLOAT, [1, None, 2])],
            GRU,
            ["x", "w", "r", "", "", "h"],
            hidden_size=2,
        ),
        "h float32[1,1,2]",
    ),
    "audio by its name": (mirrored("audio"), "audio float32[1,16000]"),
    "audio by trial": (mirrored("x"), "rejected the default inputs, and ran at batch=1, sequence=16000"),
    "a category": (
        one_op("OneHotEncoder", [("fruit", STRING, [None, 1])], domain="ai.onnx.ml", cats_strings=["fig"], zeros=0),
        "fig, from the encoder's list",
    ),
    "a size": (
        one_op("Resize", [("x", FLOAT, [1, 1, 8, 8]), ("to", INT64, [4])], operands=["x", "", "", "to"]),
        "-> float[1,1,16,16]",
    ),
    "no declared shape": (one_op("MatMul", [("x", FLOAT, None)], {"w": np.ones((7, 2), np.float32)}), "x float32[1,7]"),
    "a map": (with_a_map(), "DictVectorizer -> float[1,3]"),
    "a sequence": (with_a_sequence(), "-> float[5,2]"),
    "strings beside bfloat16": (strings_beside_bfloat16(), "Identity string[3]"),
}


@pytest.mark.parametrize("kind", DEFAULTS)
def test_a_default_comes_from_the_graph_or_the_name(shown, kind):
    model, said = DEFAULTS[kind]
    assert said in shown(model)


@pytest.mark.parametrize(("name", "seed"), [("speed", 1), ("k", 2)])
def test_the_seed_does_not_change_the_work(shown, name, seed):
    assert "Sin float[24]" in shown(models.stretched(name), seed)


def test_an_error_says_what_each_input_was_fed(shown):
    with pytest.raises(PerfgateError, match=r"It was fed:\n  x float32\[1,32\]: seeded .*\n.*--sample"):
        shown(one_op("Reshape", [("x", FLOAT, ["batch", "length"])], {"to": [7, 11]}))


def test_sampling_is_reported_with_how_to_pin_it(shown):
    assert "To pin them, set its noise or temperature to 0" in shown(models.sampling())
    pinned = shown(models.sampling(), inputs={"scales": {"values": [0, 1]}})
    assert "Sin float[9]" in pinned and "Shapes differ" not in pinned


def test_fill_takes_the_size_of_a_dimension(shown):
    settings = {"dims": {"phonemes": 9, "words": 5}, "inputs": {"n": {"fill": "words"}}}
    assert "Sin float[1,5,4]" in shown(models.cut_to_length("n"), **settings)
    with pytest.raises(PerfgateError, match="Did you mean 'phonemes'"):
        shown(models.cut_to_length("n"), inputs={"n": {"fill": "phoneme"}})


@pytest.mark.parametrize("form", ["npz", "compressed", "folder"])
def test_a_sample_gives_its_sizes_to_the_other_inputs(shown, tmp_path, form):
    tokens, path = np.ones((1, 6, 4), np.float32), tmp_path / ("test_data_set_0" if form == "folder" else "s.npz")
    if form == "folder":
        path.mkdir()
        (path / "input_0.pb").write_bytes(numpy_helper.from_array(tokens).SerializeToString())
    else:
        (np.savez if form == "npz" else np.savez_compressed)(path, tokens=tokens)
    assert "tokens_len int64[1]: 6, the length of tokens" in shown(models.cut_to_length(), sample=str(path))


@pytest.mark.parametrize(
    ("arrays", "dims", "said"),
    [
        ({"token": np.ones((1, 6, 4), np.float32)}, {}, "Did you mean 'tokens'"),
        ({"tokens": np.ones((1, 6, 4))}, {}, "holds float64"),
        ({"tokens": np.array([{}])}, {}, "is not a sample"),
        ({"tokens": np.ones((1, 6, 4), np.float32)}, {"phonemes": 7}, "sets phonemes to 7, but"),
    ],
)
def test_a_sample_that_does_not_fit_is_an_error(shown, tmp_path, arrays, dims, said):
    np.savez(tmp_path / "s.npz", **arrays)
    with pytest.raises(PerfgateError, match=said):
        shown(models.cut_to_length(), sample=str(tmp_path / "s.npz"), dims=dims)
