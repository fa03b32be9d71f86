"""A value for every input of one model, saved for its worker to load."""

import hashlib
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from perfgate.config.case import Case
from perfgate.config.schema import InputSpec
from perfgate.errors import PerfgateError, suggest
from perfgate.kinds.model import ModelLaunch
from perfgate.kinds.model.inputs.defaults import Defaults, with_known_shape
from perfgate.kinds.model.inputs.dimensions import SEQUENCE, Dimensions, Kind, Sizes
from perfgate.kinds.model.inputs.files import from_file, from_sample
from perfgate.kinds.model.inputs.generate import Values, check_size, generate
from perfgate.normalize.findings import FedInput
from perfgate.normalize.sample import INPUTS_OF_FORMAT_1
from perfgate.worker.contract import Input

CACHE_FLAG = re.compile(r"cache|past")
LITERAL = re.compile(r"(?i)[-+.\d].*|true|false|nan|inf")  # Any other `fill` names a dimension.
ONE_TOKEN_AFTER_A_PAST: Sizes = {"past": SEQUENCE, "length": 1}


@dataclass(frozen=True)
class Feed:
    """The files that hold one model's inputs, with a description of each input."""

    files: dict[str, str]
    inputs: list[FedInput]
    default_dims: dict[str, int] = field(default_factory=dict)
    kinds: dict[str, Kind] = field(default_factory=dict)  # Of the default dims.
    ids: tuple[str, ...] = ()  # Stored timings are comparable if they were recorded under one of these.


def make_feed(
    inputs: list[Input],
    launch: ModelLaunch,
    seed: int,
    directory: Path,
    check_names: bool = True,
    sizes: Sizes | None = None,
    steers: bool = True,
) -> Feed:
    """`sizes` replace the default ones. Unless it `steers`, names and types alone decide the default values."""
    case, graph = launch.case, launch.graph
    shaped = [with_known_shape(each, graph) for each in inputs]
    specs = dict(case.benchmark.inputs) | ({case.branch: InputSpec(fill="true")} if case.branch else {})
    in_the_sample = from_sample(launch.sample_files, shaped, check_names)
    sampled = {name: each for name, each in in_the_sample.items() if name not in specs}
    saved = dict(sampled)
    for tensor in shaped:
        if path := launch.input_files.get(tensor["name"]):
            saved[tensor["name"]] = from_file(path, tensor)
    has_a_past = any("past" in str(size) for each in inputs for size in each["shape"])
    if has_a_past and case.branch and CACHE_FLAG.search(case.branch.lower()):
        sizes = {**ONE_TOKEN_AFTER_A_PAST, **(sizes or {})}
    dimensions = Dimensions(shaped, case.dims, graph, sizes or {})
    shapes = _shapes(shaped, specs, saved, dimensions)
    defaults, values = Defaults(shaped, shapes, graph), dict(saved)
    as_in_format_1 = dimensions.are_as_in_format_1 and shaped == inputs
    for tensor in (each for each in shaped if each["name"] not in saved):
        name, spec = tensor["name"], specs.get(tensor["name"], InputSpec())
        # Where values decide how much work a run does, the seed must not.
        own_seed = seed if seed and name not in graph.deciding_work else 0
        values[name] = _from_settings(tensor, shapes[name], spec, dimensions, _random(own_seed, name))
        if steers and not spec.sets_values and (steering := defaults.steering(tensor, _random(own_seed, name))):
            as_in_format_1 &= np.array_equal(steering.array, values[name].array)
            values[name] = steering
        if name == case.branch:
            values[name] = values[name]._replace(given="true, to take the other branch")
    if check_names:
        _check_names(launch.case, shaped, dimensions, sampled)
    ids = (_identity(values), *([INPUTS_OF_FORMAT_1] if as_in_format_1 else []))
    return Feed(*_saved(shaped, values, directory), dimensions.defaults, dimensions.kinds, ids)


def _shapes(
    inputs: list[Input], specs: Mapping[str, InputSpec], saved: Mapping[str, Values], dimensions: Dimensions
) -> dict[str, tuple[int, ...]]:
    for tensor in inputs:
        spec = specs.get(tensor["name"], InputSpec())
        if tensor["name"] in saved:
            dimensions.take_from(tensor, saved[tensor["name"]].array.shape)
        elif spec.values and spec.shape is None:
            listed = np.array(spec.values, object)
            if listed.ndim == len(tensor["shape"]):
                dimensions.take_from(tensor, listed.shape)
    shapes = {each["name"]: dimensions.shape_of(each, specs.get(each["name"], InputSpec()).shape) for each in inputs}
    for name, shape in shapes.items():
        check_size(name, shape)
    return shapes | {name: each.array.shape for name, each in saved.items()}


def _from_settings(
    tensor: Input, shape: tuple[int, ...], spec: InputSpec, dimensions: Dimensions, random: np.random.Generator
) -> Values:
    if tensor["dtype"] == "string" or not isinstance(spec.fill, str) or LITERAL.fullmatch(spec.fill):
        return generate(tensor, shape, spec, random)
    if (size := dimensions.size_of(spec.fill)) is None:
        known = sorted({*dimensions.given, *dimensions.defaults})
        fault = f"the fill of input '{tensor['name']}' is '{spec.fill}', which is neither a number nor a dimension"
        raise PerfgateError(f"{fault}. {suggest(spec.fill, known)}")
    filled = generate(tensor, shape, InputSpec(fill=size), random)
    return Values(filled.array, f"{size}, the size of {spec.fill}, by `fill`")


def _random(seed: int, name: str) -> np.random.Generator:
    """Seeded by name, so that another input coming or going changes nothing here."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def _check_names(case: Case, inputs: list[Input], dimensions: Dimensions, sampled: Mapping[str, Values]) -> None:
    names = [each["name"] for each in inputs]
    for name in case.benchmark.inputs.keys() - set(names):
        raise PerfgateError(f"the model has no input '{name}'. {suggest(name, names)}")
    for name in case.dims.keys() - dimensions.used - case.shared_dims - {case.benchmark.items}:
        raise PerfgateError(f"the model has no open dimension '{name}'. {suggest(name, sorted(dimensions.used))}")
    for tensor in (each for each in inputs if each["name"] in sampled):
        for dim, size in zip(tensor["shape"], sampled[tensor["name"]].array.shape, strict=False):
            if isinstance(dim, str) and dim not in case.shared_dims and case.dims.get(dim, size) != size:
                fault = f"`dims` (--dim) sets {dim} to {case.dims[dim]}, but the sample's '{tensor['name']}' has {size}"
                raise PerfgateError(f"{fault}. Leave that size out, or give each case a sample of its own")


def _identity(values: Mapping[str, Values]) -> str:
    """Names, types and the seed may change without changing the work."""
    contents = []
    for array, _, is_seeded in values.values():
        numbers = array if array.dtype.kind in "US" or array.size > 4096 else array.astype(complex)
        contents.append((array.shape, "seeded" if is_seeded else hashlib.sha256(numbers.tobytes()).hexdigest()))
    return hashlib.sha256(repr(sorted(contents)).encode()).hexdigest()[:16]


def _saved(inputs: list[Input], values: Mapping[str, Values], directory: Path) -> tuple[dict[str, str], list[FedInput]]:
    files, fed = {}, []
    for number, tensor in enumerate(inputs):
        name, (array, given, _) = tensor["name"], values[tensor["name"]]
        files[name] = str(directory / f"{number}.npy")
        np.save(files[name], array, allow_pickle=False)
        fed.append(FedInput(name, tensor["dtype"], list(array.shape), given))
    return files, fed
