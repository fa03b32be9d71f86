"""Each recipe's files, as the manual gives them, catch a slowdown."""

import json
import os
import re
import shutil
import subprocess
import venv
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from uv import find_uv_bin

from tests.onnx_models import mlp, model_of, stack
from tests.phones import Phone
from tests.repos import PROJECT
from tests.served_models import encoder, write_llama

pytestmark = pytest.mark.posix
PAGES = "".join((PROJECT / f"docs/{page}.md").read_text("utf-8") for page in ("devices", "recipes"))
SECTIONS = dict(re.findall(r"^## (.*)\n((?:.*\n)*?)(?=## |\Z)", PAGES, re.MULTILINE))
NETWORK = "import torch\nclass Network(torch.nn.Module):\n    def forward(self, x):\n        return %s\n"


def with_recipe(live, title):
    for path, text in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)^```", SECTIONS[title], re.MULTILINE | re.DOTALL):
        live.write(path, text)
    return live


def verdicts(run):
    assert run.status == 1, run
    return {case["name"]: case["verdict"] for case in run.result["cases"]}


def sines(first, count):
    names = [first, *(f"sine{n}" for n in range(count - 1)), "y"]
    return [helper.make_node("Sin", [name], [later]) for name, later in pairwise(names)]


def decoder(depth):
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["new"]),
        helper.make_node("Concat", ["past", "new"], ["all"], axis=1),
    ]
    inputs = [
        ("input_ids", TensorProto.INT64, [1, "sequence_length"]),
        ("past", TensorProto.FLOAT, [1, "past_sequence_length", 256]),
    ]
    return model_of(
        nodes + sines("all", depth),
        inputs,
        [("y", TensorProto.FLOAT, None)],
        {"table": np.ones((100, 256), np.float32)},
    )


def voice(depth):
    nodes = [helper.make_node("Gather", ["table", "input"], ["frames"]), *sines("frames", depth)]
    inputs = [
        ("input", TensorProto.INT64, [1, "phonemes"]),
        ("input_lengths", TensorProto.INT64, [1]),
        ("scales", TensorProto.FLOAT, [3]),
    ]
    return model_of(nodes, inputs, [("y", TensorProto.FLOAT, None)], {"table": np.ones((100, 1024), np.float32)})


@pytest.mark.parametrize(
    ("title", "path", "make", "folder", "cases"),
    [
        ("An LLM", "models/decoder.onnx", decoder, ".", ["decoder[prefill]", "decoder[decode]"]),
        ("Speech", "models/voice.onnx", voice, ".", ["voice[phonemes=32]", "voice[phonemes=128]"]),
        ("A monorepo", "speech/encoder.onnx", stack, "speech", ["encoder"]),
    ],
)
def test_a_committed_model(live, title, path, make, folder, cases):
    with_recipe(live, title).write(path, make(2)).branch().write(path, make(8))
    assert verdicts(live.check("--time-limit", "2s", cwd=folder)) == dict.fromkeys(cases, "fail")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_model_in_a_registry(live, tmp_path):
    def address(layers):
        (tmp_path / f"{layers}.onnx").write_bytes(stack(layers).SerializeToString())
        return (tmp_path / f"{layers}.onnx").as_uri()

    with_recipe(live, "A model in a registry").write("encoder.url", address(2)).branch().write(
        "encoder.url", address(8)
    )
    assert verdicts(live.check()) == {"encoder": "fail"}


@pytest.mark.skipif("PERFGATE_TEST_TORCH_PYTHON" not in os.environ, reason="needs PERFGATE_TEST_TORCH_PYTHON")
@pytest.mark.parametrize(
    ("title", "source", "slower", "name"),
    [
        ("A PyTorch model", NETWORK, "x" + ".sin()" * 100, "network"),
        ("A training step", NETWORK, "x" + ".sin()" * 100, "train"),
        ("A JAX model", "import jax.numpy\n\ndef predict(x):\n    return %s\n", "x" + " @ x" * 20, "predict"),
    ],
    ids=["PyTorch", "training", "JAX"],
)
def test_a_model_in_python(live, title, source, slower, name):
    with_recipe(live, title)
    live.write("src/net.py", source % "x * 2").branch().write("src/net.py", source % slower)
    run = live.check("--time-limit", "20s", env={"PERFGATE_PYTHON": os.environ["PERFGATE_TEST_TORCH_PYTHON"]})
    assert verdicts(run) == {name: "fail"} and "src/net.py:4 " in run.out


@pytest.mark.slow
def test_a_sweep_of_one_op(live):
    script = (with_recipe(live, "A sweep of one op").branch().root / "one_op.py").read_text()
    run = live.write("one_op.py", script.replace("FLOAT", "DOUBLE").replace('"Softmax"', '"Sin"')).check(
        "--time-limit", "1s"
    )
    assert list(verdicts(run).values()) == ["fail"] * 4


def checks(run):
    assert run.status == 1, run
    return {check["name"]: check["verdict"] for check in run.case["checks"]}


@pytest.mark.slow
def test_a_fastapi_server(live):
    source = (with_recipe(live, "A FastAPI server").root / "serve.py").read_text()
    live.write("models/encoder.onnx", encoder(12)).branch().write("serve.py", source.replace("BATCH = 8", "BATCH = 1"))
    assert checks(live.check("-k", "embed[clients=8]", "--time-limit", "10s"))["throughput"] == "fail"


@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")
def test_llama_server(live):
    config = (with_recipe(live, "An LLM server").root / "perfgate.yaml").read_text()
    write_llama(live.root / "models/chat.gguf", layers=1)
    run = live.branch().config(config.replace("--parallel 8", "--parallel 1")).check("--time-limit", "10s")
    assert checks(run)["first_item"] == "fail" and "Outputs are equal" in run.out, run


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("hyperfine"), reason="needs hyperfine")
def test_hyperfine(live):
    with_recipe(live, "hyperfine").write("convert.sh", "sleep 0.005").branch()
    run = live.write("convert.sh", "sleep 0.06").check("--time-limit", "1ms")
    assert verdicts(run) == {"convert[small]": "fail", "convert[large]": "fail"}


DEBIANS_CRATES = Path("/usr/share/cargo/registry")
CRATE = """
package = {name = "nap", version = "1.0.0", edition = "2021"}
dev-dependencies = {criterion = "0.3"}
bench = [{name = "speed", harness = false}]
profile.bench = {opt-level = 0}
"""
CRITERION = """
fn all(c: &mut criterion::Criterion) { c.bench_function("nap/one", |b| b.iter(nap::nap)); }
criterion::criterion_group!(benches, all);
criterion::criterion_main!(benches);
"""
NAP = "pub fn nap() { std::thread::sleep(std::time::Duration::from_micros(%d)) }"


@pytest.mark.download
@pytest.mark.skipif(not shutil.which("cargo") or not any(DEBIANS_CRATES.glob("criterion-*")), reason="needs Criterion")
def test_criterion(live):
    sources = f"source.crates-io.replace-with = 'debian'\nsource.debian.directory = '{DEBIANS_CRATES}'"
    with_recipe(live, "Criterion").write("Cargo.toml", CRATE).write(".cargo/config.toml", sources)
    live.write(".gitignore", "target\nCargo.lock").write("benches/speed.rs", CRITERION).write("src/lib.rs", NAP % 50)
    run = live.branch().write("src/lib.rs", NAP % 2000).check("--time-limit", "1ms")
    assert verdicts(run) == {"rust[nap/one]": "fail"}


def test_a_phone(live, tmp_path, monkeypatch):
    phone = Phone(tmp_path / "phone", monkeypatch)
    monkeypatch.setattr("perfgate.kinds.command.launch.sleep", (rests := []).append)
    run = with_recipe(live, "A phone").write("model.tflite", "10").branch().write("model.tflite", "50").check()
    assert verdicts(run) == {"phone": "fail"} and len(phone.pushes) == 2
    assert rests.count(2) == 2 * (1 + run.case["pairs"])


@pytest.mark.slow
def test_a_board_over_ssh_and_the_loss_of_its_connection(live, board):
    with_recipe(live, "A board over ssh").write("models/net.onnx", mlp(32)).branch()
    run = live.write("models/net.onnx", mlp(8192)).check()
    assert verdicts(run) == {"board": "fail"} and run.case["culprit"]["op"] == "MatMul", run
    assert sorted(each.name for each in (board.home / "bench").iterdir()) == ["base", "head"]
    cut = "ssh board 'python3 bench/{side}/on_board.py bench/{side}/net.onnx; kill -9 $PPID'"
    run = live.config(json.dumps({"benchmarks": {"board": {"command": cut}}})).check()
    assert run.status == 2 and "exit status 255" in run.case["error"], run


IN_C = """
#include <Python.h>
#include <unistd.h>
static PyObject *work(PyObject *self, PyObject *none) { usleep(MICROSECONDS); Py_RETURN_NONE; }
static PyMethodDef methods[] = {{"work", work, METH_NOARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", NULL, -1, methods};
PyMODINIT_FUNC PyInit__core(void) { return PyModule_Create(&module); }
"""
IN_RUST = """
#[no_mangle]
pub extern "C" fn work() { std::thread::sleep(std::time::Duration::from_micros({})) }
"""
# The module of each build backend, with the files that it needs.
BACKENDS = {
    "setuptools": (
        "setuptools.build_meta",
        {
            "setup.py": "from setuptools import *\n"
            "setup(packages=['fast'], ext_modules=[Extension('fast._core', ['a.c'])])"
        },
    ),
    "scikit-build-core": (
        "scikit_build_core.build",
        {
            "CMakeLists.txt": """
                cmake_minimum_required(VERSION 3.18)
                project(fast C)
                find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
                python_add_library(_core MODULE a.c WITH_SOABI)
                install(TARGETS _core DESTINATION fast)
            """
        },
    ),
    "meson-python": (
        "mesonpy",
        {
            "meson.build": """
                project('fast', 'c')
                py = import('python').find_installation(pure: false)
                py.extension_module('_core', 'a.c', install: true, subdir: 'fast')
                py.install_sources('fast/__init__.py', subdir: 'fast')
            """
        },
    ),
    "maturin": (
        "maturin",
        {
            "Cargo.toml": '[package]\nname = "fast"\nversion = "1.0.0"\n[lib]\ncrate-type = ["cdylib"]\npath = "a.rs"',
            "fast/__init__.py": "from ._core import lib\nwork = lib.work",
            "target/header.h": "void work(void);",
        },
    ),
}


@pytest.mark.download
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_compiled_package(repo, backend, tmp_path):
    compiler, path, code = ("cargo", "a.rs", IN_RUST) if backend == "maturin" else ("cc", "a.c", IN_C)
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    module, files = BACKENDS[backend]
    cffi = ["cffi"] if backend == "maturin" else []
    project = f'[build-system]\nrequires = {[backend, *cffi]}\nbuild-backend = "{module}"\n'
    project += '[project]\nname = "fast"\nversion = "1"\n[tool.maturin]\nbindings = "cffi"\nmodule-name = "fast._core"'
    for name, text in ({"pyproject.toml": project, "fast/__init__.py": "from ._core import work"} | files).items():
        repo.write(name, text)
    with_recipe(repo, "A compiled package").write(".gitignore", "build/\n*.egg-info\n__pycache__")
    if path == "a.c":  # setuptools does not see that a header has changed.
        repo.write(path, f'#include "a.h"{code}')
        path, code = "a.h", "#define MICROSECONDS {}"
    repo.write(path, code.replace("{}", "1000")).branch()
    venv.create(job := tmp_path / "job", symlinks=True)
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", job]
    subprocess.run([*install, "pip", "numpy", *cffi, repo.root], check=True)
    repo.write(path, code.replace("{}", "9000"))
    before = {each: each.stat().st_mtime_ns for each in job.rglob("RECORD")}
    run = repo.check("--time-limit", "3s", env={"PERFGATE_PYTHON": str(job / "bin/python"), "PIP_COMPILE": "0"})
    assert verdicts(run) == {"work": "fail"} and run.case["latency"]["change"] > 3, run
    assert before == {each: each.stat().st_mtime_ns for each in job.rglob("RECORD")}
