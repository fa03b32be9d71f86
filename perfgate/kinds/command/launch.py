"""Runs one side's command once, and finds what it wrote."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import sleep

from perfgate.environments.environment import USAGE_VARIABLE
from perfgate.errors import PerfgateError
from perfgate.kinds.command.device import REPEATED, refuse_a_lost_connection, separate, share_a_place
from perfgate.kinds.command_line import find_program
from perfgate.kinds.usage import Usage, check_usage
from perfgate.normalize.sample import Role
from perfgate.normalize.trace_sets import files_in
from perfgate.run.sampler import Subject
from perfgate.run.side import Launch, Side, SideError, blaming
from perfgate.system.janitor import remove
from perfgate.system.scratch import Scratch
from perfgate.workspace.devices import Devices, Step
from perfgate.workspace.remote_calls import NAMES_A_TOOL, RemoteCall, watching

TRACE = "{trace}"


class CommandError(SideError):
    """A side's command starts, but fails."""


@dataclass(frozen=True)
class CommandLaunch(Launch):
    words: list[str]  # With the case's sizes filled in.
    as_written: str
    part: int | None
    steps: Sequence[Step] = ()  # Its `build` and its `deploy`.
    cool_down_s: float = 0.0
    models: Sequence[Path] = ()  # Those that can complete its trace.

    @property
    def process(self) -> object:
        return self.words, [step.command for step in self.steps], self.cool_down_s

    @property
    def described(self) -> str:
        return f"the command `{self.as_written}`"


def is_google_benchmark(words: Sequence[str]) -> bool:
    """Whether the command takes Google Benchmark's options, so that more can be added to run one case briefly."""
    return "--benchmark_format=json" in words or f"--benchmark_out={TRACE}" in words


class Runner:
    """Runs commands, each on a device that holds its own side's files."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._devices = scratch, Devices.of(scratch)
        self._ran: dict[Path, list[RemoteCall]] = {}  # By tree: what its latest run started on a device.

    @contextmanager
    def output_of(
        self, side: Side, more: Sequence[str] = (), usage_log: Path | None = None, rest_s: float = 0
    ) -> Iterator[Path]:
        """Runs the command with `more` words, and gives its stdout, its trace or a folder of them for a while."""
        launch, folder = side.launched_as(CommandLaunch), self._scratch.new_directory("trace")
        variables = {**side.env, USAGE_VARIABLE: str(usage_log)} if usage_log else side.env
        path, what = folder / "trace.json", launch.described
        with blaming(side.role):
            self._devices.restore(launch.steps)
            sleep(rest_s)
            with watching(variables, self._scratch) as (env, calls):
                program, *words = (word.replace(TRACE, str(path)) for word in launch.words)
                words = [find_program(program, side.root, env), *words, *more]
                try:
                    self._scratch.run(what, words, side.root, env, side.timeout_s, None if TRACE in what else path)
                except PerfgateError as error:
                    raise CommandError(side.role, str(error)) from error
            # Profilers take the path as a prefix or a folder as often as a name.
            if not (files := files_in(path if path.is_file() else folder)):
                raise PerfgateError(f"{what} wrote nothing at {TRACE}. Have it write a trace or a folder of them there")
            refuse_a_lost_connection(calls, files, what, self._scratch)
            self._ran[side.root] = _programs_on_a_device(launch, calls)
            yield files[0] if len(files) == 1 else folder
        remove(folder)

    def check_first_turns(self, subject: Subject, logs: Mapping[Role, Path]) -> bool:
        """Raises if the sides' first runs show that they are not separate. Gives false if they must be made again."""
        sides = subject.sides
        check_usage(sides, {role: _usage_of(sides[role], log) for role, log in logs.items()})
        apart = {role: side for role, side in sides.items() if role is Role.HEAD or side.root != subject.head.root}
        steps = {role: side.launched_as(CommandLaunch).steps for role, side in apart.items()}
        ran_the_same = separate({role: self._ran[side.root] for role, side in apart.items()}, steps, self._devices)
        if share_a_place(steps, self._devices):
            subject.warn(REPEATED)
        return not ran_the_same


def _programs_on_a_device(launch: CommandLaunch, calls: Sequence[RemoteCall]) -> list[RemoteCall]:
    """Lists the calls by which a run started a program on a device, unless it sent files there itself."""
    if not calls and (tool := NAMES_A_TOOL.fullmatch(Path(launch.words[0]).name)):  # By its path, it has no wrapper.
        calls = [RemoteCall(tool[1].lower(), 0, False, tuple(launch.words[1:]), ())]
    return [] if any(call.uploads for call in calls) else [call for call in calls if call.runs_a_program]


def _usage_of(side: Side, log: Path) -> Usage:
    """Gives what a run logged, with its program and the files that its arguments may name."""
    program, *words = side.launched_as(CommandLaunch).words
    named = [str(side.root / word.rpartition("=")[2]) for word in words]
    return Usage.of_log(log, [find_program(program, side.root, side.env), *named])
