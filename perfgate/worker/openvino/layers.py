"""Describes the layers that OpenVINO has compiled a model into, in the model's own terms, and times them."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import Any, Callable, Iterable, NamedTuple

from ..timeline import Call

MAIN_OPS = re.compile(r".*(MatMul|Convolution|Attention|Sequence|Cell).*")
NOT_OPS = ("Parameter", "Constant", "Result")
TYPES = {"f32": "float", "f64": "double", "f16": "float16", "bf16": "bfloat16", "boolean": "bool"}
MADE_UP_NAME = re.compile(r"^([A-Za-z]+)_\d{4,}$")  # Its counter differs from one load to the next.
# A mean is in whole microseconds, so after n runs a layer's total is known to n of them. Runs are pooled until they
# have taken this many times as long.
PRECISION = 50


class Layer(NamedTuple):
    """One layer, which may do the work of several of the model's ops."""

    op: str  # The main one of those, or the layer's own type if it has none.
    shape: str
    node: str
    kernel: str  # With its precision.
    fused: tuple[str, ...]  # The other ops.

    @property
    def label(self) -> str:
        return f"{self.node}: {self.kernel}" + (f", with {' + '.join(self.fused)}" if self.fused else "")


class Counters:
    """Turns one request's counters, which are means since compilation, into each run's times."""

    def __init__(self, read: Callable[[], dict[str, float]]) -> None:
        """`read` gives the mean microseconds of each layer that has run."""
        self._read = read
        self._totals_us: dict[str, float] = {}
        self._pooled_ns: list[int] = []  # The runs since the last reading.
        self.runs: list[Call] = []  # Each with a call of every layer, by its name.

    def add_run(self, took_ns: int) -> None:
        self._pooled_ns.append(took_ns)
        if not self.runs or sum(self._pooled_ns) >= PRECISION * 1000 * (len(self.runs) + len(self._pooled_ns)):
            self.take_reading()

    def take_reading(self) -> None:
        """Divides what each layer has added among the runs since the last reading, by their lengths."""
        if not self._pooled_ns:
            return
        count, whole_ns = len(self.runs) + len(self._pooled_ns), max(1, sum(self._pooled_ns))
        totals_us = {name: mean * count for name, mean in self._read().items()}
        added_ns = {name: 1000 * max(0, total - self._totals_us.get(name, 0)) for name, total in totals_us.items()}
        whole_ns = max(whole_ns, round(sum(added_ns.values())))
        for took_ns in self._pooled_ns:
            run = Call("run", 0, 0, None, took_ns)
            run.inner = [Call(name, 0, 0, None, int(own * took_ns / whole_ns)) for name, own in added_ns.items()]
            self.runs.append(run)
        self._totals_us, self._pooled_ns = totals_us, []


def layers_of(model: Any, compiled: Any) -> dict[str, Layer]:
    """Describes each layer by its name. `model` should have the shapes that were fed, as `compiled` may have none."""
    ops = {op.friendly_name: op for op in model.get_ordered_ops() if op.get_type_name() not in NOT_OPS}
    found = {}
    for layer in compiled.get_runtime_model().get_ordered_ops():
        facts = layer.get_rt_info()
        keys = "layerType", "originalLayersNames", "primitiveType"
        kind, names, kernel = (facts[key].astype(str) if key in facts else "" for key in keys)
        parts = [ops[name] for name in dict.fromkeys(names.split(",")) if name in ops]
        # A layer that only converts another's input or output may carry that one's name.
        if not parts or (kind in ("Reorder", "Convert") and parts[0].get_type_name() != kind):
            found[layer.friendly_name] = Layer(kind, _shape_of(layer), _stable(layer), kernel, ())
            continue
        main = max(parts, key=lambda op: (bool(MAIN_OPS.fullmatch(op.get_type_name())), _size_of(op)))
        fused = tuple(op.get_type_name() for op in parts if op is not main)
        found[layer.friendly_name] = Layer(main.get_type_name(), _shape_of(main), _stable(main), kernel, fused)
    return found


def settings_of(layers: Iterable[Layer]) -> dict[str, str]:
    """Sums up the kernels and the fusions of each op, for the report to show what changed."""
    kernels: dict[str, set[str]] = {}
    fusions: dict[str, Counter[str]] = {}
    for layer in layers:
        kernels.setdefault(layer.op, set()).add(layer.kernel)
        fusions.setdefault(layer.op, Counter()).update(layer.fused)
    found = {f"kernels of {op}": ", ".join(sorted(own)) for op, own in kernels.items()}
    for op, own in fusions.items():
        found[f"fused into {op}"] = ", ".join(f"{count} {name}" for name, count in sorted(own.items()))
    return {name: value for name, value in found.items() if value}


def _stable(op: Any) -> str:
    return MADE_UP_NAME.sub(r"\1", op.friendly_name)


def _size_of(op: Any) -> int:
    return sum(math.prod(each.get_shape()) for each in op.inputs() if each.get_partial_shape().is_static)


def _shape_of(op: Any) -> str:
    def tensors(ports: list[Any]) -> str:
        typed = ((each.get_element_type().get_type_name(), each.get_partial_shape()) for each in ports)
        return ", ".join(_type_name(name) + str(shape) for name, shape in typed if name not in ("dynamic", "undefined"))

    return f"{tensors(op.inputs())} -> {tensors(op.outputs())}".strip()


def _type_name(name: str) -> str:
    return TYPES.get(name) or re.sub(r"^u(?=\d)", "uint", re.sub(r"^i(?=\d)", "int", name))
