"""The per-op table that `show` prints."""

from rich.console import Console, RenderableType
from rich.text import Text

from perfgate.normalize.profile import PoolSplit
from perfgate.normalize.summary import OpSummary, TraceSummary
from perfgate.reports.terminal import as_text, bar, new_table
from perfgate.reports.wording import inputs_note, line_name, module_name, op_name, provider_name, shape_text
from perfgate.text import one_line, shortened
from perfgate.units import count, plural, time

TITLES = {
    "op": "",
    "kernel": "Device kernels, which run beside the ops. Shares are of the run, or of all kernels if that is more",
    "api": "Provider calls and copies, which are not added to the ops",
}
MIN_SHARE_SHOWN = 0.0005
NUMBERS = ("calls", "mean", "median", "p95", "spread", "serial", "distribution", "run", "wait", "balance")


def render(summary: TraceSummary, terminal: Console | None = None, top: int = 0) -> str:
    top = top or len(summary.ops)
    profiled = ", profiled" if summary.ops else ""
    heading = f"{summary.source} · {plural(summary.runs, 'run')} of {time(summary.run_us)}{profiled}"
    parts: list[RenderableType] = [Text(heading, "bold"), *(Text(note, "dim") for note in inputs_note(summary.inputs))]
    for kind, title in TITLES.items():
        if ops := [op for op in summary.ops if op.kind == kind]:
            rows = [_labels(op) | _statistics(op, summary.runs) for op in ops[:top]]
            if kind == "op" and (share := 1 - sum(op.share for op in ops)) >= MIN_SHARE_SHOWN:
                rows.append(_outside(summary.outside_us, share, rows))
            parts += [Text(f"\n{title}" if title else "", "bold"), _table(rows)]
            if len(ops) > top:
                rest = sum(op.share for op in ops[top:])
                parts.append(Text(f"and {len(ops) - top:,} more, {rest:.1%} of the run; --top 0 shows all", "dim"))
    if pooled := [_labels(op) | _pool(op.pool) for op in summary.ops if op.pool and (op.op or op.provider)]:
        parts += [Text("\nThread pool, on the calling thread", "bold"), _table(pooled[:top])]
    return as_text(parts, terminal)


def _table(rows: list[dict[str, str]]) -> RenderableType:
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    if "op" in headings and len({row["provider"] for row in rows} - {""}) == 1:
        headings.remove("provider")
    table = new_table(*headings, right=NUMBERS)
    for row in rows:
        table.add_row(*(row[heading] for heading in headings))
    return table


def _outside(outside_us: float, share: float, rows: list[dict[str, str]]) -> dict[str, str]:
    label = next((each for each in ("op", "provider", "line") if any(row[each] for row in rows)), "module")
    cells = {label: "outside operators", "mean" if rows[0]["mean"] else "median": time(outside_us)}
    return dict.fromkeys(rows[0], "") | cells | {"share": f"{share:6.1%} {bar(share)}"}


def _labels(op: OpSummary) -> dict[str, str]:
    is_by_place = not (op.op or op.provider)
    return {
        "line": line_name(op.file, op.line),
        "module": module_name(op.module) if op.module is not None else "unknown" if is_by_place and not op.file else "",
        "node": shortened(one_line(op.node), 80),
        "op": op_name(op.op),
        "provider": provider_name(op.provider),
        "shape": shape_text(op.shape),
    }


def _statistics(op: OpSummary, runs: int) -> dict[str, str]:
    return {
        "calls": count(op.calls / runs),
        "mean": time(op.total_us / runs) if op.median_us is None else "",
        "median": "" if op.median_us is None else time(op.median_us),
        "p95": "" if op.p95_us is None or runs == 1 else time(op.p95_us),
        "spread": "" if op.spread is None or runs == 1 else f"{op.spread:.0%}",
        "share": f"{op.share:6.1%} {bar(op.share)}",
    }


def _pool(pool: PoolSplit) -> dict[str, str]:
    return {
        "serial": time(pool.serial_us),
        "distribution": time(pool.distribution_us),
        "run": time(pool.run_us),
        "wait": time(pool.wait_us),
        "block sizes": shortened(", ".join(map(str, pool.block_sizes)), 24) or "no parallel loop",
        "balance": "" if pool.balance is None else f"{pool.balance:.0%}",
    }
