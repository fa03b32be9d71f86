"""Whatever goes wrong: a clear message, the right status, and nothing lost or left behind."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.live import run_here
from tests.onnx_models import stack
from tests.repos import MODEL_CONFIG, REPLAY, REPLAY_CONFIG

pytestmark = pytest.mark.posix

# Runs in every worker of the benchmark, and acts when the model is loaded.
SABOTAGE = """
import os, signal, sys, time
if sys.argv[0] == "-c":
    print("noise before the worker starts", end="")
    import onnxruntime
    real = onnxruntime.InferenceSession
    def sabotaged(*arguments, **options):
        {action}
        return real(*arguments, **options)
    onnxruntime.InferenceSession = sabotaged
"""


@pytest.fixture
def temp(tmp_path):
    """perfgate's temporary folder, which must end up empty with no process still using it."""
    folder = tmp_path / "temp"
    folder.mkdir()
    yield folder
    wait_until(lambda: not users_of(folder) and not list(folder.iterdir()))


def users_of(folder):
    found = psutil.process_iter(["environ", "status"])
    return [each for each in found if (each.info["environ"] or {}).get("TMPDIR") == str(folder)]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def sabotaged(repo, temp, action):
    (repo.root.parent / "sitecustomize.py").write_text(SABOTAGE.format(action=action))
    return {"PYTHONPATH": str(repo.root.parent), "TMPDIR": str(temp)}


def start(repo, env, *arguments):
    command = [sys.executable, "-m", "perfgate", *arguments]
    return subprocess.Popen(
        command, cwd=repo.root, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "timeout", "said"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "60s", "crashed (Segmentation fault"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "60s", "most likely for lack of memory"),
        ("time.sleep(600)", "1s", "hung for 1 s"),
    ],
)
def test_a_worker_that_dies_or_hangs_costs_only_its_own_case(repo, temp, action, timeout, said):
    repo.config(f"{MODEL_CONFIG}    timeout: {timeout}\n  other:\n    command: {json.dumps(REPLAY)}").timings(100)
    repo.write("net.onnx", stack()).branch()
    run = repo.check("--always-measure", env=sabotaged(repo, temp, action))
    assert run.status == 2 and said in run.case["error"], run
    assert run.result["cases"][1]["verdict"] == "pass"


@pytest.mark.slow
def test_a_worker_that_floods_stdout_changes_nothing(repo, temp):
    repo.config(MODEL_CONFIG).write("net.onnx", stack(1)).branch().write("net.onnx", stack(16))
    run = repo.check("--time-limit", "1ms", env=sabotaged(repo, temp, "os.write(1, b'{}\\n' * 100_000)"))
    assert run.status == 1 and "{}" not in run.out


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (MODEL_CONFIG, "loading the model failed"),
        (
            MODEL_CONFIG + "    build: echo the reason; sleep 600 & exit 3",
            "exit status 3. Its last output:\nthe reason",
        ),
        ("benchmarks: {net: {command: [no-such-program]}}", "cannot start 'no-such-program'"),
        ("benchmarks: {net: {command: [echo, '{trace}']}}", "wrote nothing"),
        ("benchmarks: {net: {command: [sleep, 600], timeout: 1s}}", "did not end within 1 s"),
    ],
)
def test_what_cannot_be_built_loaded_or_run_is_an_error(repo, temp, config, said):
    run = repo.branch().config(config).write("net.onnx", "not a model").check(env={"TMPDIR": str(temp)})
    assert run.status == 2 and said in run.case["error"], run


