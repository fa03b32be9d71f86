"""Runs a workflow's install step on a copy of the repository, and looks for the benchmarks there, as CI will."""

import os
import shutil
from collections.abc import Iterator
from unittest.mock import patch

from perfgate.config.case import Case
from perfgate.environments.own_packages import own_packages
from perfgate.errors import PerfgateError
from perfgate.git.trees import WorkingTree
from perfgate.kinds import kind_of
from perfgate.lineup.listings import cases_in, with_measures
from perfgate.lineup.probes import Probes
from perfgate.lineup.sides import Sides
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.project import Project, open_project
from perfgate.run.side import reason_of
from perfgate.system.job_python import ACTIVE_ENVIRONMENT, job_python, probed
from perfgate.system.scratch import child_environment
from perfgate.units import plural

TIMEOUT_S = 3600
GIT = "git -c user.name=perfgate -c user.email= -c commit.gpgSign=false"
COMMIT = f"git init && git add --all --force && {GIT} commit --no-verify --allow-empty --message=copy"


class Rehearsal:
    """A bare Python, and a checkout with no history and no ignored files."""

    def __init__(self, tree: WorkingTree) -> None:
        self._tree = tree
        self._scratch = tree.scratch
        home = self._scratch.new_directory("job")
        self._root = home / tree.root.name
        self._added_paths = home / "path.txt"
        self._scripts = home / "python/bin"
        for path in (path for path in tree.listed() if (tree.root / path).is_file()):
            (self._root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(tree.root / path, self._root / path, follow_symlinks=False)
        self._root.mkdir(exist_ok=True)
        self._scratch.run("copying the repository", COMMIT, self._root, child_environment(), TIMEOUT_S)
        venv = [job_python().path, "-m", "venv", str(home / "python")]
        self._scratch.run("making an environment", venv, home, child_environment(), TIMEOUT_S)

    def install(self, commands: list[str]) -> None:
        self._added_paths.write_text("")
        script = ["bash", "-ec", "\n".join(commands)]
        self._scratch.run("the workflow's install step", script, self._root, self._variables(), TIMEOUT_S)

    def _variables(self) -> dict[str, str]:
        of_this_shell = (*ACTIVE_ENVIRONMENT, "PYTHONPATH", "UV_PROJECT_ENVIRONMENT")
        kept = {name: value for name, value in child_environment().items() if name not in of_this_shell}
        path = os.pathsep.join([*self._added_paths.read_text().splitlines(), str(self._scripts), *os.get_exec_path()])
        python = shutil.which("python", path=path) or ""
        return kept | {"PATH": path, "GITHUB_PATH": str(self._added_paths), "PERFGATE_PYTHON": python}

    def has_compiled(self) -> bool:
        """Whether installing has compiled any of the repository's own code, in place or into its package."""
        in_place = [file for file in self._root.rglob("*.so") if ".venv" not in file.relative_to(self._root).parts]
        python = probed(self._variables()["PERFGATE_PYTHON"])
        return bool(in_place or (python and own_packages(self._tree, self._tree, python).compiled))

    def try_config(self, path: str, text: str) -> Iterator[str]:
        """Makes the side of each benchmark that runs the project's code, and says how that went."""
        (self._root / path).parent.mkdir(exist_ok=True)
        (self._root / path).write_text(text, "utf-8")
        with patch.dict(os.environ, self._variables(), clear=True), open_project(RunOptions(cwd=self._root)) as project:
            for case in project.config.cases:
                if kind_of(case.benchmark).needs_a_probe or case.benchmark.build:
                    yield _outcome(project, case)


def _outcome(project: Project, case: Case) -> str:
    count = 1
    try:
        sides = {Role.HEAD: Sides(project).of_the_head(case)}
        if kind_of(case.benchmark).needs_a_probe:
            with Probes(sides, case.name, project.options, project.scratch) as probes:
                if listing := probes.listings[Role.HEAD]:
                    count = len(cases_in(case, with_measures(listing, case)))
    except PerfgateError as error:
        return f"{case.name} would fail in CI: {reason_of(error)}"
    return f"{case.name} is ready there, with {plural(count, 'case')}"
