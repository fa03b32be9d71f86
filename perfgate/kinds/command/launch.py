"""Runs one side's command once, and finds what it wrote."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from time import sleep
from typing import NamedTuple

from perfgate.errors import PerfgateError
from perfgate.normalize.trace_sets import files_in
from perfgate.run.side import Launch, RefusedError, Side, blaming
from perfgate.system.janitor import remove
from perfgate.system.scratch import LOG_TAIL_BYTES, Scratch
from perfgate.traces.formats import format_of
from perfgate.traces.named_results import NamedResult, read_named_results
from perfgate.traces.selectors import Selector, suggested_pattern

TRACE = "{trace}"
LONGEST_FILTER = 20_000
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

Results = Mapping[str, NamedResult]


@dataclass(frozen=True)
class CommandLaunch(Launch):
    words: list[str]  # With the case's sizes filled in.
    as_written: str
    part: int | None
    deploy: str | None
    cool_down_s: float
    models: Sequence[Path]  # Those that can complete its trace.
    selectors: Sequence[Selector]

    @property
    def process(self) -> object:
        return self.words, self.deploy, self.cool_down_s

    @property
    def described(self) -> str:
        return f"the command `{self.as_written}`"

    def options_for(self, names: Sequence[str], seconds: float) -> list[str]:
        """Returns the words that make Google Benchmark run these cases, or all, for about that long each."""
        if not is_google_benchmark(self.words):
            return []
        options = [f"--benchmark_min_time={seconds}", "--benchmark_repetitions=1"]
        # Its builds differ in how special characters are escaped, and a few more cases do no harm.
        pattern = "|".join(re.sub(r"[][\\.^$|()*+?{}]", ".", re.sub(r" #\d+$", "", name)) for name in names)
        if 0 < len(pattern) < LONGEST_FILTER:
            options.append(f"--benchmark_filter=^({pattern})$")
        return options


class Output(NamedTuple):
    """What one run wrote."""

    path: Path  # Its stdout, its trace or a folder of them.
    log: Path  # All else that it printed.


def is_google_benchmark(words: Sequence[str]) -> bool:
    """Whether the command takes Google Benchmark's options, so that more can be added to run one case briefly."""
    return "--benchmark_format=json" in words or f"--benchmark_out={TRACE}" in words


@contextmanager
def output_of(side: Side, options: Sequence[str], variables: Mapping[str, str], scratch: Scratch) -> Iterator[Output]:
    """Runs the command with more options and variables."""
    launch = side.launched_as(CommandLaunch)
    folder = scratch.new_directory("trace")
    path = folder / "trace.json"
    words = [word.replace(TRACE, str(path)) for word in (*launch.words, *options)]
    stdout = None if TRACE in launch.as_written else path
    with blaming(side.role):
        with side.turn() if side.turn else nullcontext():
            sleep(launch.cool_down_s)
            try:
                env = {**side.env, **variables}
                log = scratch.run(launch.described, words, side.root, env, side.timeout_s, stdout)
            except PerfgateError as error:
                raise RefusedError(side.role, str(error)) from error
        # Profilers take the path as a prefix or a folder as often as a name.
        if not (files := files_in(path if path.is_file() else folder)):
            fix = "Have it write a trace or a folder of them there"
            raise PerfgateError(f"{launch.described} wrote nothing at {TRACE}. {fix}")
        yield Output(files[0] if len(files) == 1 else folder, log)
    remove(folder)


def named_results_in(output: Output, launch: CommandLaunch) -> Results:
    text = "\n".join(map(_text_of, files_in(output.path)))
    try:
        return read_named_results(text, _text_of(output.log), launch.selectors, f"the output of {launch.described}")
    except PerfgateError as error:
        raise PerfgateError(f"{error}{_end_of(output)}") from error


def results_unless_a_trace(output: Output, launch: CommandLaunch) -> Results | None:
    """Raises an error that suggests a pattern, if the output is neither."""
    if not launch.selectors and any(map(format_of, files_in(output.path))):
        return None
    results = named_results_in(output, launch)
    if results or TRACE in launch.as_written:
        return results or None
    fix = f"To read a number that it prints, add a line such as `results: '{suggested_pattern(_end_of(output))}'`"
    raise PerfgateError(f"{launch.described} printed no trace or results that perfgate knows. {fix}{_end_of(output)}")


def _text_of(file: Path) -> str:
    with file.open("rb") as stream:
        encoding = json.detect_encoding(stream.read(4))
    return COLOUR.sub("", file.read_text(encoding, "replace"))


def _end_of(output: Output) -> str:
    text = _text_of(files_in(output.path)[-1]).strip() or _text_of(output.log).strip()
    return "\n".join([". Its last output:", *text[-LOG_TAIL_BYTES:].splitlines()[-12:]]) if text else ""
