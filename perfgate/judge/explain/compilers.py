"""Names the lines at which a compiler newly gives up or starts again."""

from perfgate.judge.evidence import Series
from perfgate.judge.explain.blame import Blame
from perfgate.judge.explain.lines import LineMap
from perfgate.result import COMPILER_CAUSES, Culprit, ExactChange

Event = tuple[str, str, int, str]


def new_events(head: Series, base: Series) -> list[Event]:
    """Lists the head's events on lines whose text has no such event at the base."""
    if not (head.samples and base.samples and base.live):
        return []

    def key(event: Event, side: Series) -> object:
        kind, file, line, _ = event
        return kind, *side.source.lines(file)[line - 1 : line]

    known = {key(event, base) for sample in base.samples for event in sample.compiler_events}
    return [event for event in head.samples[0].compiler_events if key(event, head) not in known]


def as_changes(events: list[Event]) -> list[ExactChange]:
    return [ExactChange("setting", kind, f"new {kind} at {file}:{line} ({why})") for kind, file, line, why in events]


def with_the_compiler(blame: Blame, head: Series, base: Series, added_us: float) -> Blame:
    """Blames a slowdown on a new graph break or retrace, unless the profile has found an edited line."""
    causes = [event for event in new_events(head, base) if event[0] in COMPILER_CAUSES]
    if not causes:
        return blame
    kind, file, line, _ = causes[0]
    if blame.culprit and blame.culprit.is_edited and (blame.culprit.file, blame.culprit.line) != (file, line):
        return blame
    text = "".join(head.source.lines(file)[line - 1 : line])
    is_edited = bool(text) and LineMap(base.source, head.source, [file], [file]).is_edited(file, line)
    return Blame(Culprit(op=kind, file=file, line=line, added_us=round(added_us, 3), text=text, is_edited=is_edited))
