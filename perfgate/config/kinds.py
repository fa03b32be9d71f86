"""The kinds of benchmark. Each is one config key here, and the module of that name in `perfgate.kinds`."""

import posixpath
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from perfgate.config.values import RepoPath, RepoPaths, Section, Words

KEYS_OF_EVERY_KIND = ("budgets", "cases", "dims", "items", "machine", "noise", "requirements", "sources")
RUN_KEYS = "build extras time_limit timeout"
MODEL_KEYS = "runtime threads options providers custom_ops library signature inputs sample"


@dataclass(frozen=True)
class KindRow:
    """What the config knows about one kind of benchmark."""

    noun: str
    keys: str  # Those that apply to it, beside KEYS_OF_EVERY_KIND.
    default_budget: float  # For latency's `max_regression`.


def split_function(text: str) -> tuple[str, str]:
    """Splits bench/chat.py:setup into the file or module, and the function."""
    place, _, name = text.rpartition(":")
    return place, name


def _function_name(text: str) -> str:
    place, name = split_function(text.replace("\\", "/"))
    if not name.isidentifier() or not (place.endswith(".py") or all(map(str.isidentifier, place.split(".")))):
        raise ValueError(f"'{text}' names no function. Write it like bench/chat.py:setup or package.module:setup")
    return f"{posixpath.normpath(place)}:{name}"


Function = Annotated[str, AfterValidator(_function_name)]


class KindKeys(Section):
    """The keys that say what to run. A benchmark has exactly one."""

    model: Annotated[RepoPath | None, KindRow("model", f"{RUN_KEYS} {MODEL_KEYS}", 0.05)] = None
    """An .onnx, .ort or .tflite file, from the repository root."""
    python: Annotated[Function | None, KindRow("Python benchmark", f"{RUN_KEYS} threads", 0.05)] = None
    """A function that sets a benchmark up and returns its run, as in bench/chat.py:setup or package.module:setup."""
    command: Annotated[Words, KindRow("command", f"{RUN_KEYS} part", 0.10)] = []
    """A program that writes a trace to {trace}, or else to stdout."""
    traces: Annotated[RepoPaths, KindRow("set of traces", "part separate_jobs", 0.10)] = []
    """Traces recorded elsewhere. Together they are one recording, from one job."""


KINDS = {key: row for key, field in KindKeys.model_fields.items() for row in field.metadata if isinstance(row, KindRow)}
