"""Reads a config file into its benchmarks and cases."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product
from typing import Any, TypeVar

from more_itertools import map_reduce
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from perfgate.config.case import Case
from perfgate.config.document import DocumentError, Mapping, line_of, parse
from perfgate.config.kinds import KINDS
from perfgate.config.rules import Rule, rules_of
from perfgate.config.schema import Benchmark, ConfigFile
from perfgate.config.selection import is_selected, may_hold, selects_nothing
from perfgate.errors import PerfgateError, closest

MAX_CASES = 10_000
TOO_MANY_CASES = f"this exceeds the limit of {MAX_CASES:,} cases. List fewer sizes under `dims`"
MAX_NAME_LENGTH = 80
QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")
NEVER_ARGUMENTS = ("<", "&&", "2>", "2>&1")  # An item of a list may be a delimiter such as "|".
SHELL_OPERATORS = (*NEVER_ARGUMENTS, "<<", "<<<", ">", ">>", ">&", "&>", "|", "||")

Checked = TypeVar("Checked", Benchmark, ConfigFile)


@dataclass(frozen=True)
class Config:
    """A checked config file, with its benchmarks expanded into cases."""

    path: str
    false_alarm_rate: float
    benchmarks: dict[str, Benchmark]
    cases: list[Case]
    baselines: str  # A folder.
    warnings: list[str]
    shared_caches: Sequence[str] = ()

    def select(self, patterns: Sequence[str]) -> list[Case]:
        """Lists the cases that `-k` names, and the suites that may hold a case which it names."""
        chosen: set[str] = set()
        for pattern in patterns:
            found = {case.name for case in self.cases if is_selected(case, [pattern])}
            holders = [case for case in self.cases if may_hold(case, pattern)]
            # Only a run tells whether a command is a suite, so one is tried only if nothing else is meant.
            found |= {case.name for case in holders if case.benchmark.row.is_suite or not found}
            if not found:
                raise PerfgateError(selects_nothing(pattern, self.benchmarks))
            chosen |= found
        return [case for case in self.cases if case.name in chosen or not patterns]

    def cases_of(self, benchmark_name: str) -> list[Case]:
        return self._by_benchmark[benchmark_name]

    @cached_property
    def _by_benchmark(self) -> dict[str, list[Case]]:
        return dict(map_reduce(self.cases, lambda case: case.benchmark_name))


def load_config(content: bytes, path: str, judges: bool = True) -> Config:
    """Parses a config. Only one that `judges` needs valid budgets; another commit's just says how to run it."""
    try:
        data = parse(content)
        config = build_config(data, path)
        if judges:
            for benchmark in data["benchmarks"].values():
                _refuse_shell_operators(benchmark)
                for settings in (benchmark, *(benchmark.get("cases") or {}).values()):
                    _refuse_blank_limits(settings.get("budgets"))
        return config
    except DocumentError as error:
        raise PerfgateError(f"{path}:{error.line}: {error}") from error


def build_config(data: Any, path: str) -> Config:
    if not isinstance(data, dict):
        raise DocumentError(1, "there is no `benchmarks:` here. Run `perfgate init` to write a config")
    _apply_defaults(data)
    file = _validated(ConfigFile, data, 1)
    if not 0 < file.false_alarm_rate < 0.5:
        raise DocumentError(line_of(data, ["false_alarm_rate"]), "false_alarm_rate must lie between 0% and 50%")
    cases: list[Case] = []
    folded_names: set[str] = set()
    for name in file.benchmarks:
        line = line_of(data, ["benchmarks", name])
        if not name.strip() or len(name.encode(errors="replace")) > MAX_NAME_LENGTH or not name.isprintable():
            raise DocumentError(line, f"a benchmark's name must have 1 to {MAX_NAME_LENGTH} bytes of printable text")
        if name.casefold() in folded_names:
            raise DocumentError(line, f"'{name}' differs from another name only in case. Rename one")
        folded_names.add(name.casefold())
        for case in _declared_cases(name, file, data["benchmarks"][name], line):
            cases += islice(_swept(case), MAX_CASES + 1)
            if len(cases) > MAX_CASES:
                raise DocumentError(line, TOO_MANY_CASES)
    warnings = _ignored_keys(file, data, path)
    return Config(path, file.false_alarm_rate, file.benchmarks, cases, file.baselines, warnings, file.shared_caches)


