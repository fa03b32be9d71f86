"""Follows lines of source from the base to the head, through the diff."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from functools import cache, lru_cache
from itertools import accumulate

from perfgate.normalize.source import Place, Source

MIN_RENAME_SIMILARITY = 0.5
MIN_EDIT_SIMILARITY = 0.6
STRING_OR_COMMENT = re.compile(r"""(("{3}|'{3}|"|')(?:\\.|[^\\])*?\2)|[ \t]*#[^\n]*""", re.DOTALL)


class LineMap:
    """Maps the base's files and line numbers to the head's."""

    def __init__(self, base: Source, head: Source, base_files: Iterable[str], head_files: Iterable[str]) -> None:
        """Detects renames among the given files, which are those that nodes came from."""
        self._base, self._head, self._diff = base, head, cache(self._diff_of)
        self.is_edited = cache(self._is_edited)
        new = [file for file in head_files if not base.lines(file)]
        gone = [file for file in base_files if not head.lines(file)]
        self._renamed = {old: now for old in gone if (now := self._most_similar(old, new))}

    def at_the_head(self, place: Place) -> Place:
        """Maps a base location to the head. A rewritten line maps to its replacement, and a deleted one to None."""
        if place.file is None:
            return place
        file = self._renamed.get(place.file, place.file)
        return Place(place.module, file, place.line and self._line_at_the_head(place.file, file, place.line))

    def _is_edited(self, file: str, line: int) -> bool | None:
        """Whether the change edits a line, beyond its place, indent and comment. None without the base's source."""
        old = next((was for was, now in self._renamed.items() if now == file), file)
        if not (before := self._base.lines(old)):
            return None
        if any(tag == "equal" and start < line <= end for tag, _, _, start, end in self._diff(old, file)):
            return False
        was, now = _without_comments("\n".join(before)), _without_comments("\n".join(self._head.lines(file)))
        return was.count(now[line - 1]) < now.count(now[line - 1])

    def _line_at_the_head(self, old: str, file: str, line: int) -> int | None:
        text, after, diff = self._base.lines(old)[line - 1], self._head.lines(file), self._diff(old, file)
        tag, first, _, start, end = next(each for each in diff if each[1] < line <= each[2])
        if tag == "equal":
            return start + line - first
        similarity = {n: SequenceMatcher(None, text, after[n - 1]).ratio() for n in range(start + 1, end + 1)}
        replacement = max(similarity, key=similarity.__getitem__, default=None)
        if replacement and similarity[replacement] >= MIN_EDIT_SIMILARITY:
            return replacement
        # A line that was edited where it stands, or whose text is common, has not moved to its twin.
        fresh = (number for kind, _, _, low, high in diff if kind != "equal" for number in range(low + 1, high + 1))
        twins, before = [number for number in fresh if after[number - 1] == text], self._base.lines(old)
        if before.count(text) > 1 or after.count(text) > 1:
            twins = [each for each in twins if _functions_of(after)[each - 1] == _functions_of(before)[line - 1]]
        return twins[0] if len(twins) == 1 else replacement

    def _diff_of(self, old: str, file: str) -> list[tuple[str, int, int, int, int]]:
        """Lines match only within a function of one name, unless that name is new or gone."""
        sides = self._base.lines(old), self._head.lines(file)
        shared = set(_functions_of(sides[0])) & set(_functions_of(sides[1]))
        was, now = (
            [(name in shared and name, text) for name, text in zip(_functions_of(each), each, strict=True)]
            for each in sides
        )
        return list(SequenceMatcher(None, was, now, autojunk=False).get_opcodes())

    def _most_similar(self, old: str, files: list[str]) -> str | None:
        similarity = {new: SequenceMatcher(None, self._base.lines(old), self._head.lines(new)).ratio() for new in files}
        best = max(similarity, key=similarity.__getitem__, default=None)
        return best if best and similarity[best] >= MIN_RENAME_SIMILARITY else None


@lru_cache(16)
def _without_comments(text: str) -> list[str]:
    return STRING_OR_COMMENT.sub(r"\1", text).split("\n")


def _functions_of(lines: list[str]) -> list[str]:
    """Gives, for each line, the name of the latest function to have begun."""
    names = (each.partition("(")[0].split()[-1] if each.startswith(("def ", "async def ")) else "" for each in lines)
    return list(accumulate(names, lambda last, name: name or last, initial=""))[1:]
