"""What each kind of file asks for, and which of that a job is given."""

from pathlib import Path

import pytest

from perfgate.environments.declared import as_requirement, name_of
from perfgate.environments.installed import Distribution
from perfgate.environments.requirements import Requirements, is_met
from perfgate.errors import PerfgateError
from perfgate.runtimes.onnxruntime import ONNXRUNTIME

OLD, NEW = "python_full_version < '3.11'", "python_full_version >= '3.11'"
REGISTRY = 'source = { registry = "index" }'
LOCKS = {
    "uv, by Python": f"""
        [[package]]\nname = "onnxruntime"\nversion = "1.30.0"\n{REGISTRY}\nresolution-markers = ["{OLD}"]
        [[package]]\nname = "onnxruntime"\nversion = "1.21.1"\n{REGISTRY}\nresolution-markers = ["{NEW}"]""",
    "uv, by the way to it": f"""
        [[package]]\nname = "app"\nsource = {{ virtual = "." }}
        dependencies = [{{ name = "onnxruntime-gpu", marker = "os_name == 'x'" }}, {{ name = "onnxruntime" }}]
        [[package]]\nname = "onnxruntime"\nversion = "1.21.1"\n{REGISTRY}
        [[package]]\nname = "onnxruntime-gpu"\nversion = "1.20.0"\n{REGISTRY}""",
    "Poetry": f"""
        [[package]]\nname = "onnxruntime"\nversion = "1.30.0"\ngroups = ["main"]\nmarkers = {{ main = "{OLD}" }}
        [[package]]\nname = "onnxruntime"\nversion = "1.21.1"\nmarkers = "{NEW} and extra == 'cpu'" """,
    "PDM": f"""
        [[package]]\nname = "onnxruntime"\nversion = "1.30.0"\nmarker = "{OLD}"
        [[package]]\nname = "onnxruntime"\nversion = "1.21.1"\nmarker = "{NEW}" """,
}


def read(files, extras=(), encoding="utf-8"):
    contents = {path: text.encode(encoding) for path, text in files.items()}
    return Requirements.read(next(iter(files)), contents.get, ONNXRUNTIME.packages, extras, {})


def job_with(*pins):
    return {name: Distribution(name, version, Path("none")) for name, version in (each.split("==") for each in pins)}


def wanted(files, job=(), extras=(), beside=None):
    sides = [read(each, extras) for each in (files, beside or files)]
    return sorted(str(each).partition(" ;")[0].partition(";")[0] for each in sides[0].wanted(job_with(*job), sides))


def runtime_pins(path, content, encoding="utf-8"):
    everything = read({path: content}, encoding=encoding).declared.everything
    return sorted(
        {f"{name_of(e)}{e.specifier}" for e in everything if name_of(e) in ONNXRUNTIME.packages and e.specifier}
    )


@pytest.mark.parametrize("tool", LOCKS)
def test_a_lock_gives_the_one_version_for_this_python(tool):
    files = {f"{tool.partition(',')[0].lower()}.lock": LOCKS[tool], "pyproject.toml": ""}
    assert wanted(files) == ["onnxruntime==1.21.1"]


def test_poetrys_constraints_by_python():
    choices = '[{version = "1.19.2", python = "<3.10"}, {version = "1.21.1", python = "^3.10"}]'
    table = f'[tool.poetry.dependencies]\npython = "^3.9"\nonnxruntime = {choices}\n'
    table += 'a = "^0.4.1"\nb = "~2"\nc = "=1.2.3"'
    assert wanted({"pyproject.toml": table}) == ["a<0.5,>=0.4.1", "b<3,>=2", "c==1.2.3", "onnxruntime==1.21.1"]


