"""Decodes the events of a PyTorch trace, fixing what the profiler is known to write wrongly."""

import json
import re
from decimal import Decimal

import msgspec

from perfgate.errors import PerfgateError
from perfgate.traces.odd_events import EventDecoder, Importance, Label
from perfgate.traces.trace import Kind

OP_CATEGORIES = ("cpu_op", "Operator")
DEVICE_KINDS: dict[str, Kind] = {"kernel": "kernel", "Kernel": "kernel"}
DEVICE_KINDS |= dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), "api")
ANNOTATION = re.compile(r"[^#\s]#")  # Old versions file ranges like "Optimizer.step#SGD.step" as ops.
MISSING_VALUES = re.compile(rb'("Process Group Description": *)(?=,)|(": *)(?:N/A|-?(?i:nan|inf|infinity))(?=\s*[,}])')
CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)
# A name that holds a quote or a backslash. A quote before a colon ends a key, so the match stays in one value.
RAW_NAME = re.compile(rb'("name": *)("[^"\\\n]*+(?!"\s*[,}]\s*["{\]])(?:[^"\n]|"(?!\s*:))+?")(?=,\s*"pid":)')
ESCAPE = re.compile(rb'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')


class _Args(msgspec.Struct, frozen=True, gc=False):
    correlation: int | None = None
    sequence: int | None = msgspec.field(default=None, name="Sequence number")
    dims: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input Dims")
    early_dims: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input dims")
    types: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input type")


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: Decimal = Decimal("NaN")  # A float would hold µs since 1970 only to 250 ns.
    dur: Decimal = Decimal("NaN")
    args: _Args = _Args()


class _File(msgspec.Struct, rename="camel"):
    trace_events: msgspec.Raw = msgspec.Raw()
    schema: object = None


def read_events(data: bytes, warnings: list[str], decoder: EventDecoder[Event]) -> list[Event]:
    try:
        return _decode(data, decoder)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # The profiler pastes names into its JSON as they come.
        data = data.decode(errors="replace").encode()
    filled = MISSING_VALUES.sub(rb"\1\2null", data)
    if filled != data:
        warnings.append("The trace is not valid JSON: its bare N/A, NaN or absent values were read as null.")
    data = ESCAPE.sub(lambda found: found[1] or rb"\\", RAW_NAME.sub(_escaped, filled))
    if data != filled:
        warnings.append("The trace is not valid JSON, as names or paths were not escaped; it was fixed on reading.")
    del filled
    try:
        return _decode(data.translate(CONTROLS_TO_SPACES), decoder)
    except msgspec.DecodeError as error:
        raise PerfgateError(_why_unreadable(error, data)) from error


def _escaped(name: re.Match[bytes]) -> bytes:
    try:
        json.loads(name[2], strict=False)
    except ValueError:
        return name[1] + msgspec.json.encode(name[2][1:-1].decode())
    return name[0]


def _decode(data: bytes, decoder: EventDecoder[Event]) -> list[Event]:
    file = msgspec.json.decode(data, type=_File | list[msgspec.Raw])
    if isinstance(file, list):
        return decoder.decode(data)
    if file.schema and not file.trace_events:
        raise PerfgateError(
            "this is a PyTorch execution trace, which holds no op times. "
            "Give the file from the profiler's export_chrome_trace()"
        )
    return decoder.decode(file.trace_events or b"[]")


def _why_unreadable(error: msgspec.DecodeError, data: bytes) -> str:
    if isinstance(error, msgspec.ValidationError):
        return f"this is not laid out as a PyTorch trace ({error}). Give the file as the profiler wrote it"
    if not (position := re.search(r"\(byte (\d+)\)", str(error))):
        return "the PyTorch trace is cut off. Let the export finish, or copy the file again"
    line = data.count(b"\n", 0, int(position[1])) + 1
    return (
        f"line {line}: {error}. PyTorch leaves quotes and backslashes in names and paths unescaped, "
        "mostly under with_stack=True. Record without it, or fix that line"
    )


def role_of(event: Event | Label) -> str | None:
    # The exporter from before Kineto gives no categories.
    is_op = event.cat in OP_CATEGORIES or event.pid == "CPU functions"
    if event.name.startswith("ProfilerStep#"):
        return "step" if is_op or event.cat == "user_annotation" else None
    if is_op:
        return None if ANNOTATION.search(event.name) else "op"
    if event.cat.endswith(("_runtime", "_driver", "Runtime")):
        return "call"
    return "device" if event.cat in DEVICE_KINDS else None


def importance_of(event: Label) -> Importance:
    role = role_of(event) if event.ph == "X" else None
    if role == "op":
        return "op"
    return "timed" if role else "unused"
