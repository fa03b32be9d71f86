"""Samples Python benchmarks, one run at a time or under load."""

from collections.abc import Mapping
from functools import cached_property

from perfgate.kinds.python.driver import PythonDriver
from perfgate.normalize.sample import Profiling
from perfgate.options import RunOptions
from perfgate.run.load.launch import LoadLaunch
from perfgate.run.sampler import Outcomes, Sampler, Subject
from perfgate.run.workers import WorkerSampler
from perfgate.system.scratch import Scratch


class PythonSampler(WorkerSampler):
    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        super().__init__(PythonDriver(options, scratch))

    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        loaded = {each: need for each, need in wanted.items() if isinstance(each.head.launch, LoadLaunch)}
        return self._under_load.sample(loaded) if loaded else super().sample(wanted)

    @cached_property
    def _under_load(self) -> Sampler:
        from perfgate.kinds.under_load import ClientDriver
        from perfgate.run.load.sampler import LoadSampler

        return LoadSampler(ClientDriver(self.options, self.scratch))
