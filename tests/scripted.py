"""Workers and commands that read timings from each side's own files, so that tests drive the gate without a clock.

All of the gate is real, down to the channel to each worker. The script of a model or a Python benchmark is its file,
and that of any other kind is the file that its last word names. A script holds microseconds: one number for each
process, in a cycle. "~0.01" after them adds that much seeded noise, and "#" starts a comment. Any other text stands
for a side that does not run, and so does naming its role in SCRIPTED_OUTAGE.

A suite's script has a line for each case, such as "parse: 1000". A case may also be "skipped". It counts as
running the same code on both sides unless their comments differ.
"""

import os
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import MagicMock, patch

import numpy as np

from perfgate.errors import PerfgateError
from perfgate.judge.decision import SIZE_PRECISION
from perfgate.judge.stopping import PAIRS_TO_PASS
from perfgate.run.servers import ServerProcess
from perfgate.run.side import WorkerLaunch
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import Answer, Entry, Input, Listing, Outcome, WorkerError
from perfgate.worker.serve import Loaded, Ran, Started, Status, TurnTaken
from perfgate.worker.stopwatch import Timing
from perfgate.worker.usage import PROBE_VARIABLE
from tests.live import LiveRepo
from tests.ort_profiles import profile_text

SECONDS_A_SAMPLE = 1.0
PROCESSES = []  # The tree of each sample that the last command took.
run_program = Scratch.run


class Scripts:
    """The clock, the noise and the place in each cycle, for one run of the gate."""

    def __init__(self):
        self.now = 0.0
        self._noise = np.random.default_rng(0)
        self._taken = Counter()

    def microseconds(self, text, role, key, is_timed):
        """Reads a script. Only a timed process moves its cycle and the clock on."""
        if os.environ.get("SCRIPTED_OUTAGE") == role:
            raise WorkerError("there is an outage")
        numbers, _, noise = text.partition("#")[0].partition("~")
        try:
            times = list(map(float, numbers.split()))
            if not is_timed:
                return times[(self._taken[key] - 1) % len(times)]
            self._taken[key] += 1
            took = times[(self._taken[key] - 1) % len(times)] * self._noise.lognormal(0, float(noise or 0))
        except (ValueError, ZeroDivisionError) as error:
            raise WorkerError("its script does not run") from error
        self.now += SECONDS_A_SAMPLE * (role == "head")
        PROCESSES.append(key[0])
        return took

    def start_worker(self, side, variables, *_):
        return NoProcess(), ScriptedChannel(self, side, PROBE_VARIABLE in variables)

    def run(self, scratch, what, command, cwd, env, timeout_s, stdout=None):
        if not what.startswith("the command"):
            return run_program(scratch, what, command, cwd, env, timeout_s, stdout)
        try:
            took = self.microseconds(
                text_of(cwd / command[-1]), env["PERFGATE_SIDE"], (cwd,), PROBE_VARIABLE not in env
            )
        except WorkerError as error:
            raise PerfgateError(str(error)) from error
        return stdout.write_text(profile_text([[("MatMul", round(took))]] * 3))


def text_of(path):
    return path.read_text(errors="replace") if path.is_file() else ""


class NoProcess:
    """The family of a process that does not exist."""

    process = MagicMock(pid=2**22 + 1)
    port = None

    def __getattr__(self, name):
        return lambda *_: []

    def listening_ports(self):
        return {self.port} - {None}

    def peak_of_children(self):
        return 0

    def processor_us(self):
        return None


