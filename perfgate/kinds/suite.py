"""What the kinds have in common that run a project's existing benchmarks in workers."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path

from perfgate.config.case import Case
from perfgate.kinds.kind import Installation, Kind
from perfgate.kinds.python.driver import PythonDriver
from perfgate.kinds.python.launch import python_spec, worker_variables
from perfgate.kinds.usage import Usage, check_usage
from perfgate.options import RunOptions
from perfgate.run.pair import Pair
from perfgate.run.sampler import Sampler, Subject
from perfgate.run.side import RefusedError, Side, WorkerLaunch
from perfgate.run.suites import SuiteSampler
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import Spec

ACTIVITIES: Mapping[str, str] = {
    **dict.fromkeys(("start", "load"), "starting Python"),
    "collect": "collecting the benchmarks",
    "enter": "setting up the benchmark",
    **dict.fromkeys(("try_case", "pin", "set_loops", "run", "status", "uses"), "running the benchmark"),
    **dict.fromkeys(("release", "close"), "finishing the benchmark"),
}


class SuiteKind(Kind):
    """A kind whose worker is a module of `perfgate.worker.suites`."""

    worker: str
    runs_against_any_base = True
    needs_only_the_job = True
    absence_errors = (RefusedError,)

    @abstractmethod
    def words(self, case: Case, installation: Installation) -> list[str]:
        """Gives what the worker needs to find a side's own suite."""

    def side(self, case: Case, installation: Installation) -> Side:
        threads, tree = case.benchmark.threads, installation.tree
        spec = Spec(runtime="python", worker=f"suites.{self.worker}", extra="", model="", threads=threads)
        spec |= Spec(python=python_spec(installation), words=self.words(case, installation))
        return installation.side(
            case,
            WorkerLaunch(spec=spec, cores=threads, activities=ACTIVITIES, may_spawn=True),
            worker_variables(threads, installation.seed, tree),
            runtime_folders=tuple(each for each in installation.view.runtime_folders("torch") if each.exists()),
        )

    def sampler(self, options: RunOptions, scratch: Scratch) -> Sampler:
        return SuiteSampler(SuiteDriver(options, scratch))


class SuiteDriver(PythonDriver):
    def check_first_pair(self, pair: Pair, subject: Subject) -> None:
        """A program does its imports in a process of its own, which logs them."""
        used = {
            role: Usage.of_log(Path(reply["log"]), reply["read"]) if "log" in reply else Usage.of_worker(reply)
            for role, reply in pair.ask_all("uses").items()
        }
        check_usage(subject.sides, used)
