"""What every report says about the cause of a change: the culprit's sentence and the table of ops."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from more_itertools import map_reduce

from perfgate.measures import ABOUT_RUN_TIME
from perfgate.reports import cause
from perfgate.reports.wording import line_name, module_name, op_name, shape_text
from perfgate.result import COMPILER_CAUSES, WITHIN_NOISE, CaseResult, Check, Culprit, OpChange, deciding_kind
from perfgate.text import one_line, shortened
from perfgate.traces.trace import Kind
from perfgate.units import count, time

MAX_PART = 1.5  # Where gains and losses cancel more than this, shares of the change would only mislead.
MAX_SLOWER_ROWS, MAX_FASTER_ROWS = 6, 4
MAX_SHAPES_OF_AN_OP = 3
MIN_PART_OF_CHANGE = 0.02
ENOUGH_OF_AN_OP = 0.8
LONGEST_QUOTE = 200

Markup = Callable[[str], str]


@dataclass(frozen=True)
class Row:
    """A line of the table that explains a change."""

    op: str
    added_us: float
    shape: str = ""
    calls: str = ""
    part: float | None = None  # Of the profiled change. None where that would mean nothing.
    remark: str = ""


@dataclass(frozen=True)
class Statement:
    """A sentence about why a case changed, with the lines to quote under it."""

    sentence: str
    quoted: list[str]
    is_the_cause: bool  # Whether it names the edit or the culprit, and so deserves emphasis.


def statements(case: CaseResult, code: Markup = str, text: Markup = str) -> Iterator[Statement]:
    """Yields what the search for the cause found, and then what the profile says. `text` marks up plain prose."""
    if case.cause:
        yield from (Statement(text(sentence), quoted, True) for sentence, quoted in cause.findings(case, case.cause))
    elif case.no_cause:
        yield Statement(text(case.no_cause), [], False)
    if sentence := lead(case, code):
        culprit = case.culprit
        quoted = [shortened(one_line(culprit.text), LONGEST_QUOTE)] if culprit and culprit.text else []
        yield Statement(sentence if culprit else text(sentence), quoted, bool(culprit and not case.cause))


def lead(case: CaseResult, code: Markup = str) -> str | None:
    """Returns a sentence on the culprit, or on why there is none. `code` marks up all user text in it."""
    if (culprit := case.culprit) is None:
        return None if case.cause else case.no_culprit
    if not case.cause or culprit.check:
        return sentence_about(culprit, code)
    caller = f", called from {code(line_name(site.file, site.line))}" if (site := culprit.called_from) else ""
    return f"The time goes to {subject_of(culprit, code)}{caller}.{_callee(culprit, code)}"


def summary(case: CaseResult, check: Check) -> str:
    """Returns a check's message, after what is known of its cause."""
    said = [cause.in_one_line(case, case.cause)] if case.cause and cause.explains(case.cause, check) else []
    said += filter(None, [lead(case)]) if check.verdict != "pass" and explains(case, check) else []
    return " ".join([*said, f"{check.name}: {check.message}"]) if said else check.message


def _callee(culprit: Culprit, code: Markup) -> str:
    return f" Most of that line's time is in {code(op_name(culprit.callee))}." if culprit.callee else ""


def sentence_about(culprit: Culprit, code: Markup = str) -> str:
    subject, has_a_place = subject_of(culprit, code), culprit.file or culprit.module is not None
    amount = f"adds {time(culprit.added_us)} of profiled time{_of_the_change(culprit.part)}"
    if culprit.check:
        at = f" at {subject}" if has_a_place else ""
        added = f", and {amount}" if culprit.added_us > 0 else ""
        said = [f"{code(op_name(culprit.op))}{at} is over its budget{added}."]
    elif culprit.op in COMPILER_CAUSES:
        said = [f"{subject} causes a new {culprit.op}."]
    else:
        said = [f"{subject} {amount}."]
    if culprit.nodes and not culprit.is_opaque:
        names = ", ".join(code(op_name(node)) for node in culprit.nodes)
        said.append(f"Look at the {'node' if len(culprit.nodes) == 1 else 'nodes'} {names}.")
    if culprit.is_opaque:
        said.append("It is opaque: it runs many ops, and the profile cannot tell which of them changed.")
    if culprit.is_edited:
        said.append("This change edits that line.")
    elif site := culprit.called_from:
        said.append(f"It is called from {code(line_name(site.file, site.line))}, which this change edits.")
    return " ".join(said) + _callee(culprit, code)


def subject_of(culprit: Culprit, code: Markup = str) -> str:
    layers = f" ({culprit.layers[0]} of {culprit.layers[1]})" if culprit.layers else ""
    module = f"{code(module_name(culprit.module))}{layers}" if culprit.module else ""
    module = f"module {module}" if culprit.module and culprit.module[0].isdigit() else module
    if culprit.file:
        return " in ".join(filter(None, (code(line_name(culprit.file, culprit.line)), module)))
    op = " ".join(code(each) for each in (op_name(culprit.op), shape_text(culprit.shape or "")) if each)
    return module or (op if culprit.module is None else f"{op} in the top module")