def _check_dims(settings: Benchmark, written: Any, line: int) -> None:
    if (load := settings.applied_load) and load.levels[0].keys() & settings.dims.keys():
        reason = f"`dims` and `load` both have '{next(iter(load.levels[0]))}'. Rename the dimension"
        raise DocumentError(line_of(written, ["dims"], line), reason)
    if isinstance(settings.items, str) and settings.items not in settings.dims:
        reason = f"`items` is '{settings.items}', but must be a number above 0 or a name from `dims`"
        raise DocumentError(line_of(written, ["items"], line), reason)


def _ignored_keys(file: ConfigFile, data: Any, path: str) -> list[str]:
    """Warns of each key that belongs to another kind of benchmark. A default need only suit one benchmark."""
    ignored, used = dict[object, str](), set[object]()
    for name, benchmark in file.benchmarks.items():
        for place, settings in [([], benchmark), *((["cases", n], own) for n, own in benchmark.cases.items())]:
            for key in settings.model_dump(exclude_defaults=True, warnings=False):
                line = line_of(data, ["benchmarks", name, *place, key])
                # Benchmarks on one line are told apart by name, unless the key comes from `defaults`.
                owner = None if not place and line == line_of(data, ["defaults", key], 0) else name
                if benchmark.takes(key):
                    used.add((line, key, owner))
                else:
                    text = f"`{key}` does not apply to a {KINDS[benchmark.kind].noun}, so '{name}' ignores it."
                    ignored.setdefault((line, key, owner), f"{path}:{line}: {text}" if path else text)
    return [text for found, text in ignored.items() if found not in used]


def _refuse_shell_operators(benchmark: Mapping) -> None:
    """A command line has no shell, so `< input.txt` would be two arguments. ssh and adb pass theirs to one."""
    for key in ("program", "command", "server"):
        line = benchmark.get(key) or [""]
        operators = SHELL_OPERATORS if isinstance(line, str) else NEVER_ARGUMENTS
        if isinstance(line, str):
            line = re.findall(r"[<>|&;]+|[^\s<>|&;]+", QUOTED.sub("''", line))
        for word in (word for word in line if word in operators and line[0] not in ("ssh", "adb")):
            fix = f"Put it in a script, or write `{key}: [sh, -c, '...']`"
            reason = f"`{key}` runs without a shell, so '{word}' would be an argument. {fix}"
            raise DocumentError(benchmark.lines[key], reason)


def _refuse_blank_limits(budgets: Any) -> None:
    if isinstance(budgets, Mapping):
        for key in sorted(key for key in budgets.blank if key.startswith(("max", "min", "atol", "rtol"))):
            raise DocumentError(budgets.lines[key], f"`{key}` has no value. Give it one, or remove the line")
        budgets = list(budgets.values())
    for inner in budgets if isinstance(budgets, list) else ():
        _refuse_blank_limits(inner)


def _apply_defaults(data: dict[str, Any]) -> None:
    defaults, benchmarks = data.get("defaults"), data.get("benchmarks")
    if isinstance(defaults, Mapping) and isinstance(benchmarks, Mapping):
        for name, own in benchmarks.items():
            if isinstance(own, Mapping):
                benchmarks[name] = own.over(defaults, deep=True)


