"""Values for inputs that steer a model, where ones or noise would have it do other work than in real use."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from perfgate.kinds.model.inputs.dimensions import LENGTH_DIMENSION
from perfgate.kinds.model.inputs.generate import SMALLEST_VOCABULARY, Values
from perfgate.runtimes.graph import Graph, Use
from perfgate.worker.contract import Input

SAMPLE_RATES = (16_000, 22_050, 24_000, 44_100, 48_000, 32_000, 8_000)  # The most usual first.
RATE_NAME = re.compile(r"^(sr|fs|rate)$|sampl(e|ing)_?rate")
LENGTH_NAME = re.compile(r"[_.]?(len|lens|lengths?)(?![a-z])|^n(um)?_(frames|samples|tokens)$")
NOT_A_LENGTH = re.compile(r"past|cache|max|min|processed|offset")
SCALE_NAME = re.compile(
    r"speed|scale|temperature|penalty|pace|tempo|pitch|ratio|factor|gain|guidance|strength|control|_lens?$"
)
NOT_TOKENS = re.compile(r"type|segment|position")
SIZE_NAME = re.compile(r"size|shape")
MAX_SETTINGS = 8  # A larger tensor holds data, whatever it is called.
MAX_IN_A_BATCH = 256  # A longer vector is a signal.
MEL_BANDS = (40, 64, 80)
NEW_TOKENS = 8
CATEGORY_LISTS = (
    *("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "classes_strings"),
    *("string_vocabulary", "int64_vocabulary"),
)


class Defaults:
    def __init__(self, inputs: list[Input], shapes: Mapping[str, tuple[int, ...]], graph: Graph) -> None:
        self._inputs, self._shapes, self._graph = inputs, shapes, graph

    def steering(self, tensor: Input, random: np.random.Generator) -> Values | None:
        """None for an input that holds data, or whose purpose is unknown."""
        name, dtype, shape = tensor["name"], tensor["dtype"], self._shapes[tensor["name"]]
        uses = list(self._graph.uses(name))
        if categories := _categories(dtype, shape, [*uses, *self._uses_as_a_column(uses)]):
            return categories
        if dtype not in np.sctypeDict or "mask" in name.lower() or np.dtype(dtype).kind not in "iuf":
            return None
        is_integer = np.dtype(dtype).kind in "iu"
        rules = [self._rate, self._size]
        if is_integer:
            rules += [self._length, self._most_tokens]
        else:  # A float length is a count only if its name spells that out; `wav_lens` is a fraction.
            rules += [self._scale, self._length] if "length" in name.lower() else [self._scale]
        for rule in rules:
            if found := rule(name, shape, uses):
                value, given = found
                if not is_integer or np.max(value) <= np.iinfo(dtype).max:
                    return Values(np.broadcast_to(np.asarray(value, dtype), shape).copy(), given)
        return self._ids(tensor, uses, random) if is_integer else None

    def _uses_as_a_column(self, uses: list[Use]) -> Iterator[Use]:
        """scikit-learn joins its inputs into one table, and then picks a column for each encoder."""
        for join in (use for use in uses if use.node.op == "Concat"):
            later = self._graph.uses(join.node.outputs[0])
            yield from (use._replace(element=None) for use in later if use.element in (join.operand, None))

    def _ids(self, tensor: Input, uses: list[Use], random: np.random.Generator) -> Values | None:
        """A sequence that is looked up in a table holds tokens, whatever it is called."""
        shape, lookups = self._shapes[tensor["name"]], (u.node for u in uses if (u.node.op, u.operand) == ("Gather", 1))
        tables = [dims for node in lookups if len(dims := self._graph.constant(node, 0).dims) == 2]
        is_one_choice = len(shape) < 2 and math.prod(shape) < 2  # Of a speaker, say.
        if not tables or is_one_choice or NOT_TOKENS.search(tensor["name"].lower()):
            return None
        end = min(SMALLEST_VOCABULARY, *(rows for rows, _ in tables))
        first = 1 if end > 1 else 0  # Zero is usually padding.
        ids = random.integers(first, end, shape, tensor["dtype"])
        return Values(ids, f"seeded from {first} up to {end}, as rows of the model's table", True)

    def _rate(self, name: str, shape: tuple[int, ...], uses: list[Use]) -> tuple[Any, str] | None:
        if math.prod(shape) != 1:
            return None
        tests = (use for use in uses if use.node.op == "Equal")
        tested = {value for use in tests for value in self._graph.constant(use.node, 1 - use.operand).values}
        # A model that asks only whether the rate is 8 kHz has the usual one in its other branch.
        rate = next((each for each in SAMPLE_RATES[:-1] if each in tested), SAMPLE_RATES[0])
        if RATE_NAME.search(name.lower()):
            return rate, f"{rate}, by its name"
        return (rate, f"{rate}, as the model compares it with a sample rate") if tested & set(SAMPLE_RATES) else None

    def _size(self, name: str, shape: tuple[int, ...], uses: list[Use]) -> tuple[Any, str] | None:
        image = next((each for each in self._shapes.values() if len(each) == 4), None)
        resize = next((use.node for use in uses if use.node.op == "Resize" and use.operand == 3), None)
        if resize and shape == (len(resized := self._shapes.get(resize.inputs[0]) or image or ()),):
            size = [*resized[:2], *(2 * each for each in resized[2:])]
            return size, f"{size}, twice the size of what it resizes"
        if image and shape[-1:] == (2,) and len(shape) <= 2 and SIZE_NAME.search(name.lower()):
            size = list(image[1:3] if image[3] <= 4 < image[1] else image[2:])
            return size, f"{size}, the size of the image, by its name"
        return None

    def _length(self, name: str, shape: tuple[int, ...], uses: list[Use]) -> tuple[Any, str] | None:
        cut = next((use.node for use in uses if (use.node.op, use.operand) == ("Slice", 2)), None)
        ends_a_sequence = any(use.node.op in ("GRU", "LSTM", "RNN") and use.operand == 4 for use in uses)
        if math.prod(shape[1:]) > 1 or NOT_A_LENGTH.search(name.lower()):
            return None
        if not (cut or ends_a_sequence or LENGTH_NAME.search(name.lower())):
            return None
        feeding = self._graph.sources(cut.inputs[:1]) if cut else set()
        if (measured := self._sequence(LENGTH_NAME.sub("", name.lower()), feeding)) is None:
            return None
        sizes = self._shapes[measured["name"]]
        declared = [*measured["shape"], *[None] * len(sizes)]  # A `shape` or a file may have axes that it lacks.
        long = [axis for axis, size in enumerate(sizes) if size > 1 and "batch" not in str(declared[axis])]
        opened = [axis for axis in long if not isinstance(declared[axis], int)]
        named = [axis for axis in opened if re.search(LENGTH_DIMENSION, str(declared[axis]).lower())]
        cut_axes = self._graph.constant(cut, 3).values if cut else ()
        not_batch = [*named, *(axis for axis in opened[::-1] if axis)]
        likely = [*not_batch, *(axis for axis in cut_axes if -len(sizes) <= axis < len(sizes))]
        likely += [axis for axis in long if axis and not (len(sizes) == 3 and sizes[axis] in MEL_BANDS)]
        axis = next(iter([*likely, *long[::-1], 0]))
        if ends_a_sequence and not not_batch and len(sizes) == 3 and (sizes[1],) == shape:
            axis = 0  # ONNX's recurrent layers put time first.
        return sizes[axis], f"{sizes[axis]}, the length of {measured['name']}"

    def _sequence(self, stem: str, feeding: set[str]) -> Input | None:
        """The input that a length most likely measures."""

        def likelihood(each: Input) -> tuple[bool, ...]:
            name = each["name"].lower()
            is_open = any(not isinstance(size, int) for size in each["shape"][1:])
            return name == stem, each["name"] in feeding, bool(stem) and (stem in name or name in stem), is_open

        def is_long(shape: tuple[int, ...]) -> bool:
            return math.prod(shape[1:]) > 1 or math.prod(shape) > MAX_IN_A_BATCH

        sequences = [each for each in self._inputs if is_long(self._shapes[each["name"]])]
        return max(sequences, key=likelihood, default=None)

    def _most_tokens(self, name: str, shape: tuple[int, ...], uses: list[Use]) -> tuple[Any, str] | None:
        if name != "max_length" or not any(use.node.op.endswith(("Search", "Sampling")) for use in uses):
            return None
        length = max((each[1] for each in self._shapes.values() if len(each) == 2), default=1) + NEW_TOKENS
        return length, f"{length}, to generate {NEW_TOKENS} tokens"

    def _scale(self, name: str, shape: tuple[int, ...], uses: list[Use]) -> tuple[Any, str] | None:
        if math.prod(shape) > MAX_SETTINGS or len(shape) > 2:
            return None
        if SCALE_NAME.search(name.lower()):
            return 1, "1, which is neutral, by its name"
        if any(use.node.op in ("Mul", "Div", "Resize") for use in uses) and name in self._graph.deciding_work:
            return 1, "1, which is neutral, as it scales the work"
        return None


def _categories(dtype: str, shape: tuple[int, ...], uses: list[Use]) -> Values | None:
    """Each column may go to an encoder of its own."""
    lists = {}
    for use in uses:
        known = (use.node.attributes.get(key, ()) for key in CATEGORY_LISTS)
        fitting = next((each for each in known if each and isinstance(each[0], str) == (dtype == "string")), None)
        if fitting and use.node.op == "DictVectorizer":
            return Values(np.array(fitting), "every key of the model's vocabulary, each with the value 1")
        if fitting:
            lists[use.element] = fitting
    if not lists or not (dtype == "string" or dtype in np.sctypeDict):
        return None
    columns = shape[-1] if shape else 1
    row = [lists.get(column, lists.get(None) or next(iter(lists.values())))[0] for column in range(columns)]
    array = np.broadcast_to(np.array(row if shape else row[0], None if dtype == "string" else dtype), shape).copy()
    return Values(array, f"{', '.join(map(str, row[:4]))}, from the encoder's list")


def with_known_shape(tensor: Input, graph: Graph) -> Input:
    """Adds what a runtime may leave out: the names of open dimensions, or the shape of a sequence's elements."""
    shape = graph.input_shapes.get(tensor["name"])
    if shape and len(shape) == len(tensor["shape"]):
        sizes = zip(tensor["shape"], shape, strict=True)
        return {**tensor, "shape": [name if size is None and isinstance(name, str) else size for size, name in sizes]}
    if tensor["shape"] or tensor["name"] not in graph.input_shapes:
        return tensor
    for node in (use.node for use in graph.uses(tensor["name"]) if use.operand == 0 and shape is None):
        weights = graph.constant(node, 1).dims
        if node.op in ("MatMul", "Gemm") and len(weights) >= 2:
            shape = [None, weights[-1 if node.attributes.get("transB") == (1,) else -2]]
        elif node.op == "Conv" and weights:
            shape = [None, weights[1] * (node.attributes.get("group") or (1,))[0], *[None] * (len(weights) - 2)]
    return {**tensor, "shape": shape or []}
