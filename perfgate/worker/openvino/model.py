"""A model that OpenVINO has compiled for one device."""

from __future__ import annotations

from time import perf_counter_ns
from typing import Any

import openvino as ov

from ..contract import Input, Spec, WorkerError, Workload
from ..timeline import Label, write_trace
from .layers import NOT_OPS, Counters, Layer, layers_of, settings_of

SHOWN = {"EXECUTION_DEVICES": "device", "INFERENCE_PRECISION_HINT": "precision", "INFERENCE_NUM_THREADS": "threads"}


class OpenVinoModel(Workload):
    """One compiled model, with one request."""

    @staticmethod
    def version(spec: Spec) -> str:
        return f"openvino {'-'.join(ov.get_version().split('-')[:2])}"

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        core, options = ov.Core(), dict(spec["options"])
        device = options.pop("device", "CPU")
        for key in (each for each in options if not each.isupper()):
            raise WorkerError(f"OpenVINO has no option '{key}'. Give `device`, or a property in capitals")
        if device.partition(":")[0] not in ("AUTO", "MULTI", "HETERO", "BATCH", "CPU") and not any(
            each == device or each.startswith(f"{device}.") or f"{each}.0" == device for each in core.available_devices
        ):
            raise WorkerError(f"device '{device}' is not available; there are {', '.join(core.available_devices)}")
        # It ignores OpenMP's variables, and its own pinning would undo the gate's.
        on_the_cpu = {"INFERENCE_NUM_THREADS": spec["threads"], "ENABLE_CPU_PINNING": False}
        properties = {"PERFORMANCE_HINT": "LATENCY", **(on_the_cpu if device == "CPU" else {}), **options}
        self._model = core.read_model(spec["model"])
        self._compiled = core.compile_model(self._model, device, {**properties, "PERF_COUNT": bool(profile_to)})
        self._request = self._compiled.create_infer_request()
        if self._request.query_state():  # A cache that grew with every run would soon hide all other work.
            self.prepare = self._request.reset_state
        self._profile_to, self._counters = profile_to, Counters(self._means_us) if profile_to else None
        self._arrays: dict[str, Any] = {}
        self._ran: dict[str, Layer] = {}  # The layers that the counters have shown, as the counters describe them.

    def inputs(self) -> list[Input]:
        return [
            Input(name=_name_of(each), dtype=_type_of(each), shape=_shape_of(each), stored_shape=None)
            for each in self._compiled.inputs
        ]

    def settings(self) -> dict[str, str]:
        supported = self._compiled.get_property("SUPPORTED_PROPERTIES")
        found = {name: _as_text(self._compiled.get_property(key)) for key, name in SHOWN.items() if key in supported}
        found.update({"state": "reset before every run"} if self.prepare else {})
        return {**found, **settings_of(self._layers().values())}

    def feed(self, arrays: dict[str, Any]) -> None:
        self._arrays = arrays
        for port in self._compiled.inputs:
            array, element = arrays[_name_of(port)], port.get_element_type()
            is_raw = element == ov.Type.bf16  # numpy lacks it, so it comes as bits.
            self._request.set_tensor(port, ov.Tensor(array, array.shape, element) if is_raw else ov.Tensor(array))

    def run(self) -> None:
        started = perf_counter_ns()
        self._request.infer(share_outputs=True)
        if self._counters:
            self._counters.add_run(perf_counter_ns() - started)

    def outputs(self) -> Any:
        self.run()
        tensors = zip(self._compiled.outputs, self._request.output_tensors)
        return {_name_of(port): each.data.copy() for port, each in tensors}

    def end_profile(self) -> str:
        assert self._counters
        self._counters.take_reading()
        device = _as_text(self._compiled.get_property("EXECUTION_DEVICES"))
        labels = {name: Label(layer.op, device, layer.shape, layer.label) for name, layer in self._layers().items()}
        path = f"{self._profile_to}.json"
        write_trace(path, "openvino", self._counters.runs, lambda call: labels[call.name], warnings=[])
        return path

    def _means_us(self) -> dict[str, float]:
        # A layer counts as not run whenever its mean is under a microsecond, so its status says nothing.
        rows = [each for each in self._request.profiling_info if each.node_type not in NOT_OPS]
        for row in (each for each in rows if each.node_name not in self._ran):
            self._ran[row.node_name] = Layer(row.node_type, "", row.node_name, row.exec_type, ())
        return {each.node_name: each.real_time.total_seconds() * 1e6 for each in rows}

    def _layers(self) -> dict[str, Layer]:
        if not self._ran:
            return {}
        model = self._model.clone()
        if model.is_dynamic():  # A copy with the shapes that were fed gives every op's shape.
            model.reshape({n: list(self._arrays[_name_of(port)].shape) for n, port in enumerate(self._compiled.inputs)})
        described = layers_of(model, self._compiled)
        return {name: described.get(name, layer) for name, layer in self._ran.items()}


def _name_of(port: Any) -> str:
    return str(port.get_any_name() if port.get_names() else port.get_node().friendly_name)


def _type_of(port: Any) -> str:
    element = port.get_element_type()
    return "string" if element == ov.Type.string else "bfloat16" if element == ov.Type.bf16 else element.to_dtype().name


def _shape_of(port: Any) -> list[int | str | None]:
    shape = port.get_partial_shape()
    return [dim.get_length() if dim.is_static else None for dim in shape] if shape.rank.is_static else []


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return str(value.get_type_name() if isinstance(value, ov.Type) else value)
