"""A whole process as a benchmark."""

from contextlib import nullcontext

import pytest

from perfgate.config.load import load_config
from perfgate.errors import PerfgateError

pytestmark = pytest.mark.posix
CONFIG = """
benchmarks:
  start:
    program: [sh, app.sh, "{size}"]
    dims: {size: 3}
    budgets: {latency: {max_regression: 100%}, cpu_time: {max_regression: 100%}, memory: {max_regression: 100%}}
"""


@pytest.mark.slow
def test_time_processor_time_and_memory_are_the_programs_own(live):
    live.config(CONFIG).write("app.sh", 'test "$1" = 3 && echo noise').branch()
    run = live.write("app.sh", "dd if=/dev/zero of=/dev/null bs=30M count=1").check()
    assert [check["verdict"] for check in run.case["checks"]] == ["fail"] * 3, run
    assert run.case["samples"]["base"][0]["peak_bytes"] < 8e6, "the worker's own memory is not counted"


def test_a_program_that_fails_is_an_error_and_never_a_speed_up(live):
    run = live.config(CONFIG).write("app.sh", "sleep 0.01").branch().write("app.sh", "echo broken >&2; exit 3").check()
    assert run.status == 2 and "ended with status 3" in run.out and "broken" in run.out


@pytest.mark.slow
def test_its_output_goes_to_a_pipe_and_a_child_that_holds_that_is_not_timed(live):
    live.config(CONFIG).write("app.sh", "sleep 0.3 & sleep 0.01").branch()
    run = live.write("app.sh", "test -p /dev/stdout && head -c 1000000 /dev/zero && sleep 0.1").check()
    assert run.case["checks"][0]["verdict"] == "fail", run


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [
        *(("wc < in.txt", True), ("wc <in.txt", True), ("a 2>&1", True), ("a|b", True), ('[wc, "<", in.txt]', True)),
        *(
            ("grep '<' a", False),
            ('[cut, -d, "|"]', False),
            ("sh -c 'a | b'", False),
            ('[llm, "<s>"]', False),
            ("ssh board a && b", False),
        ),
    ],
)
def test_a_shell_operator_is_refused_as_there_is_no_shell(line, is_refused):
    with pytest.raises(PerfgateError, match="without a shell") if is_refused else nullcontext():
        assert load_config(f"benchmarks:\n  a:\n    program: {line}".encode(), "perfgate.yaml").cases
