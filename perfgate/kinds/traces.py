"""`traces:` names profiles that were recorded elsewhere. They are read, and never run."""

import os
from typing import NoReturn

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.kinds.installation import Installation, models_among
from perfgate.kinds.kind import Kind
from perfgate.normalize.sample import Sample
from perfgate.run.recorded import find_traces, read_samples


class Traces(Kind):
    can_run = False
    needs_a_probe = False

    def side(self, case: Case, installation: Installation) -> NoReturn:
        raise PerfgateError("at that commit the benchmark is a set of traces, which cannot be run")

    def recorded(self, case: Case, tree: Tree) -> list[Sample]:
        benchmark = case.benchmark
        files = [tree.file(os.path.relpath(path, tree.root)) for path in find_traces(benchmark.traces, tree.root)]
        models = models_among(benchmark.sources, tree)
        return read_samples(files, benchmark.part, benchmark.separate_jobs, models=models)


KIND = Traces()
