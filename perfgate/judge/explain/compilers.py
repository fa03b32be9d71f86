"""Names the lines at which a compiler newly gives up, starts again or compiles something else."""

from msgspec.structs import replace

from perfgate.judge.evidence import Series
from perfgate.judge.explain.blame import Blame
from perfgate.judge.explain.lines import LineMap
from perfgate.result import COMPILER_CAUSES, Culprit
from perfgate.worker.contract import CompilerEvent


def new_events(head: Series, base: Series) -> list[CompilerEvent]:
    """Lists the head's operations that the base lacks, and its other events on lines that have no such event there."""
    if not (head.samples and base.samples and base.live):
        return []

    def key(event: CompilerEvent, side: Series) -> object:
        kind, file, line, what = event
        return what if kind == "operation" else (kind, *side.source.lines(file)[line - 1 : line])

    known = {key(event, base) for sample in base.samples for event in sample.compiler_events}
    return [event for event in head.samples[0].compiler_events if key(event, head) not in known]


def with_the_compiler(blame: Blame, head: Series, base: Series, added_us: float) -> Blame:
    """Blames a slowdown on a new graph break or retrace, unless the profile has found an edited line.

    Within a compiled graph, it blames the edited line that has new operations, if there is only one.
    """
    events = new_events(head, base)
    causes = [event for event in events if event.kind in COMPILER_CAUSES]
    if causes:
        kind, file, line, _ = causes[0]
        if blame.culprit and blame.culprit.is_edited and (blame.culprit.file, blame.culprit.line) != (file, line):
            return blame
        return Blame(_at(file, line, Culprit(op=kind, added_us=round(added_us, 3)), head, base))
    if not (blame.culprit and _stands_for_a_graph(blame.culprit, head)):
        return blame
    graph = Culprit(op=blame.culprit.op, added_us=blame.culprit.added_us, part=blame.culprit.part)
    lines = dict.fromkeys((event.file, event.line) for event in events if event.kind == "operation")
    edited = [found for file, line in lines if (found := _at(file, line, graph, head, base)).is_edited]
    return Blame(edited[0] if len(edited) == 1 else replace(graph, is_opaque=blame.culprit.is_opaque))


def _stands_for_a_graph(culprit: Culprit, head: Series) -> bool:
    """The profile gives all of a graph's time to the line at which its function starts."""
    has_graphs = any(event.kind == "operation" for event in head.samples[0].compiler_events)
    return has_graphs and (culprit.is_opaque or (culprit.text or "").lstrip().startswith(("def ", "@")))


def _at(file: str, line: int, culprit: Culprit, head: Series, base: Series) -> Culprit:
    text = "".join(head.source.lines(file)[line - 1 : line])
    is_edited = bool(text) and LineMap(base.source, head.source, [file], [file]).is_edited(file, line)
    return replace(culprit, file=file, line=line, text=text, is_edited=is_edited)
