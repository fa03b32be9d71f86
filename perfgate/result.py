"""The outcome of a gate. Every report is a function of this alone, and it is the JSON file too.

Times are microseconds a run, and changes are fractions.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

from msgspec import Struct

from perfgate.config.places import BASELINES_FOLDER
from perfgate.measures import Measures
from perfgate.normalize.findings import FedInput, OutputDifference, Unexercised
from perfgate.normalize.profile import NodeTime, PoolSplit
from perfgate.normalize.recording import Recording
from perfgate.normalize.source import Where
from perfgate.traces.trace import Kind
from perfgate.units import Unit

FORMAT = 1
COMPILER_CAUSES = ("graph break", "retrace")  # A culprit's `op` may be one of these.
WITHIN_NOISE = "within noise"
Verdict = Literal["pass", "accepted", "inconclusive", "fail", "error"]
# Why a relative check lets a change through. One that has none of these is an error.
Reason = Literal["within_budget", "same", "unaffected", "approved", "new", "waived", "undecided", "other_machine"]
Mode = Literal["paired", "stored", "identical", "new"]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=get_args(Verdict).index, default="pass")


class Latency(Struct, frozen=True, kw_only=True):
    """Both sides' latency and its change. All but `head_us` is None if there was nothing to compare with."""

    base_us: float | None = None
    head_us: float
    change: float | None = None
    low: float | None = None
    high: float | None = None
    low_confidence: float | None = None
    high_confidence: float | None = None


class StartUpCause(Struct, frozen=True, kw_only=True):
    """The line that adds most to a benchmark's start or to its memory."""

    file: str
    line: int
    text: str
    added: float  # Microseconds or bytes.
    imports: list[str] = []  # The packages that it imports, and that the base does not.


class Check(Struct, frozen=True, kw_only=True):
    """The outcome of one limit. `budget`, `value`, `low` and `high` are all in `unit`."""

    name: str
    verdict: Verdict
    message: str
    unit: Unit
    budget: float
    allowed: float | None = None  # The size of an approval that applies.
    value: float | None = None
    low: float | None = None
    high: float | None = None
    low_confidence: float | None = None
    high_confidence: float | None = None
    size_to_approve: float | None = None  # What an approval should allow: the change, or a little more.
    line: int = 0  # In the config.
    unmatched: bool = False  # The budget found no operator in this case.
    reason: Reason | None = None
    start_up_cause: StartUpCause | None = None  # Of a failed `cold_start`, `load_time` or `memory`.

    @property
    def is_relative(self) -> bool:
        """Whether it is against the base, so that an approval can cover it."""
        return self.unit in ("change", "error")


class OpChange(Struct, frozen=True, kw_only=True):
    """One op group's time and calls on each side."""

    kind: str
    op: str
    provider: str
    shape: str
    base_us: float
    head_us: float
    base_count: float
    head_count: float
    base_shape: str | None = None  # Only if it differs, as with `base_provider`.
    base_provider: str | None = None
    diagnosis: str | None = None  # What the thread pool says about a slowdown.
    base_pool: PoolSplit | None = None
    head_pool: PoolSplit | None = None
    base_nodes: list[NodeTime] = []
    head_nodes: list[NodeTime] = []
    noise_us: float | None = None  # How far `added_us` may be off.
    is_opaque: bool = False  # A delegate or a fused partition, which runs many ops.
    moved_into: str | None = None  # The opaque op that took over its calls.
    moved_out_of: str | None = None

    @property
    def added_us(self) -> float:
        return self.head_us - self.base_us

    @property
    def cause(self) -> str:
        """Why the time changed, in a few words such as "more calls" or "slower"."""
        if self.moved_into or self.moved_out_of:
            return f"moved into {self.moved_into}" if self.moved_into else f"moved out of {self.moved_out_of}"
        if bool(self.base_count) != bool(self.head_count):  # The calls on another thread are not counted.
            return "new" if self.head_count else "removed"
        if self.base_provider is not None:
            return f"moved from {self.base_provider}"
        if self.base_shape is not None:
            return "new shape"
        from_calls = (self.head_count - self.base_count) * self.base_us / (self.base_count or 1)
        if abs(from_calls) > abs(self.added_us - from_calls):
            return "more calls" if from_calls > 0 else "fewer calls"
        if self.noise_us is not None and abs(self.added_us - from_calls) <= self.noise_us:
            return WITHIN_NOISE
        return "slower" if self.added_us > from_calls else "faster"


