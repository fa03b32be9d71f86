"""The sampling loop, through the real command line on scripted timings."""

import pytest

from tests.repos import MODEL_CONFIG


@pytest.mark.parametrize(("head", "status"), [("1010", 0), ("1200", 1)])
def test_a_clear_case_stops_at_five_pairs(scripted, head, status):
    run = scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", head).check()
    assert (run.status, run.case["pairs"], run.case["latency"]["head_us"]) == (status, 5, pytest.approx(float(head)))
    assert run.err == "measuring net\n"


def test_an_unclear_case_stops_at_the_time_limit(scripted):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", "900 1200 1040")
    run = scripted.check("--time-limit", "12s", "--strict")
    assert (run.status, run.case["verdict"], run.case["pairs"]) == (1, "inconclusive", 12)
