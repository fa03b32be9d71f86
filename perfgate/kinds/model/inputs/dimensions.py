"""Gives every open dimension of a model's inputs a size."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from perfgate.errors import PerfgateError
from perfgate.runtimes.graph import Graph
from perfgate.worker.contract import Input

Kind = Literal["past", "batch", "length", "audio", "height", "width", "channels"]
Sizes = Mapping[Kind, int]

BATCH = "batch_size"
SEQUENCE = 32  # About a sentence. Longer ones only make the first verdict slower.
AUDIO = 16_000  # A second.
LENGTH_DIMENSION = r"seq|len|token|time|frame|step|^[stl]$"
BY_NAME: dict[str, tuple[Kind, int]] = {
    r"past|cache": ("past", 0),
    r"batch|^[nb]$": ("batch", 1),
    LENGTH_DIMENSION: ("length", SEQUENCE),
    r"height|^h$": ("height", 224),
    r"width|^w$": ("width", 224),
    r"chan|^c$": ("channels", 3),
    r"sample": ("audio", AUDIO),
}


def _each(kinds: Sequence[Kind], *sizes: int) -> list[Sizes]:
    return [dict.fromkeys(kinds, size) for size in sizes]


# Tried in this order if the model rejects the defaults.
USUAL_SIZES: Sequence[Sizes] = (
    *_each(["audio"], AUDIO, 512, 1536, 4096, 48_000, 160_000),
    *_each(["length"], 128, 512, 1, 3000),
    *_each(["height", "width"], 256, 512, 640, 384),
    {"height": 48, "width": 320},
    {"height": 32, "width": 320},
    *_each(["channels"], 1, 4),
    {"past": 1},
    {"past": SEQUENCE, "length": 1},
)
# Some exporters write one of these for every unknown size.
PLACEHOLDERS = ("?", "-1", "None", "none", "unk", "unknown", "dynamic")
STATE_NAME = re.compile(r"state|hidden|^(initial_?|init_?)?[hc][_n\d]*(_?in)?$")
CHANNELS_LAST: list[tuple[Kind, int]] = [("batch", 1), ("height", 224), ("width", 224)]
RECURRENT = ("GRU", "LSTM", "RNN")
IMAGE_NAME = re.compile(r"im(a?ge?)|pixel|frame|photo")
AUDIO_NAME = re.compile(r"audio|wav|pcm|speech|signal|input_values")


class Dimensions:
    def __init__(self, inputs: Sequence[Input], given: Mapping[str, int], graph: Graph, instead: Sizes) -> None:
        """`instead` replaces the default size of some kinds of dimension."""
        self.given, self._graph, self._instead = dict(given), graph, instead
        self._names = {size for each in inputs for size in each["shape"] if isinstance(size, str)}
        self.used: set[str] = set()
        self.defaults: dict[str, int] = {}
        self.kinds: dict[str, Kind] = {}
        self.are_as_in_format_1 = True  # Whether timings stored without their inputs were made at these sizes.

    def take_from(self, tensor: Input, shape: tuple[int, ...]) -> None:
        """An input that comes from a file gives its sizes to the other inputs that share its dimensions."""
        for size, actual in zip(tensor["shape"], shape, strict=False):
            if isinstance(size, str) and size not in PLACEHOLDERS:
                self.given.setdefault(size, actual)

    def shape_of(self, tensor: Input, declared: list[int | str] | None) -> tuple[int, ...]:
        if declared is not None:
            return tuple(self._declared(size, tensor["name"]) for size in declared)
        return tuple(self._size(tensor, axis) for axis in range(len(tensor["shape"])))

    def size_of(self, name: str) -> int | None:
        if name in self.given:
            self.used.add(name)
        return self.given.get(name, self.defaults.get(name))

    def _declared(self, size: int | str, input_name: str) -> int:
        if isinstance(size, int) or size.isdecimal():
            return int(size)
        if size not in self.given:
            raise PerfgateError(f"the shape of input '{input_name}' names '{size}'. Add it to `dims`")
        self.used.add(size)
        return self.given[size]

    def _size(self, tensor: Input, axis: int) -> int:
        size = tensor["shape"][axis]
        if isinstance(size, int) and size >= 0:
            return size
        if isinstance(size, str) and size and (size in self.given or size not in PLACEHOLDERS):
            if size not in self.given and "+" in size:
                return self._sum_of([term.strip() for term in size.split("+")], tensor)
            return self._by_name(size, tensor, self._by_layout(tensor, axis, size))
        self.are_as_in_format_1 &= size not in PLACEHOLDERS
        kind, default = self._by_layout(tensor, axis, "")
        name = BATCH if kind == "batch" else f"{tensor['name']}[{axis}]"
        if name not in self.given and axis == 1 and self._is_state(tensor):
            self.are_as_in_format_1 = False
            return self._named(BATCH, tensor, "batch", 1)
        return self._named(name, tensor, kind, default)

    def _by_layout(self, tensor: Input, axis: int, name: str) -> tuple[Kind, int]:
        """For a dimension whose name says nothing."""
        usual, shape, lower = _by_position(tensor, axis), tensor["shape"], tensor["name"].lower()
        if tensor["stored_shape"] or name in self.given or any(re.search(each, name.lower()) for each in BY_NAME):
            return usual
        uses = (use for use in self._graph.uses(tensor["name"], depth=0) if use.node.op in RECURRENT)
        is_picture = len(shape) == 4 or (len(shape) == 3 and (tensor["dtype"] == "uint8" or IMAGE_NAME.search(lower)))
        layout: list[tuple[Kind, int]] = []
        if is_picture and shape[-1] in (1, 3, 4) and not isinstance(shape[-3], int):
            layout = CHANNELS_LAST[4 - len(shape) :]
        elif any(use.operand == 0 and use.node.attributes.get("layout") != (1,) for use in uses):
            layout = [("length", SEQUENCE), ("batch", 1)]
        elif len(shape) == 1 and "float" in tensor["dtype"] and AUDIO_NAME.search(lower):
            layout = [] if re.search("len|rate", lower) else [("audio", AUDIO)]
        found = layout[axis] if axis < len(layout) else usual
        self.are_as_in_format_1 &= found == usual
        return found

    def _sum_of(self, terms: list[str], tensor: Input) -> int:
        # Exporters write "past_sequence_length + 1" for a mask even where the model takes a whole sequence.
        if terms == ["past_sequence_length", "1"] and "sequence_length" in self._names:
            terms = ["past_sequence_length", "sequence_length"]
            self.are_as_in_format_1 &= self._by_name("sequence_length", tensor, ("length", 1)) == 1
        return sum(int(term) if term.isdecimal() else self._by_name(term, tensor, ("batch", 1)) for term in terms)

    def _by_name(self, name: str, tensor: Input, otherwise: tuple[Kind, int]) -> int:
        if name.startswith("total_") and name not in self.given:
            parts = (f"past_{name.removeprefix('total_')}", name.removeprefix("total_"))
            is_usual = name == "total_sequence_length"
            if is_usual or self._names.issuperset(parts):
                total = sum(self._by_name(part, tensor, otherwise) for part in parts)
                self.are_as_in_format_1 &= is_usual or total == SEQUENCE
                return total
        known = (found for pattern, found in BY_NAME.items() if re.search(pattern, name.lower()))
        return self._named(name, tensor, *next(known, otherwise))

    def _named(self, name: str, tensor: Input, kind: Kind, default: int) -> int:
        self.used.add(name)
        if name in self.given:
            return self.given[name]
        if name not in self.defaults:
            size = default
            if kind == "length" and _may_be_audio(tensor):
                kind, size = "audio", AUDIO if AUDIO_NAME.search(tensor["name"].lower()) else default
            self.kinds[name], self.defaults[name] = kind, self._instead.get(kind, size)
            self.are_as_in_format_1 &= self.defaults[name] == default
        return self.defaults[name]

    def _is_state(self, tensor: Input) -> bool:
        """A recurrent state is layers by batch by width."""
        starts_a_layer = (use.node.op in RECURRENT and use.operand >= 5 for use in self._graph.uses(tensor["name"]))
        has_its_shape = len(tensor["shape"]) == 3 and isinstance(tensor["shape"][0], int) and not tensor["stored_shape"]
        is_named_so = bool(STATE_NAME.search(tensor["name"].lower()))
        return has_its_shape and (any(starts_a_layer) or (is_named_so and tensor["shape"][0] != 1))


def _by_position(tensor: Input, axis: int) -> tuple[Kind, int]:
    rank = len(tensor["shape"])
    found: tuple[Kind, int]
    if axis == 0:
        found = "batch", 1
    elif rank < 4:
        found = "length", SEQUENCE
    elif axis == 1:
        found = "channels", 3
    else:
        found = "width" if axis == rank - 1 else "height", 224
    return (found[0], tensor["stored_shape"][axis]) if tensor["stored_shape"] else found


def _may_be_audio(tensor: Input) -> bool:
    """Floats along one long axis, with no features beside it."""
    shape = tensor["shape"]
    long = [size for size in shape[1:] if size != 1 and "chan" not in str(size)]
    are_open = not any(isinstance(size, int) for size in long)
    return "float" in tensor["dtype"] and len(shape) <= 3 and len(long) <= 1 and are_open
