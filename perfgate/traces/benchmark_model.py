"""The output of TFLite's and LiteRT's `benchmark_model`: one part for each graph of each report.

It holds means only. LiteRT 2's summary looks like the classic tables, but counts calls over all runs.
"""

import math
import re
from dataclasses import replace
from statistics import mode
from typing import BinaryIO

from perfgate.errors import PerfgateError
from perfgate.traces.benchmark_log import DELEGATE_INTERNAL, Report, Row, Table, Timing, find_reports
from perfgate.traces.trace import Kind, MeanRow, Means, Node, Trace

SOURCE = "benchmark_model"
MARKS = (
    b"= Run Order =",
    b"Timings (microseconds): count=",
    b"Running benchmark for at least",
    b"Inference (avg): ",
    b"Average inference timings in us",
)
NOT_OPS = re.compile(r"LiteRT::Run\[.*|AllocateTensors|ModifyGraphWithDelegate|[Ii]nvoke")
NODE_NUMBER = re.compile(r" \d+(?![^ ,])")  # As in the GPU's "convolution_2d 1 -> relu 2".
MAX_OPS_OVER_WALL = 1.25  # Ops lie within the timed runs, so a sum beyond this is of other runs.
ROUNDING_US = 0.5  # Text gives the mean of a call in whole µs.


def recognises(head: bytes) -> bool:
    return any(mark in head for mark in MARKS)


def read(stream: BinaryIO) -> list[Trace]:
    text = stream.read().decode(errors="replace")
    found = [(report, _parts(report)) for report in find_reports(text.splitlines())]
    reports = [parts for _, parts in found if parts]
    unfinished = sum(bool(report.phases or report.tables_due) for report, parts in found if not parts)
    if not reports:
        raise PerfgateError(
            "this benchmark_model output holds no timed runs, so the tool failed or the log is cut off. "
            "Run it again with --enable_op_profiling=true and keep all that it prints"
        )
    # It goes to stderr, so its place in the file does not say which report it belongs to.
    overflowed = "Dropping ProfileBuffer event" in text
    for number, parts in enumerate(reports, 1):
        for part in parts:
            if len(reports) > 1:
                part.title = ", ".join(filter(None, [f"report {number}", part.title]))
            if unfinished:
                part.warnings.append(f"Benchmarks that ended with no results are left out ({unfinished}).")
            if overflowed:
                part.defects.append(
                    "The profiler's buffer overflowed and dropped events. "
                    "Run again with a larger --max_profiling_buffer_entries."
                )
    return [part for parts in reports for part in parts]


def _parts(report: Report) -> list[Trace]:
    wall = _wall_time(report)
    graphs = [table for graph, table in report.tables.items() if graph != DELEGATE_INTERNAL and _ran(table)]
    if not graphs:
        return [_latency_only(report, wall)] if wall else []
    # Wall time is the whole model's, so it goes with the first graph alone.
    first = _part(graphs[0], wall, report.phases[0].runs if len(report.phases) == 2 else 0)
    if (internal := report.tables.get(DELEGATE_INTERNAL)) and first.means:
        first.means.rows.extend(_classic_rows(internal, "kernel"))
        first.defects += _defects(internal)
    return [first, *(replace(_part(table, None, 0), is_inner=True) for table in graphs[1:])]


def _ran(table: Table) -> bool:
    return bool(_ops(table) or (table.timing and table.timing.runs and not table.rows))


def _ops(table: Table) -> list[Row]:
    return [row for row in table.rows if not NOT_OPS.fullmatch(row.type)]


def _wall_time(report: Report) -> Timing | None:
    """Returns the wall time of the regular runs. A lone `count=` line is the warm-up's, unless results follow it."""
    if len(report.phases) == 2:
        return report.phases[1] if report.phases[1].runs else None
    if report.phases and report.summary:
        agrees = math.isclose(report.phases[0].mean_us, report.summary.mean_us, abs_tol=10 * ROUNDING_US)
        return report.phases[0] if agrees else report.summary
    if report.phases and report.tables and report.phases[0].runs:
        return report.phases[0]
    return report.summary


def _latency_only(report: Report, wall: Timing) -> Trace:
    trace = Trace(SOURCE, means=Means(wall.runs or 1, wall.mean_us, []))
    trace.warnings.append(
        "The log has no operator tables. Run benchmark_model with --enable_op_profiling=true "
        "(LiteRT 2: --use_profiler), or give the file named by --op_profiling_output_file."
    )
    if not wall.runs:
        trace.warnings.append("The log does not say how many runs were timed, so they count as one.")
    trace.defects += [defect for table in report.tables.values() for defect in _defects(table)]
    if report.tables_due and not report.tables:
        trace.defects.append("The log ends before its operator tables. Give the whole output.")
    return trace


