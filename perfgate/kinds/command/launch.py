"""Runs one side's command once, and finds the file that it wrote."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from perfgate.environments.environment import USAGE_VARIABLE
from perfgate.errors import PerfgateError
from perfgate.kinds.command_line import find_program
from perfgate.kinds.usage import Usage
from perfgate.run.side import Launch, Side, SideError, blaming
from perfgate.system.janitor import remove
from perfgate.system.scratch import Scratch

TRACE = "{trace}"


class CommandError(SideError):
    """A side's command starts, but fails."""


@dataclass(frozen=True)
class CommandLaunch(Launch):
    words: list[str]  # With the case's sizes filled in.
    as_written: str
    part: int | None

    @property
    def process(self) -> object:
        return self.words

    @property
    def described(self) -> str:
        return f"the command `{self.as_written}`"


def is_google_benchmark(words: Sequence[str]) -> bool:
    """Whether the command takes Google Benchmark's options, so that more can be added to run one case briefly."""
    return "--benchmark_format=json" in words or f"--benchmark_out={TRACE}" in words


@contextmanager
def output_of(side: Side, scratch: Scratch, more: Sequence[str] = (), usage_log: Path | None = None) -> Iterator[Path]:
    """Runs the command with `more` words, and gives its trace or its stdout for a while. Any error is the side's."""
    launch, folder = side.launched_as(CommandLaunch), scratch.new_directory("trace")
    env = {**side.env, USAGE_VARIABLE: str(usage_log)} if usage_log else side.env
    path, what = folder / "trace.json", launch.described
    with blaming(side.role):
        program, *words = (word.replace(TRACE, str(path)) for word in launch.words)
        words = [find_program(program, side.root, side.env), *words, *more]
        try:
            scratch.run(what, words, side.root, env, side.timeout_s, None if TRACE in what else path)
        except PerfgateError as error:
            raise CommandError(side.role, str(error)) from error
        yield _written(folder, path, what)
    remove(folder)


def usage_of(side: Side, log: Path) -> Usage:
    """Gives what a run logged, with its program and the files that its arguments may name."""
    program, *words = side.launched_as(CommandLaunch).words
    named = [str(side.root / word.rpartition("=")[2]) for word in words]
    return Usage.of_log(log, [find_program(program, side.root, side.env), *named])


def _written(folder: Path, path: Path, what: str) -> Path:
    """Finds the trace. Profilers take the path as a prefix or a folder as often as a name."""
    files = [path] if path.is_file() else [each for each in folder.rglob("*") if each.is_file()]
    if len(files) != 1:
        raise PerfgateError(f"{what} wrote {len(files)} files at {TRACE}. Have it write exactly one trace there")
    return files[0]
