"""A runtime has changed if an installer would pick another release of it."""

from importlib.metadata import version

import pytest

from perfgate.environments.requirements import Requirements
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
    "pylock": (*({"pylock.toml": f'[[packages]]\nname = "onnxruntime"\nversion = "{v}"'} for v in (1, 2)), 2),
    "pixi": (*({"pixi.toml": f'[feature.a.dependencies]\nonnxruntime = "=={v}"'} for v in (1, 2)), 2),
    "pixi's lock": (*({"pixi.lock": f"- conda: c/linux-64/onnxruntime-{v}-py_0.conda"} for v in (1, 2)), 2),
    "a git commit": (*({TXT: f"git+https://host.invalid/team/onnxruntime.git@{v}"} for v in "ab"), 2),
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


def test_sides_share_an_environment_only_if_they_ask_for_the_same():
    def digest(text, wheel="one"):
        return Requirements.read(TXT, lambda _: text.encode(), ONNXRUNTIME.packages, [], {WHEEL: wheel}).digest

    assert digest("a>=1,<2\nb") == digest("b  # first\na <2, >=1", wheel="two")
    assert digest(f"./{WHEEL}") != digest(f"./{WHEEL}", wheel="two")


def test_the_exact_pin_that_a_benchmark_names_leaves_other_files_no_say(scripted):
    scripted.config(f"{MODEL_CONFIG}    requirements: {TXT}").write(TXT, f"onnxruntime=={version('onnxruntime')}")
    scripted.write("net.onnx", "1000").write("requirements-min.txt", "onnxruntime==1.17.0").branch()
    assert scripted.write("requirements-min.txt", "onnxruntime==1.18.0").check().status == 0


@pytest.mark.parametrize(
    ("benchmark", "path", "text", "mode"),
    [
        ("model: net.onnx", TXT, "scipy=={}", "identical"),
        ("model: net.onnx", "environment.yml", "dependencies: [mkl={}]", "paired"),
        ("python: 'net.py:setup', sources: net.py", TXT, "scipy=={}", "paired"),
    ],
)
def test_a_moved_package_that_a_run_might_use_is_not_identical(scripted, benchmark, path, text, mode):
    scripted.config(f"benchmarks: {{net: {{{benchmark}}}}}").write("net.onnx", "1000").write("net.py", "1000")
    assert scripted.write(path, text.format(1)).branch().write(path, text.format(2)).check().case["mode"] == mode
