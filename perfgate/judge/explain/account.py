"""The whole explanation of a case: its ops, its places and its culprit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from perfgate.config.rules import OpRule
from perfgate.judge.decision import Judged
from perfgate.judge.evidence import Series
from perfgate.judge.explain.aligned import Profiles, align
from perfgate.judge.explain.blame import LOST_IN_NOISE, NOT_PROFILED, Blame, blame_budget, blame_slowdown, by_layers
from perfgate.judge.explain.exact import new_events
from perfgate.judge.explain.ledger import Ledger
from perfgate.judge.explain.lines import LineMap
from perfgate.judge.matching import Match, match_rows
from perfgate.measures import ABOUT_RUN_TIME
from perfgate.normalize.profile import Key, NodeTime, PoolSplit
from perfgate.normalize.source import Place, Where
from perfgate.normalize.summary import mean_nodes, mean_pool
from perfgate.result import COMPILER_CAUSES, WITHIN_NOISE, Culprit, Latency, OpChange, Profiled
from perfgate.runtimes.opaque import is_opaque

MOSTLY = 0.5


class Account:
    """Explains a case from both sides' profiles: its op rows, its source lines and its culprit."""

    def __init__(self, head: Series, base: Series | None, latency: Latency) -> None:
        self._head, self._base = head, base
        self.latency = latency
        self._now, self._was = align(head, base)
        self._ledger = None
        if base and self._now.has_ops and self._was.has_ops:
            job_noise = ((latency.change or 0) - (latency.low or 0)) / (1 + (latency.change or 0))
            self._ledger = Ledger(self._now, self._was, None if base.live else job_noise)

    def ops(self) -> tuple[list[OpChange], Profiled | None]:
        """Divides the change in profiled time among the operators."""
        head, base = self._now, self._was
        if not head.profiles or (base.profiles and base.has_ops != head.has_ops):
            return [], None  # One side's ops were not recorded, which is not to say that they came or went.
        by_key = self._ledger.split(lambda entry: entry.key) if self._ledger else {}
        rows = []
        for match in match_rows(base.profiles, head.profiles):
            entries = [number for key in {*match.base, *match.head} for number in by_key.get(key, ())]
            rows.append(_row(match, base, head, self._ledger.difference(entries).noise_us if self._ledger else None))
        rows = sorted(_with_moves_into_partitions(rows), key=lambda row: -row.added_us)
        ops = [row for row in rows if row.kind == "op"]
        base_us = base.run_us() if base.profiles else None
        outside_base_us = None if base_us is None else base_us - sum(row.base_us for row in ops)
        return rows, Profiled(base_us, head.run_us(), outside_base_us, head.run_us() - sum(row.head_us for row in ops))

    def where(self) -> list[Where]:
        """Sums op time by line and module, most added first. Empty if no node has a known origin."""
        ledger = self._ledger
        if not ledger or all(ledger.entries[number].place == Place() for number in ledger.ops):
            return []
        rows = []
        for layers in by_layers(ledger, ledger.ops):
            found = ledger.difference(layers.entries)
            if found.base_us + found.head_us > 5e-4:
                rows.append(Where(*layers.place, round(found.base_us, 3), round(found.head_us, 3)))
        return sorted(rows, key=lambda row: (row.base_us or 0) - row.head_us)

    def blame(self, outcomes: Sequence[Judged]) -> Blame:
        """Finds the culprit of an exceeded op budget, or else of a slowdown if there is one."""
        over = [outcome for outcome in outcomes if outcome.check.verdict in ("fail", "accepted")]
        for outcome in sorted(over, key=lambda outcome: outcome.check.verdict != "fail"):
            rule = outcome.rule
            if self._ledger and isinstance(rule, OpRule) and (culprit := blame_budget(self._ledger, rule, outcome.ops)):
                return Blame(culprit)
        is_over = any(each.rule.subject in ABOUT_RUN_TIME and each.rule.limit == "max_regression" for each in over)
        is_slower = self._ledger and (self.latency.low or 0) > 0
        if not (self._base and self.latency.base_us is not None and (is_over or is_slower)):
            return Blame()
        timed_us = self.latency.head_us - self.latency.base_us
        found = blame_slowdown(self._ledger, timed_us) if self._ledger else NOT_PROFILED
        rows = [row for row in self.ops()[0] if row.op == found.culprit.op] if found.culprit else []
        if rows and all(row.cause == WITHIN_NOISE for row in rows):
            found = LOST_IN_NOISE
        return _with_the_compiler(found, self._head, self._base, timed_us)


class _Sums(NamedTuple):
    time_us: float
    calls: float
    nodes: list[NodeTime]
    pool: PoolSplit | None


