"""Reads the JSON of tools that print one result for each name: Google Benchmark, llama-bench, or a plain list."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfgate.errors import PerfgateError
from perfgate.measures import CPU_TIME, LATENCY, MEMORY, THROUGHPUT, Measure
from perfgate.units import BYTES, MICROSECONDS

HEAD_BYTES, FIRST_ROW_LENGTH = 1 << 16, 4000
POSITION = ("family_index", "per_family_instance_index")  # Google Benchmark lets cases share a name.
PLAIN_KEYS = ("name", "unit", "value")
OPENING = re.compile(r'(?m)^\s*(\{\s*"(context|benchmarks)"\s*:|\[\s*\{)')
LONG_TIMES = {"nanosecond": 1e-3, "microsecond": 1.0, "millisecond": 1e3, "second": 1e6, "minute": 6e7}
# A bare "m" or "h" is more likely a count than a time.
TIMES = {unit: scale for unit, scale in MICROSECONDS.items() if unit not in ("m", "h")} | LONG_TIMES
SIZES = BYTES | {"byte": 1.0}
RATE = re.compile(r"/s(ec(ond)?)?$")
PREFIXES = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
PREFIXED = re.compile(r"([kmgt])(ops?|flops?|items?|tok(en)?s?|req(uest)?s?|it(er)?s?|rows?|msgs?)")
ONE_RUN = re.compile(r"(op|it|iter|iteration|call|run)?")  # These all mean one run of the benchmark.
# llama-bench's keys that describe the build or the outcome, and not the test.
NOT_A_SETTING = re.compile(r"build_.*|model_(?!filename).*|test_time|(avg|stddev|samples)_.*|[cg]pu_info|backends")


@dataclass(frozen=True)
class NamedResult:
    """What one run of a tool said about one name."""

    source: str
    measures: tuple[Measure, ...]  # Those that it is judged on by default. None are known for a unit such as "%".
    values: dict[Measure, list[float]] = field(default_factory=dict)  # One for each repetition.
    problem: str | None = None  # Why it has no values.
    is_error: bool = False
    counted: dict[Measure, str] = field(default_factory=dict)  # What a unit counts, as "token" in "ms/token".


def read_named_results(path: Path, name: str) -> dict[str, NamedResult] | None:
    """Gives the results by name, or None if the file is something else, such as a trace."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(head := file.read(HEAD_BYTES))
    text = head.decode(encoding, "replace")
    opening = OPENING.search(text)  # A program may print other things first.
    first = text[opening.start() :][:FIRST_ROW_LENGTH] if opening else ""
    is_plain = (
        bool(opening and not opening[2]) and '"ph"' not in first and all(f'"{key}"' in first for key in PLAIN_KEYS)
    )
    if not opening or not (opening[2] or '"samples_ns"' in first or is_plain):
        return None
    try:
        data = json.JSONDecoder().raw_decode(path.read_bytes().decode(encoding, "replace")[opening.start(1) :])[0]
        found = _plain(data) if is_plain else _google(data["benchmarks"]) if opening[2] else _llama(data)
        return dict(found)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        fix = "Have it write nothing but its JSON there, as --benchmark_out={trace} does"
        raise PerfgateError(f"{name} is damaged or cut off ({type(error).__name__}: {error}). {fix}") from error


def _google(rows: Sequence[dict[str, Any]]) -> Iterator[tuple[str, NamedResult]]:
    by_case: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for row in rows:
        if row.get("run_type") != "aggregate" or row["aggregate_name"] == "median":
            case = row.get("run_name") or row["name"], *(row.get(key, 0) for key in POSITION)
            by_case.setdefault(case, []).append(row)
    namesakes = Counter[str]()
    for (shared_name, *_), own in sorted(by_case.items(), key=lambda each: each[0][1:]):
        namesakes[shared_name] += 1
        name = f"{shared_name} #{namesakes[shared_name]}" if namesakes[shared_name] > 1 else shared_name
        # A case may be set to report its aggregates alone.
        own = [row for row in own if row.get("run_type") != "aggregate"] or own
        if stopped := next((row for row in own if row.get("error_occurred") or row.get("skipped")), None):
            why = stopped.get("error_message") or stopped.get("skip_message") or "it gives no reason"
            yield name, NamedResult("Google Benchmark", (LATENCY,), {}, why, bool(stopped.get("error_occurred")))
            continue
        keys = {LATENCY: "real_time", CPU_TIME: "cpu_time"}
        values = {measure: [row[key] * TIMES[row["time_unit"]] for row in own] for measure, key in keys.items()}
        if all("items_per_second" in row for row in own):
            values[THROUGHPUT] = [row["items_per_second"] for row in own]
        yield name, _checked("Google Benchmark", (LATENCY,), values)


