"""Samples programs that write a trace: one process at a time, in balanced random order."""

from collections.abc import Mapping
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.normalize.sample import Role, Sample
from perfgate.options import RunOptions
from perfgate.run.recorded import read_sample
from perfgate.run.sampler import Sampler
from perfgate.run.schedule import turn_orders
from perfgate.run.side import Side, blaming
from perfgate.system.janitor import remove
from perfgate.system.scratch import Scratch

TRACE = "{trace}"


class CommandSampler(Sampler):
    def __init__(self, sides: Mapping[Role, Side], options: RunOptions, scratch: Scratch) -> None:
        super().__init__(sides, options, scratch)
        self.orders: list[list[Role]] = []

    def take(self, profile: bool) -> dict[Role, Sample]:
        self.orders = self.orders or turn_orders(list(self.sides), 2, self.rng)
        samples = {}
        for role in self.orders.pop():
            with blaming(role):
                samples[role] = self._run(self.sides[role])
        return samples

    def _run(self, side: Side) -> Sample:
        benchmark, folder = side.case.benchmark, self.scratch.new_directory("trace")
        path = folder / "trace.json"
        values = {TRACE: str(path)} | {f"{{{dim}}}": str(size) for dim, size in side.case.dims.items()}
        words = list(benchmark.command)
        for placeholder, value in values.items():
            words = [word.replace(placeholder, value) for word in words]
        if (side.root / words[0]).is_file() and "/" in words[0]:
            words[0] = str(side.root / words[0])
        to_stdout = not any(TRACE in word for word in benchmark.command)
        what = f"the command `{' '.join(benchmark.command)}`"
        self.scratch.run(what, words, side.root, side.env, benchmark.timeout_s, path if to_stdout else None)
        trace = _written(folder, path, what)
        self.keep(trace, side.role)
        sample = read_sample(trace, benchmark.part, name=f"the trace of {what}")
        remove(folder)
        return sample.stretched(side.stretch)


def _written(folder: Path, path: Path, what: str) -> Path:
    """Profilers take the path as a prefix or a folder as often as a name."""
    files = [path] if path.is_file() else [each for each in folder.rglob("*") if each.is_file()]
    if len(files) != 1:
        raise PerfgateError(f"{what} wrote {len(files)} files at {TRACE}. Have it write exactly one trace there")
    return files[0]