def _part(table: Table, wall: Timing | None, warmup_runs: int) -> Trace:
    trace = Trace(SOURCE, table.graph, defects=_defects(table))
    if any(row.name.startswith(("[Builtin]:", "[Delegate]:")) for row in _ops(table)):
        runs = _infer_runs(trace, table, wall, warmup_runs)
        totals = [MeanRow(_node(row, "op"), row.calls, row.mean_us * row.calls) for row in table.rows]
        rows = [MeanRow(row.node, row.calls / runs, row.time_us / runs) for row in totals]
        # Here the Timings line holds the number of nodes and the total of all runs.
        stated_us = table.timing.mean_us / runs if table.timing else None
    else:
        runs = next((timing.runs for timing in (table.timing, wall) if timing and timing.runs), 1)
        rows = _classic_rows(table, "op")
        stated_us = table.timing.mean_us if table.timing else None
    summed_us = sum(row.time_us for row in rows)
    if stated_us is not None and not trace.defects and any(row.calls for row in table.rows):
        margin_us = ROUNDING_US * sum(row.calls + 1 for row in rows) + 0.02 * stated_us
        if abs(summed_us - stated_us) > margin_us:
            trace.defects.append(
                f"The rows add up to {summed_us:,.0f} µs a run, but the Timings line says {stated_us:,.0f}. "
                "Give the output as benchmark_model wrote it."
            )
    if wall is None:
        trace.warnings.append("The file gives no wall time for this graph, so latency is the sum of its ops.")
    elif wall.runs < runs <= wall.runs + warmup_runs:
        trace.warnings.append(f"The operator times include the warm-up ({runs - wall.runs} of {runs} runs).")
    elif summed_us > MAX_OPS_OVER_WALL * wall.mean_us + ROUNDING_US * sum(row.calls for row in rows):
        trace.warnings.append(
            f"The operators add up to {summed_us:,.0f} µs, more than the run's {wall.mean_us:,.0f}, so the tables and "
            "the wall time may be of different benchmarks. Give the whole output of one."
        )
    latency_us = wall.mean_us if wall else stated_us or summed_us
    trace.means = Means(runs, latency_us, [row for row in rows if not NOT_OPS.fullmatch(row.node.op)])
    return trace


def _infer_runs(trace: Trace, table: Table, wall: Timing | None, warmup_runs: int) -> int:
    calls = [row.calls for row in _ops(table)]
    if wall and wall.runs:
        # LiteRT 2 may profile the warm-up too, with or without its first run.
        possible = [wall.runs + extra for extra in (warmup_runs, warmup_runs - 1) if extra > 0]
        usual = mode(calls)
        runs = next((count for count in possible if usual % count == 0), wall.runs)
        basis = "the wall-time lines"
        if usual % runs:
            trace.defects.append(
                f"The summary counts {usual} calls of most ops, which does not fit the {runs} timed runs. "
                "Give the summary and the wall times of one benchmark."
            )
    else:
        runs, basis = math.gcd(*calls) or 1, "the greatest common divisor of the call counts"
    trace.warnings.append(f"LiteRT's summary does not give its number of runs: {runs} is inferred from {basis}.")
    return runs


def _classic_rows(table: Table, kind: Kind) -> list[MeanRow]:
    if not any(row.calls for row in table.rows):  # The oldest versions print 0 calls and wrong percentages.
        return [MeanRow(_node(row, kind), 1, row.mean_us) for row in table.rows]
    total_us = table.timing.mean_us if table.timing else 0
    rows = []
    for row in table.rows:
        calls: float = row.calls
        # Calls a run are rounded down, which would hide an op that only some runs reach. Its share is not.
        share_us = row.percent / 100 * total_us
        margin_us = ROUNDING_US * calls + 1e-4 * total_us if calls else 0
        if calls * row.mean_us + margin_us < share_us < (calls + 1) * row.mean_us:
            calls = share_us / row.mean_us
        rows.append(MeanRow(_node(row, kind), calls, calls * row.mean_us))
    return rows


def _node(row: Row, kind: Kind) -> Node:
    op = row.type
    if op == "DelegateOpInvoke":
        op = re.sub(r":\d+$", "", row.name) or op
    if kind == "op" and "Delegate" not in row.type and not row.name.startswith(("Delegate/", "[Delegate]:")):
        return Node(kind, op, "builtin", name=row.name)
    return Node(kind, NODE_NUMBER.sub("", op.removeprefix("Delegate/")), "delegate", name=row.name)


def _defects(table: Table) -> list[str]:
    which = f"The table of {table.graph}" if table.graph else "The operator table"
    if table.timing is None or table.node_count is None:
        return [f"{which} lacks its closing lines, so the log is cut off. Give the whole output."]
    if len(table.rows) != table.node_count:
        return [
            f"{which} has {len(table.rows)} readable rows for {table.node_count} nodes observed. Logcat cuts "
            "long messages; write the tables to a file with --op_profiling_output_file."
        ]
    return []
