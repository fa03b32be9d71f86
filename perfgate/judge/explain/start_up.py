"""Names what is behind a failed check of the start or of memory."""

import sys
from collections.abc import Mapping
from statistics import median

from msgspec.structs import replace

from perfgate.judge.evidence import Series
from perfgate.judge.explain.lines import LineMap
from perfgate.measures import COLD_START, LOAD_TIME, MEMORY, MEMORY_GROWTH, RUN_MEMORY, Measure
from perfgate.normalize.sample import Role
from perfgate.normalize.source import Place
from perfgate.normalize.start_up import LineCost
from perfgate.result import Check, StartUpCause
from perfgate.text import and_more, shortened
from perfgate.units import WRITERS, size, time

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
        sentences.append(
            f"Its child processes hold {size(children[1])}" + f", up from {size(children[0])}" * bool(base)
        )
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
    now, was = (
        {phase: median(each.phases.get(phase, 0) for each in side.samples) for phase in PHASES[COLD_START]}
        for side in (head, base)
    )
    phase = max(now, key=lambda each: now[each] - was[each])
    return f"The {phase} went from {time(was[phase])} to {time(now[phase])}"


def _costliest_line(
    measure: Measure, head: Series, base: Series | None, costs: Costs, change: float
) -> StartUpCause | None:
    now, was = ([c for c in costs.get(role, []) if c.phase in PHASES[measure]] for role in (Role.HEAD, Role.BASE))

    def amount(cost: LineCost) -> float:
        return max(0, cost.bytes) if measure is MEMORY else cost.nanoseconds / 1000

    added: dict[Place, float] = {}
    for cost in now:
        place = Place(None, cost.file, cost.line)
        added[place] = added.get(place, 0) + amount(cost)
    if base:
        lines = LineMap(base.source, head.source, {each.file for each in was}, {each.file for each in now})
        for cost in (each for each in was if each.line <= len(base.source.lines(each.file))):
            if (place := lines.at_the_head(Place(None, cost.file, cost.line))) in added:
                added[place] -= amount(cost)
    known = {name for cost in (was if base else []) for name in cost.imports}
    for place, value in sorted(added.items(), key=lambda pair: -pair[1])[:1]:
        text = head.source.lines(place.file or "")[(place.line or 0) - 1 :][:1]
        if place.file and place.line and text and value >= REAL_PART * change > 0:
            own = (name for cost in now if (cost.file, cost.line) == place[1:] for name in cost.imports)
            imports = [name for name in own if name not in {*known, *sys.stdlib_module_names} and name[0] != "_"]
            return StartUpCause(
                file=place.file, line=place.line, text=text[0], added=min(value, change), imports=imports
            )
    return None
