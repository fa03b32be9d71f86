"""Receives what TFLite's telemetry profiler reports: op calls, settings and statuses."""

from __future__ import annotations

from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int64, c_uint32, c_uint64, c_void_p
from functools import partial
from threading import Lock, get_ident
from time import perf_counter_ns
from typing import Any, Callable

from ...contract import WorkerError
from ...timeline import Call
from ..native import text_of

SOURCES = dict(enumerate(("interpreter", "custom delegate", "GPU", "NNAPI", "Hexagon", "XNNPACK", "Core ML"), 1))
NO_HANDLE = 2**32 - 1  # TFLite then makes no call for the op's end.


class TelemetrySettings(Structure):
    _fields_ = (("source", c_uint32), ("data", c_void_p))


class TelemetryProfiler(Structure):
    """TfLiteTelemetryProfilerStruct. Each callback takes the struct's address first, and none may be null."""

    _fields_ = (
        ("data", c_void_p),
        ("event", CFUNCTYPE(None, c_void_p, c_char_p, c_uint64)),
        ("op_event", CFUNCTYPE(None, c_void_p, c_char_p, c_int64, c_int64, c_uint64)),
        ("settings", CFUNCTYPE(None, c_void_p, c_char_p, POINTER(TelemetrySettings))),
        ("begin_op", CFUNCTYPE(c_uint32, c_void_p, c_char_p, c_int64, c_int64)),
        ("end_op", CFUNCTYPE(None, c_void_p, c_uint32)),
        ("timed_op", CFUNCTYPE(None, c_void_p, c_char_p, c_uint64, c_int64, c_int64)),
    )


class Telemetry:
    """Collects TFLite's telemetry callbacks, from any thread. An error in one is kept for `raise_failure`."""

    def __init__(self, settings: dict[str, str]) -> None:
        self.settings = settings  # The model's, to which it adds those that are reported.
        self._lock = Lock()
        self._failure = ""
        self.begin_run()  # Ops can also run while the model is prepared; those calls are dropped.

    def profiler(self) -> TelemetryProfiler:
        """Builds the struct to install, which must outlive the interpreter. Kept here, it would be a cycle."""
        profiler = TelemetryProfiler()
        for name, callback_type, *_ in TelemetryProfiler._fields_[1:]:
            setattr(profiler, name, callback_type(partial(self._handle, getattr(self, f"_on_{name}"))))
        return profiler

    def begin_run(self) -> None:
        with self._lock:
            self._running_thread = get_ident()
            self._open: dict[int, list[Call]] = {}  # By thread, outermost first.
            self._begun: list[tuple[Call, list[Call]]] = []  # By handle, each with its thread's list.
            self._run = Call("run", -1, -1, perf_counter_ns(), 0)

    def end_run(self) -> Call:
        _close(self._run, perf_counter_ns())
        self.raise_failure()
        unfinished = [call.name for calls in self._open.values() for call in calls]
        if unfinished:
            fix = "Make the op or delegate end each event that it begins"
            raise WorkerError(f"TFLite's telemetry began {unfinished[0]} but did not end it within the run. {fix}")
        run = self._run
        self.begin_run()
        return run

    def raise_failure(self) -> None:
        failure, self._failure = self._failure, ""
        if failure:
            raise WorkerError(failure)

    def _handle(self, handler: Callable[..., Any], _profiler: int, *arguments: Any) -> Any:
        with self._lock:
            try:
                return handler(*arguments)
            except Exception as error:  # ctypes would print it and carry on.
                fix = "Check that the library's TfLiteTelemetryProfilerStruct is unchanged"
                self._fail(f"TFLite's telemetry sent something that perfgate cannot read ({error!r}). {fix}")
                return NO_HANDLE

    def _on_event(self, name: bytes | None, status: int, place: str = "") -> None:
        source, code = divmod(status, 2**32)
        if code:
            fault = f"TFLite's telemetry reports that {text_of(name)} failed{place} with status {code}"
            self._fail(f"{fault} ({_source_name(source)}). Check that this build supports the model and its inputs")

    def _on_op_event(self, name: bytes | None, index: int, subgraph: int, status: int) -> None:
        self._on_event(name, status, f" at op {index} of subgraph {subgraph}")

    def _on_settings(self, name: bytes | None, settings: Any) -> None:
        self.settings[f"telemetry {text_of(name)}"] = f"reported by {_source_name(settings.contents.source)}"

    def _on_begin_op(self, name: bytes | None, index: int, subgraph: int) -> int:
        call = Call(text_of(name), subgraph, index, None, 0)
        self._innermost().inner.append(call)
        open_calls = self._open.setdefault(get_ident(), [])
        open_calls.append(call)
        self._begun.append((call, open_calls))
        call.start_ns = perf_counter_ns()
        return len(self._begun) - 1

    def _on_end_op(self, handle: int) -> None:
        now_ns = perf_counter_ns()
        call, open_calls = self._begun[handle]
        open_calls.remove(call)
        _close(call, now_ns)

    def _on_timed_op(self, name: bytes | None, elapsed_us: int, index: int, subgraph: int) -> None:
        self._innermost().inner.append(Call(text_of(name), subgraph, index, None, elapsed_us * 1000))

    def _innermost(self) -> Call:
        """Returns this thread's open call, or for a delegate's own thread that of the running thread."""
        open_calls = self._open.get(get_ident()) or self._open.get(self._running_thread)
        return open_calls[-1] if open_calls else self._run

    def _fail(self, message: str) -> None:
        self._failure = self._failure or message  # The first is the cause of the rest.


def _close(call: Call, now_ns: int) -> None:
    call.duration_ns = now_ns - (call.start_ns or now_ns)


def _source_name(source: int) -> str:
    return SOURCES.get(source, f"source {source}")
