"""Approvals and recordings are bound to these hashes, so no later version may compute others."""

import io
import json

import numpy as np
import pytest
from onnx import TensorProto, helper

from perfgate.lineup.checkouts import Checkouts
from perfgate.options import RunOptions
from perfgate.project import open_project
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
def test_recipes_and_fingerprints_are_those_of_format_1(live, kind):
    ends = [[(name, TensorProto.FLOAT, ["n"]) for name in names] for names in ("xyz", "s")]
    np.save(array := io.BytesIO(), np.ones(4, np.float32))
    live.write("src/net.onnx", model_of([helper.make_node("Sum", ["x", "y", "z"], ["s"])], *ends))
    live.write("src/export.py", b"pass\r\n").write("src/.hidden", "a").write("x.npy", array.getvalue())
    live.write("requirements.txt", "onnxruntime>=1.17\n").write("trace.json", profile_text([[("Sum", 100)]]))
    live.write(".gitignore", "built.onnx").config(f"benchmarks:\n  net: {BENCHMARKS[kind]}").commit()
    run = live.run("update")
    assert run.status == 0, run
    (machine,) = live.baseline()["machines"].values()
    assert (live.baseline()["recipe"], machine["fingerprint"]) == HASHES[kind]


SCRIPTED = {
    "model": "{model: src/net.onnx, dims: {n: 3}, items: n, inputs: {x: {fill: 1}}}",
    "build": "{model: built.onnx, build: cp src/net.onnx built.onnx, sources: [src]}",
    "python": "{python: 'src/bench.py:setup', sources: [src], dims: {n: 3}, threads: 2, requirements: pins.txt}",
    "python as a module": "{python: 'bench:setup', sources: ['src/*.onnx']}",
    "python with a build": "{python: 'src/bench.py:setup', build: 'true', sources: [src]}",
    "python without sources": "{python: 'src/bench.py:setup'}",
    "python with a model's keys": "{python: 'src/bench.py:setup', sources: [src], runtime: litert, library: pins.txt}",
    "command": "{command: [run, src/bench.py], sources: [src]}",
    "command with a model's keys": "{command: [run, src/bench.py], inputs: {x: {file: pins.txt}}, threads: 2}",
}
# The recipe and the fingerprint, and then the folder and the identity under which `history --keep` stores a commit.
SCRIPTED_HASHES = {
    "model": (
        "8e2f738617bfc63848f24f031c449b4e",
        "0727faf01c4ea1f0d55dee97540973d2",
        "net-51ee3b2cba32",
        "af361090faede1d5",
    ),
    "build": (
        "ca5320fe55cdc050ce80cff639643545",
        "0727faf01c4ea1f0d55dee97540973d2",
        "net-e79c4bffe436",
        "af361090faede1d5",
    ),
    "python": (
        "680a397dc263f8442537cee39554c72d",
        "ef643dd6facf3dbbf31c2a59b65d0e4d",
        "net-39dcce348328",
        "17076dd79dc08947",
    ),
    "python as a module": (
        "209d5c99bcbcdbcb7b766a8545c341df",
        "aca75db3ffdc3ed9e0bffd1a9bf5fa5c",
        "net-e79c4bffe436",
        "62e3e6174547cbc5",
    ),
    "python with a build": (
        "9b87075a67262a3658ea0b6c5e4a4b5b",
        "136e774e4c341fef7c8e84096cefb216",
        "net-e79c4bffe436",
        "ec273b2b7b5dcd35",
    ),
    "python without sources": ("4fea3002965a4dd8e13a3e3eae114b51", None, "net-e79c4bffe436", "e8b73db66f2558b7"),
    "python with a model's keys": (
        "f1f5ad76d6782bb65f095c9730fd9bd6",
        "ecb608b3723b08bd96ed1eb8b8d90109",
        "net-e79c4bffe436",
        "3ffda491d6bb5fa1",
    ),
    "command": ("3583aa691e4313db6a597c0a2e501961", None, "net-e79c4bffe436", "7b02d4608f53342b"),
    "command with a model's keys": ("7db06969222d087f73eb299717a4f9c5", None, "net-d6da85bcb6a7", "396385c05caed915"),
}


@pytest.mark.parametrize("kind", SCRIPTED)
def test_the_hashes_of_baselines_and_kept_histories_are_those_of_format_1(scripted, kind):
    scripted.write("src/net.onnx", "100").write("src/bench.py", b"100\r\n")
    if "sources" not in SCRIPTED[kind]:  # A dot file under `sources` makes another version, which format 1 missed.
        scripted.write("src/.hidden", "a")
    scripted.write("pins.txt", "numpy\n").write(".gitignore", "built.onnx")
    scripted.config(f"benchmarks:\n  net: {SCRIPTED[kind]}").commit()
    assert scripted.run("history", "main", "--keep", "../kept").status == scripted.run("update").status == 0
    (machine,) = scripted.baseline()["machines"].values()
    (kept,) = (scripted.root.parent / "kept").glob("*/*.json")
    identity = json.loads(kept.read_bytes())["identity"]
    assert (scripted.baseline()["recipe"], machine["fingerprint"], kept.parent.name, identity) == SCRIPTED_HASHES[kind]


OF_RELEASE_3 = {
    "pytest": "{pytest: src -m quick, sources: [src], cases: {'*a*': {threads: 2}}}",
    "pytest without sources": "{pytest: src, build: 'true'}",
    "asv": "{asv: src, sources: [src], threads: 2}",
    "program": "{program: [cat, '{n}'], dims: {n: 3}, sources: [src]}",
    "server": "{server: [cat, '{port}'], request: {path: /, json: {a: 1}}, load: {clients: 2}, sources: [src]}",
    "python under load": "{python: 'src/bench.py:setup', load: {rate: 5/s}, sources: [src]}",
    "deploy": "{command: [cat, '{side}'], deploy: 'true', cool_down: 1s, sources: [src]}",
    "plugins": "{model: src/bench.py, runtime: onnxruntime, plugins: [src/plugin.so]}",
}
# The recipe, and the identity under which `history --keep` stores a commit.
HASHES_OF_RELEASE_3 = {
    "python under load": ("fc2749206c9c3a22c7e1f5f911b7d84b", "0ab7f4cd7562c921"),
    "deploy": ("a76bd19a60968c280f1d77740a14d20d", "1a88b0a60e1edf59"),
    "pytest": ("c5f46406bdfe272a07a46fa54ea7a15b", "b9cb344685069efd"),
    "pytest without sources": ("0c70cc67dd232d04663491e021bf7cc8", "aad8814b4b2239d4"),
    "asv": ("fed30b4919da3db0998cb644021e8675", "331263750c6fd543"),
    "program": ("581346e083821d9caa4b6f8b048d3583", "f258374cb1f365e2"),
    "server": ("e3dd88836e3bd43315c1c5a7710489c4", "724ebfc11daca7dc"),
    "plugins": ("7d27d764939ba337302f7c3df5f7d405", "99598476df110228"),
}


@pytest.mark.parametrize("kind", OF_RELEASE_3)
def test_the_hashes_of_release_3s_kinds_stay(repo, kind):
    repo.write("src/bench.py", "100").write("src/plugin.so", "code")
    commit = repo.config(f"benchmarks:\n  net: {OF_RELEASE_3[kind]}").commit()
    with open_project(RunOptions(cwd=repo.root)) as project:
        found = project.recipe_of("net"), Checkouts(project, commit).identity(project.config.cases[0], commit)
    assert found == HASHES_OF_RELEASE_3[kind]
