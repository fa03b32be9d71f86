"""Matches the patterns of `-k` against cases."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from perfgate.config.case import Case
from perfgate.errors import suggest

# A case that takes another branch is found only once its model is built, and is selected with the declared one.
BRANCH_IN_A_NAME = re.compile(r"\[[^][,]*=true\]$|,[^][,]*=true(?=\]$)")


def is_selected(case: Case, patterns: Sequence[str]) -> bool:
    """Whether any pattern names the case or its benchmark. With no patterns, every case is selected."""

    def names(pattern: str) -> bool:
        glob = BRANCH_IN_A_NAME.sub("", pattern) if not case.benchmark.row.is_suite else pattern
        own = case.benchmark_name, case.plain.name, case.name
        return pattern == case.name or any(fnmatchcase(name, glob.replace("[", "[[]")) for name in own)

    return not patterns or any(map(names, patterns))


def may_hold(case: Case, pattern: str) -> bool:
    """Whether a pattern could match the name of a case that is discovered in this one."""
    row, opening, fixed = case.benchmark.row, f"{case.benchmark_name}[", re.split(r"[*?]", pattern)[0]
    starts_alike = fixed.startswith(opening) or (opening.startswith(fixed) and fixed != pattern)
    return (row.is_suite or row.may_be_suite) and starts_alike and pattern.endswith(("]", "*", "?"))


def selects_nothing(pattern: str, names: Iterable[str]) -> str:
    known = list(names)
    return f"-k '{pattern}' selects nothing. {suggest(pattern, known) if known else 'Check the name'}"


def found_as(suite: Case, full_name: str) -> Case:
    """Makes the case of a suite that a result names in full."""
    return suite.found(full_name[len(suite.found("?").name) - len("?]") : -1])