@pytest.mark.parametrize(
    ("path", "content", "pins"),
    [
        ("requirements.txt", "numpy\nonnxruntime == 1.20.1  # onnxruntime==9\n", ["onnxruntime==1.20.1"]),
        ("requirements.txt", "onnxruntime==1.20.1 \\\n  --hash=sha256:00", ["onnxruntime==1.20.1"]),
        ("requirements.txt", "onnxruntime\nnot-onnxruntime==1", []),
        ("pyproject.toml", '[project]\ndependencies = ["onnxruntime_gpu>=1.17, <2"]', ["onnxruntime-gpu<2,>=1.17"]),
        ("pyproject.toml", '[project]\ndescription = "Faster than onnxruntime==1.2"', []),
        ("pyproject.toml", '[tool.poetry.dependencies]\nonnxruntime = "^1.18"', ["onnxruntime<2,>=1.18"]),
        ("pyproject.toml", "[tool.poetry.group.a.dependencies.onnxruntime]\nversion = '1.18'", ["onnxruntime==1.18"]),
        ("uv.lock", '[[package]]\nversion = "1.21.1"\nname = "onnxruntime"', ["onnxruntime==1.21.1"]),
        ("requirements.lock", "onnxruntime==1.21.1", ["onnxruntime==1.21.1"]),
        ("Pipfile", '[packages]\nonnxruntime = "==1.19.0"', ["onnxruntime==1.19.0"]),
        ("Pipfile.lock", '{"default": {"onnxruntime": {"version": "==1.19.0"}}}', ["onnxruntime==1.19.0"]),
        ("environment.yml", "dependencies:\n  - onnxruntime=1.17.3", ["onnxruntime==1.17.3"]),
        ("environment.yml", "dependencies:\n  - pip: [onnxruntime==1.17.3]", ["onnxruntime==1.17.3"]),
        ("setup.cfg", "[options]\ninstall_requires =\n  onnxruntime==1.17.3", ["onnxruntime==1.17.3"]),
        ("setup.py", "setup(install_requires=['onnxruntime==1.17.3'])", ["onnxruntime==1.17.3"]),
    ],
)
def test_pins_are_found_in_the_usual_files(path, content, pins):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert runtime_pins(path, content, encoding) == pins


PROJECT = """
[project]
name = "App"
dependencies = ["a==1", "member[fast]", "far", "b; os_name == 'x'"]
[project.optional-dependencies]
cpu = ["torch==2+cpu"]
gpu = ["torch==2+cu128", "triton"]
all = ["app[cpu]"]
[dependency-groups]
test = ["pytest==8"]
dev = [{include-group = "test"}, "ruff==1"]
[tool.uv.sources]
member = {path = "libs/member", editable = true}
far = {git = "git@host.invalid:team/far", tag = "v2"}
"""
MEMBER = '[project]\nname = "member"\ndependencies = ["c<3"]\noptional-dependencies = {fast = ["d"]}'
ALWAYS = ["a==1", "c<3", "d", "far @ git+ssh://git@host.invalid/team/far@v2"]


@pytest.mark.parametrize(
    ("job", "extras", "also"),
    [
        ([], [], []),
        ([], ["ALL", "dev"], ["pytest==8", "ruff==1", "torch==2+cpu"]),
        (["ruff==2"], [], ["ruff==1"]),
        (["torch==2+cu128", "triton==1"], [], ["torch==2+cu128", "triton"]),
        (["torch==2+cpu"], [], ["torch==2+cpu"]),
    ],
)
def test_a_projects_extras_and_groups_are_those_named_or_in_the_job(job, extras, also):
    found = wanted({"pyproject.toml": PROJECT, "libs/member/pyproject.toml": MEMBER}, job, extras)
    assert [each.replace("@ ", " @ ").replace("  ", " ") for each in found] == sorted(ALWAYS + also)


def test_a_group_that_the_job_has_for_one_side_is_whole_on_the_other():
    old, new = ({"pyproject.toml": f"[dependency-groups]\nbench = {group}"} for group in (["a", "gone"], ["a"]))
    assert wanted(old, ["a==1"], beside=new) == ["a", "gone"]


def test_a_misspelt_extra_is_an_error():
    with pytest.raises(PerfgateError, match="Did you mean 'gpu'"):
        read({"pyproject.toml": PROJECT}, ["gpus"]).refuse_unknown_extras()


def test_a_pip_file_that_installs_the_project_has_its_dependencies():
    def digest(pin):
        return read({"r.txt": "-e .[x]", "pyproject.toml": f'[project.optional-dependencies]\nx = ["{pin}"]'}).digest

    assert digest("a==1") != digest("a==2")


