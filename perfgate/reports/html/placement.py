"""Where the operators ran: on which provider, and how on the thread pool."""

from perfgate.reports.html.operators import Operators, provider_name
from perfgate.reports.html.table import Table, cell, line, table
from perfgate.reports.html.tree import Branch, table_of
from perfgate.reports.wording import op_name, shape_text
from perfgate.result import OpChange
from perfgate.text import shortened
from perfgate.units import time

PHASES = ("serial", "distribution", "run", "wait")
UNNAMED = "not named"


def providers(operators: Operators) -> Table | None:
    """Sums time and calls by provider. Kernels are listed apart, as they overlap their ops."""
    found = Branch()
    for group in (each for each in operators.groups if each.kind == "op" or each.provider):
        suffix = {"op": "", "kernel": " kernels", "api": " calls and copies"}[group.kind]
        now = found.child((provider_name(group.provider) or UNNAMED) + suffix)
        was = now if group.base_provider is None else found.child(provider_name(group.base_provider) + suffix)
        now.head_us += group.head_us
        now.head_count += group.head_count
        was.base_us += group.base_us
        was.base_count += group.base_count
    is_named = any(branch.label != UNNAMED for branch in found.within.values())
    return table_of("provider", found.within.values(), operators, operators.whole_us("op")) if is_named else None


def pool_table(operators: Operators) -> Table:
    lines = []
    for group in operators.groups:
        label = f"{op_name(group.op) or provider_name(group.provider)} {shape_text(group.shape)} {_only_node(group)}"
        for side, pool in (("base", group.base_pool), ("head", group.head_pool)):
            if pool is None:
                continue
            sizes = shortened(", ".join(map(str, pool.block_sizes)), 40)
            remark = f"blocks of {sizes}" if sizes else "no parallel loop"
            cells = [cell(us, time) for us in (pool.serial_us, pool.distribution_us, pool.run_us, pool.wait_us)]
            cells.append(cell(pool.balance, "{:.0%}".format))
            remark += f" · {pool.wait_share:.0%} waiting"
            lines.append(line(label, f"{side} · {remark}" if operators.compared else remark, cells))
    return table("op", (*PHASES, "balance"), lines, "wait")


def _only_node(group: OpChange) -> str:
    """Returns the name of a group's only node, which tells apart groups that share an op and a shape."""
    nodes = group.head_nodes or group.base_nodes
    return nodes[0].name if len(nodes) == 1 else ""
