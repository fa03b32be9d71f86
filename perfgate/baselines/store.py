"""`baselines/<benchmark>.json`: the last approved state, small enough to read in a diff."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from perfgate.config.case import Case
from perfgate.config.load import Config
from perfgate.config.rules import MeasureRule
from perfgate.errors import PerfgateError
from perfgate.measures import LATENCY, THROUGHPUT, Measures
from perfgate.normalize.recording import GroupTime, Recording
from perfgate.normalize.sample import INPUTS_OF_FORMAT_1
from perfgate.system.files import safe_name, write_whole
from perfgate.system.scratch import Scratch
from perfgate.traces.trace import Kind
from perfgate.versioned import decode

FORMAT = 1
Amount = Annotated[float, Meta(ge=0)]


class Approval(Struct, frozen=True, omit_defaults=True):
    """An accepted slowdown: its reason, its size, and the recipe that it is bound to."""

    reason: str
    recipe: str
    allow: Amount | None = None  # One size for every case and check, or else:
    sizes: dict[str, dict[str, Amount]] = {}  # By case, then check.
    written: str | None = None  # When, in ISO 8601. It tells this approval from an earlier one in the same words.

    def allowed_sizes(self, case: Case) -> dict[str, float]:
        """Returns the approved size of each relative check. One with no stated size gets zero, and is approved."""
        sizes = {name: size or 0.0 for name, size in self._stated_sizes(case).items()}
        # `--allow` gives every check the same rise in time. Runs of twice the time are a drop of half in throughput.
        if (size := sizes.get(THROUGHPUT.name)) and (size >= 1 or size in (self.allow, sizes.get(LATENCY.name))):
            sizes[THROUGHPUT.name] = size / (1 + size)
        return sizes

    def waived_checks(self, case: Case) -> frozenset[str]:
        """Returns the checks that may pass without a comparison: those approved with `--allow 0%`."""
        return frozenset(name for name, size in self._stated_sizes(case).items() if size == 0)

    def covers(self, case: Case) -> bool:
        return self.allow is not None or not self.sizes.keys().isdisjoint((case.name, case.plain.name))

    def _stated_sizes(self, case: Case) -> dict[str, float | None]:
        sizes = self.sizes.get(case.name, self.sizes.get(case.plain.name, {}))
        found = {}
        for rule in (rule for rule in case.rules if rule.is_relative):
            # A backstop falls back on the size of latency, and the check of one request on that of the list.
            whole = rule.measure.name if isinstance(rule, MeasureRule) and rule.measure.request else rule.name
            names = rule.name, whole, *([LATENCY.name] if rule.is_backstop else [])
            found[rule.name] = next((sizes[name] for name in names if name in sizes), self.allow)
        return found


class StoredOp(Struct, frozen=True):
    """One op group's calls and times in a baseline file."""

    kind: Kind
    op: str
    provider: str
    shape: str
    calls: Amount
    us: list[Amount]  # One for each recording.


class StoredCase(Struct, frozen=True, omit_defaults=True):
    """One case's recordings, laid out as in a baseline file."""

    dims: dict[str, int | float]
    recordings: Annotated[list[Measures], Meta(min_length=1)]
    profiled_us: list[Amount]
    ops: list[StoredOp]
    inputs: str = INPUTS_OF_FORMAT_1  # The id of what a model was fed.

    def __post_init__(self) -> None:
        if any(len(times) != len(self.recordings) for times in (self.profiled_us, *(op.us for op in self.ops))):
            raise ValueError("each op needs one time for each recording")
        if any(recording.latency_us <= 0 for recording in self.recordings):
            raise ValueError("latency_us must be above zero")

    @classmethod
    def of(cls, dims: dict[str, int | float], recordings: list[Recording], inputs: str) -> "StoredCase":
        times = [{op.key: op.time_us for op in recording.ops} for recording in recordings]
        newest = {op.key: op for recording in recordings for op in recording.ops}
        ops = [StoredOp(*key[:4], op.calls, [each.get(key, 0.0) for each in times]) for key, op in newest.items()]
        return cls(dims, [each.measures for each in recordings], [each.profiled_us for each in recordings], ops, inputs)

    def unpacked(self) -> list[Recording]:
        recordings = []
        for number, measures in enumerate(self.recordings):
            ops = [GroupTime(op.kind, op.op, op.provider, op.shape, op.calls, op.us[number]) for op in self.ops]
            recordings.append(Recording(measures, self.profiled_us[number], ops))
        return recordings


class MachineRecordings(Struct, frozen=True):
    """A benchmark's recordings from one kind of machine."""

    runtime: str
    fingerprint: str | None
    settings: dict[str, str]
    cases: dict[str, StoredCase]
    source: str = ""  # The kind of trace, for `command` and `traces`.

    @property
    def likely_source(self) -> str:
        """The kind of trace, guessed from the ops' providers if the file was written without `source`."""
        if self.source or self.runtime:
            return self.source
        providers = {op.provider for case in self.cases.values() for op in case.ops}
        if any(provider.endswith("ExecutionProvider") for provider in providers):
            return "onnxruntime"
        return "pytorch" if "cpu" in providers else ""


class Baseline(Struct, frozen=True, kw_only=True):
    """One benchmark's baseline file: its approval, and its recordings by machine."""

    format: int = FORMAT
    benchmark: str
    recipe: str
    recipe_in_git: str | None = None  # Where the recipe takes in files that git lacks: the hash of the rest.
    config: str | None = None  # The one that wrote it.
    approval: Approval | None = None
    machines: dict[str, MachineRecordings] = {}


def path_of(config: Config, benchmark: str) -> str:
    return f"{config.baselines}/{safe_name(benchmark)}.json"


def parse_baseline(content: bytes | None, name: str) -> Baseline | None:
    if content is None:
        return None
    return decode(content, Baseline, FORMAT, name, "delete it and run `perfgate update`")


def write_baseline(root: Path, path: str, baseline: Baseline, scratch: Scratch) -> None:
    text = _layout(msgspec.to_builtins(baseline)) + "\n"
    try:
        write_whole(root / path, text.encode(errors="backslashreplace"), scratch)
    except OSError as error:
        raise PerfgateError(f"cannot write {path}: {error.strerror}. It is unchanged") from error


def _layout(value: Any, indent: str = "") -> str:
    """Formats JSON with one line for each recording and each op."""
    deeper = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{deeper}{_layout(key)}: {_layout(item, deeper)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(deeper + json.dumps(item, ensure_ascii=False) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False)
