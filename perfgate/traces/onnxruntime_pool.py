"""Decodes the thread-pool statistics that ONNX Runtime writes with each call of a node."""

from array import array
from itertools import compress, count
from operator import ne

import msgspec

from perfgate.traces.trace import PoolLog, extend


class _MainThread(msgspec.Struct, gc=False):
    block_size: tuple[int, ...] | None = ()
    Distribution: int = 0
    Run: int = 0
    Wait: int = 0


class _Worker(msgspec.Struct, gc=False):
    num_run: int = 0


class _Reading(msgspec.Struct, gc=False):
    main_thread: _MainThread
    sub_threads: dict[str, _Worker] = {}


NO_VALUE = msgspec.Raw(b'""')
NO_READING = _Reading(_MainThread(block_size=None))
UNNAMED = _Worker(-1)

decode_readings = msgspec.json.Decoder(list[_Reading | str]).decode


def log_pool(log: PoolLog, first_event: int, written: list[msgspec.Raw]) -> None:
    """Appends each event's pool statistics to the log. Idle nodes repeat them, so only changes are decoded."""
    if not written or (not log.event and written.count(NO_VALUE) == len(written)):
        return
    changed = [True, *map(ne, written[1:], written)]
    decoded = decode_readings(b"[%b]" % b",".join(compress(written, changed)))
    readings = [each if type(each) is _Reading else NO_READING for each in decoded]
    for worker in set[str]().union(*[reading.sub_threads for reading in readings]) - log.tasks_so_far.keys():
        log.tasks_so_far[worker] = array("q", [UNNAMED.num_run]) * len(log.event)
    for worker, tasks in log.tasks_so_far.items():
        extend(tasks, [reading.sub_threads.get(worker, UNNAMED).num_run for reading in readings])
    mains, sizes = [reading.main_thread for reading in readings], log.block_sizes
    extend(log.event, list(compress(count(first_event), changed)))
    extend(log.distribution_us, [main.Distribution for main in mains])
    extend(log.run_us, [main.Run for main in mains])
    extend(log.wait_us, [main.Wait for main in mains])
    extend(log.loops, [sizes.setdefault(main.block_size, len(sizes)) for main in mains])
