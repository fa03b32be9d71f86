"""A runtime has changed if an installer would pick another release of it."""

from importlib.metadata import version

import pytest
from perfgate.environments.install import Requirements

from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from tests.repos import MODEL_CONFIG

TXT, WHEEL = "requirements.txt", "wheels/onnxruntime-1.99.0-py3-none-any.whl"
PINNED = {TXT: "onnxruntime==1.20.1"}
OLDEST = {"requirements-min.txt": "onnxruntime==1.17.0"}


def project(pin):
    return {"pyproject.toml": f'[project]\ndependencies = ["{pin}"]'}


def lock(version):
    return {"uv.lock": f'[[package]]\nname = "onnxruntime"\nversion = "{version}"'}


CHANGES = {
    "unpinned": (PINNED, {TXT: "onnxruntime"}, 2),
    "dropped": (PINNED, {TXT: "numpy"}, 2),
    "moved and upgraded": (PINNED, project("onnxruntime==1.21.1"), 2),
    "included and upgraded": (PINNED, {TXT: "-r deps/ml.txt", "deps/ml.txt": "onnxruntime==1.21.1"}, 2),
    "another build": (PINNED, {TXT: "onnxruntime-gpu==1.20.1"}, 2),
    "a higher cap": ({TXT: "onnxruntime<1.20"}, {TXT: "onnxruntime<1.22"}, 2),
    "a newer series": ({TXT: "onnxruntime~=1.20.0"}, {TXT: "onnxruntime==1.21.*"}, 2),
    "the lock alone": (project("onnxruntime") | lock("1.20.1"), project("onnxruntime") | lock("1.21.1"), 2),
    "a wheel's bytes": ({TXT: f"./{WHEEL}", WHEEL: "one"}, {TXT: f"./{WHEEL}", WHEEL: "two"}, 2),
    "in a broken file": ({"pyproject.toml": "[ onnxruntime==1.20"}, {"pyproject.toml": "[ onnxruntime==1.21"}, 2),
    "beside a minimum": ({TXT: "onnxruntime<1.20"} | OLDEST, {TXT: "onnxruntime<1.22"} | OLDEST, 2),
    "onto another file's": (
        PINNED | OLDEST | {"requirements-old.txt": PINNED[TXT]},
        {TXT: "onnxruntime==1.17.0", "requirements-old.txt": PINNED[TXT]} | OLDEST,
        2,
    ),
    "from an extra": ({TXT: "optimum[onnxruntime]"}, {TXT: "optimum[onnxruntime]\nonnxruntime==1.20.1"}, 2),
    "in the only folder": ({f"serving/{TXT}": "onnxruntime==1.20.1"}, {f"serving/{TXT}": "onnxruntime==1.21.1"}, 2),
    "behind a loose mention": (
        project("onnxruntime>=1.17") | {f"speech/{TXT}": "onnxruntime==1.20.1"},
        project("onnxruntime>=1.17") | {f"speech/{TXT}": "onnxruntime==1.21.1"},
        2,
    ),
    "one of two extras": (
        project('onnxruntime==1.19.2", "onnxruntime==1.21.1'),
        project('onnxruntime==1.20.1", "onnxruntime==1.21.1'),
        2,
    ),
    "in another project": (PINNED | {f"web/{TXT}": "onnxruntime==1.1"}, PINNED | {f"web/{TXT}": "onnxruntime==1.2"}, 0),
    "moved": (PINNED, project("ONNXRuntime == 1.20.1"), 0),
    "another package": ({TXT: "onnxruntime\nonnxruntime-tools==1.6"}, {TXT: "onnxruntime\nonnxruntime-tools==1.7"}, 0),
    "reordered": ({TXT: "onnxruntime>=1.17,<1.22"}, {TXT: "onnxruntime<1.22,>=1.17"}, 0),
    "a higher floor": ({TXT: "onnxruntime>=1.17"}, {TXT: "onnxruntime>=1.18,<9"}, 0),
    "a range under a lock": (project("onnxruntime<1.22") | lock("1.20.1"), project("onnxruntime") | lock("1.20.1"), 0),
    "another system's": ({TXT: "onnxruntime==1.1; os_name=='x'"}, {TXT: "onnxruntime==1.2; os_name=='x'"}, 0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_runtime_change_is_judged_by_what_it_resolves_to(scripted, change):
    before, after, status = CHANGES[change]
    for path, text in before.items():
        scripted.write(path, text)
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().git("rm", *before)
    for path, text in after.items():
        scripted.write(path, text)
    scripted.commit()
    run = scripted.check()
    assert (run.status, "a slow upgrade would pass" in run.out) == (status, status == 2), run


@pytest.mark.parametrize(("program", "status"), [("python", 2), ("uv", 0)])
def test_a_moved_pin_stops_a_command_that_surely_shares_the_runtime(scripted, program, status):
    scripted.config(f"benchmarks: {{net: {{command: [{program}, times]}}}}").write("times", "1000")
    run = scripted.write(TXT, "torch==2.1.0").branch().write(TXT, "torch==2.2.0").check()
    assert run.status == status and "a slow upgrade would pass" in run.err


def test_sides_share_an_environment_only_if_they_ask_for_the_same():
    def digest(text, wheel="one"):
        return Requirements.read(TXT, lambda _: text.encode(), ONNXRUNTIME, {WHEEL: wheel}).digest

    assert digest("a>=1,<2\nb") == digest("b  # first\na <2, >=1", wheel="two")
    assert digest(f"./{WHEEL}") != digest(f"./{WHEEL}", wheel="two")


def test_the_exact_pin_that_a_benchmark_names_leaves_other_files_no_say(scripted):
    scripted.config(f"{MODEL_CONFIG}    requirements: {TXT}").write(TXT, f"onnxruntime=={version('onnxruntime')}")
    scripted.write("net.onnx", "1000").write("requirements-min.txt", "onnxruntime==1.17.0").branch()
    assert scripted.write("requirements-min.txt", "onnxruntime==1.18.0").check().status == 0
