"""The page's tables: time by operator, module and provider, the thread pool, and the samples."""

from perfgate.measures import MEASURES
from perfgate.reports.html.operators import Operators
from perfgate.reports.html.table import Table, cell, line, table
from perfgate.reports.html.tree import Branch, table_of
from perfgate.reports.wording import line_name, op_name, provider_name, shape_text
from perfgate.result import CaseResult, OpChange
from perfgate.text import shortened
from perfgate.units import WRITERS, time

ITSELF = "its own ops"
UNKNOWN = "origin unknown"
SUFFIXES = {"op": "", "kernel": " kernels", "api": " calls and copies"}


def by_op(operators: Operators, kind: str) -> Table:
    """Unfolds from op to shape to node. It has one kind of event, since kinds overlap and must never be added."""
    root = Branch()
    for group in operators.of_kind(kind):
        key = kind, group.op, group.provider
        levels = {"": root.child(group.op or "unnamed", provider_name(group.provider))}
        if group.shape:
            levels[group.shape] = levels[""].child(group.shape.replace("->", "→"))
        for shape, row in levels.items():
            row.add("base", group.base_us, group.base_count)
            row.add("head", group.head_us, group.head_count)
            row.statistics = operators.statistics.get((*key, shape, ""))
        row = levels[group.shape]
        if operators.compared:
            row.remark = " · ".join(filter(None, (row.remark, *_remarks(group))))
        for side, nodes in (("head", group.head_nodes), ("base", group.base_nodes)):
            for node in nodes:
                leaf = row.child(node.name or "unnamed")
                leaf.add(side, node.time_us, node.calls)
                leaf.base_known = bool(group.base_nodes) or not group.base_count
                leaf.statistics = operators.statistics.get((*key, group.shape, node.name)) if node.name else None
    return table_of(kind, root, operators, operators.whole_us(kind))


def _remarks(group: OpChange) -> list[str | None]:
    """Says what the numbers do not show about a group's change."""
    cause = "" if group.cause in ("slower", "faster") else group.cause
    was = group.base_shape and f"was {group.base_shape.replace('->', '→')}"
    return [cause, "opaque" if group.is_opaque else "", was, group.diagnosis]


def by_module(operators: Operators) -> Table:
    """Unfolds from a module to the modules inside it, and then to lines of source."""
    root = Branch()
    for place in operators.where:
        path = place.module.split(".") if place.module else []
        row = root
        for label in (*path, line_name(place.file, place.line) or (UNKNOWN if place.module is None else ITSELF)):
            row = row.child(label)
            row.add("base", place.base_us or 0)
            row.add("head", place.head_us)
    _fold(root)
    return table_of("module", root, operators, operators.run_us)


def _fold(parent: Branch) -> None:
    """Has each module that holds only one other share its line."""
    for row in parent.within.values():
        _fold(row)
        only = next(iter(row.within.values())) if len(row.within) == 1 else None
        if only and only.within:
            row.label += f".{only.label}"
            row.within = only.within
        elif only and only.label == ITSELF:
            row.within = {}


def by_provider(operators: Operators) -> Table:
    """Sums time and calls by provider, if any is named. Kernels are listed apart, as they overlap their ops."""
    root = Branch()
    is_named = any(group.provider for group in operators.groups)
    for group in operators.groups:
        if group.provider or (is_named and group.kind == "op"):
            now = provider_name(group.provider) or "not named"
            was = provider_name(group.base_provider or now)
            root.child(now + SUFFIXES[group.kind]).add("head", group.head_us, group.head_count)
            root.child(was + SUFFIXES[group.kind]).add("base", group.base_us, group.base_count)
    return table_of("provider", root, operators, operators.whole_us("op"))


def pools(operators: Operators) -> Table:
    lines = []
    for group in operators.groups:
        nodes = group.head_nodes or group.base_nodes
        node = nodes[0].name if len(nodes) == 1 else ""  # It tells apart groups that share an op and a shape.
        label = f"{op_name(group.op)} {shape_text(group.shape)} {node}"
        for side, pool in (("base", group.base_pool), ("head", group.head_pool)):
            if pool is None:
                continue
            sizes = shortened(", ".join(map(str, pool.block_sizes)), 40)
            remark = f"blocks of {sizes}" if sizes else "no parallel loop"
            remark += f" · {pool.wait_share:.0%} waiting"
            cells = [cell(us, time) for us in (pool.serial_us, pool.distribution_us, pool.run_us, pool.wait_us)]
            cells.append(cell(pool.balance, "{:.0%}".format))
            lines.append(line(label, f"{side} · {remark}" if operators.compared else remark, cells))
    return table("op", ("serial", "distribution", "run", "wait", "balance"), lines, "wait")


def samples(case: CaseResult) -> Table:
    lines = [
        line(f"{side} {number}", "", [cell(sample.get(measure) or None, WRITERS[measure.unit]) for measure in MEASURES])
        for side, own in sorted(case.samples.items())
        for number, sample in enumerate(own, 1)
    ]
    return table("sample", [measure.name for measure in MEASURES], lines)
