from dataclasses import replace

import pytest

from perfgate.config.load import load_config
from perfgate.judge.case import Criteria, conclude
from perfgate.judge.evidence import Evidence, Series
from perfgate.normalize.reduce import normalize
from perfgate.normalize.sample import Sample
from perfgate.stats.intervals import Risk
from perfgate.traces.trace import Trace


def profile_of(starts_us, run_us=600):
    trace = Trace("test")
    for thread, start in enumerate(starts_us):
        trace.runs.add(thread, start * 1000, run_us * 1000)
    return normalize(trace)


@pytest.mark.parametrize(
    ("starts_us", "between_us"),
    [([0, 9000, 9700, 10_400, 90_000], 100), ([0, 100, 200, 300], 0), ([0, 9000], None), ([0], None)],
    ids=["setup and a stall", "concurrent", "one after the warm-up", "one"],
)
def test_a_profile_keeps_the_typical_time_between_its_runs(starts_us, between_us):
    assert profile_of(starts_us).between_runs_us == between_us


def warnings_of(base_us, head_us, interleaved=False, run_us=600):
    """Each side has a pause for each of its processes."""

    def sample(pause_us):
        profile = profile_of([n * (run_us + pause_us) for n in range(5)], run_us)
        return replace(Sample.of_profile(profile), interleaved=interleaved)

    base, head = (Series(list(map(sample, pauses))) for pauses in (base_us, head_us))
    (case,) = load_config(b"benchmarks: {net: {command: bench}}", "c.yaml").cases
    return conclude(Criteria(case, Risk(0.01)), Evidence(head, base), []).warnings


def test_a_command_that_does_more_between_its_runs_is_warned_of():
    (warning,) = warnings_of([30] * 5, [20_000] * 5)
    assert "grew from 30.0 µs to 20.0 ms, beside runs of 600 µs" in warning


@pytest.mark.parametrize(
    ("base_us", "head_us", "facts"),
    [
        ([30] * 5, [20_000] * 5, {"interleaved": True}),
        ([20_000] * 5, [30] * 5, {}),
        ([20_000] * 5, [21_000] * 5, {}),
        ([30] * 5, [900] * 5, {"run_us": 50_000}),
        ([10] * 5, [25] * 5, {"run_us": 20}),
        ([30, 30, 30, 900, 900], [30, 30, 900, 900, 900], {}),
    ],
    ids=["in a worker", "shorter", "much the same", "small beside the run", "loop overhead", "unsteady"],
)
def test_other_pauses_are_not(base_us, head_us, facts):
    assert warnings_of(base_us, head_us, **facts) == []
