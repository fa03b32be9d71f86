"""Catches a misspelt operator or provider, which would make a budget match nothing for ever."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from perfgate.config.schema import OpBudget
from perfgate.errors import closest
from perfgate.normalize.profile import Key

NEAR = 0.75
SECTION_OF_SOURCE = {
    "onnxruntime": "onnx",
    "etw": "onnx",
    "litert": "tflite",
    "tflite": "tflite",
    "benchmark_model": "tflite",
}


def misspelling(budget: OpBudget, seen: Sequence[Key], source: str) -> str | None:
    section = SECTION_OF_SOURCE.get(source, "")
    for field, name, present in (
        ("op", budget.op, {key.op for key in seen}),
        ("provider", budget.provider, {key.provider for key in seen}),
    ):
        known = present | _names().get(f"{section} {field}s", set())
        if name is None or "*" in name or name in known:
            continue
        longer = [
            each
            for each in known
            if each.casefold() in (f"{name}executionprovider".casefold(), f"aten::{name}".casefold())
        ]
        if guess := next(iter(longer), None) or closest(name, known, NEAR):
            return f"there is no {field} '{name}'. Did you mean '{guess}'? If not, write it as \"{name}*\""
    return None


@cache
def _names() -> dict[str, set[str]]:
    sections = files("perfgate.judge").joinpath("known_names.txt").read_text("utf-8").split("[")[1:]
    return {title: set(names.split()) for title, names in (section.split("]") for section in sections)}
