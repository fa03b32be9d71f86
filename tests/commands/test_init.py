"""What `init` writes runs."""

import re
import shutil
import subprocess

import pytest
import yaml

from benchmarks.models import feed_forward
from perfgate.config.load import load_config
from tests.kinds.model import steered_models as models
from tests.onnx_models import stack


def config_of(live):
    return (live.root / "configs/perfgate.yaml").read_text("utf-8")


def test_init_writes_a_config_that_runs_and_a_valid_workflow(live):
    live.write("models/on.onnx", feed_forward(1)).write("my módels/a# b.onnx", stack())
    live.write("requirements.txt", "onnxruntime>=1.17").commit()
    assert live.run("init", "--action", f"team/perfgate@{'a' * 40}").status == 0
    config = config_of(live)
    assert "sequence_length: 32" in config and "requirements: requirements.txt" in config
    assert (live.root / "configs" / re.search(r"\$schema=(.*)", config)[1]).exists()
    assert [(case.name, case.mode) for case in live.gate().cases] == [("on", "identical"), ("a# b", "identical")]
    assert "--force" in live.run("init").err
    if shutil.which("actionlint"):
        subprocess.run(["actionlint"], cwd=live.root, check=True)


def test_a_model_that_fails_is_named_and_the_others_are_written(live):
    picky = models.one_op("Reshape", [("x", models.FLOAT, ["batch", "length"])], {"to": [7, 11]})
    live.write("picky.onnx", picky).write("torn.onnx", b"\x08torn").write("voice.onnx", models.sampling()).commit()
    run = live.run("init")
    assert run.status == 0 and "picky.onnx does not run" in run.out and "torn.onnx does not run" in run.out
    (name, benchmark), *others = load_config(config_of(live).encode(), "").benchmarks.items()
    assert (name, others) == ("voice", []) and "#   model: picky.onnx" in config_of(live)
    assert benchmark.model == "voice.onnx" and "#   scales float32[2]" in config_of(live)


def test_a_slower_cache_fails_decode_and_not_prefill(live):
    live.write("lm.onnx", models.decoder()).commit()
    live.run("init")
    live.write("configs/perfgate.yaml", config_of(live).replace(": 5%", ": 100%")).branch()
    run = live.write("lm.onnx", models.decoder(12)).check()
    verdicts = [(case["name"], case["verdict"], case["items"]) for case in run.result["cases"]]
    assert verdicts == [("lm[prefill]", "pass", 32), ("lm[decode]", "fail", 1)] and "items/s" in run.out


def test_an_ignored_model_gets_a_hint_to_build_it(live):
    live.write(".gitignore", "*.onnx").write("out/net[1].onnx", stack()).commit()
    run = live.run("init")
    assert (
        "git ignores out/net[1].onnx" in run.out and "# build:" in config_of(live) and "# sources:" in config_of(live)
    )


def test_suites_a_lock_file_and_a_compiled_package_are_found_without_a_model(live):
    benchmark = "def test_a(\n    benchmark,\n): ..."
    live.write("benchmarks/io/test_io.py", benchmark).write("tests/bench_b.py", benchmark).write("tests/test_c.py", "")
    live.write("perf/asv.conf.json", "{}").write("uv.lock", "").write("third_party/x/test_x.py", benchmark)
    live.write("bench/dot.cc", "#include <benchmark/benchmark.h>")
    project = "[project]\nname = 'a'\noptional-dependencies = {test = [], docs = []}\n[dependency-groups]\nbench = []\n"
    live.write("pyproject.toml", f"{project}[build-system]\nrequires = ['maturin']").write("src/lib.rs", "")
    assert live.run("init", "--no-verify").status == 0
    tests, asv = load_config(config_of(live).encode(), "").benchmarks.values()
    assert (tests.pytest, asv.asv) == (["benchmarks", "tests/bench_b.py"], "perf/asv.conf.json")
    assert (tests.build, tests.requirements) == ("pip install --no-deps .", "uv.lock")
    assert "#   command: [build/" in config_of(live)
    workflow = (live.root / ".github/workflows/perfgate.yml").read_text()
    assert "--extra test --group bench\n          python -m pip install pytest asv-runner" in workflow
    assert 'extras: ""' in workflow
    if shutil.which("actionlint"):
        subprocess.run(["actionlint"], cwd=live.root, check=True)


def test_benchmarks_are_found_under_either_fixture_and_the_projects_own_prefix(live):
    live.write("pytest.ini", "[pytest]\npython_functions = bench_*").write("perf_b.py", "def bench_b(benchmark): ...")
    live.write("test_a.py", "def test_a(n=(), *, codspeed_benchmark): ...").write("perf.py", "def run(benchmark): ...")
    assert "found pytest: perf_b.py test_a.py\n" in live.run("init", "--no-verify").out


def test_a_stub_is_an_error_until_it_is_filled_in(live):
    live.commit()
    assert "Write your benchmark in benchmarks/speed.py" in live.run("init").out
    run = live.check()
    assert run.status == 2 and "Write the work to be timed" in run.out


