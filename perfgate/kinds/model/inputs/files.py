"""Reads inputs that the user saved: one array, or a whole sample."""

import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from perfgate.errors import PerfgateError, suggest
from perfgate.kinds.model.inputs.generate import MAX_ELEMENTS, Values, check_size
from perfgate.runtimes.onnx_graph import read_tensor
from perfgate.worker.contract import Input


def from_file(path: Path, tensor: Input) -> Values:
    return _checked(_read_array(path), path, tensor)


def from_sample(paths: Sequence[Path], inputs: list[Input], check_names: bool) -> dict[str, Values]:
    tensors = {each["name"]: each for each in inputs}
    found = {}
    for name, array, path in read_sample(paths, list(tensors)):
        if name in tensors:
            found[name] = _checked(array, path, tensors[name])
        elif check_names:
            raise PerfgateError(f"{path.name} holds '{name}', which is not an input. {suggest(name, tensors)}")
    return found


def read_sample(paths: Sequence[Path], inputs: list[str]) -> Iterator[tuple[str, NDArray[Any], Path]]:
    """Reads an .npz by name, one .npy for the first input, or ONNX tensors by name or else in order."""
    for position, path in enumerate(paths):
        for name, array in _arrays_in(path).items():
            yield name or (inputs[position] if position < len(inputs) else path.stem), array, path


def _arrays_in(path: Path) -> dict[str, NDArray[Any]]:
    if path.suffix.lower() == ".npy":
        return {"": _read_array(path)}
    try:
        if path.suffix.lower() == ".pb":
            return dict([read_tensor(path.read_bytes())])
        with ZipFile(path) as archive:
            if any(entry.file_size > 8 * MAX_ELEMENTS for entry in archive.infolist()):
                raise ValueError(f"an array is over the limit of {MAX_ELEMENTS:,} elements")
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(arrays[name]) for name in arrays.files}
    except (ValueError, EOFError, SyntaxError, BadZipFile, zlib.error) as error:
        fix = "Save it with numpy.savez, one plain array for each input's name"
        raise PerfgateError(f"{path.name} is not a sample ({error}). {fix}") from error


def _read_array(path: Path) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, SyntaxError) as error:
        fix = "Save it with numpy.save(..., allow_pickle=False)"
        raise PerfgateError(f"{path.name} is not a plain .npy array ({error}). {fix}") from error
    return array


def _checked(array: NDArray[Any], path: Path, tensor: Input) -> Values:
    check_size(tensor["name"], array.shape)
    if tensor["dtype"] in np.sctypeDict and array.dtype.name != tensor["dtype"]:
        fault = f"{path.name} holds {array.dtype.name}, but input '{tensor['name']}' is {tensor['dtype']}"
        raise PerfgateError(f"{fault}. Save it that way")
    if tensor["dtype"] == "string" and array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "replace")
    return Values(array.astype(array.dtype.newbyteorder("="), copy=False), f"from {path.name}")
