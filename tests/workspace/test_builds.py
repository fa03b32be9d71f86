"""Models that are exported, and sides that need environments of their own."""

import subprocess
import sys
import sysconfig

import pytest
from uv import find_uv_bin

from tests.onnx_models import stack, with_int64_matmul
from tests.ort_profiles import profile_text
from tests.repos import MODEL_CONFIG

EXPORT = """
    import pathlib, zoo.size
    pathlib.Path("out.json").write_text(pathlib.Path("template").read_text().replace("777", str(zoo.size.US)))
"""
# What setuptools installs for a layout that a path entry cannot express.
HOOK = """
import importlib.util, sys
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {init!r}) if name == "zoo" else None
sys.meta_path.append(Finder)
"""


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True)


def new_environment(path, *packages):
    uv("venv", "--python", sys.executable, path)
    if packages:
        uv("pip", "install", "--python", path, *packages)
    return path


@pytest.mark.parametrize("style", ["path entry", "import hook"])
def test_the_base_imports_its_own_code_though_the_head_is_installed_as_editable(repo, style):
    venv = new_environment(repo.root / ".venv")
    site = venv / sysconfig.get_path("purelib", "venv", {"base": "."})
    if style == "path entry":
        (site / "zoo.pth").write_text(str(repo.root / "src"))
    else:
        (site / "zoo_hook.py").write_text(HOOK.format(init=str(repo.root / "src/zoo/__init__.py")))
        (site / "zoo.pth").write_text("import zoo_hook")
    python = (venv / sysconfig.get_path("scripts", "venv", {"base": "."}) / "python").as_posix()
    show = "import pathlib; print(pathlib.Path('out.json').read_text())"
    repo.config(f'benchmarks:\n  net:\n    build: {python} scripts/export.py\n    command: [python, -Sc, "{show}"]')
    repo.write("scripts/export.py", EXPORT).write("template", profile_text([[("Conv", 777)]]))
    repo.write("src/zoo/__init__.py", "").write("src/zoo/size.py", "US = 100").write(".gitignore", "out.json").branch()
    (case,) = repo.write("src/zoo/size.py", "US = 2000").gate().cases
    assert (case.verdict, case.ops[0].base_us, case.ops[0].head_us) == ("fail", 100, 2000)


def test_a_model_that_builds_to_the_same_bytes_is_identical(repo):
    copy = "python -c \"import shutil; shutil.copy('source', 'net.onnx')\""
    repo.config(f"{MODEL_CONFIG}    build: {copy}\n    sources: [source]").write(".gitignore", "net.onnx")
    assert repo.write("source", stack(2)).branch().gate().cases[0].mode == "identical"
    assert repo.write("source", stack(8)).gate().verdict == "fail"


def test_children_never_see_the_token(repo):
    leak = "python -c \"import os, sys; sys.exit(str(sorted(os.environ.items())).count('secret-token') + 40)\""
    repo.config(f"benchmarks:\n  built:\n    model: m.onnx\n    build: {leak}\n  run:\n    command: {leak}").branch()
    run = repo.check(env={"GITHUB_TOKEN": "secret-token", "COPY": "Bearer secret-token"})
    assert all("exit status 40" in case["error"] for case in run.result["cases"]), run


def test_a_moved_pin_with_no_environment_for_the_base_is_an_error(repo):
    repo.config(MODEL_CONFIG).write("net.onnx", stack()).write("requirements.txt", "onnxruntime==1.20.1").branch()
    run = repo.write("requirements.txt", "onnxruntime==1.21.1").check()
    assert run.status == 2 and "Add `requirements: requirements.txt`" in run.out


def test_an_interpreter_without_the_runtime_names_the_extra(repo):
    repo.config(MODEL_CONFIG).write("net.onnx", stack()).branch()
    run = repo.check("--python", new_environment(repo.root.parent / "bare"))
    assert run.status == 2 and "perfgate[onnx]" in run.out


needs_old_wheels = pytest.mark.skipif(
    sys.version_info >= (3, 13), reason="these runtimes have no wheel for this Python"
)


@pytest.mark.download
@needs_old_wheels
def test_a_slow_runtime_upgrade_is_caught_and_blamed(repo):
    repo.config(MODEL_CONFIG + "    requirements: requirements.txt").write("net.onnx", with_int64_matmul())
    repo.write("requirements.txt", "onnxruntime==1.20.1").branch().write("requirements.txt", "onnxruntime==1.21.1")
    (case,) = repo.gate().cases
    assert (case.verdict, case.ops[0].op) == ("fail", "MatMul")
    assert case.ops[0].shape.startswith("int64[3,128,256]")
    assert "onnxruntime: 1.20.1 → 1.21.1" in [each.message for each in case.exact_changes[:2]]


@pytest.mark.download
@needs_old_wheels
def test_the_oldest_runtime_runs_under_a_bare_interpreter(repo):
    old = new_environment(repo.root.parent / "old", "onnxruntime==1.17.3", "numpy<2")
    repo.config(MODEL_CONFIG).write("net.onnx", stack(2)).branch().write("net.onnx", stack(16))
    run = repo.check("--baseline-python", old)
    assert run.status == 1 and "runtime: onnxruntime 1.17.3" in run.out


@pytest.mark.download
@pytest.mark.skipif(
    sys.platform == "darwin" or sys.version_info >= (3, 14), reason="onnxruntime-openvino has no wheel here"
)
def test_fallback_from_openvino_to_the_cpu_is_caught(repo):
    from onnx import helper

    budget = "{latency: {max_regression: 900%}, ops: [{provider: CPUExecutionProvider, max_share: 1%}]}"
    repo.config(
        f"{MODEL_CONFIG}    requirements: ov.txt\n    providers: [OpenVINOExecutionProvider: {{device_type: CPU}}]\n"
        f"    budgets: {budget}"
    )
    model = stack(2, rows=128)
    repo.write("ov.txt", "onnxruntime-openvino==1.24.1").write("net.onnx", model).branch()
    model.graph.node.append(helper.make_node("Det", [model.graph.output[0].name], ["determinant"]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("determinant", 1, []))
    (case,) = repo.write("net.onnx", model).gate(time_limit="1s").cases
    assert case.checks[-1].verdict == "fail" and case.checks[-1].message.startswith("Det")
    assert "calls on CPUExecutionProvider: 0 → 1" in [change.message for change in case.exact_changes]
    assert [op.base_count for op in case.ops if op.op == "OpenVINO-EP-subgraph"] == [1]