class CallSite(Struct, frozen=True):
    """A line that calls other code."""

    file: str
    line: int
    text: str


class Culprit(Struct, frozen=True, kw_only=True):
    """The cause of a real part of the change: a line or a module with its main op, or else an op."""

    op: str
    shape: str | None = None  # If one shape has most of the op's added time.
    module: str | None = None
    file: str | None = None
    line: int | None = None
    added_us: float = 0.0
    part: float | None = None  # Of the profiled change.
    text: str | None = None  # Of the line.
    is_edited: bool | None = None  # Whether this change edits the line.
    layers: tuple[int, int] | None = None  # How many repeated layers got slower, and how many there are.
    nodes: list[str] = []  # Only those whose origin is not known.
    is_opaque: bool = False
    check: str | None = None  # The op budget that it is over.
    called_from: CallSite | None = None  # The edited line through which most of its added time is reached.
    callee: str | None = None  # The library's or native function that has most of the line's time.


class Size(Struct, frozen=True, kw_only=True):
    """How much worse than the base something is, with its interval."""

    change: float
    low: float
    high: float


class EditedLines(Struct, frozen=True, kw_only=True):
    """One hunk, or a whole file. It has no lines if it is binary, removed or only moved."""

    file: str
    line: int | None = None  # At the head. For lines that were only removed, the one before them.
    end_line: int | None = None
    removed: list[str] = []  # The first few lines, as with `added`.
    added: list[str] = []


class PackageChange(Struct, frozen=True):
    """A package's version on each side. None where it is absent."""

    name: str
    base: str | None
    head: str | None


class CausePart(Size, frozen=True, kw_only=True):
    """Some of the change's edits, and what they add to the base by themselves."""

    edits: list[EditedLines] = []
    packages: list[PackageChange] = []
    count: int = 0  # A line of a requirements file and its package are one edit.


class Cause(CausePart, frozen=True, kw_only=True):
    """The edits that were shown by experiment to cause a failure."""

    without: Size  # What the change adds without them.
    parts: list[CausePart] = []  # If there are several independent causes: each one, largest first.
    measure: str = "latency"
    edits_in_change: int = 0
    trials: int = 0


class Profiled(Struct, frozen=True):
    """A run with the profiler on. The rows of kind "op" and the time outside them add up to it."""

    base_us: float | None
    head_us: float
    outside_base_us: float | None
    outside_head_us: float


class ExactChange(Struct, frozen=True):
    """A difference between the sides that needs no statistics, such as an op count or a setting."""

    kind: Literal["lost_fusion", "provider", "added", "removed", "count", "setting"]
    subject: str  # An operator, or the name of a setting.
    message: str


class Recorded(Struct, frozen=True):
    """What `update` stores of the head."""

    dims: dict[str, int | float]
    fingerprint: str | None
    runtime: str
    settings: dict[str, str]
    recordings: list[Recording]
    source: str = ""  # The kind of trace, for `command` and `traces`.
    inputs: tuple[str, ...] = ()  # Ids of what a model was fed.


class Sweep(Struct, frozen=True):
    """A case's place among those that differ from it only in their sizes."""

    name: str
    sizes: dict[str, int | float]


