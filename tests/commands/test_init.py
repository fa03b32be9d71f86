"""What `init` writes runs."""

import re
import shutil
import subprocess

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
    assert list(map(float, benchmark.inputs["scales"].values)) == [0, 1]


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
    assert live.write("pyproject.toml", f"{project}[build-system]\nrequires = ['maturin']").run("init").status == 0
    tests, asv = load_config(config_of(live).encode(), "").benchmarks.values()
    assert (tests.pytest, asv.asv) == (["benchmarks", "tests/bench_b.py"], "perf/asv.conf.json")
    assert (tests.build, tests.requirements) == ("pip install --no-deps .", "uv.lock")
    assert "#   command: [build/" in config_of(live)
    workflow = (live.root / ".github/workflows/perfgate.yml").read_text()
    assert "pip install '.[test]' --group bench pytest asv-runner" in workflow and 'extras: ""' in workflow
    if shutil.which("actionlint"):
        subprocess.run(["actionlint"], cwd=live.root, check=True)


def test_benchmarks_are_found_under_either_fixture_and_the_projects_own_prefix(live):
    live.write("pytest.ini", "[pytest]\npython_functions = bench_*").write("perf_b.py", "def bench_b(benchmark): ...")
    live.write("test_a.py", "def test_a(n=(), *, codspeed_benchmark): ...").write("perf.py", "def run(benchmark): ...")
    assert "found pytest: perf_b.py test_a.py\n" in live.run("init").out


def test_a_stub_is_an_error_until_it_is_filled_in(live):
    live.commit()
    assert "Write your benchmark in benchmarks/speed.py" in live.run("init").out
    run = live.check()
    assert run.status == 2 and "Write the work to be timed" in run.out


def test_a_function_can_be_named(live):
    assert live.write("bench/chat.py", "").run("init", "chat.py:setup", cwd="bench").status == 0
    assert load_config(config_of(live).encode(), "").benchmarks["chat"].python == "bench/chat.py:setup"
    assert live.run("init", "--force", "absent.py:setup").status == 2
