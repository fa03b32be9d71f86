"""`program:` gives a command line. One run is its whole process, whose output is not read."""

from dataclasses import replace

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.kinds.installation import Installation
from perfgate.kinds.suite import SuiteKind
from perfgate.run.side import Side, WorkerLaunch
from perfgate.workspace.inputs import Inputs


class Program(SuiteKind):
    worker = "program:Program"
    measured_by = "a whole process"
    runs_against_any_base = False
    shows_what_it_runs = False
    probes_in_turn = True  # Only the clock tells how many cores it uses, so they must not compete for them.

    def inputs(self, benchmark: Benchmark) -> Inputs:
        return Inputs(benchmark, arguments=benchmark.program)

    def words(self, case: Case, installation: Installation) -> list[str]:
        return installation.command_line(case)

    def side(self, case: Case, installation: Installation) -> Side:
        side = super().side(case, installation)
        return replace(side, turn=installation.turn(side.launched_as(WorkerLaunch).spec["words"][0]))


KIND = Program()
