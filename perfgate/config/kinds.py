"""The kinds of benchmark. Each is one config key here, and the module of that name in `perfgate.kinds`."""

import posixpath
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from perfgate.config.values import RepoPath, RepoPaths, Section, Words

KEYS_OF_EVERY_KIND = ("budgets", "cases", "items", "machine", "noise", "requirements", "sources")
RUN_KEYS = "build extras time_limit timeout"
COMMAND_KEYS = f"{RUN_KEYS} dims part deploy cool_down results units"
MODEL_KEYS = "dims runtime threads options providers plugins custom_ops library signature inputs sample"


@dataclass(frozen=True)
class KindRow:
    """What the config knows about one kind of benchmark."""

    noun: str
    keys: str  # Those that apply to it, beside KEYS_OF_EVERY_KIND.
    default_budget: float  # For latency's `max_regression`.
    is_suite: bool = False  # Whether its cases are found in each tree, and not declared.
    may_be_suite: bool = False  # Whether only a run can tell.
    times_itself: bool = False  # If so, it cannot be asked for shorter runs.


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
    """The keys that say what to run. A benchmark has exactly one, apart from any that its kind takes as a setting."""

    model: Annotated[RepoPath | None, KindRow("model", f"{RUN_KEYS} {MODEL_KEYS}", 0.05)] = None
    """An .onnx, .ort or .tflite file, or OpenVINO's .xml, from the repository root."""
    python: Annotated[Function | None, KindRow("Python benchmark", f"{RUN_KEYS} dims threads load", 0.05)] = None
    """A function that sets a benchmark up and returns its run, as in bench/chat.py:setup or package.module:setup."""
    command: Annotated[Words, KindRow("command", COMMAND_KEYS, 0.10, may_be_suite=True, times_itself=True)] = []
    """A program that writes a trace or named results to {trace}, or else to stdout."""
    traces: Annotated[RepoPaths, KindRow("set of traces", "dims part separate_jobs", 0.10)] = []
    """Traces recorded elsewhere. Together they are one recording, from one job."""
    pytest: Annotated[Words, KindRow("pytest suite", f"{RUN_KEYS} threads", 0.10, is_suite=True)] = []
    """pytest's own arguments. Each test that uses the `benchmark` fixture or mark is a case."""
    asv: Annotated[RepoPath | None, KindRow("suite of asv", f"{RUN_KEYS} threads units", 0.10, is_suite=True)] = None
    """An asv.conf.json, or asv's folder of benchmarks."""
    program: Annotated[Words, KindRow("program", f"{RUN_KEYS} dims threads", 0.10)] = []
    """A command line. One run is its whole process."""
    server: Annotated[Words, KindRow("server", f"{RUN_KEYS} dims threads load ready request python", 0.15)] = []
    """A command line that serves on the loopback port {port}. Its client is `request` or `python`."""


KINDS = {key: row for key, field in KindKeys.model_fields.items() for row in field.metadata if isinstance(row, KindRow)}
