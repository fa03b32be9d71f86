"""A whole process as a benchmark."""

import pytest

pytestmark = pytest.mark.posix
CONFIG = """
benchmarks:
  start:
    program: [sh, app.sh, "{size}"]
    dims: {size: 3}
    budgets: {latency: {max_regression: 100%}, cpu_time: {max_regression: 100%}, memory: {max_regression: 100%}}
"""


def test_time_processor_time_and_memory_are_the_programs_own(live):
    live.config(CONFIG).write("app.sh", 'test "$1" = 3 && echo noise').branch()
    run = live.write("app.sh", "dd if=/dev/zero of=/dev/null bs=30M count=1").check()
    assert [check["verdict"] for check in run.case["checks"]] == ["fail"] * 3, run
    assert run.case["samples"]["base"][0]["peak_bytes"] < 8e6, "the worker's own memory is not counted"


def test_a_program_that_fails_is_an_error_and_never_a_speed_up(live):
    run = live.config(CONFIG).write("app.sh", "sleep 0.01").branch().write("app.sh", "echo broken >&2; exit 3").check()
    assert run.status == 2 and "ended with status 3" in run.out and "broken" in run.out
