"""Writes a project's first files from its models' real inputs, and from the benchmarks that it has."""

import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from packaging.version import Version

from perfgate.commands.init.packaging import Packaging, declared
from perfgate.commands.init.rehearsal import rehearse
from perfgate.commands.init.survey import STUB_PATH, Survey, survey_of
from perfgate.config.places import CONFIG_PATHS
from perfgate.config.schema import schema_text
from perfgate.environments.declared import name_of
from perfgate.environments.installed import installed_in
from perfgate.environments.pins import USUAL_PLACES
from perfgate.errors import PerfgateError, first_line
from perfgate.git.base import default_ref
from perfgate.git.repository import Repository
from perfgate.git.trees import WorkingTree
from perfgate.normalize.findings import described
from perfgate.runtimes import RUNTIMES, runtime_for
from perfgate.system.job_python import job_python
from perfgate.system.scratch import Scratch
from perfgate.text import one_line

SCHEMA_PATH = "configs/perfgate.schema.json"
WORKFLOW_PATH = ".github/workflows/perfgate.yml"
OLDEST_PYTHON = "3.11"
UNKNOWN_ACTION = "OWNER/perfgate@COMMIT"


def write_starting_files(named: Sequence[Path], action: str | None, force: bool, verifies: bool) -> Iterator[str]:
    """`named` holds models and functions. Without any, it takes every model and suite in the repository."""
    repository = Repository.around(Path.cwd())
    root = repository.root
    if not force and (existing := next((path for path in CONFIG_PATHS if (root / path).exists()), None)):
        raise PerfgateError(f"{existing} exists already. Edit it, or pass --force to start again")
    with Scratch() as scratch:
        tree = WorkingTree(repository, scratch)
        survey = yield from survey_of(tree, [_inside(root, each) for each in named])
        packaging = Packaging(tree, survey.to_run)
        facts = _facts(tree, survey, packaging, action)
        if verifies and survey.to_run and not survey.needs_a_stub and sys.platform != "win32":
            yield from _verify(tree, packaging, facts)
        elif packaging.unknown:
            yield f"No package is known for {', '.join(packaging.unknown)}. Add any that CI needs to the install step."
    yield from _write(root, facts, force, survey.needs_a_stub)
    built = {each.value for each in survey.to_run}
    for path in (each.path for each in survey.models if each.is_ignored and each.path not in built):
        yield f"git ignores {path}, so the base will not have it. Fill in its `build:` and `sources:`, or commit it."
    if survey.needs_a_stub:
        yield f"No model or suite was found. Write your benchmark in {STUB_PATH}."
    if survey.programs:
        yield f"In {CONFIG_PATHS[0]}, give the commands that build and run your Google Benchmark program."
    yield f"Next: perfgate check --baseline {facts['branch']}"


def _facts(tree: WorkingTree, survey: Survey, packaging: Packaging, action: str | None) -> dict[str, object]:
    pinning = [path for path in tree.listed() if USUAL_PLACES.fullmatch(path) and _pins_a_runtime(path, tree)]
    paths = [*(each.path for each in survey.models), *(each.value for each in survey.to_run)]
    return {
        **vars(survey),
        "to_run": survey.to_run,
        "packaging": packaging,
        "stub": STUB_PATH,
        "branch": default_ref(tree.repository),
        "schema_name": Path(SCHEMA_PATH).name,
        # A lock file has the exact version, and a requirements file usually does.
        "requirements": min(pinning, key=lambda p: (not p.endswith(".lock"), p != "requirements.txt", p), default=None),
        "action": action or _own_source() or UNKNOWN_ACTION,
        "submodules": ".gitmodules" in tree.listed(),
        "python": max(job_python().version.rpartition(".")[0], OLDEST_PYTHON, key=Version),
        "extras": ",".join(sorted({runtime.extra for runtime in map(runtime_for, paths) if runtime})),
    }


def _verify(tree: WorkingTree, packaging: Packaging, facts: dict[str, object]) -> Iterator[str]:
    yield "Trying the workflow's install step in a new environment. To skip this, give --no-verify."
    try:
        outcomes, unknown = rehearse(tree, packaging, lambda: _render("perfgate.yaml", facts))
    except PerfgateError as error:
        yield f"The first job in CI would fail, as {error}"
        return
    yield from outcomes
    if unknown:
        yield f"Add the package that provides {', '.join(unknown)} to the install step in {WORKFLOW_PATH}."


def _write(root: Path, facts: dict[str, object], force: bool, needs_a_stub: bool) -> Iterator[str]:
    files = {CONFIG_PATHS[0]: _render("perfgate.yaml", facts), SCHEMA_PATH: schema_text()}
    if force or not (root / WORKFLOW_PATH).exists():
        files[WORKFLOW_PATH] = _render("workflow.yml", facts)
    else:
        yield f"{WORKFLOW_PATH} exists already, and was left alone."
    if needs_a_stub and not (root / STUB_PATH).exists():
        files[STUB_PATH] = _render("stub.py", facts)
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text.encode())
        yield f"wrote {path}"
    if facts["action"] == UNKNOWN_ACTION and WORKFLOW_PATH in files:
        yield f"In the workflow, replace {UNKNOWN_ACTION} with perfgate's repository on GitHub."


def _pins_a_runtime(path: str, tree: WorkingTree) -> bool:
    pinned = {name_of(each) for each in declared(path, tree).everything if each.specifier or each.url}
    return any(pinned.intersection(runtime.packages) for runtime in RUNTIMES.values())


def _inside(root: Path, model: Path) -> str:
    path = model.absolute().parent.resolve() / model.name
    if not path.is_relative_to(root):
        raise PerfgateError(f"{model} lies outside the repository. Move it in, so that each commit has its own")
    return path.relative_to(root).as_posix()


def _own_source() -> str | None:
    """The GitHub repository and commit that this very perfgate came from."""
    if not (own := installed_in(sys.path).get("perfgate")):
        return None
    url = own.origin.get("url", "")
    commit = own.origin.get("vcs_info", {}).get("commit_id")
    with suppress(PerfgateError):
        if own.local_origin and "dir_info" in own.origin:
            clone = Repository(own.local_origin)
            url, commit = clone.text("remote", "get-url", "origin"), clone.commit("HEAD")
        if commit and (match := re.search(r"github\.com[/:]([\w.-]+/[\w.-]+?)(\.git)?/?$", url)):
            return f"{match[1]}@{commit}"
    return None


def _render(template: str, facts: dict[str, object]) -> str:
    loader = PackageLoader("perfgate.commands", "init")
    environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"scalar": _scalar, "comment": one_line, "first_line": first_line, "described": described}
    environment.filters["quoted"] = shlex.quote
    return environment.get_template(f"{template}.jinja").render(facts)


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"\w[\w./@-]*", text) and yaml.safe_load(text) == text
    return text if is_plain else yaml.safe_dump(text, default_style='"', allow_unicode=True, width=10_000).strip()
