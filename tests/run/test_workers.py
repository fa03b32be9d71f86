"""How many interpreters, workers and loads a check spends."""

import sys
import tracemalloc
from itertools import count

import pytest

from perfgate.run import workers
from perfgate.runtimes import onnx_files
from perfgate.traces.trace import EventCapError
from perfgate.workspace.hashes import file_digest
from tests.kinds.model import steered_models as models
from tests.onnx_models import stack
from tests.repos import MODEL_CONFIG

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

SPY = """
import os, sys
if sys.argv[0] == "-c":
    import onnxruntime
    interpreter, real = os.getpid(), onnxruntime.InferenceSession
    def spied(model, options, **others):
        if isinstance(model, str):
            with open(os.environ["SPY_LOG"], "a") as log:
                print(interpreter, os.getpid(), options.enable_profiling, file=log)
        return real(model, options, **others)
    onnxruntime.InferenceSession = spied
    {more}
"""
WIDE = "    budgets: {latency: {max_regression: 200%}}\n"


def spied(live, more="", **env):
    """The run, and for each load the interpreter's id, the worker's, and whether it was profiled."""
    log, folder = live.root.parent / "loads", live.root.parent / "spy"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(SPY.format(more=more))
    run = live.check("--jobs=1", env={"PYTHONPATH": str(folder), "SPY_LOG": str(log), **env})
    return run, [line.split() for line in log.read_text().splitlines()]


def unchanged(live, settings):
    return (
        live.config(MODEL_CONFIG + settings)
        .write("net.onnx", stack(1, rows="n"))
        .branch()
        .write("net.onnx", stack(1, rows="n", seed=1))
    )


def test_one_interpreter_and_one_load_a_worker_serve_a_whole_sweep(live):
    run, loads = spied(unchanged(live, WIDE + "    dims: {n: [8, 16, 32]}"))
    cases = run.result["cases"]
    assert len({interpreter for interpreter, _, _ in loads}) == 1
    assert len({worker for _, worker, _ in loads}) == len(loads) == 2 * (1 + max(case["pairs"] for case in cases))
    assert [profiled for _, _, profiled in loads].count("True") == 2
    assert [{op["shape"][:9] for op in case["ops"]} for case in cases] == [{"float[8,1"}, {"float[16,"}, {"float[32,"}]
    assert all(op["head_count"] == 1 for case in cases for op in case["ops"])


@pytest.mark.parametrize(
    ("settings", "more", "env"),
    [
        ("    budgets: {latency: {max_regression: 200%}, memory: {max_regression: 200%}}", "", {}),
        (WIDE, "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()", {}),
        (WIDE, "", {"PERFGATE_FORK": "0"}),
        (WIDE, "", {"KERNEL_SETTINGS": "{root}/kernel.ini"}),
        (WIDE, "", {"PYTHONPATH": ":{root.parent}/spy"}),
    ],
    ids=["memory", "a thread", "asked", "a variable into the tree", "an empty search path"],
)
def test_workers_are_fresh_interpreters_where_a_fork_would_not_do(live, settings, more, env):
    run, loads = spied(
        unchanged(live, settings), more, **{name: value.format(root=live.root) for name, value in env.items()}
    )
    assert run.status == 0 and all(first == worker for first, worker, profiled in loads if profiled == "False")


def test_a_size_that_fails_costs_the_others_nothing(live):
    model = models.one_op("Reshape", [("x", models.FLOAT, ["n"])], {"to": [-1, 2]})
    live.config(MODEL_CONFIG + WIDE + "    dims: {n: [2, 3, 4]}").write("net.onnx", model).branch()
    assert [case.verdict for case in live.gate(always_measure=True).cases] == ["pass", "error", "pass"]


@pytest.mark.parametrize(("overflows", "said"), [(1, "one cold run"), (2, "no op times")])
def test_a_profile_that_overflows_is_tried_once_more_with_one_run(scripted, monkeypatch, overflows, said):
    divide_traces = workers.divide_traces
    numbers = count()

    def overflowing(*arguments):
        if next(numbers) < overflows:
            raise EventCapError("too many events")
        return divide_traces(*arguments)

    monkeypatch.setattr(workers, "divide_traces", overflowing)
    run = scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", "2000").check()
    assert run.status == 1 and any(said in warning for warning in run.case["warnings"])


def test_a_large_model_is_hashed_and_searched_in_pieces(tmp_path):
    with (path := tmp_path / "large.onnx").open("wb") as file:
        file.seek(40 * onnx_files.PIECE_BYTES - 14)
        file.write(onnx_files.BEFORE_A_PATH[0] + b"\x05w.bin")
    tracemalloc.start()
    found, _ = onnx_files.external_data(path), file_digest(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == ["w.bin"] and peak < 4 * onnx_files.PIECE_BYTES


@pytest.mark.parametrize(("at_import", "imports"), [("", 6), ("held = open(__file__)", 12)])
def test_a_python_benchmarks_short_pairs_are_forked_from_its_own_side_unless_it_holds_a_file(live, at_import, imports):
    (log := live.root.parent / "shared/imports").parent.mkdir()
    source = f"""
        import os
        os.environ["SET_AT_IMPORT"] = "1"
        os.write(log := os.open({str(log)!r}, os.O_RDWR | os.O_APPEND | os.O_CREAT), b"x"); os.close(log)
        {at_import}
        def setup():
            assert os.environ["SET_AT_IMPORT"] and os.path.samefile(".", os.path.dirname(__file__))
            return lambda: sum(range(SIZE))
    """
    budgets = "budgets: {latency: {max_regression: 900%}}"
    live.config(f"shared_caches: [{log.parent}]\nbenchmarks: {{net: {{python: 'b.py:setup', {budgets}}}}}")
    live.write("b.py", source.replace("SIZE", "900")).branch().write("b.py", source.replace("SIZE", "901"))
    assert (live.check("--jobs=1").case["pairs"], len(log.read_bytes())) == (4, imports)
