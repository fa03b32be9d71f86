"""Opens several trace files, of which some may belong together."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from perfgate.traces.formats import format_of, load_trace, naming
from perfgate.traces.trace import Trace


def files_in(path: Path) -> list[Path]:
    """Lists a folder's files at any depth, or gives a file itself."""
    return sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]


def load_traces(
    paths: Sequence[Path], part: int | None = None, models: Sequence[Path] = (), name: str | None = None
) -> Iterator[tuple[Path, Trace]]:
    """Reads each file in turn. QNN's CSV joins the JSON profile beside it, and is completed from a model.

    That is one of `models` or, without any, one in its folder. `name` stands for the path in messages.
    """
    formats = {path: format_of(path) for path in paths}
    tables = [path for path in paths if formats[path] == "qnn"]
    partners = {profile: table for table in tables if (profile := _partner(table, formats))}
    folders = {table.parent for table in tables}
    for path in paths:
        if path in partners.values() or (formats[path] is None and path.parent in folders):
            continue  # QNN also leaves a log of its own there.
        trace = load_trace(path, part, name)
        if path in tables or path in partners:
            from perfgate.normalize import qnn

            table = partners.get(path, path)
            beside = sorted(table.parent.glob("*.onnx"))
            candidates = models or [each for each in beside if each.stem == table.stem] or beside
            on_the_npu = qnn.described(trace if path == table else load_trace(table, None, name), candidates)
            if path == table:
                trace = on_the_npu
            else:
                with naming(name or str(path)):
                    qnn.nest(on_the_npu, trace)
        yield path, trace


def _partner(table: Path, formats: dict[Path, str | None]) -> Path | None:
    """Finds the JSON profile of the same name as a CSV, or the only one beside the only CSV."""
    beside = {path: kind for path, kind in formats.items() if path.parent == table.parent}
    profiles = [path for path, kind in beside.items() if kind == "onnxruntime"]
    if len(profiles) > 1 or list(beside.values()).count("qnn") > 1:
        profiles = [path for path in profiles if path.stem == table.stem]
    return next(iter(profiles), None)
