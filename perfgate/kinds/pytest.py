"""`pytest:` gives the arguments of a pytest run. Each test that uses the `benchmark` fixture or mark is a case."""

from perfgate.config.case import Case
from perfgate.kinds.installation import Installation
from perfgate.kinds.suite import SuiteKind


class Pytest(SuiteKind):
    worker = "pytest_suite:PytestSuite"
    measured_by = "pytest"

    def words(self, case: Case, installation: Installation) -> list[str]:
        return list(map(installation.view.remapped, case.benchmark.pytest))


KIND = Pytest()
