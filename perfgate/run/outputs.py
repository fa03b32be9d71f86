"""Compares the arrays that two runs returned, a piece at a time so that memory stays bounded."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from perfgate.normalize.findings import OutputDifference, are_equal
from perfgate.normalize.sample import Role
from perfgate.system.janitor import remove
from perfgate.worker.contract import Saved

PIECE = 1 << 20
ROUNDING = 1e-5  # Of an output's largest value. Threads that add in another order differ by less.


class OutputComparison:
    """Compares the sides' outputs in a subject's first pair, and the base's with its own in the second."""

    def __init__(self, rtol: float) -> None:
        self._rtol = rtol
        self._first_base: list[Saved] = []
        self.pairs_seen = 0
        self.found: list[OutputDifference] = []

    def add(self, saved: Mapping[Role, list[Saved]]) -> None:
        """Takes a pair's outputs, and removes the files that it does not need later."""
        if self.pairs_seen:
            # Each pair has its own hash seed, so outputs that follow a set's order agree only within a pair.
            if not (are_equal(self.found) and are_equal(differences(saved[Role.HEAD], saved[Role.BASE]))):
                self.found = with_randomness(self.found, self._first_base, saved[Role.BASE])
            finished = [self._first_base, *saved.values()]
        else:
            self.found = differences(saved[Role.HEAD], saved[Role.BASE], self._rtol)
            self._first_base = saved[Role.BASE]
            finished = [outputs for role, outputs in saved.items() if role is not Role.BASE]
        self.pairs_seen += 1
        for file in filter(None, (output["file"] for outputs in finished for output in outputs)):
            remove(Path(file))


def differences(head: list[Saved], base: list[Saved], rtol: float = 0.0) -> list[OutputDifference]:
    """Compares outputs by name. A lone output that was renamed is still compared."""
    now, was = ({each["name"]: each for each in side} for side in (head, base))
    added, gone = [name for name in now if name not in was], [name for name in was if name not in now]
    found = [_difference(now[name], was[name], rtol) for name in now if name in was]
    if len(added) == len(gone) == 1:
        renamed = _difference(now[added[0]], was[gone[0]], rtol)
        return [*found, replace(renamed, problem=renamed.problem or f"it was named {gone[0]}")]
    found += [OutputDifference(name, problem="the base has no such output") for name in added]
    return found + [OutputDifference(name, problem="the head no longer gives it") for name in gone]


def with_randomness(found: list[OutputDifference], base: list[Saved], again: list[Saved]) -> list[OutputDifference]:
    """Marks the outputs in which the base differs from itself."""
    varying = set()
    for each in differences(again, base):
        if each.problem or (each.max_abs_error or 0) > ROUNDING * (each.largest or 0):
            varying.add(each.name)
    if varying:  # Two draws of a flag or a class often agree by chance.
        discrete = {each["name"] for each in base if "float" not in each["dtype"]}
        varying |= {each.name for each in found if each.name in discrete and (each.problem or each.max_abs_error)}
    marked = list(found)
    for place, each in enumerate(found):
        if each.name in varying:
            problem = each.problem if each.is_broken else None
            marked[place] = OutputDifference(each.name, problem=problem, is_broken=each.is_broken, is_random=True)
    return marked


def _difference(head: Saved, base: Saved, rtol: float) -> OutputDifference:
    name = head["name"]
    problem = None if head["dtype"] == base["dtype"] else f"its type changed from {base['dtype']} to {head['dtype']}"
    if head["file"] is None or base["file"] is None:
        return OutputDifference(name, problem=problem if head["file"] or base["file"] else None)
    now = np.load(head["file"], mmap_mode="r", allow_pickle=False)
    was = np.load(base["file"], mmap_mode="r", allow_pickle=False)
    broken = _new_faults(now, was)
    if now.shape != was.shape:
        problem = f"its shape changed from {list(was.shape)} to {list(now.shape)}"
    found = OutputDifference(name, problem=broken or problem, is_broken=bool(broken))
    if now.shape != was.shape or broken:
        return found
    if now.dtype.kind in "US" or was.dtype.kind in "US":
        is_equal = now.dtype.kind == was.dtype.kind and _are_the_same(now, was)
        return replace(found, max_abs_error=0.0, cosine=1.0) if is_equal else replace(found, problem="its text changed")
    return _measured(found, now, was, rtol)


def _measured(found: OutputDifference, now: Any, was: Any, rtol: float) -> OutputDifference:
    error = excess = largest = product = now_squares = was_squares = 0.0
    for ours, theirs in zip(_numbers(now), _numbers(was), strict=True):
        finite = np.isfinite(ours) & np.isfinite(theirs)
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return replace(found, problem="its NaNs or infinities differ from the base's")
        ours, theirs = ours[finite], theirs[finite]
        gap = np.abs(ours - theirs)
        error, largest = max(error, gap.max(initial=0)), max(largest, np.abs(theirs).max(initial=0))
        excess = max(excess, (gap - rtol * np.abs(theirs)).max(initial=0))
        product += np.vdot(theirs, ours).real
        now_squares, was_squares = now_squares + np.vdot(ours, ours).real, was_squares + np.vdot(theirs, theirs).real
    if was.dtype.kind not in "fc":
        largest = 0  # Whole numbers have no rounding, and large ones may differ by less than a float can hold.
        error = error or not _are_the_same(now, was)
    lengths = math.sqrt(now_squares) * math.sqrt(was_squares)
    cosine = 1.0 if not error else min(1.0, product / lengths) if 0 < lengths < math.inf else 0.0
    return replace(
        found, max_abs_error=float(error), cosine=float(cosine), beyond_rtol=float(excess), largest=float(largest)
    )


def _new_faults(now: Any, was: Any) -> str | None:
    for words, is_faulty in (("NaNs", np.isnan), ("infinities", np.isinf)):
        ours, theirs = (
            sum(int(is_faulty(piece).sum()) for piece in _pieces(each)) if each.dtype.kind in "fc" else 0
            for each in (now, was)
        )
        if ours > theirs:
            return f"it has {ours:,} {words} in {now.size:,} values, where the base has {theirs:,}"
    return None


def _are_the_same(now: Any, was: Any) -> bool:
    return all(map(np.array_equal, _pieces(now), _pieces(was)))


def _pieces(array: Any) -> Iterator[Any]:
    return (array.reshape(-1)[start : start + PIECE] for start in range(0, array.size, PIECE))


def _numbers(array: Any) -> Iterator[Any]:
    return (piece.astype(np.result_type(piece, np.float64)) for piece in _pieces(array))
