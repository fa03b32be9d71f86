"""Both sides' time for each op, shape and place, and how sure the difference is for any set of them."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
from more_itertools import map_reduce

from perfgate.judge.explain.aligned import Profiles
from perfgate.judge.explain.lines import LineMap
from perfgate.judge.matching import match_rows
from perfgate.normalize.profile import Key, Profile
from perfgate.normalize.source import Place, family_of
from perfgate.stats.arrays import Floats, Integers
from perfgate.stats.student import t_quantile
from perfgate.traces.origin import Origin

RUNS_TAIL, PROCESSES_TAIL = 0.005, 0.05
MIN_UNCERTAINTY = 0.02  # An op's time differs by about this much between processes, however many runs each makes.
UNCERTAINTY_OF_ONE_PROCESS = 0.15
SAMPLING_ERRORS = 2.6  # Standard errors, for the same tail as that of the runs.
UNCERTAINTY_OF_CALLS = 0.25  # About the time of calls that came or went.

Heading = TypeVar("Heading", bound=Hashable)
Groups = dict[Heading, list[int]]  # The numbers of the entries under each heading.
Path = tuple[Place, ...]  # A place, and then those of its callers.
Row = tuple[int, float, Floats]  # An entry's number, its calls per run, and its time in each run or else its mean.


class Entry(NamedTuple):
    """One row of the ledger: an op group at one source location."""

    key: Key
    place: Place  # With the head's line numbers.
    node: str  # Only where the place is not known.
    caller: Place | None = None  # The innermost line of its callers that the change edits.
    callee: str | None = None

    @property
    def family(self) -> Place:
        """Its place, with one name for all repeated layers."""
        return self.place._replace(module=family_of(self.place.module))


class Difference(NamedTuple):
    """The time of some entries on each side, and how certain the difference is."""

    base_us: float
    head_us: float
    noise_us: float  # How far the measured difference may be off.
    least_us: float  # What was surely added.
    from_calls_us: float = 0.0  # The time of the calls that came, less that of those that went.

    @property
    def measured_us(self) -> float:
        return self.head_us - self.base_us

    @property
    def added_us(self) -> float:
        """The measured difference, or the time of the added calls if noise hides it, as a large op's can."""
        is_hidden = 0 < self.from_calls_us < self.noise_us >= abs(self.measured_us - self.from_calls_us)
        return self.from_calls_us if is_hidden else self.measured_us


class _Table(NamedTuple):
    """One side's times, with a row for each entry and a column for each run or else for each profile."""

    times_us: Floats
    calls: Floats
    run_us: Floats
    sample_us: float  # The variance that each microsecond of a run has, where its place is known only from samples.


