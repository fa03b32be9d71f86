"""Only `kinds/` and `config/` may ask which kind a benchmark is, and a run imports only the kinds that it has."""

import ast
import subprocess
import sys

import pytest

from perfgate.config.kinds import KINDS
from tests.onnx_models import stack
from tests.repos import MODEL_CONFIG, PROJECT

# `init` is given model files, and tries them before there is a config.
MAKES_MODEL_BENCHMARKS = "commands/init/survey.py"


def checks_of_the_kind(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=owner, attr=key) if key in KINDS and "benchmark" in ast.unparse(owner).lower():
                yield node
            case ast.Compare() if any(getattr(each, "attr", "") == "kind" for each in ast.walk(node)):
                if any(isinstance(each, ast.Constant) and each.value in KINDS for each in ast.walk(node)):
                    yield node
            case ast.ImportFrom(module=str(name)) if name.startswith(tuple(f"perfgate.kinds.{key}" for key in KINDS)):
                yield node


@pytest.mark.parametrize(
    "line",
    [
        "case.benchmark.traces",
        "side.kind == 'python'",
        "b.kind in ('model', 'x')",
        "from perfgate.kinds.model import M",
    ],
)
def test_each_way_of_asking_is_recognised(line):
    assert list(checks_of_the_kind(line))


def test_nothing_else_asks():
    files = {path.relative_to(PROJECT / "perfgate").as_posix(): path for path in PROJECT.glob("perfgate/**/*.py")}
    found = [
        f"{name}:{node.lineno}"
        for name, path in files.items()
        if not name.startswith(("kinds/", "config/", MAKES_MODEL_BENCHMARKS))
        for node in checks_of_the_kind(path.read_bytes())
    ]
    assert len(files) > 100 and found == []


def test_a_check_that_measures_nothing_imports_only_what_it_uses(repo):
    repo.config(MODEL_CONFIG).write("net.onnx", stack()).branch()
    check = "from perfgate.cli.main import run_command; assert not run_command(['check', '--baseline', 'main'])"
    command = [sys.executable, "-c", f"{check}; import sys; print(*sys.modules)"]
    modules = subprocess.run(command, cwd=repo.root, capture_output=True, text=True, check=True).stdout.split()
    unused = (
        "kinds.python",
        "kinds.command",
        "run.workers",
        "traces.etw",
        "reports.html",
        "reports.junit",
        "histories",
    )
    assert "perfgate.kinds.model" in modules and not {f"perfgate.{name}" for name in unused} & set(modules)