def _sums(side: Profiles, keys: tuple[Key, ...]) -> _Sums:
    weighted = list(zip(side.profiles, side.weights, strict=True))
    time_us = sum(float(profile.times(*keys).mean()) * weight for profile, weight in weighted)
    calls = round(float(sum(profile.calls(*keys) * weight for profile, weight in weighted)), 3)
    groups = [(profile.groups[key], weight) for profile, weight in weighted for key in keys if key in profile.groups]
    return _Sums(
        round(float(time_us), 3), int(calls) if calls.is_integer() else calls, mean_nodes(groups), mean_pool(groups)
    )


def _with_moves_into_partitions(rows: list[OpChange]) -> Iterator[OpChange]:
    """Marks the ops whose calls moved into or out of a delegate, since they still run."""
    came = next((row.op for row in rows if row.is_opaque and row.head_count > row.base_count), None)
    went = next((row.op for row in rows if row.is_opaque and row.head_count < row.base_count), None)
    for row in rows:
        if row.kind != "op" or row.is_opaque or row.head_count == row.base_count:
            yield row
        else:
            yield replace(row, moved_into=came) if row.head_count < row.base_count else replace(row, moved_out_of=went)


def _row(match: Match, base: Profiles, head: Profiles, noise_us: float | None) -> OpChange:
    key, old = match.key, (match.base or match.head)[0]
    was, now = _sums(base, match.base), _sums(head, match.head)
    return OpChange(
        kind=key.kind,
        op=key.op,
        provider=key.provider,
        shape=key.shape,
        base_us=was.time_us,
        head_us=now.time_us,
        base_count=was.calls,
        head_count=now.calls,
        base_shape=old.shape if old.shape != key.shape else None,
        base_provider=old.provider if old.provider != key.provider else None,
        diagnosis=_diagnosis(was.pool, now.pool) if now.time_us > 1.1 * was.time_us > 0 else None,
        base_pool=was.pool,
        head_pool=now.pool,
        base_nodes=was.nodes,
        head_nodes=now.nodes,
        noise_us=None if noise_us is None else round(min(noise_us, was.time_us + now.time_us), 3),
        is_opaque=is_opaque(key.op, key.provider),
    )


def _diagnosis(was: PoolSplit | None, now: PoolSplit | None) -> str | None:
    if was and was.block_sizes and not (now and now.block_sizes):
        return "lost its parallelism: it ran on the thread pool, and now runs on one thread"
    if now and now.wait_share > MOSTLY >= (before := was.wait_share if was else 0.0):
        return f"now mostly waits for the thread pool: {now.wait_share:.0%} of its time, up from {before:.0%}"
    return None


def _with_the_compiler(blame: Blame, head: Series, base: Series, added_us: float) -> Blame:
    """Blames a slowdown on a new graph break or retrace, unless the profile has found an edited line.

    Within a compiled graph, it blames the edited line that has new operations, if there is only one.
    """
    events = new_events(head, base)
    causes = [event for event in events if event.kind in COMPILER_CAUSES]
    if causes:
        kind, file, line, _ = causes[0]
        if blame.culprit and blame.culprit.is_edited and (blame.culprit.file, blame.culprit.line) != (file, line):
            return blame
        return Blame(_at_line(file, line, Culprit(op=kind, added_us=round(added_us, 3)), head, base))
    if not (blame.culprit and _stands_for_a_graph(blame.culprit, head)):
        return blame
    graph = Culprit(op=blame.culprit.op, added_us=blame.culprit.added_us, part=blame.culprit.part)
    lines = dict.fromkeys((event.file, event.line) for event in events if event.kind == "operation")
    edited = [found for file, line in lines if (found := _at_line(file, line, graph, head, base)).is_edited]
    return Blame(edited[0] if len(edited) == 1 else replace(graph, is_opaque=blame.culprit.is_opaque))


def _stands_for_a_graph(culprit: Culprit, head: Series) -> bool:
    """The profile gives all of a graph's time to the line at which its function starts."""
    has_graphs = any(event.kind == "operation" for event in head.samples[0].compiler_events)
    return has_graphs and (culprit.is_opaque or (culprit.text or "").lstrip().startswith(("def ", "@")))


def _at_line(file: str, line: int, culprit: Culprit, head: Series, base: Series) -> Culprit:
    text = "".join(head.source.lines(file)[line - 1 : line])
    is_edited = bool(text) and LineMap(base.source, head.source, [file], [file]).is_edited(file, line)
    return replace(culprit, file=file, line=line, text=text, is_edited=is_edited)