@pytest.mark.parametrize("number", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_update_leaves_the_baseline_whole_and_nothing_behind(repo, temp, number):
    repo.config(REPLAY_CONFIG).timings(100).commit()
    run_here("update", cwd=repo.root)
    repo.config(MODEL_CONFIG).write("net.onnx", stack()).commit()
    marker = repo.root.parent / "loading"
    gate = start(repo, sabotaged(repo, temp, f"open({str(marker)!r}, 'w'); time.sleep(600)"), "update")
    wait_until(marker.exists)
    gate.send_signal(signal.Signals[number])
    errors = gate.communicate(timeout=60)[1]
    if number != "SIGKILL":
        assert (gate.returncode, errors.splitlines()[-1]) == (
            128 + signal.Signals[number],
            f"error: interrupted by {number}",
        )
    assert repo.git("status", "--porcelain") == ""


def test_an_update_killed_between_writing_and_renaming_leaves_the_old_baseline(repo, temp):
    repo.config(REPLAY_CONFIG).timings(100).commit()
    run_here("update", cwd=repo.root)
    repo.timings(200).commit()
    (repo.root.parent / "sitecustomize.py").write_text("import os\nos.fsync = lambda _: os.kill(os.getpid(), 9)")
    assert repo.run("update", env={"PYTHONPATH": str(repo.root.parent), "TMPDIR": str(temp)}).status == -9
    wait_until(lambda: repo.git("status", "--porcelain") == "")


def test_no_room_to_write_is_an_error_and_the_baseline_is_whole(repo):
    repo.config("benchmarks: {net: {traces: timings.json}}").timings(100).commit()
    run_here("update", cwd=repo.root)
    repo.timings(200).commit()
    run = repo.run("update", before=["sh", "-c", 'ulimit -f 0; exec "$@"', "sh"])
    assert run.status == 2 and repo.git("status", "--porcelain") == ""


def test_a_disk_too_small_for_the_base_is_named_by_every_case(repo, temp):
    on_small_disk = ["unshare", "-Urm", "sh", "-c", f'mount -t tmpfs -o size=256k none "{temp}" && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace of its own")
    repo.config(f"{MODEL_CONFIG}  again:\n    model: net.onnx").write("net.onnx", stack(8)).branch()
    run = repo.write("net.onnx", stack()).check(env={"TMPDIR": str(temp)}, before=on_small_disk)
    assert run.status == 2, run
    assert ["point TMPDIR at a larger disk" in case["error"] for case in run.result["cases"]] == [True, True]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_report_that_cannot_be_written_is_status_2_and_the_others_are_written(repo):
    run = repo.config(REPLAY_CONFIG).timings(100).branch().check("--junit", "/dev/full")
    assert (run.status, run.result["verdict"]) == (2, "pass")
    assert "No space left on device" in run.err


@pytest.mark.slow
def test_two_updates_at_once_both_count(repo, temp):
    repo.config("benchmarks: {net: {command: [sh, bench.sh], sources: [bench.sh]}}").timings(777)
    repo.write("bench.sh", 'sleep 0.1; sed "s/777/$TIME/" timings.json').commit()
    gates = [start(repo, {"TMPDIR": str(temp), "TIME": time}, "update") for time in ("100", "200")]
    assert [(gate.communicate(timeout=60), gate.returncode)[1] for gate in gates] == [0, 0]
    (machine,) = repo.baseline()["machines"].values()
    assert sorted(each["latency_us"] for each in machine["cases"]["net"]["recordings"]) == [100, 200]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a working ulimit -v")
def test_an_input_over_the_limit_is_refused_before_it_is_allocated(repo):
    repo.branch().config(MODEL_CONFIG + "    dims: {rows: 100000000}").write("net.onnx", stack(rows="rows"))
    run = repo.check(before=["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh"])
    assert run.status == 2 and "over the limit of 268,435,456 elements" in run.out


@pytest.mark.parametrize("stage", ["measuring", "explaining"])
def test_a_stopped_check_reports_what_it_had_decided(repo, temp, stage):
    marker, hang = repo.root.parent / "reached", f"touch {repo.root.parent / 'reached'}; sleep 600"
    # The search's variants are neither the head nor the base.
    script = f"case $PERFGATE_SIDE in v*) {hang};; esac; cat timings.json"
    benchmarks = {"net": {"command": ["sh", "-c", script]}}
    if stage == "measuring":
        benchmarks["later"] = {"command": ["sh", "-c", hang]}
    repo.config(json.dumps({"benchmarks": benchmarks})).timings(100).branch().timings(500)
    path = repo.root.parent / "result.json"
    gate = start(repo, {"TMPDIR": str(temp)}, "check", "--baseline", "main", "--explain", "--json", path)
    wait_until(marker.exists)
    gate.terminate()
    errors = gate.communicate(timeout=60)[1]
    result = json.loads(path.read_text())
    assert (gate.returncode, result["verdict"], result["errors"]) == (143, "error", ["interrupted by SIGTERM"])
    assert (result["cases"][0]["name"], result["cases"][0]["verdict"]) == ("net", "fail")
    assert errors.index("FAIL  net") < errors.index("interrupted")
