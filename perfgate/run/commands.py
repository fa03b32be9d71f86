"""Samples programs that write a trace: one process at a time, in balanced random order."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.normalize.sample import Profiling, Role, Sample
from perfgate.options import RunOptions
from perfgate.run.recorded import read_sample
from perfgate.run.sampler import OneByOne, Samples, Subject
from perfgate.run.schedule import turn_orders
from perfgate.run.side import CommandError, Side, blaming
from perfgate.system.janitor import remove
from perfgate.system.scratch import Scratch

TRACE = "{trace}"


class CommandSampler(OneByOne):
    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        super().__init__(options, scratch)
        self.orders: dict[Subject, list[list[Role]]] = {}

    def take(self, subject: Subject, profiling: Profiling) -> Samples:
        orders = self.orders[subject] = self.orders.get(subject) or turn_orders(list(subject.sides), 2, self.rng)
        samples = {}
        for role in orders.pop():
            with blaming(role):
                samples[role] = self._run(subject, subject.sides[role])
        return samples

    def _run(self, subject: Subject, side: Side) -> Sample:
        benchmark, folder = side.case.benchmark, self.scratch.new_directory("trace")
        path = folder / "trace.json"
        values = {TRACE: str(path)} | {f"{{{dim}}}": str(size) for dim, size in side.case.dims.items()}
        words = list(side.command)
        for placeholder, value in values.items():
            words = [word.replace(placeholder, value) for word in words]
        words[0] = find_program(words[0], side.root, side.env)
        to_stdout = not any(TRACE in word for word in benchmark.command)
        what = f"the command `{' '.join(benchmark.command)}`"
        try:
            self.scratch.run(what, words, side.root, side.env, benchmark.timeout_s, path if to_stdout else None)
        except PerfgateError as error:
            raise CommandError(side.role, str(error)) from error
        trace = _written(folder, path, what)
        self.keep(trace, subject, side.role)
        sample = read_sample(trace, benchmark.part, name=f"the trace of {what}")
        remove(folder)
        return sample.stretched(side.stretch)


def find_program(word: str, root: Path, env: Mapping[str, str]) -> str:
    """Windows would look in this process's folder and PATH, which are the head's, whatever the child is given."""
    suffixes = ["", *filter(None, env.get("PATHEXT", "").split(";"))]
    folders = env.get("PATH", "").split(os.pathsep) if Path(word).name == word else [""]
    if sys.platform == "win32":
        folders, suffixes = ["", *folders], suffixes if Path(word).suffix else suffixes[1:]
    for candidate in (root / folder / (word + suffix) for folder in folders for suffix in suffixes):
        if candidate.is_file() and os.access(candidate, os.X_OK):
            return str(candidate)
    raise PerfgateError(f"cannot start '{word}': there is no such program. Check its path, and that it is executable")


def _written(folder: Path, path: Path, what: str) -> Path:
    """Profilers take the path as a prefix or a folder as often as a name."""
    files = [path] if path.is_file() else [each for each in folder.rglob("*") if each.is_file()]
    if len(files) != 1:
        raise PerfgateError(f"{what} wrote {len(files)} files at {TRACE}. Have it write exactly one trace there")
    return files[0]
