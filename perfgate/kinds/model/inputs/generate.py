"""Makes an input's values from its settings, or else from its name and type alone."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfgate.config.schema import InputSpec
from perfgate.errors import PerfgateError
from perfgate.worker.contract import Input

MAX_ELEMENTS = 1 << 28
SMALLEST_VOCABULARY = 100
# Types that numpy lacks go as bytes. These ranges of bits hold only finite, positive numbers.
RAW_BITS = {"float8": (0x20, 0x40), "float4": (0, 8), "int4": (0, 8), "uint4": (0, 8), "int2": (0, 2), "uint2": (0, 2)}


class Values(NamedTuple):
    array: NDArray[Any]
    given: str  # What they are, and why.
    is_seeded: bool = False


def generate(tensor: Input, shape: tuple[int, ...], spec: InputSpec, random: np.random.Generator) -> Values:
    name, dtype = tensor["name"], tensor["dtype"]
    try:
        with np.errstate(over="raise"):
            array, given, is_seeded = _values(name.lower(), dtype, shape, spec, random)
            return Values(np.asarray(array), given, is_seeded)
    except (ValueError, TypeError, ArithmeticError) as error:
        fault = f"input '{name}' is {dtype}{list(shape)} and cannot take these values ({error})"
        raise PerfgateError(f"{fault}. Correct its range, fill or values, or give a file") from error


def _values(name: str, dtype: str, shape: tuple[int, ...], spec: InputSpec, random: np.random.Generator) -> Values:
    if dtype == "bfloat16":
        floats = _values(name, "float32", shape, spec, random)
        return floats._replace(array=(np.asarray(floats.array).view(np.uint32) >> 16).astype(np.uint16))
    if bits := next((bits for prefix, bits in RAW_BITS.items() if dtype.startswith(prefix)), None):
        if spec.sets_values:
            raise ValueError("numpy has no such type")
        return Values(random.integers(*bits, shape, dtype=np.uint8), "seeded bits, by default", True)
    if spec.values is not None:
        return Values(_listed(spec.values, dtype, shape), "the config's `values`")
    if spec.fill is not None:
        fill = str(spec.fill)
        filled = np.full(shape, fill) if dtype == "string" else np.full(shape, _number(fill, dtype), dtype)
        return Values(filled, f"{spec.fill}, by `fill`")
    if dtype == "string":
        return Values(random.choice(["north", "east", "south", "west"], shape), "seeded words, by default", True)
    if spec.range:
        low, high = spec.range
        given = f"seeded from {low:g} up to {high:g}, by `range`"
        if np.dtype(dtype).kind in "iub":
            return Values(random.integers(math.ceil(low), math.ceil(high), shape, dtype), given, True)
        return Values(np.asarray(random.uniform(low, high, shape)).astype(dtype), given, True)
    return _by_default(name, dtype, shape, random)


def _by_default(name: str, dtype: str, shape: tuple[int, ...], random: np.random.Generator) -> Values:
    kind = np.dtype(dtype).kind
    if "mask" in name:
        return Values(np.ones(shape, dtype), "ones, by its name")
    if kind in "fc":
        floats = np.asarray(random.random(shape, np.float32))
        return Values(floats.astype(dtype), "seeded from 0 up to 1, by default", True)
    if kind == "b" and math.prod(shape) > 1:
        return Values(random.random(shape) < 0.5, "seeded, by default", True)
    if kind == "b":
        return Values(np.zeros(shape, bool), "false, by default")
    if re.search(r"type|segment", name):
        return Values(np.zeros(shape, dtype), "zeros, by its name")
    if "position" in name and shape:
        positions = np.arange(shape[-1], dtype=dtype)
        return Values(np.broadcast_to(positions, shape).copy(), "0, 1, 2 and so on, by its name")
    if re.search(r"(?<![a-z])ids|token", name) or np.dtype(dtype).itemsize <= 2:
        ids = random.integers(1, SMALLEST_VOCABULARY, shape, dtype)
        return Values(ids, f"seeded from 1 up to {SMALLEST_VOCABULARY}, by its name or type", True)
    # Of an unknown integer, only 1 is safe as an index, a count and a divisor alike.
    return Values(np.ones(shape, dtype), "ones, by default")


def _listed(values: list[Any], dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    written = np.array(values, dtype=str)
    array = written if dtype == "string" else np.array([_number(text, dtype) for text in written.flat], dtype)
    if written.size == math.prod(shape):
        return array.reshape(shape)
    try:
        return np.broadcast_to(array.reshape(written.shape), shape).copy()
    except ValueError:
        raise ValueError(f"{written.size} values do not fit that shape; set `dims` or `shape`") from None


def _number(text: str, dtype: str) -> float | int:
    if text.lower() in ("true", "false"):
        return int(text.lower() == "true")
    return float(text) if np.dtype(dtype).kind in "fc" else int(text.removesuffix(".0"))


def check_size(name: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        fault = f"input '{name}' of shape {list(shape)} is over the limit of {MAX_ELEMENTS:,} elements"
        raise PerfgateError(f"{fault}. Use smaller dims")
