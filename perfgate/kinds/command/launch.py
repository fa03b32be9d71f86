"""Runs one side's command once, and finds what it wrote."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from time import sleep

from perfgate.errors import PerfgateError
from perfgate.normalize.trace_sets import files_in
from perfgate.run.side import Launch, RefusedError, Side, blaming
from perfgate.system.janitor import remove
from perfgate.system.scratch import Scratch
from perfgate.traces.named_results import NamedResult, read_named_results

TRACE = "{trace}"
LONGEST_FILTER = 20_000

Results = Mapping[str, NamedResult]


@dataclass(frozen=True)
class CommandLaunch(Launch):
    words: list[str]  # With the case's sizes filled in.
    as_written: str
    part: int | None
    deploy: str | None
    cool_down_s: float
    models: Sequence[Path]  # Those that can complete its trace.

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


def is_google_benchmark(words: Sequence[str]) -> bool:
    """Whether the command takes Google Benchmark's options, so that more can be added to run one case briefly."""
    return "--benchmark_format=json" in words or f"--benchmark_out={TRACE}" in words


@contextmanager
def output_of(side: Side, options: Sequence[str], variables: Mapping[str, str], scratch: Scratch) -> Iterator[Path]:
    """Runs the command with more options and variables, and yields its stdout, its trace or a folder of them."""
    launch = side.launched_as(CommandLaunch)
    folder = scratch.new_directory("trace")
    path = folder / "trace.json"
    words = [word.replace(TRACE, str(path)) for word in (*launch.words, *options)]
    stdout = None if TRACE in launch.as_written else path
    with blaming(side.role):
        with side.turn() if side.turn else nullcontext():
            sleep(launch.cool_down_s)
            try:
                scratch.run(launch.described, words, side.root, {**side.env, **variables}, side.timeout_s, stdout)
            except PerfgateError as error:
                raise RefusedError(side.role, str(error)) from error
        # Profilers take the path as a prefix or a folder as often as a name.
        if not (files := files_in(path if path.is_file() else folder)):
            fix = "Have it write a trace or a folder of them there"
            raise PerfgateError(f"{launch.described} wrote nothing at {TRACE}. {fix}")
        yield files[0] if len(files) == 1 else folder
    remove(folder)


def named_results_in(output: Path, launch: CommandLaunch) -> Results | None:
    """Reads the named results among a command's output. Returns None if it has none, as when it is a trace."""
    what = f"the output of {launch.described}"
    found = [results for file in files_in(output) if (results := read_named_results(file, what)) is not None]
    merged = {name: result for results in found for name, result in results.items()}
    if len(merged) < sum(map(len, found)):
        raise PerfgateError(f"{what} has results of the same name in two files. Give each its own")
    return merged if found else None
