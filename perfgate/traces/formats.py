"""Opens a trace file and picks its reader by content."""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, cast

from msgspec import DecodeError

from perfgate.errors import PerfgateError
from perfgate.text import and_more
from perfgate.traces.trace import Trace

HEAD_BYTES = 1 << 20
MAX_DECOMPRESSED_BYTES = 2 << 30
LISTED_PARTS = 5
BINARY_READERS = ("etw",)
TEXT_READERS = ("own", "python", "onnxruntime", "pytorch", "qnn", "benchmark_model", "perf_test")

REFUSED = {
    b"version https://git-lfs": "this is a Git LFS pointer, not a trace. Run `git lfs pull`",
    b"schemas.microsoft.com/win/2004/08/events": "this is a text export of an ETW trace. Give the .etl file itself",
}
UNKNOWN = (
    "this is not a trace that perfgate knows, and holds no ONNX Runtime events. It reads ONNX Runtime "
    "JSON profiles and .etl files, QNN's CSV, PyTorch profiler traces, and the output of benchmark_model "
    "and onnxruntime_perf_test"
)


def load_trace(path: Path, part: int | None = None, name: str | None = None) -> Trace:
    """Reads one part of a file, counted from 1. By default it is the first, with a note of any others."""
    with naming(name or str(path)), ExitStack() as stack:
        reader, stream, head = _opened(path, stack)
        if not head.strip():
            raise PerfgateError(
                "the file is empty. A process that is killed before it ends profiling leaves it so; record it again"
            )
        if reader is None:
            raise PerfgateError(next((why for mark, why in REFUSED.items() if mark in head[:4096]), UNKNOWN))
        parts: list[Trace] = _module(reader).read(stream)
        if not 1 <= (part or 1) <= len(parts):
            raise PerfgateError(f"there is no part {part}; it holds {len(parts)}")
    trace = parts[(part or 1) - 1]
    if part is None and len(parts) > 1:
        titles = and_more([f"{number}: {each.title}" for number, each in enumerate(parts, 1)], LISTED_PARTS, "; ")
        remarks = trace.warnings if all(later.is_inner for later in parts[1:]) else trace.defects
        fix = "Choose one with --part, or `part:` in the config."
        remarks.append(f"The file holds {len(parts):,} parts ({titles}) and only the first was read. {fix}")
    return trace


def format_of(path: Path) -> str | None:
    """Names the reader that would take a file, if any would."""
    with suppress(PerfgateError), naming(""), ExitStack() as stack:
        return _opened(path, stack)[0]
    return None


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turns whatever goes wrong with a file into an error that starts with its name."""
    try:
        yield
    except PerfgateError as error:
        raise type(error)(f"{name}: {error}") from error
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise PerfgateError(f"{name}: the gzip data is damaged or cut off ({error}). Copy it again") from error
    except OSError as error:
        raise PerfgateError(f"{name}: {error.strerror}") from error
    except (DecodeError, OverflowError, RecursionError, UnicodeError) as error:
        raise PerfgateError(f"{name}: the trace is damaged or cut off ({error}). Record it again") from error


def _opened(path: Path, stack: ExitStack) -> tuple[str | None, BinaryIO, bytes]:
    """Gives the name of a file's reader, its content and the start of that. Text comes as UTF-8."""
    stream: BinaryIO = stack.enter_context(path.open("rb"))
    if _peek(stream).startswith(b"\x1f\x8b"):
        stream = cast(BinaryIO, stack.enter_context(_Inflated(fileobj=stream)))
    head = _peek(stream)
    if reader := _reader_for(head, BINARY_READERS):
        return reader, stream, head
    encoding = json.detect_encoding(head)
    head = head.decode(encoding, "replace").encode()
    if encoding != "utf-8":
        stream = cast(BinaryIO, codecs.EncodedFile(stream, "utf-8", encoding, "replace"))
    return _reader_for(head, TEXT_READERS), stream, head


def _reader_for(head: bytes, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if _module(name).recognises(head)), None)


def _module(reader: str) -> Any:
    return import_module(f"perfgate.traces.{reader}")


def _peek(stream: BinaryIO) -> bytes:
    head = stream.read(HEAD_BYTES)
    stream.seek(0)
    return head


class _Inflated(gzip.GzipFile):
    """Gzip that stops at a limit, since a small file can expand a thousandfold."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(HEAD_BYTES), b""))
        data = super().read(size)
        if self.tell() > MAX_DECOMPRESSED_BYTES:
            raise PerfgateError(
                f"it expands to over {MAX_DECOMPRESSED_BYTES >> 30} GiB, the limit for a compressed trace. "
                "Record fewer runs"
            )
        return data
