"""Makes the sides of a run from versions. `check`, `history`, `bisect`, `calibrate` and `--explain` all do so here."""

from dataclasses import replace
from functools import cache

from perfgate.config.case import Case
from perfgate.environments.choose import Wanted
from perfgate.environments.environment import Packages
from perfgate.kinds.sides import SideMaker, requirements_in
from perfgate.lineup.version import Version
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.run.side import Side


class Sides:
    """Makes the working tree's sides, and those of any other version."""

    def __init__(self, project: Project, base: Version | None = None) -> None:
        """`base` is the one version that the working tree is compared with, if there is just one."""
        self._project = project
        self._base = base
        self.maker = SideMaker(project.options, project.tree, base.tree if base else None, project.config.shared_caches)
        self._wanted_by_the_head = cache(self._read_requirements)

    def of_the_head(self, case: Case) -> Side:
        project = self._project
        project.recipe_of(case.benchmark_name)  # Before a build can change the tree.
        if case.benchmark.requirements:
            project.tree.file(case.benchmark.requirements)
        wanted = self._wanted_by_the_head(case.benchmark_name)
        return self.maker.make(Role.HEAD, project.tree, _with_cores(case, case), project.config, wanted)

    def of(self, version: Version, role: Role, case: Case, packages: Packages | None = None, **changed: object) -> Side:
        """Makes a version's side of one of the head's cases. `packages` and the `changed` settings replace its own."""
        own = _with_cores(version.own_case(case), case)
        if changed:
            own = replace(own, benchmark=own.benchmark.model_copy(update=changed))
        heads = self._wanted_by_the_head(case.benchmark_name)
        requirements = version.requirements(case.benchmark_name) or heads.own
        # Among many versions, no one other side says which packages to hide.
        wanted = Wanted(requirements, [heads.own, *heads.others], hides=self._base is not None, packages=packages)
        return self.maker.make(role, version.tree, own, version.config or self._project.config, wanted)

    def of_a_borrower(self, version: Version, role: Role, case: Case, lenders: Case) -> Side:
        """Makes the side of a version that has the other side's benchmark, and so finds it as that side does."""
        key, subject = lenders.benchmark.subject
        changed = {key: subject} if version.own_case(case).benchmark.kind == key else {}
        return self.of(version, role, case, None, **changed)

    def _read_requirements(self, name: str) -> Wanted:
        if own := requirements_in(self._project.tree, self._project.config.benchmarks[name]):
            own.refuse_unknown_extras()
        base = self._base and self._base.holding(name)
        has_it = base and (base.config is None or base.name_of(name))
        return Wanted(own, [base.requirements(name) if base and has_it else None])


def _with_cores(own: Case, case: Case) -> Case:
    if not case.has_all_cores or "threads" in own.benchmark.model_fields_set:
        return own
    return replace(own, benchmark=own.benchmark.model_copy(update={"threads": 0}))
