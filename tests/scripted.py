"""A sampler that reads timings from each side's own files, so that tests drive the command line without a clock.

The model, a Python benchmark's file, or the file that a command's last word names, holds microseconds: one number for
each process, in a cycle. "~0.01" after them adds that much seeded noise, and "#" starts a comment. Any other text
stands for a side that does not run, and so does naming its role in SCRIPTED_OUTAGE.
"""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

from perfgate.config.kinds import KINDS
from perfgate.judge.decision import SIZE_PRECISION
from perfgate.kinds import kind_named
from perfgate.normalize.profile import Group, Key, Profile
from perfgate.normalize.sample import Profiling, Sample, values_of_runs
from perfgate.run.sampler import OneByOne
from perfgate.run.side import SideError, WorkerLaunch
from tests.live import LiveRepo

SECONDS_A_SAMPLE = 1.0
NOISE = np.random.default_rng(0)
PROCESSES = []  # The tree of each one that the last command started.


class ScriptedSampler(OneByOne):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.now = 0.0

    def clock(self):
        return self.now

    def take(self, subject, profiling):
        self.now += SECONDS_A_SAMPLE
        return {role: self._sample_of(side, subject.taken, profiling) for role, side in subject.sides.items()}

    def _sample_of(self, side, taken, profiling):
        if os.environ.get("SCRIPTED_OUTAGE") == side.role:
            raise SideError(side.role, "there is an outage")
        PROCESSES.append(side.root)
        in_a_worker = isinstance(side.launch, WorkerLaunch)
        script = Path(side.launch.spec["model"]) if in_a_worker else side.root / side.launch.words[-1]
        try:
            numbers, _, noise = script.read_text().partition("#")[0].partition("~")
            times = [float(word) * NOISE.lognormal(0, float(noise or 0)) for word in numbers.split()]
        except (OSError, ValueError) as error:
            raise SideError(side.role, f"{script.name} does not run") from error
        runs = np.full((1, 3), times[taken % len(times)] * (1 + side.slowdown))
        groups = {Key("op", "MatMul", "CPUExecutionProvider", "float[8]"): Group(1, np.arange(3), runs[0])}
        profile = Profile("onnxruntime", runs[0], groups, 3) if profiling is not Profiling.NOTHING else None
        return Sample(values_of_runs(runs), profile, "scripted" if in_a_worker else "")


@contextmanager
def scripted_timings():
    NOISE.bit_generator.state = np.random.default_rng(0).bit_generator.state
    PROCESSES.clear()
    with ExitStack() as stack:
        for key in KINDS:
            stack.enter_context(patch.object(kind_named(key), "sampler", ScriptedSampler))
        stack.enter_context(patch.object(kind_named("model"), "runtime_version", return_value="scripted"))
        yield


class ScriptedRepo(LiveRepo):
    """Runs the real command line in this process, on the scripted sampler."""

    size_precision = SIZE_PRECISION

    def run(self, *arguments, **options):
        with scripted_timings():
            run = super().run(*arguments, **options)
        assert "Traceback" not in run.err, run
        return run

    def gate(self, **options):
        with scripted_timings():
            return super().gate(**options)
