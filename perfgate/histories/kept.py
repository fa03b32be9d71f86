"""What has been measured of each version, and the folder that keeps it for the next run."""

import json
import math
from pathlib import Path

import msgspec
from msgspec import Struct

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.result import CaseResult, Culprit
from perfgate.system.atomic import write_whole
from perfgate.system.filenames import safe_name
from perfgate.system.scratch import Scratch
from perfgate.versioned import decode
from perfgate.workspace.hashes import digest

FORMAT = 1


class StepTest(Struct, frozen=True, kw_only=True):
    """A version against the one before it, in logarithms."""

    estimate: float
    low: float
    high: float
    error: float  # The estimate's standard error.
    is_sure: bool  # That it is not zero, and at least half of `min_step`.
    min_step: float
    culprit: Culprit | None = None
    comparison: CaseResult | None = None

    def is_large(self, min_step: float) -> bool:
        return abs(math.expm1(self.estimate)) >= min_step

    def is_step(self, min_step: float) -> bool:
        return self.is_sure and self.is_large(min_step)


class Measurement(Struct, kw_only=True):
    """All that is known of one case at a commit that may have changed it."""

    format: int = FORMAT
    case: str
    commit: str
    depends_on: list[str]  # Patterns of paths. A later commit that changes none is the same version.
    identity: str = ""  # Equal for equal versions. Empty if it could not be built.
    fault: str | None = None
    is_absent: bool = False  # Whether the fault is only that the commit lacks the case.
    borrowed_settings: str | None = None  # A hash of the head's settings and files, if the commit lacks its own.
    gap: str | None = None  # Why it cannot be run beside the versions before it.
    panels: dict[str, dict[str, float]] = {}  # By a unique id: each version's log of microseconds, by its identity.
    tests: dict[str, StepTest] = {}  # By the identity of the version before it.


class Keep:
    """The --keep folder, with a file for each measurement. Two jobs that write one at once lose samples at worst."""

    def __init__(self, folder: Path | None, case: Case, scratch: Scratch) -> None:
        inputs = case.benchmark.model_dump(include={"inputs", "sample"}, exclude_defaults=True, warnings=False)
        self._folder = folder and folder / f"{safe_name(case.name)}-{digest([case.name, case.sizes, inputs], 12)}"
        self._scratch = scratch

    def read_all(self) -> list[Measurement]:
        return list(map(_read, sorted(self._folder.glob("*.json")))) if self._folder else []

    def write(self, measurement: Measurement) -> None:
        if self._folder is None:
            return
        path = self._folder / f"{measurement.commit}.json"
        if path.is_file() and (other := _read(path)).identity == measurement.identity:
            panels, tests = other.panels | measurement.panels, other.tests | measurement.tests
            measurement = msgspec.structs.replace(measurement, panels=panels, tests=tests)
        try:
            write_whole(path, json.dumps(msgspec.to_builtins(measurement)).encode() + b"\n", self._scratch)
        except OSError as error:
            raise PerfgateError(f"cannot write {path}: {error.strerror}. Choose another folder for --keep") from error


def _read(path: Path) -> Measurement:
    return decode(path.read_bytes(), Measurement, FORMAT, str(path), "delete it to measure that commit again")