class ScriptedChannel:
    """Answers a worker's requests, with one method for each as in `Requests` or `Workload`."""

    def __init__(self, scripts, side, is_probe):
        self._scripts = scripts
        self._side = side
        self._launch = side.launched_as(WorkerLaunch)
        self._is_timed = not is_probe
        self._runs = []
        self._drawn = {}

    def send(self, request):
        try:
            self._reply = getattr(self, request.name)(*request.arguments)
        except WorkerError as error:
            self._reply = error

    def reply(self, request, timeout_s):
        if isinstance(self._reply, WorkerError):
            raise self._reply
        return self._reply

    def start(self, spec):
        words = self._launch.server.words if self._launch.server else spec.get("words") or [spec["model"]]
        script = self._side.root / words[-1]
        self._text = text_of(script / "times" if script.is_dir() else script)
        self._has_cases = "pytest" in spec["worker"] or "asv" in spec["worker"]
        return Started("scripted", has_coarse_clocks=False)

    def load(self, profile_to, files):
        self._profile_to = profile_to
        self._is_timed &= not profile_to
        if not self._has_cases:
            self._scripts.microseconds(self._text, self._side.role, (), False)
            return Loaded(self._inputs() if self._side.kind == "model" else [], None)
        self._cases = dict(line.split(": ") for line in self._text.splitlines())
        return Loaded([], Listing(dict.fromkeys(self._cases, Entry())))

    def _inputs(self):
        """A model has whatever inputs and dimensions its config names."""
        case = self._launch.case
        names = list(case.benchmark.inputs) or ["x"] * bool(case.dims)
        return [Input(name=name, dtype="float32", shape=list(case.dims), stored_shape=None) for name in names]

    def enter(self, case):
        self._name = case.get("name")
        self._script = self._cases.get(self._name, "absent") if self._has_cases else self._text
        self._case = repr({key: case[key] for key in case.keys() - {"after_all", "is_alone"}})
        return Outcome(self._script if self._script in ("absent", "skipped") else "entered")

    def _microseconds(self):
        if self._case not in self._drawn:
            key = self._side.root, self._side.role, self._name
            self._drawn[self._case] = self._scripts.microseconds(self._script, self._side.role, key, self._is_timed)
        return self._drawn[self._case]

    def try_runs(self):
        self._microseconds()
        return Outcome("ran", code=f"code{self._script.partition('#')[2]}")

    def run(self, count, loops, slowdown):
        took = self._microseconds() * loops * (1 + slowdown)
        self._runs += [took] * count
        return Ran([Timing(took * 1000, 0)] * count, 0)

    def save_outputs(self, folder, is_strict):
        return self.run(1, 1, 0)

    def apply_load(self, turn):
        took = round(self._microseconds() * 1000)
        starts = [number // turn["clients"] * took for number in range(turn["count"])]
        answers = [Answer(start, start + took, None, None, None, None) for start in starts]
        return TurnTaken(answers, Timing(starts[-1] + took, 0))

    def status(self):
        return Status(None, 0, {"load": 1000}, {})

    def settings(self):
        return {}

    def needs_profiler_at_load(self):
        return True

    def begin_profile(self, profile_to, loops):
        return False

    def end_profile(self):
        path = Path(f"{self._profile_to}.json")
        path.write_text(profile_text([[("MatMul", round(took))] for took in self._runs]))
        return str(path)

    def save_optimised(self, path):
        raise WorkerError("there is no graph")

    def trace_start_up(self, case):
        return []

    def leave(self):
        return Outcome("ran")

    def close(self):
        pass


def start_no_server(server, *_):
    server.family = NoProcess()
    server.family.port = server.port


@contextmanager
def scripted_timings():
    scripts = Scripts()
    PROCESSES.clear()
    with (
        patch("perfgate.run.process.start_worker", scripts.start_worker),
        patch("perfgate.run.lanes.cores_for_lanes", lambda _: []),  # The scripts have one clock.
        patch("perfgate.run.sampler.clock", lambda: scripts.now),
        patch("perfgate.run.forks.ForkServers.for_sides", lambda *_: {}),
        patch("perfgate.kinds.installation.find_program", lambda word, *_: word),
        patch.object(Scratch, "run", lambda *arguments: scripts.run(*arguments)),
        patch.multiple(ServerProcess, start=start_no_server, wait_until_ready=lambda _: None),
    ):
        yield


class ScriptedRepo(LiveRepo):
    """Runs the real command line in this process, on scripted workers."""

    size_precision = SIZE_PRECISION
    pairs_to_pass = PAIRS_TO_PASS

    def run(self, *arguments, **options):
        with scripted_timings():
            run = super().run(*arguments, **options)
        assert "Traceback" not in run.err, run
        return run

    def gate(self, **options):
        with scripted_timings():
            return super().gate(**options)
