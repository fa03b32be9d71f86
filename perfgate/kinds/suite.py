"""What the kinds have in common that run a project's existing benchmarks in workers."""

from abc import abstractmethod

from perfgate.config.case import Case
from perfgate.kinds.installation import Installation
from perfgate.kinds.kind import Kind
from perfgate.kinds.python import python_side, python_spec
from perfgate.run.side import Side, WorkerLaunch
from perfgate.worker.contract import Spec


class SuiteKind(Kind):
    """A kind whose workload is in `perfgate.worker.suites`."""

    worker: str
    runs_against_any_base = True
    shows_what_it_runs = True
    runs_any_code = True

    @abstractmethod
    def words(self, case: Case, installation: Installation) -> list[str]:
        """Gives what the worker needs to find a side's own suite."""

    def side(self, case: Case, installation: Installation) -> Side:
        threads = case.benchmark.threads
        spec = Spec(runtime="python", worker=f"suites.{self.worker}", extra="", model="", threads=threads)
        spec |= Spec(python=python_spec(installation), words=self.words(case, installation))
        launch = WorkerLaunch(spec=spec, cores=threads, may_spawn=True, is_suite=True)
        return python_side(case, installation, launch)
