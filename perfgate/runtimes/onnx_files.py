"""Which other files an ONNX model loads, and what it holds, found without the onnx package."""

import hashlib
import mmap
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from perfgate.runtimes.protobuf import fields

# Protobuf bytes that come just before the length and text of a path: a tensor's external-data entry
# {key: "location"}, and the attribute in which an EPContext node names its compiled graph.
BEFORE_A_PATH = (b"\x0a\x08location\x12", b"\x0a\x10ep_cache_context\x22")
LONGEST_PATH = 1024
PIECE_BYTES = 1 << 20
# The messages that lead to a node's notes, by field. Exporters write the stack trace of each node there.
INSIDE = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node"},
    "function": {7: "node"},
    "node": {5: "attribute", 6: "text", 9: "note"},
    "attribute": {6: "graph"},
    "note": {2: "text"},
}


def external_data(model: Path) -> list[str]:
    """Lists a model's external files, relative to its folder. Weights can match by chance, so some may not exist."""
    status = model.stat()
    return _scan(model, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _scan(model: Path, *_version: int) -> list[str]:
    found = set()
    with model.open("rb") as file:
        for start in range(0, model.stat().st_size, PIECE_BYTES):
            file.seek(start)
            piece = file.read(PIECE_BYTES + 2 * LONGEST_PATH)  # Enough for a path that begins at its very end.
            found |= {path for mark in BEFORE_A_PATH for path in _paths_after(mark, piece)}
    return sorted(found)


def _paths_after(mark: bytes, data: bytes) -> Iterator[str]:
    position = data.find(mark)
    while 0 <= position < PIECE_BYTES:
        start = position + len(mark)
        low, high = data[start : start + 2].ljust(2, b"\0")
        length, start = (low, start + 1) if low < 0x80 else (low & 0x7F | high << 7, start + 2)
        path = data[start : start + length].decode(errors="replace")
        if 0 < length <= LONGEST_PATH and path.isprintable():
            yield path
        position = data.find(mark, start)


def digest_apart_from(root: Path, model: Path) -> str:
    """Hashes a model, leaving the path of its checkout out of its nodes' notes. Raises ValueError if it is damaged."""
    digest = hashlib.sha256()

    def add(kind: str, message: memoryview) -> None:
        for number, value in fields(message):
            inner = INSIDE[kind].get(number)
            if inner in INSIDE:
                digest.update(f"{number}(".encode())
                add(inner, value)
            else:
                data = b"%d" % value if isinstance(value, int) else value
                data = bytes(data).replace(bytes(root), b"") if inner else data
                digest.update(f"{number} {len(data)}:".encode())
                digest.update(data)
        digest.update(b")")

    with model.open("rb") as file:
        add("model", memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    return digest.hexdigest()