class Ledger:
    """A table of both sides' times by op, shape and source location, which compares any set of its rows."""

    def __init__(self, head: Profiles, base: Profiles, job_noise: float | None) -> None:
        """Builds the table. `job_noise` is how far two jobs may differ, for sides that did not run in pairs."""
        self.head = head
        self._replacements = {old: row.key for row in match_rows(base.profiles, head.profiles) for old in row.base}
        self.profiled_us = head.run_us() - base.run_us()  # What was added to a run.
        self._job_noise = job_noise
        base_paths, head_paths = _paths_of(base), _paths_of(head)
        self._lines = LineMap(base.source, head.source, _files_in(base_paths), _files_in(head_paths))
        at_the_head = cache(self._lines.at_the_head)
        base_paths = {origin: tuple(map(at_the_head, path)) for origin, path in base_paths.items()}
        was, now = _ops_by_line(base, base_paths), _ops_by_line(head, head_paths)
        self._recounted = (was - now) + (now - was)  # The lines whose number of ops has changed.
        numbers: dict[Entry, int] = {}
        head_rows = [list(self._rows_of(profile, head_paths, numbers)) for profile in head.profiles]
        base_rows = [list(self._rows_of(profile, base_paths, numbers)) for profile in base.profiles]
        self._now, self._was = _table_of(head, head_rows, len(numbers)), _table_of(base, base_rows, len(numbers))
        self.entries = list(numbers)
        self.ops = [number for entry, number in numbers.items() if entry.key.kind == "op"]
        self.is_sampled = np.array([each.key.provider == "python" and not each.key.shape for each in self.entries])
        self._edges = np.cumsum([0, *(len(p.run_us) if head.by_run else 1 for p in head.profiles)])
        self._guesses: list[dict[int, float]] = []  # Base time that was shared among entries without knowing how.
        self._is_counted = np.ones(len(numbers), bool)  # Whether every run makes as many calls of its key.
        for same_key in self.split(lambda entry: entry.key).values():
            totals = np.array([side.calls[same_key].sum() for side in (self._now, self._was)])
            self._is_counted[same_key] = np.allclose(totals, totals.round(), rtol=0, atol=1e-3)
            self._match_moved_calls(same_key)

    def _rows_of(self, profile: Profile, paths: dict[Origin, Path], numbers: dict[Entry, int]) -> Iterator[Row]:
        """Yields a row for each node, and numbers the entries that are new."""
        runs, log = len(profile.run_us), profile.log
        if log is None:
            for key, group in profile.groups.items():
                times = profile.times(key)
                number = numbers.setdefault(Entry(key, Place(), ""), len(numbers))
                yield number, group.calls, times if self.head.by_run else times.mean(keepdims=True)
            return
        sites = [self._site_of(paths[origin], origin) for origin in profile.origins()]
        pairs, row = np.unique(log.form_of[log.node] * len(log.labels) + log.label_of[log.node], return_inverse=True)
        columns, column = (runs, log.run) if self.head.by_run else (1, 0)
        table = np.bincount(row * columns + column, log.own_us, len(pairs) * columns).reshape(-1, columns)
        counts = np.bincount(row, log.counts) / runs
        for pair, calls, times in zip(pairs.tolist(), counts.tolist(), table * columns / runs, strict=True):
            form, label = divmod(pair, len(log.labels))
            (place, caller), (name, origin) = sites[label], log.labels[label]
            entry = Entry(Key(*log.forms[form]), place, name if place == Place() else "", caller, origin.callee)
            yield numbers.setdefault(entry, len(numbers)), calls, times

    def _site_of(self, path: Path, origin: Origin) -> tuple[Place, Place | None]:
        """Gives a place and its caller. A fusion's place is its only edited line with a changed number of ops."""
        if origin.is_fused:
            changed = {place for place in path if place in self._recounted and self.is_edited(place)}
            return changed.pop() if len(changed) == 1 else Place(), None
        callers = (Place(None, each.file, each.line) for each in path[1:] if each[1:] != path[0][1:])
        return path[0], next((each for each in callers if self.is_edited(each)), None)

    def row_of(self, entry: Entry) -> Key:
        """Gives the report's row that an entry is in. A shape that was replaced is in the row of its replacement."""
        return self._replacements.get(entry.key, entry.key)

    def is_edited(self, place: Place) -> bool | None:
        return self._lines.is_edited(place.file, place.line) if place.file and place.line else None

    def split(self, heading_of: Callable[[Entry], Heading], among: Iterable[int] | None = None) -> Groups[Heading]:
        numbers = range(len(self.entries)) if among is None else among
        return map_reduce(numbers, lambda number: heading_of(self.entries[number]))

    def added_by(self, groups: Groups[Heading]) -> dict[Heading, float]:
        return {heading: self.difference(numbers).added_us for heading, numbers in groups.items()}

    def difference(self, numbers: Sequence[int]) -> Difference:
        rows = list(numbers)
        now, was = self._now.times_us[rows], self._was.times_us[rows]
        sampled = self.is_sampled[rows]
        sampled_us = [float(side[sampled].sum(axis=0).mean()) for side in (now, was)]
        found = self._of_columns(now.sum(axis=0), was.sum(axis=0), sampled_us)
        chosen = set(rows)
        # Of time that was shared by guessing, these entries may really have had all.
        guessed = (guess for guess in self._guesses if not chosen.isdisjoint(guess))
        measured = found.least_us - sum(us for each in guessed for number, us in each.items() if number not in chosen)
        if not self._is_counted[rows].all():
            return found._replace(least_us=measured)
        calls_now, calls_was = self._now.calls[rows], self._was.calls[rows]
        more = calls_now - calls_was
        gained = float((now.mean(axis=1) * more.clip(0) / calls_now.clip(1e-9)).sum())
        lost = float((was.mean(axis=1) * (-more).clip(0) / calls_was.clip(1e-9)).sum())
        # Whole calls that came are a fact. Only their time is uncertain.
        from_calls = gained - lost - UNCERTAINTY_OF_CALLS * (gained + lost)
        found = found._replace(from_calls_us=gained - lost)
        return found._replace(least_us=max(measured, min(from_calls, found.added_us)))

    def calls_added(self, numbers: Sequence[int]) -> float:
        return float((self._now.calls - self._was.calls)[list(numbers)].sum())

    def outside_ops(self) -> Difference:
        now, was = (side.run_us - side.times_us[self.ops].sum(axis=0) for side in (self._now, self._was))
        return self._of_columns(now, was, [float(now.mean()), float(was.mean())])

    def _of_columns(self, now: Floats, was: Floats, sampled_us: list[float]) -> Difference:
        """`sampled_us` is the part of each side's mean, the head's first, that may come from samples."""
        base_us, head_us = float(was.mean()), float(now.mean())
        if self._job_noise is not None:
            noise = max(self._job_noise, MIN_UNCERTAINTY) * abs(base_us)
        else:
            by_process = np.add.reduceat(now - was, self._edges[:-1]) / np.diff(self._edges)
            alone = UNCERTAINTY_OF_ONE_PROCESS * max(base_us, head_us)
            processes = _margin_of_error(by_process, PROCESSES_TAIL) if len(by_process) > 1 else alone
            noise = math.hypot(max(_margin_of_error(now - was, RUNS_TAIL), processes), MIN_UNCERTAINTY * base_us)
        sampled = [(side, us) for side, us in zip((self._now, self._was), sampled_us, strict=True) if side.sample_us]
        variance = sum(side.sample_us * max(0.0, us * (1 - us / side.run_us.mean())) for side, us in sampled)
        noise = math.hypot(noise, SAMPLING_ERRORS * math.sqrt(variance))
        return Difference(base_us, head_us, noise, head_us - base_us - noise)

    def _match_moved_calls(self, rows: list[int]) -> None:
        """Moves base time along with calls that changed location, so that a refactoring adds nothing."""
        if len(rows) < 2:
            return
        if self.entries[rows[0]].key.provider == "python":
            self._spread_over_lines(np.array(rows))
        on_one_line = self.split(lambda entry: entry.place.line and entry.place[1:], rows)
        for alike in (*(each for line, each in on_one_line.items() if line), rows):
            self._move_calls(np.array(alike))

    def _move_calls(self, rows: Integers) -> None:
        was, now = self._was, self._now
        more = (now.calls[rows] - was.calls[rows]).round(6)
        gainers, losers, gained, lost = rows[more > 0], rows[more < 0], more[more > 0], -more[more < 0]
        if not (moved := min(gained.sum(), lost.sum())):
            return
        left, came = lost * moved / lost.sum(), gained * moved / gained.sum()
        taken = was.times_us[losers] * (left / was.calls[losers])[:, np.newaxis]
        was.times_us[losers] -= taken
        if np.array_equal(gained, lost):  # Entries are in the order that they ran.
            was.times_us[gainers] += taken
        else:
            self._share(taken.sum(axis=0), gainers, now.times_us[gainers].mean(axis=1) * gained / now.calls[gainers])
        was.calls[losers] -= left
        was.calls[gainers] += came

    def _spread_over_lines(self, rows: Integers) -> None:
        """Spreads base time that has no line over the head's lines."""
        head_us = self._now.times_us[rows].mean(axis=1)
        has_a_line = np.array([bool(self.entries[number].place.line) for number in rows])
        losers, gainers = rows[~has_a_line & (head_us == 0)], rows[has_a_line & (head_us > 0)]
        if len(losers) and len(gainers):
            grown_us = (self._now.times_us[gainers].mean(axis=1) - self._was.times_us[gainers].mean(axis=1)).clip(0)
            self._share(self._was.times_us[losers].sum(axis=0), gainers, grown_us)
            self._was.times_us[losers] = 0

    def _share(self, times_us: Floats, rows: Integers, weights: Floats) -> None:
        shares = (weights + 1e-9) / (weights + 1e-9).sum()
        self._was.times_us[rows] += np.outer(shares, times_us)
        self._guesses.append(dict(zip(rows.tolist(), (shares * times_us.mean()).tolist(), strict=True)))


