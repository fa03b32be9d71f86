"""Seeded input tensors that ordinary models accept with no configuration."""

import math
import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfgate.config.schema import InputSpec
from perfgate.errors import PerfgateError, suggest
from perfgate.run.dimensions import Dimensions
from perfgate.run.side import Side
from perfgate.worker.contract import Input

MAX_ELEMENTS = 1 << 28
SMALLEST_VOCABULARY = 100
# Types that numpy lacks go as bytes. These ranges of bits hold only finite, positive numbers.
RAW_BITS = {"float8": (0x20, 0x40), "float4": (0, 8), "int4": (0, 8), "uint4": (0, 8), "int2": (0, 2), "uint2": (0, 2)}


@dataclass
class Feed:
    files: dict[str, str]
    dtypes: dict[str, str]
    default_dims: dict[str, int]


def make_feed(inputs: list[Input], side: Side, seed: int, directory: Path, check_names: bool = True) -> Feed:
    specs, names = side.case.benchmark.inputs, [each["name"] for each in inputs]
    dimensions = Dimensions(side.case.dims)
    shapes = [dimensions.shape_of(each, specs.get(each["name"], InputSpec()).shape) for each in inputs]
    if check_names:
        for name in specs.keys() - set(names):
            raise PerfgateError(f"the model has no input '{name}'. {suggest(name, names)}")
        for name in side.case.dims.keys() - dimensions.used - side.case.shared_dims:
            raise PerfgateError(f"the model has no open dimension '{name}'. {suggest(name, sorted(dimensions.used))}")
    files = {}
    for number, (tensor, shape) in enumerate(zip(inputs, shapes, strict=True)):
        name = tensor["name"]
        if name in side.input_files:
            array = _load(side.input_files[name], tensor)
        else:
            # Seeded by name, so that another input coming or going changes nothing here.
            random = np.random.default_rng([seed, zlib.crc32(name.encode())])
            array = generate(tensor, shape, specs.get(name, InputSpec()), random)
        files[name] = str(directory / f"{number}.npy")
        np.save(files[name], array, allow_pickle=False)
    return Feed(files, {each["name"]: each["dtype"] for each in inputs}, dimensions.defaults)


def translated(feed: Feed, inputs: list[Input], side: Side, seed: int, directory: Path) -> Feed | None:
    """The same values for another model, whose inputs may be renamed, of other types, or more or fewer.

    None if its inputs cannot be matched up.
    """
    sources = {each["name"]: each["name"] for each in inputs if each["name"] in feed.files}
    spare, extra = (
        [name for name in feed.files if name not in sources],
        [each for each in inputs if each["name"] not in sources],
    )
    if len(spare) == len(extra):
        sources, extra = sources | {each["name"]: name for each, name in zip(extra, spare, strict=True)}, []
    elif (spare and extra) or not sources:
        return None
    at_these_sizes = replace(side, case=replace(side.case, dims=side.case.dims | feed.default_dims))
    own = make_feed(extra, at_these_sizes, seed, directory, check_names=False)
    for number, tensor in enumerate(each for each in inputs if each["name"] in sources):
        name, source = tensor["name"], sources[tensor["name"]]
        own.files[name], own.dtypes[name] = feed.files[source], tensor["dtype"]
        if feed.dtypes[source] != tensor["dtype"]:
            own.files[name] = str(directory / f"converted-{number}.npy")
            np.save(own.files[name], _converted(np.load(feed.files[source]), feed.dtypes[source], tensor, seed))
    return replace(own, default_dims=feed.default_dims)


def _converted(array: NDArray[Any], dtype: str, tensor: Input, seed: int) -> NDArray[Any]:
    """A cast where it keeps the values. Else, as between floats and quantized integers, others of the same shape."""
    wanted = tensor["dtype"]
    if dtype in np.sctypeDict and wanted in np.sctypeDict:
        cast = array.astype(wanted)
        if cast.dtype.kind == array.dtype.kind == "f" or np.array_equal(cast, array):
            return cast
    return generate(tensor, array.shape, InputSpec(), np.random.default_rng(seed))


def generate(tensor: Input, shape: tuple[int, ...], spec: InputSpec, random: np.random.Generator) -> NDArray[Any]:
    name, dtype = tensor["name"], tensor["dtype"]
    _check_size(name, shape)
    try:
        with np.errstate(over="raise"):
            return np.asarray(_values(name.lower(), dtype, shape, spec, random))
    except (ValueError, TypeError, ArithmeticError) as error:
        raise PerfgateError(
            f"input '{name}' is {dtype} and cannot take these values ({error}). Mend its range or fill, or give a file"
        ) from error


def _values(name: str, dtype: str, shape: tuple[int, ...], spec: InputSpec, random: np.random.Generator) -> Any:
    if dtype == "bfloat16":
        floats = np.asarray(_values(name, "float32", shape, spec, random))
        return (floats.view(np.uint32) >> 16).astype(np.uint16)
    if bits := next((bits for prefix, bits in RAW_BITS.items() if dtype.startswith(prefix)), None):
        if spec.range or spec.fill is not None:
            raise ValueError("numpy has no such type")
        return random.integers(*bits, shape, dtype=np.uint8)
    if dtype == "string":
        words = [spec.fill] if spec.fill is not None else ["north", "east", "south", "west"]
        return random.choice(np.array(words, dtype=str), shape)
    if spec.fill is not None:
        return np.full(shape, _number(str(spec.fill), dtype), dtype)
    kind = np.dtype(dtype).kind
    if spec.range:
        low, high = spec.range
        if kind in "iub":
            return random.integers(math.ceil(low), math.ceil(high), shape, dtype)
        return np.asarray(random.uniform(low, high, shape)).astype(dtype)
    if "mask" in name:
        return np.ones(shape, dtype)
    if kind in "fc":
        return np.asarray(random.random(shape, np.float32)).astype(dtype)
    if kind == "b":
        return random.random(shape) < 0.5 if math.prod(shape) > 1 else np.zeros(shape, bool)
    return _integers(name, dtype, shape, random)


def _integers(name: str, dtype: str, shape: tuple[int, ...], random: np.random.Generator) -> Any:
    if re.search(r"type|segment", name):
        return np.zeros(shape, dtype)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1], dtype=dtype), shape).copy()
    if re.search(r"(?<![a-z])ids|token", name) or np.dtype(dtype).itemsize <= 2:
        return random.integers(1, SMALLEST_VOCABULARY, shape, dtype)
    # Of an unknown integer, only 1 is safe as an index, a count and a divisor alike.
    return np.ones(shape, dtype)


def _number(text: str, dtype: str) -> float | int:
    if text.lower() in ("true", "false"):
        return int(text.lower() == "true")
    return float(text) if np.dtype(dtype).kind in "fc" else int(text.removesuffix(".0"))


def _load(path: Path, tensor: Input) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, SyntaxError) as error:
        raise PerfgateError(
            f"{path.name} is not a plain .npy array ({error}). Save it with numpy.save(..., allow_pickle=False)"
        ) from error
    _check_size(tensor["name"], array.shape)
    if tensor["dtype"] in np.sctypeDict and array.dtype.name != tensor["dtype"]:
        raise PerfgateError(
            f"{path.name} holds {array.dtype.name}, but input '{tensor['name']}' is {tensor['dtype']}. Save it as that"
        )
    return array


def _check_size(name: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise PerfgateError(
            f"input '{name}' of shape {list(shape)} is over the limit of {MAX_ELEMENTS:,} elements. Use smaller dims"
        )
