"""Commands that run on a device which both sides share."""

import json
from itertools import pairwise

import pytest

from tests.ort_profiles import profile_text
from tests.phones import Phone

pytestmark = pytest.mark.posix
PUSH, RUN = "adb push model /data/local/tmp/{}", "adb shell ./benchmark_model --graph=/data/local/tmp/{}"


@pytest.fixture
def phone(tmp_path, monkeypatch):
    return Phone(tmp_path / "phone", monkeypatch)


def check(live, head="50", *options, **keys):
    live.config(json.dumps({"benchmarks": {"phone": {"machine": "pixel", **keys}}})).write("model", "10")
    return live.branch().write("model", head).check(*options)


def is_five_times_slower(run):
    return run.status == 1 and run.case["latency"]["change"] == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize("key", ["deploy", "build"])
def test_files_in_a_place_of_their_own_are_pushed_once_for_each_side(live, phone, key):
    run = check(live, command=RUN.format("{side}"), **{key: PUSH.format("$PERFGATE_SIDE")})
    assert is_five_times_slower(run) and sorted(phone.pushes) == ["/data/local/tmp/base", "/data/local/tmp/head"], run
    assert "before each turn" not in run.err


@pytest.mark.parametrize(
    "keys",
    [
        {"build": PUSH.format("m")},
        {"deploy": PUSH.format("m")},
        {"build": "sh push.sh", "command": "sh run.sh"},
        {"deploy": f"{PUSH.format('{side}')} && {PUSH.format('m')}"},
        {"build": "sh by_other_means.sh", "command": "sh run.sh"},
    ],
)
def test_files_in_a_shared_place_are_pushed_again_for_each_turn(live, phone, keys):
    live.write("push.sh", PUSH.format("m")).write("run.sh", RUN.format("m") + " --log=$$")
    live.write("by_other_means.sh", f"cp model {phone.folder}/device/m")
    run = check(live, **{"command": RUN.format("m")} | keys)
    assert is_five_times_slower(run) and "before each turn" in run.err, run


@pytest.mark.parametrize(
    ("build", "command"),
    [
        ("cp model built", "sh run.sh"),
        ("mkdir -p out; sed s/built/model/ run.sh > out/run; chmod +x out/run", "out/run"),
    ],
    ids=["read", "started"],
)
def test_a_build_whose_product_is_used_in_the_checkout_runs_once_a_side(live, tmp_path, build, command):
    live.write("run.sh", """#!/bin/sh\necho '[{"name": "a", "unit": "ms", "value": '$(cat built)'}]'""")
    run = check(
        live.write(".gitignore", "built\nout"), build=f"echo >> {tmp_path}/builds.log; {build}", command=command
    )
    assert is_five_times_slower(run) and (tmp_path / "builds.log").read_text() == "\n\n", run


@pytest.mark.parametrize("keys", [{}, {"deploy": PUSH.format("{side}.m")}])
def test_sides_that_run_one_file_on_the_device_are_an_error(live, phone, keys):
    (phone.folder / "device/m").write_text("10")
    run = check(live, command=RUN.format("m"), **keys)
    assert run.status == 2 and "runs the same on the device" in run.case["error"], run


def test_a_push_that_fails_is_an_error_though_the_script_goes_on(live, phone):
    for side in ("base", "head"):
        (phone.folder / "device" / side).write_text("10")
    run = check(live, command=RUN.format("{side}"), deploy="adb push absent /data/local/tmp/{side}; true")
    assert run.status == 2 and "the deploy `adb push absent" in run.case["error"], run


def test_a_call_that_runs_nothing_on_the_device_is_no_reason_to_refuse(live, phone):
    unseen = f"{PUSH.format('m')} && {RUN.format('m')}".replace("adb", str(phone.folder / "bin/adb"))
    assert is_five_times_slower(check(live, command=["sh", "-c", f"adb wait-for-device; {unseen}"]))


@pytest.mark.slow
def test_a_program_gets_its_own_files_back_whatever_tool_put_them_there(live, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARED", str(tmp_path / "shared"))
    live.write("put.sh", "cp model $SHARED").write("run.sh", "sleep 0.0$(cat $SHARED)")
    run = check(live, "80", program="sh run.sh", build="sh put.sh", time_limit="1s")
    assert run.status == 1 and run.case["latency"]["change"] > 2, run


def test_two_benchmarks_may_use_the_same_place(live, phone):
    def benchmark(model):
        return {"deploy": f"adb push {model} /data/local/tmp/{{side}}", "command": RUN.format("{side}")}

    live.config(json.dumps({"benchmarks": {"a": benchmark("a"), "b": benchmark("b")}}))
    run = live.write("a", "10").write("b", "10").branch().write("a", "50").check()
    assert [case["verdict"] for case in run.result["cases"]] == ["fail", "pass"], run


@pytest.mark.slow
def test_every_version_of_a_history_has_its_own_name(live, phone):
    keys = {"deploy": PUSH.format("{side}"), "command": RUN.format("{side}"), "sources": ["model"]}
    live.config(json.dumps({"benchmarks": {"phone": keys}}))
    commits = [live.write("model", text).commit() for text in ("10", "10 ", "50", "50 ")]
    assert f"{commits[2]} is the first bad commit" in live.run("bisect", commits[0], commits[-1]).out
    steps = json.loads(live.run("history", "main", "--json", "-").out)["series"][0]["steps"]
    assert [step["commit"] for step in steps] == [commits[2]]


def test_a_lost_connection_does_not_leave_an_old_result_to_be_read(live, phone):
    """The phone is unplugged after three runs, and the last result can still be fetched."""
    unplug = f"[ $(wc -l < {phone.folder}/device/starts) -lt 3 ] || touch {phone.folder}/unplugged"
    script = f"{RUN.format('{side}')} '> out'; {unplug}; adb pull /data/local/tmp/out {{trace}}"
    run = check(live, deploy=PUSH.format("{side}"), command=["sh", "-c", script])
    assert run.status == 2 and "Check the connection to the device" in run.case["error"], run


def test_a_device_that_warms_up_favours_neither_side(live, phone):
    (phone.folder / "device/heat").write_text("8")
    keys = {"deploy": PUSH.format("{side}"), "command": RUN.format("{side}"), "cool_down": "20ms"}
    run = check(live, "10 ", **keys)
    assert run.status == 0 and run.case["latency"]["low"] < 0 < run.case["latency"]["high"], run
    starts = list(map(float, (phone.folder / "device/starts").read_text().split()))
    assert min(later - earlier for earlier, later in pairwise(starts[1:])) >= 0.02


@pytest.mark.parametrize(
    ("head", "status", "said"),
    [
        ({"c.json": profile_text([[("Conv", 4000)]] * 3)}, 1, "Conv"),
        ({"notes.txt": "other words"}, 0, "PASS"),
        ({"c.json": "# Not a trace"}, 2, "wrote 3 traces, and the head's first run 2"),
        ({"c.json": ""}, 2, "the file is empty"),
    ],
)
def test_every_trace_in_a_folder_counts(live, head, status, said):
    for name, op in {"a": "MatMul", "b": "Add", "c": "Conv"}.items():
        live.write(f"out/{name}.json", profile_text([[(op, 1000)]] * 3))
    live.config("benchmarks: {net: {command: 'cp -r out {trace}'}}").write("out/notes.txt", "words").branch()
    for name, text in head.items():
        live.write(f"out/{name}", text)
    run = live.check()
    assert run.status == status and said in run.out + run.err, run
