"""Runs a model again on builtin kernels, for the shapes of inner tensors, which the C API keeps to itself."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Sequence

from ...contract import Spec
from ..graph import Signature, Tensor
from .interpreted import INTERPRETER_ERRORS, Interpreted


class Replay:
    """Gets tensor shapes from an extra run, made on first use: never for a model that XNNPACK takes whole."""

    def __init__(self, spec: Spec, signature: Signature, arrays: dict[str, Any]) -> None:
        self._spec, self._signature, self._arrays = spec, signature, arrays
        self._shapes: dict[int, dict[int, Sequence[int]]] = {}

    def shape_of(self, tensor: Tensor) -> Sequence[int] | None:
        if self._finished is None:
            return None
        if tensor.subgraph not in self._shapes:
            self._shapes[tensor.subgraph] = self._finished.shapes(tensor.subgraph)
        return self._shapes[tensor.subgraph].get(tensor.number)

    @cached_property
    def _finished(self) -> Interpreted | None:
        try:
            model = Interpreted({**self._spec, "threads": 1, "options": {"xnnpack": False}}, self._signature)
            model.feed(self._arrays)
            model.run()
        except INTERPRETER_ERRORS:
            return None
        return model
