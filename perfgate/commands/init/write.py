"""Writes a project's first files from its models' real inputs, and from the benchmarks that it has."""

import json
import re
import shlex
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from packaging.version import Version

from perfgate.commands.init.find import Found, google_benchmarks_in, packaging_of, suites_in
from perfgate.config.places import CONFIG_PATHS
from perfgate.config.schema import schema_text
from perfgate.environments.declared import name_of
from perfgate.environments.formats import declared_in
from perfgate.environments.pin_files import USUAL_PLACES
from perfgate.errors import PerfgateError, first_line
from perfgate.git.base import default_ref
from perfgate.git.repository import Repository
from perfgate.git.trees import WorkingTree
from perfgate.kinds import runnable_kind
from perfgate.kinds.model.trying import Tried, try_model
from perfgate.normalize.findings import described
from perfgate.runtimes import RUNTIMES, is_model, runtime_for
from perfgate.system.job_python import job_python
from perfgate.system.scratch import Scratch
from perfgate.text import one_line

SCHEMA_PATH = "configs/perfgate.schema.json"
WORKFLOW_PATH = ".github/workflows/perfgate.yml"
STUB_PATH = "benchmarks/speed.py"
TOOLS = {"pytest": "pytest", "asv": "asv-runner", "python": "numpy"}  # What each kind may need beside the project.
OLDEST_PYTHON = "3.11"
UNKNOWN_ACTION = "OWNER/perfgate@COMMIT"


def write_starting_files(named: Sequence[Path], action: str | None, force: bool) -> Iterator[str]:
    """`named` holds models and functions. Without any, it takes every model and suite in the repository."""
    repository = Repository.around(Path.cwd())
    root, branch = repository.root, default_ref(repository)
    if not force and (existing := next((path for path in CONFIG_PATHS if (root / path).exists()), None)):
        raise PerfgateError(f"{existing} exists already. Edit it, or pass --force to start again")
    with Scratch() as scratch:
        tree, given = WorkingTree(repository, scratch), [_inside(root, each) for each in named]
        known, packaging = tree.listed(), packaging_of(tree)
        functions = [each for each in given if runnable_kind(each) == "python"]
        suites = (
            [_function(name, each, tree) for name, each in _named(functions).items()] if given else [*suites_in(tree)]
        )
        programs = [] if given else google_benchmarks_in(tree)
        paths = [each for each in given if each not in functions] if given else _models_among(known)
        if not (given or paths or suites):
            paths = _models_among(repository.paths("ls-files", "--others", "-z"))  # Those that git ignores.
        found = yield from _try_models(tree, paths)
        if found and not suites and all(each.failure for each in found):
            raise PerfgateError(
                "no model runs, so nothing was written. Write the config by hand, with `dims` or `inputs`"
            )
        pinning = [path for path in known if USUAL_PLACES.fullmatch(path) and _pins_a_runtime(path, tree)]
    yield from (f"found {each.key}: {each.value}" for each in suites)
    yield from (f"found Google Benchmark: {path}" for path in programs)
    if needs_a_stub := not (found or suites or programs):
        suites = [Found("speed", "python", f"{STUB_PATH}:setup")]
    taken = {each.name.casefold() for each in found}
    suites = [
        replace(each, name=f"{each.name}-{each.key}") if each.name.casefold() in taken else each for each in suites
    ]
    action, keys = action or _own_source() or UNKNOWN_ACTION, {each.key for each in suites}
    tools = [package for key, package in TOOLS.items() if key in keys]
    facts: dict[str, object] = {
        "benchmarks": found,
        "suites": suites,
        "programs": programs,
        "packaging": packaging,
        "install": shlex.join([*packaging.install, *tools]) if suites else "",
        "stub": STUB_PATH,
        "branch": branch,
        "schema_name": Path(SCHEMA_PATH).name,
        # A lock file has the exact version, and a requirements file usually does.
        "requirements": min(pinning, key=lambda p: (not p.endswith(".lock"), p != "requirements.txt", p), default=None),
        "action": action,
        "submodules": ".gitmodules" in known,
        "python": max(job_python().version.rpartition(".")[0], OLDEST_PYTHON, key=Version),
        "extras": ",".join(sorted({runtime.extra for runtime in map(runtime_for, paths) if runtime})),
    }
    yield from _write(root, facts, force, needs_a_stub)
    for path in (each.path for each in found if each.is_ignored):
        yield f"git ignores {path}, so the base will not have it. Fill in its `build:` and `sources:`, or commit it."
    if needs_a_stub:
        yield f"No model or suite was found. Write your benchmark in {STUB_PATH}."
    if programs:
        yield f"In {CONFIG_PATHS[0]}, give the commands that build and run your Google Benchmark program."
    yield f"Next: perfgate check --baseline {branch}"


