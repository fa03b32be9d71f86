"""The outcome of `history`. Its reports are functions of this alone, and it is the JSON file too."""

from msgspec import Struct

from perfgate.result import CaseResult, Culprit

FORMAT = 1
USUAL_MIN_STEP = 0.02


class Point(Struct, frozen=True, kw_only=True):
    """One version's change since the start of the range, with a 95% interval."""

    commit: str
    change: float
    low: float
    high: float
    since: str  # The commit that it is measured against: the start, or the first version after a gap.
    date: str = ""
    subject: str = ""


class Step(Struct, frozen=True, kw_only=True):
    """One version's change from the version before it."""

    commit: str
    change: float
    low: float
    high: float
    culprit: Culprit | None = None  # Of a speed-up: what took the time that was saved.
    date: str = ""
    subject: str = ""
    before: str = ""  # The commit that it was compared with.
    candidates: list[str] = []  # Every commit that may have caused it, if there are several.
    approval_reason: str | None = None
    comparison: CaseResult | None = None


class Creep(Struct, frozen=True, kw_only=True):
    """The change between two commits that is in none of the steps."""

    since: str
    commit: str
    change: float
    low: float
    high: float


class Remark(Struct, frozen=True):
    """A note about one commit."""

    commit: str
    text: str


class Series(Struct, frozen=True, kw_only=True):
    """One case's measurements and steps over the range."""

    name: str
    points: list[Point] = []
    steps: list[Step] = []
    creep: list[Creep] = []
    undecided: list[Step] = []  # May be steps, but were too noisy or too close to `min_step` to tell.
    broken: list[Remark] = []
    gaps: list[Remark] = []  # Versions that could not be compared with the one before.
    approvals: list[Remark] = []
    is_paired: bool = True
    notes: list[str] = []
    error: str | None = None


class History(Struct, frozen=True, kw_only=True):
    """The result of `history`, and its JSON file."""

    format: int = FORMAT
    series: list[Series] = []
    range: str = ""
    commits: list[str] = []  # The whole first-parent line, oldest first.
    first_date: str = ""  # Of the first of those commits, in ISO 8601.
    last_date: str = ""
    min_step: float = USUAL_MIN_STEP
    false_alarm_rate: float = 0.01
    errors: list[str] = []  # Those that belong to no one series.
    machine: str = ""
    date: str | None = None
    seconds: float = 0.0
    version: str = ""

    @property
    def exit_status(self) -> int:
        return 2 if self.errors or any(each.error for each in self.series) else 0
