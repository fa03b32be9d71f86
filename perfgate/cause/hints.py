"""Guesses which edits are the likeliest cause, and which need each other."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum

from more_itertools import map_reduce
from packaging.utils import canonicalize_name

from perfgate.cause.edits import Change, Edit
from perfgate.kinds.installation import Installation
from perfgate.lineup.version import PROSE
from perfgate.result import CaseResult

NAME = re.compile(rb"[A-Za-z_]\w+")
COMMENT = re.compile(rb"(^|\s)(# |// ).*")
MIN_MOVED_LENGTH = 3
ASIDE = re.compile(r"(.*/)?(tests?|docs?|examples|\.github)/.*|(.*/)?test_[^/]*")


class Suspicion(IntEnum):
    NONE = 0
    SOME = 1
    RUNS = 2  # The profile has its lines, or it is the model.
    NAMED = 3  # The profile blames it, or it is the cause of another case's failure.


def suspicion_of(edit: Edit, case: CaseResult, head: Installation, known_causes: Collection[Edit]) -> Suspicion:
    culprit = case.culprit
    places = [(each.file, each.line) for each in (culprit, culprit and culprit.called_from) if each]
    if edit in known_causes or any(edit.covers(*each) for each in places):
        return Suspicion.NAMED
    if edit.kind == "package":
        library = canonicalize_name(((culprit and culprit.callee) or "").partition(".")[0])
        return Suspicion.NAMED if library == edit.name else Suspicion.SOME
    if edit.name == head.inputs.artifact or any(edit.covers(row.file, row.line) for row in case.where):
        return Suspicion.RUNS
    if edit.name in head.scripts or any(row.file == edit.name for row in case.where):
        return Suspicion.SOME
    return Suspicion.SOME if head.covers(edit.name) and _is_code(edit) else Suspicion.NONE


def groups_in(change: Change, edits: Sequence[Edit]) -> list[list[Edit]]:
    """Groups the edits that share a name which the change brings in or takes away, such as a function and its calls."""
    code = [each for each in edits if _is_code(each)]
    touched = {each: (_names(each.removed), _names(each.added)) for each in code}
    was, now = dict[str, set[bytes]](), dict[str, set[bytes]]()
    for path, own in map_reduce(code, lambda edit: edit.name).items():
        lines = change.old_texts.get(own[0].old_path, [])
        gone = {number for each in own for number in range(each.start, each.start + len(each.removed))}
        kept = _names(line for number, line in enumerate(lines) if number not in gone)
        was[path], now[path] = _names(lines), kept.union(*(touched[each][1] for each in own))
    in_one_side = set[bytes]().union(*was.values()) ^ set[bytes]().union(*now.values())
    group_of, first_to_use = {each: [each] for each in edits}, dict[tuple[str, bytes], Edit]()
    for edit, (removed, added) in touched.items():
        for name in (removed - now[edit.name]) | (added - was[edit.name]):
            other = first_to_use.setdefault(("" if name in in_one_side else edit.name, name), edit)
            if group_of[other] is not group_of[edit]:
                merged = group_of[other] + group_of[edit]
                group_of |= dict.fromkeys(merged, merged)
    return list({id(group): group for group in group_of.values()}.values())


def moves_in(edits: Sequence[Edit]) -> list[tuple[Edit, Edit]]:
    """Pairs the edits of which one takes lines away and the other puts them back elsewhere."""

    def texts(lines: Sequence[bytes]) -> set[bytes]:
        return {text for line in lines if len(text := COMMENT.sub(b"", line).strip()) >= MIN_MOVED_LENGTH}

    code = [each for each in edits if _is_code(each)]
    went = {each: texts(each.removed) - texts(each.added) for each in code}
    came = {each: texts(each.added) - texts(each.removed) for each in code}
    added_by: dict[bytes, list[Edit]] = {}
    for each in code:
        for text in came[each]:
            added_by.setdefault(text, []).append(each)
    shared = Counter((edit, other) for edit in code for text in went[edit] for other in added_by.get(text, ()))
    return [(a, b) for (a, b), count in shared.items() if count > min(len(went[a]), len(came[b])) / 2]


def _is_code(edit: Edit) -> bool:
    return not (PROSE.fullmatch(edit.name) or ASIDE.fullmatch(edit.name))


def _names(lines: Iterable[bytes]) -> set[bytes]:
    return {name for line in lines for name in NAME.findall(COMMENT.sub(b"", line))}
