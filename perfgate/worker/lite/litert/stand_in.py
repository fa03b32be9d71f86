"""Gets op times for a model that only the Interpreter runs, from a copy in memory that CompiledModel accepts.

Both run the same kernels. CompiledModel only has a loader that refuses some marks on tensors and ops, such as
"variable", and it needs the size of each output before the run. The copy is profiled but never gives latency.
"""

from __future__ import annotations

import struct
from contextlib import contextmanager
from ctypes import c_char, c_void_p
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, Iterator

from ...timeline import Call
from .. import fields
from ..flatbuffer import Old, Table, prefix_for
from ..graph import DTYPES, Graph, Signature
from ..native import keep_alive
from .api import get
from .compiled import Compiled
from .interpreted import Interpreted

RANK = 110  # The op's number in the schema.
SPARE_BYTES = 64  # XNNPACK's kernels read a little past the end of a tensor.


class StandIn(Compiled):
    """Profiles a patched copy of a model that only the Interpreter accepts."""

    api = Interpreted.api  # What it stands in for.

    def profiled_run(self) -> Call:
        run = super().profiled_run()
        run.inner = [op for op in run.inner if op.name != "RANK" or self._graph.has_op(op.subgraph, op.index)]
        return run

    def _read_model(self) -> c_void_p:
        self._graph = Graph(self._spec["model"])
        data = _without_outputs(self._spec["model"], self._signature)
        memory = (c_char * len(data)).from_buffer(data)
        keep_alive(self._releases, memory)
        # The loader only describes the model. Compiling reads these bytes again, with the marks back in place.
        with _marks_hidden(data):
            model: c_void_p = get("CreateModelFromBuffer", self._environment, memory, len(data))
        return model


def _without_outputs(path: str, signature: Signature) -> mmap:
    with Path(path).open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as original:
        prefix = prefix_for(_root_with_sinks(Table(original), signature.subgraph), b"TFL3")
        data = mmap(-1, len(prefix) + len(original) + SPARE_BYTES)
        data.write(prefix)
        data.write(original)
    model = Table(data)
    for each in model.tables(fields.MODEL_SIGNATURES):
        if each.number(fields.SIGNATURE_SUBGRAPH, "I") == signature.subgraph and each.count(fields.SIGNATURE_OUTPUTS):
            struct.pack_into("<I", data, each.target(fields.SIGNATURE_OUTPUTS), 0)
    # What is stored after the FlatBuffer is found by its distance from the start of the file.
    places = [(buffer, fields.BUFFER_OFFSET) for buffer in model.tables(fields.MODEL_BUFFERS)]
    places += [(op, fields.OP_OPTIONS_OFFSET) for op in _all(model, fields.SUBGRAPH_OPS)]
    for table, field in places:
        if table.number(field, "Q") > 1:
            struct.pack_into("<Q", data, table.position(field), table.number(field, "Q") + len(prefix))
    return data


def _root_with_sinks(model: Table, index: int) -> dict[int, Any]:
    """Builds a root whose outputs go to RANK ops, which cost nothing but keep XNNPACK from dropping unread work."""
    subgraph = model.table(fields.MODEL_SUBGRAPHS, index)
    codes, subgraphs = _old(model, fields.MODEL_OP_CODES), _old(model, fields.MODEL_SUBGRAPHS)
    tensors, ops = _old(subgraph, fields.SUBGRAPH_TENSORS), _old(subgraph, fields.SUBGRAPH_OPS)
    for output in subgraph.integers(fields.SUBGRAPH_OUTPUTS):
        ops.append({fields.OP_CODE: len(codes), fields.OP_INPUTS: [output], fields.OP_OUTPUTS: [len(tensors)]})
        tensors.append({fields.TENSOR_SHAPE: [], fields.TENSOR_TYPE: DTYPES.index("int32"), fields.TENSOR_HAS_RANK: 1})
    codes.append({fields.CODE_OLD_BUILTIN: RANK, fields.CODE_BUILTIN: RANK})
    subgraphs[index] = {
        fields.SUBGRAPH_TENSORS: tensors,
        fields.SUBGRAPH_INPUTS: list(subgraph.integers(fields.SUBGRAPH_INPUTS)),
        fields.SUBGRAPH_OUTPUTS: [],
        fields.SUBGRAPH_OPS: ops,
    }
    return {
        **{field: Old(model.target(field)) for field in fields.MODEL_POINTERS if model.target(field)},
        fields.MODEL_VERSION: model.number(fields.MODEL_VERSION, "I"),
        fields.MODEL_OP_CODES: codes,
        fields.MODEL_SUBGRAPHS: subgraphs,
    }


@contextmanager
def _marks_hidden(data: mmap) -> Iterator[None]:
    model = Table(data)
    tensors, ops = _all(model, fields.SUBGRAPH_TENSORS), _all(model, fields.SUBGRAPH_OPS)
    # Each is a flag's byte or a vector's length, by its start and size.
    marks = [(tensor.position(fields.TENSOR_IS_VARIABLE), 1) for tensor in tensors]
    marks += [(tensor.target(fields.TENSOR_VARIANTS), 4) for tensor in tensors]
    marks += [(op.target(field), 4) for op in ops for field in (fields.OP_MUTATED_INPUTS, fields.OP_INTERMEDIATES)]
    saved = {start: data[start : start + size] for start, size in marks if start}
    for start, mark in saved.items():
        data[start : start + len(mark)] = bytes(len(mark))
    yield
    for start, mark in saved.items():
        data[start : start + len(mark)] = mark


def _all(model: Table, field: int) -> list[Table]:
    return [each for subgraph in model.tables(fields.MODEL_SUBGRAPHS) for each in subgraph.tables(field)]


def _old(table: Table, field: int) -> list[Any]:
    return [Old(each.start) for each in table.tables(field)]