def explains(case: CaseResult, check: Check) -> bool:
    """Whether the culprit is that of this check. An op is no reason for a larger file."""
    culprit = case.culprit
    return culprit is not None and (check.name == culprit.check or check.name.split()[0] in ABOUT_RUN_TIME)


def most_added(case: CaseResult, code: Markup = str, text: Markup = str) -> str | None:
    """Describes the op that added most, which stands in for the culprit in a result with no noise estimates."""
    row = next(iter(rows(case)), None) if _lacks_noise(case) else None
    if row is None or not row.calls or row.added_us <= 0:
        return None
    return f"{code(row.op)} {code(row.shape)} +{time(row.added_us)}{_of_the_change(row.part)} ({text(row.remark)})"


def _of_the_change(part: float | None) -> str:
    return f", {part:.0%} of the change" if part is not None and 0 < part <= 1 else ""


def _lacks_noise(case: CaseResult) -> bool:
    """Whether the ops have no noise estimates, as in results from release 1."""
    return all(op.noise_us is None for op in case.ops)


def profiled_change_us(case: CaseResult) -> float | None:
    profiled = case.profiled
    return None if profiled is None or profiled.base_us is None else profiled.head_us - profiled.base_us


def summed_kind(case: CaseResult) -> Kind:
    """Gives the kind of event whose rows make up the profiled change."""
    added = {kind: sum(op.added_us for op in case.ops if op.kind == kind) for kind in {op.kind for op in case.ops}}
    kind = deciding_kind(added, total := profiled_change_us(case) or 0)
    # If it adds far more, the run did not wait for the device.
    return kind if added.get(kind, 0) <= 2 * total else "op"


def rows(case: CaseResult) -> list[Row]:
    """Lists the ops that gained and lost most, and then the rest. Together they make the profiled change."""
    total = profiled_change_us(case)
    if total is None or not case.ops:
        return []
    kind = summed_kind(case)
    by_op = map_reduce((op for op in case.ops if op.kind == kind), lambda op: op.op)
    added = {name: sum(op.added_us for op in own) for name, own in by_op.items()}
    least = MIN_PART_OF_CHANGE * max([abs(total), *(abs(op.added_us) for own in by_op.values() for op in own)])
    ops = sorted((op for own in by_op.values() for op in _of_one_op(own, least)), key=lambda op: -op.added_us)
    blamed = case.culprit and case.culprit.op
    blamed_alone = blamed if len(by_op.get(blamed or "", ())) == 1 else None
    slower = [op for op in ops if op.added_us > (0 if op.op == blamed_alone else least)]
    if not _lacks_noise(case):
        slower.sort(key=lambda op: (op.op != blamed, op.cause == WITHIN_NOISE, -added[op.op]))
    faster = [op for op in ops if op.added_us < -least]
    shown = slower[:MAX_SLOWER_ROWS] + faster[-MAX_FASTER_ROWS:]
    rest = total - sum(op.added_us for op in shown)
    has_parts = total > 0 and all(abs(op.added_us) <= MAX_PART * total for op in shown)
    found = [_row(op, op.added_us / total if has_parts else None) for op in shown]
    found.append(Row("other", rest, part=rest / total if has_parts else None))
    on_device = [op for op in case.ops if op.kind not in ("op", kind) and op.added_us > least][:3]
    return found + [_row(op, None, is_summed=False) for op in on_device]


def _of_one_op(shapes: list[OpChange], least_us: float) -> Iterator[OpChange]:
    """Yields the shapes that explain an op's change, or one row for all of them if it takes too many."""
    notable = [op for op in shapes if abs(op.added_us) > least_us]
    whole, first = sum(op.added_us for op in shapes), shapes[0]
    is_explained = abs(whole - sum(op.added_us for op in notable)) <= max(least_us, (1 - ENOUGH_OF_AN_OP) * abs(whole))
    if first.noise_us is None or len(shapes) == 1 or (is_explained and len(notable) <= MAX_SHAPES_OF_AN_OP):
        yield from shapes
        return
    yield OpChange(
        kind=first.kind,
        op=first.op,
        provider=first.provider,
        shape=f"{len(shapes)} shapes",
        base_us=sum(op.base_us for op in shapes),
        head_us=sum(op.head_us for op in shapes),
        base_count=sum(op.base_count for op in shapes),
        head_count=sum(op.head_count for op in shapes),
        noise_us=math.hypot(*(op.noise_us or 0 for op in shapes)),
    )


def _row(op: OpChange, part: float | None, is_summed: bool = True) -> Row:
    was, now = op.base_count, op.head_count
    calls = count(now) if now == was else f"{count(was)} → {count(now)}"
    remark = op.cause if op.kind == "op" else f"{op.cause}; device time"
    remark = remark if is_summed else f"{op.cause}; {op.kind} time, not part of the sum"
    remark += "; opaque" if op.is_opaque else ""
    return Row(op_name(op.op), op.added_us, shape_text(op.shape), calls, part, one_line(remark))
