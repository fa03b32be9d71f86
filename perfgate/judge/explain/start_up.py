"""Names what is behind a failed check of the start or of memory."""

import sys
from collections.abc import Mapping
from statistics import median

from more_itertools import map_reduce
from msgspec.structs import replace

from perfgate.judge.evidence import Series
from perfgate.judge.explain.lines import LineMap
from perfgate.measures import COLD_START, LOAD_TIME, MEMORY, MEMORY_GROWTH, RUN_MEMORY, Measure
from perfgate.normalize.sample import Role
from perfgate.normalize.source import Place
from perfgate.result import Check, StartUpCause
from perfgate.text import and_more, shortened
from perfgate.units import WRITERS, size, time
from perfgate.worker.contract import LineCost

PHASES = {
    LOAD_TIME: ("load",),
    COLD_START: ("imports", "load", "first run"),
    MEMORY: ("imports", "load", "prepare", "first run"),
}
REAL_PART = 0.25  # Of the change.
Costs = Mapping[Role, list[LineCost]]


def with_cause(check: Check, measure: Measure, head: Series, base: Series | None, costs: Costs) -> Check:
    """Adds the line to a check, or else the phase. An absolute limit is explained by the head's costliest line."""
    if measure not in PHASES:
        return _with_allocating_line(check, measure, head) if measure in (RUN_MEMORY, MEMORY_GROWTH) else check
    base = base if check.is_relative else None
    now, was = (median(each.value(measure) or 0 for each in side.samples) if side else 0 for side in (head, base))
    sentences = [check.message]
    cause = _costliest_line(measure, head, base, costs, now - was) if base is None or Role.BASE in costs else None
    children = [median(each.child_bytes for each in side.samples) if side else 0 for side in (base, head)]
    if measure is MEMORY and children[1] - children[0] > (now - was) / 2:
        cause = None
        before = f", up from {size(children[0])}" if base else ""
        sentences.append(f"Its child processes hold {size(children[1])}{before}")
    elif cause:
        imports = f", which imports {and_more(cause.imports)}," if cause.imports else ""
        amount = f"{'adds' if base else 'takes'} {WRITERS[measure.unit](cause.added)}"
        sentences.append(f"{cause.file}:{cause.line}{imports} {amount}: {shortened(cause.text.strip(), 100)}")
    elif base and base.live and measure is COLD_START:
        sentences.append(_slower_phase(head, base))
    elif costs.get(Role.HEAD):
        elsewhere = "other threads and later runs" if measure is MEMORY else "many lines"
        sentences.append(f"No single line of the start is behind it. Look at {elsewhere}")
    return replace(check, message=". ".join(sentences), start_up_cause=cause)


def _with_allocating_line(check: Check, measure: Measure, head: Series) -> Check:
    """Adds to a failed `run_memory` or `memory_growth` the line that allocates the memory."""
    sentences = [check.message, *(["Memory grows with every run"] if measure is MEMORY_GROWTH else [])]
    cause = None
    if place := next(filter(None, (sample.lines.get(measure) for sample in head.samples)), None):
        file, line = place
        text = "".join(head.source.lines(file)[line - 1 : line])
        cause = StartUpCause(file=file, line=line, text=text, added=head.samples[0].value(measure) or 0)
        what = "What is kept comes from" if measure is MEMORY_GROWTH else "Most of the peak comes from"
        sentences.append(f"{what} {file}:{line}: {shortened(text, 100)}")
    return replace(check, message=". ".join(sentences), start_up_cause=cause)


def _slower_phase(head: Series, base: Series) -> str:
    def typical_us(side: Series, phase: str) -> float:
        return median(sample.phases.get(phase, 0) for sample in side.samples)

    slower = max(PHASES[COLD_START], key=lambda phase: typical_us(head, phase) - typical_us(base, phase))
    return f"The {slower} went from {time(typical_us(base, slower))} to {time(typical_us(head, slower))}"


def _costliest_line(
    measure: Measure, head: Series, base: Series | None, costs: Costs, change: float
) -> StartUpCause | None:
    now, was = ([c for c in costs.get(role, []) if c.phase in PHASES[measure]] for role in (Role.HEAD, Role.BASE))

    def amount(cost: LineCost) -> float:
        return max(0, cost.bytes) if measure is MEMORY else cost.nanoseconds / 1000

    by_line = map_reduce(now, lambda cost: (cost.file, cost.line))
    added = {line: sum(map(amount, own)) for line, own in by_line.items()}
    known = set(sys.stdlib_module_names)
    if base:
        lines = LineMap(base.source, head.source, {cost.file for cost in was}, {cost.file for cost in now})
        known.update(name for cost in was for name in cost.imports)
        for cost in (each for each in was if each.line <= len(base.source.lines(each.file))):
            if (moved := lines.at_the_head(Place(None, cost.file, cost.line))[1:]) in added:
                added[moved] -= amount(cost)
    if not added:
        return None
    (file, line), value = max(added.items(), key=lambda pair: pair[1])
    text = head.source.lines(file)[line - 1 : line]
    if not (text and value >= REAL_PART * change > 0):
        return None
    imports = [name for cost in by_line[file, line] for name in cost.imports if name not in known and name[0] != "_"]
    return StartUpCause(file=file, line=line, text=text[0], added=min(value, change), imports=imports)