def test_a_function_can_be_named(live):
    assert live.write("bench/chat.py", "").run("init", "chat.py:setup", "--no-verify", cwd="bench").status == 0
    assert load_config(config_of(live).encode(), "").benchmarks["chat"].python == "bench/chat.py:setup"
    assert live.run("init", "--force", "absent.py:setup").status == 2


PROJECT = "[project]\nname = 'shelf'\nversion = '1'\n"
SUITE = "import shelf, json\ndef test_a(benchmark):\n    import %s\n"


def install_step(live):
    steps = yaml.safe_load((live.root / ".github/workflows/perfgate.yml").read_bytes())["jobs"]["perfgate"]["steps"]
    return next(step["run"] for step in steps if "run" in step)


@pytest.mark.parametrize(
    ("files", "module", "expected"),
    [
        (
            {"pyproject.toml": PROJECT + "[dependency-groups]\nall = ['a-b', 'c', 'd']\ndev = ['pytest', 'a-b']"},
            "a_b",
            "pip install . --group dev\n",
        ),
        (
            {"requirements/ci.txt": "pytest\na-b", "requirements/docs.txt": "c", "pytest.ini": "addopts = -p a_b"},
            "os",
            "pip install -r requirements/ci.txt\n",
        ),
        (
            {"pyproject.toml": PROJECT, "requirements/test.txt": "-e .\npytest"},
            "os",
            "pip install -r requirements/test.txt\npython -m pip install .\n",
        ),
        (
            {"pyproject.toml": "[tool.poetry.group.dev.dependencies]\npytest = '*'", "poetry.lock": ""},
            "yaml",
            "--only main --only dev\npython -m pip install pyyaml\n",
        ),
        (
            {"pyproject.toml": PROJECT + "[tool.pdm.dev-dependencies]\ndev = ['pytest']", "pdm.lock": ""},
            "os",
            "pdm sync --group default --group dev\n",
        ),
        (
            {"asv.conf.json": '{"matrix": {"req": {"a": [""], "pip+b": [], "c": [null]}, "env": {"D": ["1"]}}}'},
            "os",
            "pip install pytest asv-runner a b\n",
        ),
        (
            {"pyproject.toml": PROJECT + "optional-dependencies.dev = ['c']\n[dependency-groups]\ndev = ['pytest']"},
            "os",
            "pip install '.[dev]' --group dev\n",
        ),
        (
            {"docs/requirements.txt": "numpy==1", "lib/__init__.py": "", "lib/numpy.py": "", "asv.conf.json": "{}"},
            "os, numpy",
            "pip install pytest asv-runner numpy\n",
        ),
    ],
    ids=["group", "folder of files", "-e .", "Poetry", "PDM", "asv matrix", "extra and group", "misleading names"],
)
def test_the_workflow_installs_what_the_suite_imports_as_the_project_does(live, files, module, expected):
    for path, text in {"shelf.py": "", "test_a.py": SUITE % module, **files}.items():
        live.write(path, text)
    assert live.run("init", "--no-verify").status == 0 and install_step(live).endswith(expected)


def test_a_project_in_a_subfolder_is_installed_from_there(live):
    live.write("api/pyproject.toml", PROJECT).write("api/uv.lock", "").write("api/tests/test_a.py", SUITE % "os")
    assert live.run("init", "--no-verify").status == 0 and install_step(live).startswith("cd api\n")
    assert "uv sync" in install_step(live) and "requirements: api/uv.lock" in config_of(live)


def test_an_extension_without_sources_gets_no_build_and_an_unknown_module_is_named(live):
    live.write("setup.py", "setup(ext_modules=[])").write("shelf.py", "").write("test_a.py", SUITE % "private")
    assert "No package is known for private" in live.run("init", "--no-verify").out
    assert "build:" not in config_of(live)


def test_scripts_are_offered_and_an_export_builds_its_model(live):
    live.write(".gitignore", "*.onnx").write("out/net.onnx", stack()).write("bench.py", "print(timeit.timeit())")
    live.write("tools/export it.py", "import onnx\nonnx.save(model, folder / 'net.onnx')").run("init", "--no-verify")
    (net,) = load_config(config_of(live).encode(), "").benchmarks.values()
    assert (net.model, net.build) == ("out/net.onnx", "python 'tools/export it.py'")
    assert '#   command: "python bench.py"' in config_of(live) and install_step(live).endswith("pip install onnx\n")


@pytest.mark.download
@pytest.mark.posix
def test_the_install_step_is_tried_and_gains_what_only_the_library_imports(live):
    live.write("requirements/more.txt", "six").write("shelf.py", "import six").write("test_a.py", SUITE % "os")
    live.write("asv.conf.json", "{}").write("benchmarks/a.py", "import private")
    run = live.run("init")
    assert "pytest is ready there, with 1 case" in run.out and "-r requirements/more.txt" in install_step(live), run
    assert "asv would fail in CI" in run.out and "Add the package that provides private" in run.out
