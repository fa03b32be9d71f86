"""What the user asked of a run, apart from the config."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

StrPath = str | os.PathLike[str]
RunMode = Literal["auto", "paired", "stored"]


class Progress:
    """Is told what a run is doing. This one shows nothing."""

    def step(self, doing: str) -> None:
        pass

    def went_on(self, done: str) -> None:
        """A step with many parts has finished one more."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    baseline: str | None = None  # None is the default branch.
    config: Path | None = None
    target: str | None = None  # A model, a function or pytest's tests, to check with no config.
    faster: float | None = None  # The gain that every case must show.
    select: Sequence[str] = ()
    mode: RunMode = "auto"
    python: str | None = None
    baseline_python: str | None = None
    time_limit_us: float | None = None
    always_measure: bool = False
    strict: bool = False
    explain: bool = False
    explain_limit_us: float | None = None
    shard: tuple[int, int] | None = None
    jobs: int | None = None  # How many pairs may run at once. None is as many as the cores and the memory allow.
    seed: int | None = None
    keep_traces: Path | None = None
    cwd: Path = field(default_factory=Path.cwd)
    progress: Progress = field(default_factory=Progress)
    compares: bool = True  # False measures the head alone, to record it.
    thorough: bool = False  # Profile every sample and take the full number, whatever the budgets need.
    records: bool = False  # Take every measure, for a baseline.