class CaseResult(Struct, frozen=True, kw_only=True):
    """One case's verdict, checks and explanation."""

    name: str
    benchmark: str
    verdict: Verdict
    mode: Mode
    latency: Latency | None = None
    checks: list[Check] = []
    ops: list[OpChange] = []  # By time added, largest first.
    profiled: Profiled | None = None
    exact_changes: list[ExactChange] = []
    error: str | None = None
    approval_reason: str | None = None
    warnings: list[str] = []
    notes: list[str] = []
    samples: dict[str, list[Measures]] = {}  # By side, one for each process or stored recording.
    pairs: int = 0
    seconds: float = 0.0
    machine: str = ""
    recipe: str | None = None
    recorded: Recorded | None = None
    inputs: list[FedInput] = []
    unexercised: list[Unexercised] = []
    outputs: list[OutputDifference] = []
    items: float | None = None  # How many things one run handles.
    waited_share: float | None = None  # Of the runs' wall time: spent waiting for a core, and left out.
    threads: dict[str, int] = {}  # By live side: how many threads and processes did a real part of a run's work.
    load: dict[str, int | float] = {}  # Its `clients` or its `rate`, if it ran under load.
    sweep: Sweep | None = None
    variant_of: str | None = None  # The case of which this one takes another branch.
    suite: str | None = None  # The declared case in which this one was discovered.
    culprit: Culprit | None = None
    no_culprit: str | None = None  # Why there is none, though the case got slower.
    where: list[Where] = []  # By time added, largest first.
    cause: Cause | None = None  # Only with --explain, as is the next.
    no_cause: str | None = None  # How far the search got.


class Suite(Struct, frozen=True, kw_only=True):
    """What became of a suite's cases, beside their verdicts. The names are those within the suite."""

    name: str
    listing: str = ""  # A hash of the head's names, which all shards share.
    new: list[str] = []
    removed: list[str] = []
    renamed: dict[str, str] = {}  # The new name for each old one.
    skipped: dict[str, str] = {}  # At the head, with the reasons.
    left_out: list[str] = []  # Those whose units the config ignores.


class Shard(Struct, frozen=True):
    """Which part of a split run this is: `--shard number/total`."""

    number: int
    total: int


class Result(Struct, frozen=True, kw_only=True):
    """The outcome of a whole run, and its JSON file."""

    format: int = FORMAT
    verdict: Verdict
    warnings: list[str] = []
    cases: list[CaseResult] = []
    suites: list[Suite] = []
    errors: list[str] = []  # Those that belong to no one case.
    loosened: list[str] = []  # Budgets and benchmarks that the change loosens or removes.
    baseline: str | None = None  # The ref as it was given.
    base_commit: str | None = None
    head_commit: str | None = None
    machine: str = ""
    config: str | None = None
    false_alarm_rate: float = 0.01
    strict: bool = False
    shard: Shard | None = None
    plan: str = ""  # A hash of the config and the selection, which all shards share.
    open_budgets: list[int] = []  # Lines of budgets that also apply to cases which were not selected.
    open_benchmarks: list[str] = []  # Those that have cases which were not selected.
    seconds: float = 0.0
    version: str = ""
    baselines: str = BASELINES_FOLDER
    files: list[str] = []  # The base and the head, if they were named on the command line.
    date: str | None = None  # When the run began, in ISO 8601.
    has_uncommitted_changes: bool = False  # If so, the head was not quite `head_commit`.
    faster: float | None = None  # The gain that `--faster` asked for.

    @property
    def exit_status(self) -> int:
        if self.faster:
            return int(self.verdict != "pass")
        if self.verdict == "error":
            return 2
        return 1 if self.verdict == "fail" or (self.strict and self.verdict == "inconclusive") else 0

    @property
    def ok(self) -> bool:
        """Whether `perfgate check` would exit with 0."""
        return self.exit_status == 0


def deciding_kind(added_us: Mapping[Any, float], profiled_us: float) -> Kind:
    """Gives the kind of event that explains a change: a device's, if those add most of it, and else the ops."""
    on_a_device: tuple[Kind, ...] = ("kernel", "api")
    return next((kind for kind in on_a_device if added_us.get(kind, 0) >= profiled_us / 2 > 0), "op")
