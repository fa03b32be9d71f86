"""Runs a model again in LiteRT's Python interpreter, for what the C API keeps to itself.

That is the shapes of inner tensors, and the words for an error.
"""

from __future__ import annotations

from typing import Any, Callable, Sequence

from ..graph import Signature, Tensor


class Replay:
    """Runs only when it is first asked, which is never for a model that XNNPACK takes whole."""

    def __init__(self, path: str, signature: Signature, arrays: dict[str, Any]) -> None:
        self._path, self._signature, self._arrays = path, signature, arrays
        self._interpreter: Any = None
        self._error: str | None = None
        self._shapes: dict[int, dict[int, Sequence[int]]] = {}

    def shape_of(self, tensor: Tensor) -> Sequence[int] | None:
        if self.error():
            return None
        if tensor.subgraph not in self._shapes:
            details = self._interpreter.get_tensor_details(tensor.subgraph)
            self._shapes[tensor.subgraph] = {each["index"]: each["shape"].tolist() for each in details}
        return self._shapes[tensor.subgraph].get(tensor.number)

    def error(self) -> str:
        """Empty if the model runs."""
        if self._error is None:
            self._error = _error_of(self._run)
        return self._error

    def _run(self) -> None:
        self._interpreter = interpreter = _interpreter_for(self._path)
        if self._signature.key is not None:
            interpreter.get_signature_runner(self._signature.key)(**self._arrays)
            return
        arrays = {tensor.number: self._arrays[name] for name, tensor in self._signature.inputs.items()}
        for number, array in arrays.items():
            interpreter.resize_tensor_input(number, array.shape)
        interpreter.allocate_tensors()
        for number, array in arrays.items():
            interpreter.set_tensor(number, array)
        interpreter.invoke()


def loading_error(path: str) -> str:
    """Empty if the model loads."""
    return _error_of(lambda: _interpreter_for(path).allocate_tensors())


def _error_of(attempt: Callable[[], object]) -> str:
    try:
        attempt()
    except (RuntimeError, ValueError) as error:
        return " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return ""


def _interpreter_for(path: str) -> Any:
    # Imported late, or its libraries would count towards the model's memory.
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    return Interpreter(path, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