def _margin_of_error(differences: Floats, tail: float) -> float:
    if len(differences) < 2:
        return math.inf
    return t_quantile(tail, len(differences) - 1) * float(differences.std(ddof=1)) / math.sqrt(len(differences))


def _paths_of(side: Profiles) -> dict[Origin, Path]:
    origins = [origin for profile in side.profiles for origin in profile.origins()]
    return dict(zip(origins, side.source.paths_of(origins), strict=True))


def _files_in(paths: dict[Origin, Path]) -> set[str]:
    return {place.file for path in paths.values() for place in path if place.file}


def _ops_by_line(side: Profiles, paths: dict[Origin, Path]) -> Counter[Place]:
    return Counter(place for origin in side.profiles[0].origins() for place in paths[origin])


def _table_of(side: Profiles, rows: list[list[Row]], entry_count: int) -> _Table:
    run_us = [p.run_us if side.by_run else p.run_us.mean(keepdims=True) for p in side.profiles]
    tables, calls = [np.zeros((entry_count, len(each))) for each in run_us], np.zeros(entry_count)
    for table, own, weight in zip(tables, rows, side.weights, strict=True):
        for number, count, times in own:
            table[number] += times
            calls[number] += count * weight
    sample_us = side.profiles[0].sample_us / sum(len(profile.run_us) for profile in side.profiles)
    return _Table(np.hstack(tables), calls.round(6), np.concatenate(run_us), sample_us)
