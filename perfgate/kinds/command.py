"""`command:` names a program that writes a trace. The sides' programs run one at a time, in balanced random order."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.environments.environment import USAGE_VARIABLE
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.kinds.dependencies import scripts_among
from perfgate.kinds.kind import Installation, Kind
from perfgate.kinds.usage import Usage, check_usage
from perfgate.normalize.sample import Profiling, Role, Sample
from perfgate.options import RunOptions
from perfgate.run.recorded import read_sample
from perfgate.run.sampler import OneByOne, Samples, Subject
from perfgate.run.schedule import turn_orders
from perfgate.run.side import Launch, Side, SideError, blaming
from perfgate.system.janitor import remove
from perfgate.system.scratch import Scratch
from perfgate.workspace.inputs import Inputs

TRACE = "{trace}"


class CommandError(SideError):
    """A side's command starts, but fails."""


@dataclass(frozen=True)
class CommandLaunch(Launch):
    words: list[str]  # With the case's sizes filled in.
    as_written: str
    part: int | None


class Command(Kind):
    absence_errors = (CommandError,)

    def inputs(self, benchmark: Benchmark) -> Inputs:
        return Inputs(benchmark, arguments=benchmark.command)

    def scripts(self, benchmark: Benchmark, tree: Tree) -> list[str]:
        return scripts_among(benchmark.command, tree)

    def side(self, case: Case, installation: Installation) -> Side:
        words = list(map(installation.view.remapped, case.benchmark.command))
        for dim, size in case.dims.items():
            words = [word.replace(f"{{{dim}}}", str(size)) for word in words]
        return installation.side(case, CommandLaunch(words, " ".join(case.benchmark.command), case.benchmark.part), {})

    def sampler(self, options: RunOptions, scratch: Scratch) -> "CommandSampler":
        return CommandSampler(options, scratch)


class CommandSampler(OneByOne):
    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        super().__init__(options, scratch)
        self.orders: dict[Subject, list[list[Role]]] = {}

    def take(self, subject: Subject, profiling: Profiling) -> Samples:
        orders = self.orders[subject] = self.orders.get(subject) or turn_orders(list(subject.sides), 2, self.rng)
        samples, logs = {}, {role: self.scratch.new_path("usage") for role in subject.sides}
        for role in orders.pop():
            with blaming(role):
                samples[role] = self._run(subject, subject.sides[role], logs[role])
        if not subject.taken:
            check_usage(subject.sides, {r: Usage.of_log(logs[r], _named_by(side)) for r, side in subject.sides.items()})
        return samples

    def _run(self, subject: Subject, side: Side, usage_log: Path) -> Sample:
        launch, folder = side.launched_as(CommandLaunch), self.scratch.new_directory("trace")
        env = side.env if subject.taken else {**side.env, USAGE_VARIABLE: str(usage_log)}
        path, what = folder / "trace.json", f"the command `{launch.as_written}`"
        program, *words = (word.replace(TRACE, str(path)) for word in launch.words)
        words.insert(0, find_program(program, side.root, side.env))
        try:
            self.scratch.run(what, words, side.root, env, side.timeout_s, None if TRACE in what else path)
        except PerfgateError as error:
            raise CommandError(side.role, str(error)) from error
        trace = _written(folder, path, what)
        self.keep(trace, subject, side.role)
        sample = read_sample(trace, launch.part, name=f"the trace of {what}")
        remove(folder)
        return sample.slowed(side.slowdown)


def _named_by(side: Side) -> list[str]:
    """Lists a command's program, and the files that its arguments may name."""
    program, *words = side.launched_as(CommandLaunch).words
    return [find_program(program, side.root, side.env), *(str(side.root / word.rpartition("=")[2]) for word in words)]


def find_program(word: str, root: Path, env: Mapping[str, str]) -> str:
    """Finds a program from a side's own folder and PATH. Windows would use this process's, which are the head's."""
    suffixes = ["", *filter(None, env.get("PATHEXT", "").split(";"))]
    folders = env.get("PATH", "").split(os.pathsep) if Path(word).name == word else [""]
    if sys.platform == "win32":
        folders, suffixes = ["", *folders], suffixes if Path(word).suffix else suffixes[1:]
    for candidate in (root / folder / (word + suffix) for folder in folders for suffix in suffixes):
        if candidate.is_file() and os.access(candidate, os.X_OK):
            return str(candidate)
    raise PerfgateError(f"cannot start '{word}': there is no such program. Check its path, and that it is executable")


def _written(folder: Path, path: Path, what: str) -> Path:
    """Finds the trace. Profilers take the path as a prefix or a folder as often as a name."""
    files = [path] if path.is_file() else [each for each in folder.rglob("*") if each.is_file()]
    if len(files) != 1:
        raise PerfgateError(f"{what} wrote {len(files)} files at {TRACE}. Have it write exactly one trace there")
    return files[0]


KIND = Command()
