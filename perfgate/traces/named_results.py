"""Reads the results that a command prints: by the config's selectors, or as JSON of a known format."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from more_itertools import first_true, map_reduce

from perfgate.errors import PerfgateError
from perfgate.measures import CPU_TIME, LATENCY, THROUGHPUT, Measure
from perfgate.printed_units import fault_in, meaning_of, values_in
from perfgate.traces.selectors import Row, Selector, number_in

GOOGLE = "Google Benchmark"
POSITION = ("family_index", "per_family_instance_index")  # Google Benchmark lets cases share a name.
OPENING = re.compile(r"^[ \t]*(?=[\[{])", re.MULTILINE)
KNOWN_OPENING = re.compile(r'\{\s*"(context|benchmarks)"\s*:|\[\s*\{[^{}]*"(samples_ns|unit)"')
# llama-bench's keys that describe the build or the outcome, and not the test.
NOT_A_SETTING = re.compile(r"build_.*|model_(?!filename).*|test_time|(avg|stddev|samples)_.*|[cg]pu_info|backends")


@dataclass(frozen=True)
class NamedResult:
    """What one run of a tool said about one name."""

    source: str
    units: tuple[str, ...]  # Of the values that it is judged on by default.
    values: dict[Measure, list[float]] = field(default_factory=dict)  # One for each repetition.
    problem: str | None = None  # Why it has no values.
    is_error: bool = False
    rounding: float = 0.0  # The share by which a value may be off, as it was printed with few digits.
    namesakes: int = 1  # How many results the run gave under its name.


Named = Iterator[tuple[str, NamedResult]]


def read_named_results(output: str, log: str, selectors: Sequence[Selector], what: str) -> dict[str, NamedResult]:
    """Returns the results by name. Patterns also search the `log`. A name that comes again gets a number."""
    try:
        documents = list(_documents_in(output))
        if selectors:
            rows = [row for selector in selectors for row in selector.rows(f"{output}\n{log}", documents)]
            return _numbered(_of_rows(rows))
        return _numbered(found for document in documents for found in _of_a_known_format(document))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        fix = "Have it write nothing but its JSON there, as --benchmark_out={trace} does"
        raise PerfgateError(f"{what} is damaged or cut off ({type(error).__name__}: {error}). {fix}") from error


def _documents_in(text: str) -> Iterator[Any]:
    """Finds each JSON object or array that starts a line, or follows another."""
    position = 0
    while opening := OPENING.search(text, position):
        position = opening.end()
        try:
            while text.startswith(("[", "{"), position):
                document, position = json.JSONDecoder().raw_decode(text, position)
                yield document
        except ValueError:
            if KNOWN_OPENING.match(text, position):
                raise
            position += 1


def _of_a_known_format(document: Any) -> Named:
    rows = document if isinstance(document, list) else [document]
    keys = rows[0].keys() if rows and isinstance(rows[0], dict) else set()
    if {"name", "unit", "value"} <= keys:
        yield from _of_rows(Row(str(row["name"]) or "unnamed", row["unit"], *number_in(row["value"])) for row in rows)
    elif "samples_ns" in keys:
        yield from _llama(rows)
    elif "benchmarks" in keys and all("time_unit" in row or "run_type" in row for row in rows[0]["benchmarks"]):
        yield from _google(rows[0]["benchmarks"])


def _numbered(found: Iterable[tuple[str, NamedResult]]) -> dict[str, NamedResult]:
    by_name = map_reduce(found, lambda named: named[0], lambda named: named[1])
    return {
        f"{name} #{number}" if number > 1 else name: replace(result, namesakes=len(results))
        for name, results in by_name.items()
        for number, result in enumerate(results, 1)
    }


def _of_rows(rows: Iterable[Row]) -> Named:
    """Joins the time, the size and the rate of one name. A second of any of them starts another result."""
    joined: dict[tuple[str, int], list[Row]] = {}
    seen = Counter[object]()
    for row in rows:
        key = row.name, frozenset(values_in(row.value, row.unit))
        seen[key] += not (row.is_a_repetition and seen[key])
        joined.setdefault((row.name, seen[key]), []).append(row)
    for (name, _), own in joined.items():
        yield name, _result_of("named values", own)


def _result_of(source: str, rows: Sequence[Row], others: dict[Measure, list[float]] | None = None) -> NamedResult:
    """`others` are values that count only if they have a budget."""
    units = tuple(dict.fromkeys(row.unit for row in rows))
    if problem := next(filter(None, (fault_in(row.value, row.unit) for row in rows)), None):
        return NamedResult(source, units, problem=problem, is_error=True)
    values = {measure: each for measure, each in (others or {}).items() if all(value > 0 for value in each)}
    for row in rows:
        for measure, value in values_in(row.value, row.unit).items():
            values.setdefault(measure, []).append(value)
    return NamedResult(source, units, values, rounding=max(row.rounding * bool(meaning_of(row.unit)) for row in rows))


def _google(rows: Sequence[dict[str, Any]]) -> Named:
    wanted = (row for row in rows if row.get("run_type") != "aggregate" or row["aggregate_name"] == "median")
    by_case = map_reduce(
        wanted, lambda row: (row.get("run_name") or row["name"], *(row.get(key, 0) for key in POSITION))
    )
    for (name, *_), own in sorted(by_case.items(), key=lambda case: case[0][1:]):
        # A case may be set to report its aggregates alone.
        own = [row for row in own if row.get("run_type") != "aggregate"] or own
        # A user's counter may have either name, but is a number.
        if stopped := first_true(own, pred=lambda row: row.get("error_occurred") is True or row.get("skipped") is True):
            why = stopped.get("error_message") or stopped.get("skip_message") or "it gives no reason"
            yield name, NamedResult(GOOGLE, ("ns",), {}, why, stopped.get("error_occurred") is True)
            continue
        others = {CPU_TIME: [values_in(row["cpu_time"], row["time_unit"])[LATENCY] for row in own]}
        others[THROUGHPUT] = [row.get("items_per_second", 0) for row in own]
        times = [Row(name, row["time_unit"], row["real_time"]) for row in own]
        yield name, _result_of(GOOGLE, times, others)


def _llama(rows: Sequence[dict[str, Any]]) -> Named:
    def setting(row: dict[str, Any], key: str) -> str:
        return re.sub(r".*[/\\]", "", row[key]) if key == "model_filename" else str(row.get(key))

    sizes = {"n_prompt": "pp", "n_gen": "tg", "n_depth": "d"}
    settings = (key for key in rows[0] if key not in sizes and not NOT_A_SETTING.fullmatch(key))
    swept = [key for key in settings if len({setting(row, key) for row in rows}) > 1]
    for row in rows:
        test = "+".join(f"{short}{row[key]}" for key, short in sizes.items() if row.get(key))
        name = ",".join([test, *(f"{key}={setting(row, key)}" for key in swept)])
        rates = [(row["n_prompt"] + row["n_gen"]) / time * 1e9 for time in row["samples_ns"] if time]
        times = [Row(name, "ns", time) for time in row["samples_ns"]]
        yield name, _result_of("llama-bench", times, {THROUGHPUT: rates})