GIT = "git+https://host.invalid/far@abc"
ROOTS = '[project]\ndependencies = ["a[x]", "far"]\n[dependency-groups]\ndev = ["tool"]'
GRAPHS = {
    "uv.lock": """
[[package]]\nname = "app"\nsource = { editable = "." }\ndependencies = [{name = "a", extra = ["x"]}, {name = "far"}]
[package.dev-dependencies]\ndev = [{name = "tool"}]
[[package]]\nname = "a"\nversion = "1"\nsource = {registry = "i"}\ndependencies = [{name="w", marker="os_name=='x'"}]
wheels = [\n    { url = "one" },\n]
[package.optional-dependencies]\nx = [{name = "b"}]\ny = [{name = "w"}]
[[package]]\nname = "far"\nversion = "1"\nsource = {git = "https://host.invalid/far?branch=main#abc"}""",
    "poetry.lock": """
[[package]]\nname = "a"\nversion = "1"\nfiles = [\n    {file = "one"},\n]
[package.dependencies]\nb = {version = "*", optional = true, markers = "extra == 'x'"}
w = {version = "*", markers = "os_name == 'x'"}\n[package.extras]\nx = ["b (>=1)"]
[[package]]\nname = "far"\nversion = "1"
[package.source]\ntype = "git"\nurl = "https://host.invalid/far"\nreference = "main"\nresolved_reference = 'abc'""",
    "pdm.lock": """
[[package]]\nname = "a"\nversion = "1"\ndependencies = ["w; os_name == 'x'"]
[[package]]\nname = "a"\nversion = "1"\nextras = ["x"]\ndependencies = ["a==1", "b>=1"]
[[package]]\nname = "far"\nversion = "1"\ngit = "https://host.invalid/far"\nrevision = 'abc'""",
}
PYLOCK = """
dependency-groups = ["dev"]
packages = [
    {name = "a", version = "1"}, {name = "b", version = "1"}, {name = "w", version = "1", marker = "os_name == 'x'"},
    {name = "far", vcs = {type = "git", url = "https://host.invalid/far", commit-id = "abc"}},
    {name = "tool", version = "1", marker = "'dev' in dependency_groups"}, {name = "app", directory = {path = "."}},
]"""


@pytest.mark.parametrize("path", [*GRAPHS, "pylock.toml"])
def test_a_lock_gives_the_versions_of_what_the_project_lists_and_of_what_the_job_has(path):
    source = 'source = {registry = "i"}' * (path == "uv.lock")
    leaves = "".join(f'\n[[package]]\nname = "{name}"\nversion = "1"\n{source}' for name in ("b", "w", "tool"))
    files = {path: GRAPHS[path] + leaves if path in GRAPHS else PYLOCK, "pyproject.toml": ROOTS}
    needed = ["a==1", "b==1", str(as_requirement(f"far @ {GIT}"))]
    assert [each.replace("[x]", "") for each in wanted(files, ["b==2"])] == needed
    assert wanted(files, ["b==2", "tool==2"])[3:] == ["tool==1"]


def test_a_kernels_release_is_compared_as_a_version(monkeypatch):
    monkeypatch.setattr("platform.release", lambda: "6.8.0-1021-azure")
    lines = "new; platform_release >= '20.0'\nold; platform_release < '20.0'"
    assert wanted({"requirements.txt": lines}) == ["old"]


def test_a_requirements_file_outside_the_tree_is_installed_from_where_it_is():
    assert read({"/etc/pins.txt": "onnxruntime==1.17.3"}).needs_the_tree
    nested = read({"a/r.txt": "-r ../b.txt", "b.txt": "onnxruntime==1.17.3"})
    assert (list(nested.files), nested.needs_the_tree) == (["a/r.txt", "b.txt"], False)


def test_a_wheel_of_another_version_is_not_met_by_what_is_installed():
    wheels = (as_requirement(f"wheels/numpy-{version}-py3-none-any.whl") for version in ("1.0", "2.0"))
    assert [is_met(each, job_with("numpy==2.0")) for each in wheels] == [False, True]


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        ("pyproject.toml", '[project]\ndependencies = ["numpy=2"]', "'numpy=2' is not a requirement"),
        ("pylock.toml", '[[packages]]\nversion = "1"', "an entry lacks 'name'"),
    ],
)
def test_a_package_that_cannot_be_read_is_not_passed_over(path, text, cause):
    with pytest.raises(PerfgateError, match=cause):
        read({path: text})


def test_a_group_that_the_job_does_not_meet_decides_no_version():
    project = '[project]\ndependencies = ["a"]\n[dependency-groups]\noldest = ["a==1"]'
    assert wanted({"pyproject.toml": project}, ["a==2"]) == ["a"]