def _declared_cases(name: str, file: ConfigFile, written: Any, line: int) -> Iterator[Case]:
    """Gives a benchmark's named cases, or else one with no name. Each has the settings under every pattern."""

    def case_of(key: str, merged: Any) -> Case:
        settings = _validated(Benchmark, merged, line)
        return Case(name, settings, {}, _rules(settings, merged, line), frozenset(file.defaults.dims), key)

    entries = written.get("cases") or {}
    patterns = [key for key, own in entries.items() if _is_a_pattern(file.benchmarks[name], key, own)]
    named = {key: _laid_over(own, written) for key, own in entries.items() if key not in patterns}
    for key, merged in (named or {"": written}).items():
        if named and not (re.fullmatch(r"[^][,=]{1,80}", key) and key.isprintable()):
            reason = "a case's name must have 1 to 80 printable characters, with no brackets, commas or ="
            raise DocumentError(line_of(written, ["cases", key], line), reason)
        case = case_of(key, merged)
        _check_dims(case.benchmark, merged, line)
        yield replace(case, patterns=tuple(case_of(each, _laid_over(entries[each], merged)) for each in patterns))


def _laid_over(own: Mapping, written: Mapping) -> Mapping:
    """Completes the settings of an entry under `cases`."""
    merged = own.over(written, deep=True)
    merged.pop("cases", None)
    if own.get("inputs"):  # An input's settings exclude one another, so they do not merge.
        merged["inputs"].update(own["inputs"])
    return merged


def _is_a_pattern(benchmark: Benchmark, key: str, own: Any) -> bool:
    """Whether a key under `cases` stands for discovered names. A command can have named cases too."""
    return benchmark.row.is_suite or (benchmark.row.may_be_suite and "*" in key and "dims" not in own)


def _rules(benchmark: Benchmark, written: Any, line: int) -> tuple[Rule, ...]:
    rules: dict[str, Rule] = {}
    for rule in rules_of(benchmark, lambda path: line_of(written, path, line)):
        if rules.setdefault(rule.name, rule) is not rule:
            raise DocumentError(rule.line, f"this budget repeats line {rules[rule.name].line}. Keep one")
    return tuple(rules.values())


def _swept(case: Case) -> Iterator[Case]:
    dims = case.benchmark.dims if case.benchmark.takes("dims") else {}
    fixed = {dim: size for dim, size in dims.items() if isinstance(size, int)}
    swept = {dim: dict.fromkeys(sizes) for dim, sizes in dims.items() if isinstance(sizes, list)}
    levels = load.levels if (load := case.benchmark.applied_load) else [{}]
    names = (*swept, *(levels[0] if load and load.is_swept else ()))
    for sizes in product(*swept.values()):
        for level in levels:
            yield replace(case, dims=fixed | dict(zip(swept, sizes, strict=True)), load=level, swept=names)


def _validated(section: type[Checked], data: Any, line: int) -> Checked:
    try:
        return section.model_validate(data)
    except ValidationError as error:
        raise _located(error.errors()[0], data, line) from error


def _located(error: ErrorDetails, data: Any, line: int) -> DocumentError:
    path, context, given = list(error["loc"]), error.get("ctx", {}), error["input"]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "unknown_key":
        return DocumentError(line_of(data, [*path, context["key"]]), message)
    if error["type"] == "literal_error":
        choices = context["expected"].split("'")[1::2]
        guess = closest(str(given), choices)
        message = f"'{given}' is not one of {', '.join(choices)}" + (f". Did you mean '{guess}'?" if guess else "")
    elif error["type"] in ("model_type", "dict_type"):
        message = "expected `key: value` entries here" + (f", not '{given}'" if isinstance(given, str) else "")
    elif error["type"] == "missing":
        message = "this is missing. Add it"
    elif error["type"] != "value_error" and isinstance(given, str):
        message += f", not '{given}'"
    written = []
    inside = data
    for step in path:  # Pydantic adds the names of union members, which are not in the file.
        if step in (range(len(inside)) if isinstance(inside, list) else inside if isinstance(inside, dict) else ()):
            written.append(str(step))
            inside = inside[step]
    keys = ".".join(written or map(str, path))
    return DocumentError(line_of(data, path, line), f"{keys}: {message}" if keys else message)
