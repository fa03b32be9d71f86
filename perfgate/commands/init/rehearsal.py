"""Runs a workflow's install step on a copy of the repository, and looks for the benchmarks there, as CI will."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from perfgate.commands.init.packaging import Packaging
from perfgate.config.case import Case
from perfgate.config.places import CONFIG_PATHS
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
ADDED_PATHS = "path.txt"
MISSING_MODULE = re.compile(r"(?:No module named|could not import) '(\w+)")
GIT = "git -c user.name=perfgate -c user.email= -c commit.gpgSign=false"
COMMIT = f"git init && git add --all --force && {GIT} commit --no-verify --allow-empty --message=copy"


def rehearse(tree: WorkingTree, packaging: Packaging, config: Callable[[], str]) -> tuple[list[str], list[str]]:
    """Adds the packages that turn out to be missing, for as long as that helps.

    Returns how each benchmark went, and the missing modules whose package is not known.
    """
    home = tree.scratch.new_directory("job")
    root = home / tree.root.name
    _copy(tree, root)
    venv = [job_python().path, "-m", "venv", str(home / "python")]
    tree.scratch.run("making an environment", venv, home, child_environment(), TIMEOUT_S)
    while True:
        commands = packaging.commands
        (home / ADDED_PATHS).write_text("")
        script = ["bash", "-ec", "\n".join(commands)]
        tree.scratch.run("the workflow's install step", script, root, _variables(home), TIMEOUT_S)
        variables = _variables(home)
        # Installing may have compiled the repository's own code, in place or into its package.
        in_place = [file for file in root.rglob("*.so") if ".venv" not in file.relative_to(root).parts]
        python = probed(variables["PERFGATE_PYTHON"])
        packaging.is_compiled = bool(in_place or (python and own_packages(tree, tree, python).compiled))
        (root / CONFIG_PATHS[0]).parent.mkdir(exist_ok=True)
        (root / CONFIG_PATHS[0]).write_text(config(), "utf-8")
        with patch.dict(os.environ, variables, clear=True), open_project(RunOptions(cwd=root)) as project:
            cases = project.config.cases
            to_try = [case for case in cases if kind_of(case.benchmark).needs_a_probe or case.benchmark.build]
            outcomes = [_outcome(project, case) for case in to_try]
        unknown = packaging.add_modules(set(MISSING_MODULE.findall("\n".join(outcomes))))
        if packaging.commands == commands:
            return outcomes, unknown


def _copy(tree: WorkingTree, root: Path) -> None:
    """Makes a checkout with no history and no ignored files."""
    root.mkdir()
    for path in (path for path in tree.listed() if (tree.root / path).is_file()):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(tree.root / path, root / path, follow_symlinks=False)
    tree.scratch.run("copying the repository", COMMIT, root, child_environment(), TIMEOUT_S)


def _variables(home: Path) -> dict[str, str]:
    of_this_shell = (*ACTIVE_ENVIRONMENT, "PYTHONPATH", "UV_PROJECT_ENVIRONMENT")
    kept = {name: value for name, value in child_environment().items() if name not in of_this_shell}
    added = (home / ADDED_PATHS).read_text().splitlines()
    path = os.pathsep.join([*added, str(home / "python/bin"), *os.get_exec_path()])
    python = shutil.which("python", path=path) or ""
    return kept | {"PATH": path, "GITHUB_PATH": str(home / ADDED_PATHS), "PERFGATE_PYTHON": python}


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
