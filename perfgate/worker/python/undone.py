"""Finds work that a run leaves undone, and that would therefore not be timed."""

from __future__ import annotations

import gc
import inspect
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from io import IOBase
from itertools import islice
from types import ModuleType
from typing import Any, Callable

from ..clocks import perf_counter_ns
from ..contract import WorkerError
from .calling import CONTAINERS, is_a_stream, stream_in, way_to_wait

MAX_PARTS = 5_000
MAX_PARTS_OF_ONE = 200
# Going through a result is far quicker than making it. One that takes longer than both of these makes its items then.
SHARE_OF_THE_RUN, MIN_LAZY_NS = 0.25, 500_000
RUNS_TO_CONFIRM = 8


def parts_of(value: Any) -> dict[int, tuple[Any, str]]:
    """Lists the objects that a result holds, the nearest first, by id and with the way to each."""
    found = {id(value): (value, "result")}
    queue = [value]
    for whole in queue:
        if isinstance(whole, Mapping):
            inside: Iterable[tuple[str, Any]] = ((f"[{key!r}]", part) for key, part in whole.items())
        elif isinstance(whole, CONTAINERS):
            is_text = isinstance(whole, (str, bytes, bytearray, memoryview))
            inside = () if is_text else ((f"[{number}]", part) for number, part in enumerate(whole))  # type: ignore[arg-type]
        elif isinstance(whole, (type, ModuleType)) or callable(whole) or hasattr(type(whole), "shape"):
            inside = ()
        else:
            slots = (name for name in getattr(type(whole), "__slots__", ()) if not name.startswith("__"))
            fields = {**{name: getattr(whole, name, None) for name in slots}, **getattr(whole, "__dict__", {})}
            inside = ((f".{name}", part) for name, part in fields.items())
        for step, part in islice(inside, MAX_PARTS_OF_ONE):
            if id(part) not in found and len(found) < MAX_PARTS and not isinstance(part, (int, float, str)):
                found[id(part)] = part, found[id(whole)][1] + step
                queue.append(part)
    return found


def lasting_suspects(value: Any) -> dict[int, object]:
    """Keeps those parts of a first run's result that look like undone work, and not the result, which may be large."""
    return {key: part for key, (part, _) in parts_of(value).items() if _is_pending(part) or is_a_stream(part)}


def refuse_undone_work(value: Any, earlier: Mapping[int, object], run_ns: int) -> None:
    """Looks through a run's result. What an `earlier` run's held too is not this run's work."""
    # Whatever is under way must be seen before it ends, so the slower test comes last.
    new = [each for key, each in parts_of(value).items() if key not in earlier]
    undone = next(((part, way) for part, way in new if _is_pending(part)), None)
    if undone := undone or next(((part, way) for part, way in new if _computes_its_items(part, run_ns)), None):
        part, way = undone
        fix = "Finish it in the run" if way == "result" else "Return it alone, or finish it in the run"
        raise WorkerError(f"the run's {way} is a {type(part).__name__}, whose work would not be timed. {fix}")


def _is_pending(part: Any) -> bool:
    kind = type(part)
    if inspect.isgenerator(part) or inspect.isasyncgen(part) or inspect.iscoroutine(part):
        return any(getattr(part, name, None) for name in ("gi_frame", "ag_frame", "cr_frame"))
    if way_to_wait(kind):  # type: ignore[arg-type]
        return not any(getattr(part, name)() for name in ("done", "ready") if hasattr(kind, name))
    is_a_plan = kind.__name__ == "LazyFrame" or (hasattr(kind, "compute") and hasattr(kind, "__dask_graph__"))
    is_alive = hasattr(kind, "is_alive") and hasattr(kind, "join") and part.is_alive()  # A thread or a process.
    return is_a_plan or is_alive or (isinstance(part, subprocess.Popen) and part.poll() is None)


def _computes_its_items(part: Any, run_ns: int) -> bool:
    if not (is_a_stream(part) and isinstance(part, Iterable)) or isinstance(part, IOBase):
        return False
    # Only the quickest of a few tries says anything on a busy machine. An iterator has just one.
    tries, limit = 1 if isinstance(part, Iterator) else 3, max(MIN_LAZY_NS, SHARE_OF_THE_RUN * run_ns)
    return all(_outlasts(part, limit) for _ in range(tries))


def _outlasts(items: Iterable[Any], limit: float) -> bool:
    started = perf_counter_ns()
    try:
        return any(perf_counter_ns() - started > limit for _ in stream_in(items) or ())
    except Exception:  # It only looked like something to iterate.
        return False


def _backlog() -> int:
    """Counts the futures, tasks and threads that have not ended."""
    kinds = Future, getattr(sys.modules.get("asyncio"), "Future", Future)
    futures = (each for each in gc.get_objects() if issubclass(type(each), kinds))
    return sum(not each.done() for each in futures) + threading.active_count()


def refuse_a_backlog(run: Callable[[], object]) -> None:
    """Makes a run. If that leaves work under way, it makes more to see whether such work piles up."""
    before = _backlog()
    run()
    if (after := _backlog()) <= before:
        return
    for _ in range(RUNS_TO_CONFIRM):
        run()
    if (grown_by := _backlog() - after) >= RUNS_TO_CONFIRM / 2:
        left = f"{RUNS_TO_CONFIRM} runs left {grown_by} futures, tasks or threads unfinished"
        raise WorkerError(f"{left}, so their work was not timed. Have the run wait for all that it starts")
