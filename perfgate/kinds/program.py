"""`program:` gives a command line. One run is its whole process, whose output is not read."""

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.kinds.command_line import find_program, words_for
from perfgate.kinds.kind import Installation
from perfgate.kinds.suite import SuiteKind
from perfgate.workspace.inputs import Inputs


class Program(SuiteKind):
    worker = "program"
    measured_by = "a whole process"
    runs_against_any_base = False

    def inputs(self, benchmark: Benchmark) -> Inputs:
        return Inputs(benchmark, arguments=benchmark.program)

    def words(self, case: Case, installation: Installation) -> list[str]:
        program, *arguments = words_for(case.benchmark.program, case, installation)
        variables = installation.environment.variables(installation.view.variables)
        return [find_program(program, installation.tree.root, variables), *arguments]


KIND = Program()
