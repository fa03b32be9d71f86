"""Samples programs that write a trace: one process at a time, in balanced random order."""

from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.normalize.sample import Sample
from perfgate.run.recorded import read_sample
from perfgate.run.sampler import Bench, Sampler
from perfgate.run.schedule import turn_orders
from perfgate.run.side import Side, blaming
from perfgate.system.janitor import remove

TRACE = "{trace}"


class CommandSampler(Sampler):
    def __init__(self, sides: list[Side], bench: Bench) -> None:
        super().__init__(sides, bench)
        self.orders: list[list[int]] = []

    def take(self, profile: bool) -> list[Sample]:
        self.orders = self.orders or turn_orders(len(self.sides), 2, self.rng)
        samples = {}
        for i in self.orders.pop():
            with blaming(self.sides[i].label):
                samples[i] = self._run(self.sides[i])
        return [samples[i] for i in range(len(self.sides))]

    def _run(self, side: Side) -> Sample:
        benchmark, folder = side.case.benchmark, self.bench.scratch.new_directory("trace")
        path = folder / "trace.json"
        values = {TRACE: str(path)} | {f"{{{dim}}}": str(size) for dim, size in side.case.dims.items()}
        words = list(benchmark.command)
        for placeholder, value in values.items():
            words = [word.replace(placeholder, value) for word in words]
        if (side.root / words[0]).is_file() and "/" in words[0]:
            words[0] = str(side.root / words[0])
        to_stdout = not any(TRACE in word for word in benchmark.command)
        what = f"the command `{' '.join(benchmark.command)}`"
        self.bench.scratch.run(what, words, side.root, side.env, benchmark.timeout_s, path if to_stdout else None)
        trace = _written(folder, path, what)
        self.keep(trace, side)
        try:
            sample = read_sample(trace, benchmark.part)
        except PerfgateError as error:
            raise PerfgateError(str(error).replace(str(trace), f"the trace of {what}")) from error
        remove(folder)
        return sample.stretched(side.stretch)


def _written(folder: Path, path: Path, what: str) -> Path:
    """Profilers take the path as a prefix or a folder as often as a name."""
    files = [path] if path.is_file() else [each for each in folder.rglob("*") if each.is_file()]
    if len(files) != 1:
        raise PerfgateError(f"{what} wrote {len(files)} files at {TRACE}. Have it write exactly one trace there")
    return files[0]
