"""Runs a .tflite model on LiteRT's Python Interpreter, which takes more models but cannot time their ops."""

from __future__ import annotations

from contextlib import suppress
from time import perf_counter_ns
from typing import Any, Sequence

import numpy as np

from ...contract import Spec
from ...timeline import Call
from ..graph import Signature, Tensor
from ..workload import wants_xnnpack

INTERPRETER_ERRORS = (RuntimeError, ValueError)


class Interpreted:
    """Runs a model on the object inside the Interpreter, as the public way also copies every tensor."""

    api = "Interpreter"

    def __init__(self, spec: Spec, signature: Signature) -> None:
        self._spec, self._signature = spec, signature
        self._open()
        self._is_allocated = False
        is_open = any(each.declared_shape != each.stored_shape for each in signature.inputs.values())
        # Allocating is part of loading, but the stored sizes of open dimensions may not fit the ops.
        with suppress(*(INTERPRETER_ERRORS if is_open else ())):
            self._inner.AllocateTensors(signature.subgraph)
            self._is_allocated = True

    def feed(self, arrays: dict[str, Any]) -> None:
        """Sets the inputs. Call it only once: the state that runs leave behind cannot all be reset."""
        inputs, subgraph = self._signature.inputs, self._signature.subgraph
        if not self._is_allocated or any(arrays[name].shape != each.stored_shape for name, each in inputs.items()):
            self._open()  # XNNPACK is applied at the first allocation, and is dropped for good if that fails.
            for name, each in inputs.items():
                self._inner.ResizeInputTensor(each.number, np.array(arrays[name].shape, np.int32), False, subgraph)
            self._inner.AllocateTensors(subgraph)
        for name, each in inputs.items():
            self._inner.SetTensor(each.number, arrays[name], subgraph)

    def run(self) -> None:
        self._inner.Invoke(self._signature.subgraph)

    def read_outputs(self) -> dict[str, Any]:
        outputs, subgraph = self._signature.outputs, self._signature.subgraph
        return {name: self.interpreter.get_tensor(each.number, subgraph) for name, each in outputs.items()}

    def profiled_run(self) -> Call:
        started = perf_counter_ns()
        self.run()
        return Call("Invoke", self._signature.subgraph, 0, started, perf_counter_ns() - started)

    def shape_of(self, tensor: Tensor) -> Sequence[int] | None:
        """Returns a tensor's shape as the last run left it, if it has one."""
        try:
            return [int(size) for size in self._inner.TensorSize(tensor.number, tensor.subgraph)]
        except ValueError:
            return None

    def _open(self) -> None:
        # Imported late, or its libraries would count towards the memory of every model.
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        self.interpreter: Any = None  # Two copies of a large model may not fit.
        self._inner: Any = None
        kernels = "BUILTIN" if wants_xnnpack(self._spec) else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
        threads = self._spec["threads"] or None
        resolver = OpResolverType[kernels]
        self.interpreter = Interpreter(self._spec["model"], num_threads=threads, experimental_op_resolver_type=resolver)
        self._inner = self.interpreter._interpreter