def _try_models(tree: WorkingTree, paths: list[str]) -> Generator[str, None, list[Tried]]:
    found = []
    for name, path in _named(paths).items():
        tried = try_model(tree, name, path)
        found.append(tried)
        yield f"{path} does not run: {tried.failure}" if tried.failure else f"{path} runs"
        yield from (f"Its {case.name} case does not run: {case.failure}" for case in tried.cases if case.failure)
    return found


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


def _function(name: str, function: str, tree: WorkingTree) -> Found:
    tree.file(function.rpartition(":")[0])
    return Found(name, "python", function)


def _pins_a_runtime(path: str, tree: WorkingTree) -> bool:
    with suppress(PerfgateError):
        pinned = {name_of(each) for each in declared_in(path, tree.read).everything if each.specifier or each.url}
        return any(pinned.intersection(runtime.packages) for runtime in RUNTIMES.values())
    return False


def _models_among(paths: list[str]) -> list[str]:
    # Most .xml files are no models, and OpenVINO's have their weights beside them.
    paths = [path for path in paths if not path.lower().endswith(".xml") or f"{path[:-4]}.bin" in paths]
    return [path for path in paths if is_model(path) and not {"site-packages", "node_modules"} & set(path.split("/"))]


def _inside(root: Path, model: Path) -> str:
    path = model.absolute().parent.resolve() / model.name
    if not path.is_relative_to(root):
        raise PerfgateError(f"{model} lies outside the repository. Move it in, so that each commit has its own")
    return path.relative_to(root).as_posix()


def _named(paths: list[str]) -> dict[str, str]:
    stems = [Path(path).stem.casefold() for path in paths]
    return {
        (Path(path).stem if stems.count(stem) == 1 else re.sub(r"[/.:]", "-", path))[-60:]: path
        for path, stem in zip(paths, stems, strict=True)
    }


def _own_source() -> str | None:
    """The GitHub repository and commit that this very perfgate came from."""
    with suppress(metadata.PackageNotFoundError, PerfgateError):
        origin = json.loads(metadata.distribution("perfgate").read_text("direct_url.json") or "{}")
        url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
        if "dir_info" in origin:
            clone = Repository(Path(url2pathname(urlsplit(url).path)))
            url, commit = clone.text("remote", "get-url", "origin"), clone.commit("HEAD")
        if commit and (match := re.search(r"github\.com[/:]([\w.-]+/[\w.-]+?)(\.git)?/?$", url)):
            return f"{match[1]}@{commit}"
    return None


def _render(template: str, facts: dict[str, object]) -> str:
    environment = Environment(
        loader=PackageLoader("perfgate.commands", "init"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"scalar": _scalar, "comment": one_line, "first_line": first_line, "described": described}
    return environment.get_template(f"{template}.jinja").render(facts)


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"\w[\w./@-]*", text) and yaml.safe_load(text) == text
    return text if is_plain else yaml.safe_dump(text, default_style='"', allow_unicode=True, width=10_000).strip()
