"""Approvals and recordings are bound to these hashes, so no later version may compute others."""

import io

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.onnx_models import model_of
from tests.ort_profiles import profile_text

COPY = "python -c \"import shutil; shutil.copy('src/net.onnx', 'built.onnx')\""
EVERY_SETTING = """
    model: src/net.onnx
    runtime: onnxruntime
    threads: 2
    providers: [CPUExecutionProvider: {use_arena: 1}]
    options: {graph_optimization: basic, enable_mem_pattern: false, session.disable_prepacking: 1}
    dims: {n: [4]}
    inputs: {x: {file: x.npy}, y: {range: [0, 9], shape: [n]}, z: {fill: 2}}
    requirements: requirements.txt
    time_limit: 1s
    budgets: {memory: {max: 9GB}}
"""
BENCHMARKS = {
    "model": "{model: src/net.onnx}",
    "model with every setting": EVERY_SETTING,
    "build": f"\n    model: built.onnx\n    build: {COPY}\n    sources: [src]",
    "build without sources": f"\n    model: built.onnx\n    build: {COPY}",
    "command": "{command: git show :trace.json, sources: ['src/*.py', trace.json], dims: {n: 3}, part: 1}",
    "command without sources": "{command: [git, show, ':trace.json']}",
    "traces": "{traces: trace.json, sources: [src/export.py], machine: lab}",
    "traces without sources": "{traces: trace.json}",
}
# The recipe, and the fingerprint.
HASHES = {
    "model": ("64e13e51161fb9466f13f843c09afc50", "12a2d8f00074aa59fdd74ee6d6e1cb64"),
    "model with every setting": ("e193efaffa0bdead06366b249a02c16b", "b5e1cf0593e01efb220eb6fad6972808"),
    "build": ("8349084401c385c32deada24adb36f0b", "12a2d8f00074aa59fdd74ee6d6e1cb64"),
    "build without sources": ("9f336a882dfc7b5de937b97e53f3ac9b", "12a2d8f00074aa59fdd74ee6d6e1cb64"),
    "command": ("f71fc10e2e9a5a1fdc4bff2adf9b2224", None),
    "command without sources": ("a985c42141b08adfafdf2cf33af5e81e", None),
    "traces": ("6b2e7c96c74687bf8543949df123c116", None),
    "traces without sources": ("441572429c11ac7696da01eb402bb9f3", None),
}


@pytest.mark.parametrize("kind", BENCHMARKS)
def test_recipes_and_fingerprints_are_those_of_format_1(repo, kind):
    ends = [[(name, TensorProto.FLOAT, ["n"]) for name in names] for names in ("xyz", "s")]
    np.save(array := io.BytesIO(), np.ones(4, np.float32))
    repo.write("src/net.onnx", model_of([helper.make_node("Sum", ["x", "y", "z"], ["s"])], *ends))
    repo.write("src/export.py", b"pass\r\n").write("src/.hidden", "a").write("x.npy", array.getvalue())
    repo.write("requirements.txt", "onnxruntime>=1.17\n").write("trace.json", profile_text([[("Sum", 100)]]))
    repo.write(".gitignore", "built.onnx").config(f"benchmarks:\n  net: {BENCHMARKS[kind]}").commit()
    run = repo.run("update")
    assert run.status == 0, run
    (machine,) = repo.baseline()["machines"].values()
    assert (repo.baseline()["recipe"], machine["fingerprint"]) == HASHES[kind]
