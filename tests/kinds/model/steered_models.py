"""Models whose inputs decide how much work they do."""

from itertools import pairwise

import numpy as np
from onnx import TensorProto, helper

from tests.onnx_models import model_of

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
node = helper.make_node


def sines(source, count, result):
    names = [source, *(f"{result}_{n}" for n in range(count - 1)), result]
    return [node("Sin", [a], [b], b) for a, b in pairwise(names)]


def body(source, count, result):
    return helper.make_graph(
        sines(source, count, result), result, [], [helper.make_tensor_value_info(result, FLOAT, None)]
    )


def by_rate(fast_path, name="sr"):
    choice = node("If", ["wide"], ["y"], "choice", then_branch=body("x", fast_path, "a"), else_branch=body("x", 1, "b"))
    inputs = [("x", FLOAT, [30_000]), (name, INT64, [])]
    return model_of([node("Equal", [name, "usual"], ["wide"]), choice], inputs, [("y", FLOAT, None)], {"usual": 16_000})


def by_flag(when_true):
    choice = node(
        "If", ["use_cache"], ["y"], "choice", then_branch=body("x", when_true, "a"), else_branch=body("x", 1, "b")
    )
    return model_of([choice], [("x", FLOAT, [30_000]), ("use_cache", BOOL, [1])], [("y", FLOAT, None)])


def by_threshold(above):
    """Only a value over 1, which noise never has, reaches the work."""
    nodes = [
        node("Greater", ["x", "one"], ["loud"]),
        node("Compress", ["x", "loud"], ["kept"]),
        *sines("kept", above, "y"),
    ]
    nodes += sines("x", 4, "z")
    return model_of(nodes, [("x", FLOAT, [30_000])], [("y", FLOAT, None), ("z", FLOAT, None)], {"one": np.float32(1)})


def with_idle_loop(work):
    ends = [("trip", INT64, []), ("go", BOOL, []), ("carried", FLOAT, [8])], [("again", BOOL, []), ("next", FLOAT, [8])]
    nodes = [*sines("carried", work, "next"), node("Identity", ["go"], ["again"])]
    inside = helper.make_graph(nodes, "body", *([helper.make_tensor_value_info(*each) for each in end] for end in ends))
    loop = node("Loop", ["count", "start", "x"], ["y"], "repeat", body=inside)
    return model_of([loop], [("x", FLOAT, [8]), ("count", INT64, []), ("start", BOOL, [])], [("y", FLOAT, None)])


def cut_to_length(name="tokens_len"):
    nodes = [node("Slice", ["tokens", "start", name, "axis"], ["cut"]), *sines("cut", 1, "y")]
    inputs = [("tokens", FLOAT, ["batch", "phonemes", 4]), (name, INT64, ["batch"])]
    return model_of(nodes, inputs, [("y", FLOAT, None)], {"start": [0], "axis": [1]})


def cut_to_longest(shape, axis):
    nodes = [
        node("ReduceMax", ["n"], ["end"]),
        node("Slice", ["x", "start", "end", "axis"], ["cut"]),
        *sines("cut", 1, "y"),
    ]
    return model_of(
        nodes, [("x", FLOAT, shape), ("n", INT64, ["batch"])], [("y", FLOAT, None)], {"start": [0], "axis": [axis]}
    )


def branching(when_true, when_false=None, weights=None):
    """Each branch is a list of nodes from "x" to "out"."""
    ends = [helper.make_tensor_value_info("out", FLOAT, None)]
    branches = {"then_branch": when_true, "else_branch": when_false or [node("Cos", ["x"], ["out"], "usual")]}
    choice = node(
        "If",
        ["use_cache"],
        ["y"],
        "choice",
        **{key: helper.make_graph(nodes, key, [], ends) for key, nodes in branches.items()},
    )
    return model_of([choice], [("x", FLOAT, [30_000]), ("use_cache", BOOL, [1])], [("y", FLOAT, None)], weights)


def in_a_function(model):
    inputs = [each.name for each in model.graph.input]
    model.functions.append(helper.make_function("own", "Whole", inputs, ["y"], model.graph.node, model.opset_import))
    model.opset_import.append(helper.make_opsetid("own", 1))
    del model.graph.node[:]
    model.graph.node.append(node("Whole", inputs, ["y"], domain="own"))
    return model


def unnamed(model):
    """With one Sin outside its loop, whose made-up name is that of the first inside."""
    model.graph.node.insert(0, node("Sin", ["x"], ["z"]))
    model.graph.output.append(helper.make_tensor_value_info("z", FLOAT, None))
    for each in (model.graph.node[1], *model.graph.node[1].attribute[0].g.node):
        each.name = ""
    return model


def stretched(name="speed"):
    nodes = [node("Div", ["frames", name], ["length"]), node("Cast", ["length"], ["size"], to=INT64)]
    nodes += [node("Expand", ["x", "size"], ["long"]), *sines("long", 1, "y")]
    inputs = [("x", FLOAT, [1]), (name, FLOAT, [1])]
    return model_of(nodes, inputs, [("y", FLOAT, None)], {"frames": np.float32([24])})


def sampling():
    """Its output's length is random, unless the first of its scales is zero."""
    nodes = [
        node("RandomUniform", [], ["noise"], shape=[1], high=500.0),
        node("Gather", ["scales", "first"], ["strength"]),
        node("Mul", ["noise", "strength"], ["extra"]),
        node("Add", ["extra", "least"], ["length"]),
        node("Cast", ["length"], ["size"], to=INT64),
        node("Expand", ["least", "size"], ["long"]),
        *sines("long", 1, "y"),
    ]
    return model_of(nodes, [("scales", FLOAT, [2])], [("y", FLOAT, None)], {"first": 0, "least": np.float32([9])})


def decoder(on_the_cache=1):
    """One layer of a decoder with a key-value cache."""
    nodes = [
        node("Gather", ["table", "input_ids"], ["new"]),
        *sines("past_key", on_the_cache, "old"),
        node("Concat", ["old", "new"], ["present"], axis=1),
        *sines("new", 4, "y"),
    ]
    inputs = [
        ("input_ids", INT64, ["batch_size", "sequence_length"]),
        ("past_key", FLOAT, ["batch_size", "past_sequence_length", 1024]),
    ]
    table = np.ones((40, 1024), np.float32)
    return model_of(nodes, inputs, [("y", FLOAT, None), ("present", FLOAT, None)], {"table": table})


def one_op(op, inputs, weights=None, operands=None, **attributes):
    model = model_of(
        [node(op, operands or [*(each[0] for each in inputs), *(weights or {})], ["y"], **attributes)],
        inputs,
        [("y", FLOAT, None)],
        weights,
    )
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return model