def _llama(rows: Sequence[dict[str, Any]]) -> Iterator[tuple[str, NamedResult]]:
    def setting(row: dict[str, Any], key: str) -> str:
        return re.sub(r".*[/\\]", "", row[key]) if key == "model_filename" else str(row.get(key))

    sizes = {"n_prompt": "pp", "n_gen": "tg", "n_depth": "d"}
    settings = (key for key in rows[0] if key not in sizes and not NOT_A_SETTING.fullmatch(key))
    swept = [key for key in settings if len({setting(row, key) for row in rows}) > 1]
    found: dict[str, list[float]] = {}
    tokens = {}
    for row in rows:
        test = "+".join(f"{short}{row[key]}" for key, short in sizes.items() if row.get(key))
        name = ",".join([test, *(f"{key}={setting(row, key)}" for key in swept)])
        found.setdefault(name, []).extend(each / 1000 for each in row["samples_ns"])
        tokens[name] = row["n_prompt"] + row["n_gen"]
    for name, times in found.items():
        rates = [tokens[name] / each * 1e6 for each in times if each]
        yield name, _checked("llama-bench", (LATENCY,), {LATENCY: times, THROUGHPUT: rates})


def _plain(rows: Sequence[dict[str, Any]]) -> Iterator[tuple[str, NamedResult]]:
    """A name may come once for each measure, or several times for repetitions."""
    by_name: dict[str, dict[Measure, list[float]]] = {}
    counted: dict[str, dict[Measure, str]] = {}
    for row in rows:
        values = by_name.setdefault(name := str(row["name"]) or "unnamed", {})
        if found := _measure_in(row["unit"]):
            measure, scale, things = found
            values.setdefault(measure, []).append(float(math.nan if row["value"] is None else row["value"]) * scale)
            thing = things.removesuffix("s")
            counted.setdefault(name, {})[measure] = "run" if ONE_RUN.fullmatch(thing) else thing
    for name, values in by_name.items():
        yield name, replace(_checked("named values", tuple(values), values), counted=counted.get(name, {}))


def _measure_in(unit: str) -> tuple[Measure, float, str] | None:
    """Gives the measure that a unit is of, the factor that converts it, and what it counts."""
    unit = unicodedata.normalize("NFKC", unit).replace(" ", "").lower()
    if RATE.search(unit):
        amount = RATE.sub("", unit)
        if prefixed := PREFIXED.fullmatch(amount):
            return THROUGHPUT, PREFIXES[prefixed[1]], prefixed[2]
        return (THROUGHPUT, SIZES[amount], "byte") if amount in SIZES else (THROUGHPUT, 1.0, amount)
    unit, _, things = unit.partition("/")
    for measure, scales in ((LATENCY, TIMES), (MEMORY, SIZES)):
        if scale := scales.get(unit) or (len(unit) > 3 and scales.get(unit.removesuffix("s"))):
            return measure, scale, things
    return None


def _checked(source: str, measures: tuple[Measure, ...], values: dict[Measure, list[float]]) -> NamedResult:
    """A value of zero measures nothing, and must not read as a speed-up."""
    usable = {measure: each for measure, each in values.items() if each and all(0 < one < math.inf for one in each)}
    if lacking := next((measure for measure in measures if measure not in usable), None):
        return NamedResult(source, measures, {}, f"its {lacking.name} is not a number above zero", is_error=True)
    return NamedResult(source, measures, usable)
