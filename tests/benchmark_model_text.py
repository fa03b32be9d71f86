"""Renders what the classic `benchmark_model` prints. A row is (op, ms), or (op, ms, calls, name)."""

HEADER = ["[node type]", "[first]", "[avg ms]", "[%]", "[cdf%]", "[mem KB]", "[times called]", "[Name]"]
WIDTHS = [40, 9, 9, 8, 8, 10, 9, 0]
CSV_HEADER = "node type, first, avg_ms, %, cdf%, mem KB, times called, name"


def report(rows, runs=50, wall_us=None):
    """A whole log. Unless it is given, wall time is the sum of the ops plus 10 µs."""
    wall_us = _total_us(_filled(rows)) + 10 if wall_us is None else wall_us
    return (
        wall_lines(runs, wall_us)
        + "INFO: Profiling Info for Benchmark Initialization:\n"
        + tables([("ModifyGraphWithDelegate", 4.0), ("AllocateTensors", 0.1)], runs=1)
        + "INFO: Operator-wise Profiling Info for Regular Benchmark Runs:\n"
        + tables(rows, runs)
    )


def wall_lines(runs, wall_us, warmup_runs=7):
    return (
        "INFO: STARTING!\n"
        "INFO: Running benchmark for at least 1 iterations and at least 0.5 seconds.\n"
        f"INFO: {_statistics(warmup_runs, 2 * wall_us)}\n\n"
        f"INFO: Running benchmark for at least {runs} iterations and at least 1 seconds.\n"
        f"INFO: {_statistics(runs, wall_us)}\n\n"
        f"INFO: Inference timings in us: Init: 4100, First inference: {3 * wall_us:.0f}, "
        f"Warmup (avg): {2 * wall_us:g}, Inference (avg): {wall_us:g}\n"
    )


def tables(rows, runs=50, csv=False):
    """The block of one graph. Calls may be fractional; they are printed rounded down, as the tool does."""
    rows = _filled(rows)
    total_us, lines = _total_us(rows), []
    slowest = sorted(rows, key=lambda row: -row[1])[:10]
    for title, listed in (("Run Order", rows), ("Top by Computation Time", slowest)):
        lines += [f"{'=' * 30} {title} {'=' * 30}", CSV_HEADER if csv else _text_line(HEADER)]
        so_far = 0
        for op, ms, calls, name in listed:
            percent = 1e5 * ms * calls / (total_us or 1)
            so_far += percent
            numbers = [f"{number:g}" if csv else f"{number:.3f}" for number in (ms, ms, percent, so_far, 0)]
            cells = [op, *numbers[:2], f"{numbers[2]}%", f"{numbers[3]}%", numbers[4], str(int(calls))]
            lines.append(", ".join([*cells, name.replace(",", "\t")]) if csv else _text_line([*cells, name]))
        lines.append("")
    lines += [
        f"Number of nodes executed: {len(rows)}",
        f"Timings (microseconds): {_statistics(runs, total_us)}",
        "Memory (bytes): count=0",
        f"{len(rows)} nodes observed",
    ]
    return "\n".join(lines) + "\n\n"


def _filled(rows):
    return [row if len(row) == 4 else (*row, 1, f"[tensor_{at}]:{at}") for at, row in enumerate(rows)]


def _total_us(rows):
    return sum(1000 * ms * calls for _, ms, calls, _ in rows)


def _text_line(cells):
    return "".join(f"\t{cell:>{width}}" for cell, width in zip(cells, WIDTHS, strict=True))


def _statistics(count, mean_us):
    whole = f"{mean_us:.0f}"
    if count == 1:
        return f"count=1 curr={whole}"
    return f"count={count} first={whole} curr={whole} min={whole} max={whole} avg={mean_us:g} std=0"
