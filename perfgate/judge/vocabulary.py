"""Catches a misspelt operator or provider, which would make a budget match nothing for ever."""

from collections.abc import Sequence

from perfgate.config.budgets import OpBudget
from perfgate.errors import closest
from perfgate.normalize.profile import Key
from perfgate.runtimes import RUNTIMES

NEAR = 0.75
EXACT = 1  # But for case.


def misspelling(budget: OpBudget, seen: Sequence[Key], source: str) -> str | None:
    runtime = next((each for each in RUNTIMES.values() if source in each.trace_sources), None)
    ops, providers = (runtime.known_names("ops"), runtime.known_names("providers")) if runtime else (set(), set())
    for field, name, known in (
        ("op", budget.op, ops | {key.op for key in seen}),
        ("provider", budget.provider, providers | {key.provider for key in seen}),
    ):
        if name is None or "*" in name or name in known:
            continue
        in_full = closest(f"{name}ExecutionProvider", known, EXACT) or closest(f"aten::{name}", known, EXACT)
        if guess := in_full or closest(name, known, NEAR):
            return f"there is no {field} '{name}'. Did you mean '{guess}'? If not, write it as \"{name}*\""
    return None
