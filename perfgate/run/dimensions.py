"""Gives every open dimension of a model's inputs a size."""

import re
from collections.abc import Mapping

from perfgate.errors import PerfgateError
from perfgate.worker.contract import Input

BATCH = "batch_size"
SEQUENCE = 32  # About a sentence. Longer ones only make the first verdict slower.
DEFAULT_SIZES = {
    r"past|cache": 0,
    r"batch|^[nb]$": 1,
    r"seq|len|token|time|frame|step|^[stl]$": SEQUENCE,
    r"height|width|^[hw]$": 224,
    r"chan|^c$": 3,
    r"sample": 16000,
}


class Dimensions:
    def __init__(self, given: Mapping[str, int]) -> None:
        self.given = given
        self.used: set[str] = set()
        self.defaults: dict[str, int] = {}

    def shape_of(self, tensor: Input, declared: list[int | str] | None) -> tuple[int, ...]:
        if declared is not None:
            return tuple(self._declared(size, tensor["name"]) for size in declared)
        return tuple(self._size(tensor, axis) for axis in range(len(tensor["shape"])))

    def _declared(self, size: int | str, input_name: str) -> int:
        if isinstance(size, int) or size.isdecimal():
            return int(size)
        if size not in self.given:
            raise PerfgateError(f"the shape of input '{input_name}' names '{size}'. Add it to `dims`")
        self.used.add(size)
        return self.given[size]

    def _size(self, tensor: Input, axis: int) -> int:
        size, rank = tensor["shape"][axis], len(tensor["shape"])
        if isinstance(size, int) and size >= 0:
            return size
        by_position = 1 if axis == 0 else SEQUENCE if rank < 4 else 3 if axis == 1 else 224
        if tensor["stored_shape"]:
            by_position = tensor["stored_shape"][axis]
        if not (isinstance(size, str) and size):
            name = BATCH if axis == 0 else f"{tensor['name']}[{axis}]"
            return self._named(name, by_position)
        if size not in self.given and "+" in size:  # As in "past_sequence_length + 1".
            terms = [term.strip() for term in size.split("+")]
            return sum(int(term) if term.isdecimal() else self._by_name(term, 1) for term in terms)
        return self._by_name(size, by_position)

    def _by_name(self, name: str, otherwise: int) -> int:
        if name == "total_sequence_length":
            return self._named(
                name, self.given.get("past_sequence_length", 0) + self.given.get("sequence_length", SEQUENCE)
            )
        sizes = (size for pattern, size in DEFAULT_SIZES.items() if re.search(pattern, name.lower()))
        return self._named(name, next(sizes, otherwise))

    def _named(self, name: str, default: int) -> int:
        self.used.add(name)
        return self.given[name] if name in self.given else self.defaults.setdefault(name, default)
