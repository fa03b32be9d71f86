import pytest

from perfgate import PerfgateError, compare, read_trace


def printed(runs=200, mean="0.75"):
    return (
        "Setting intra_op_num_threads to 1\n"
        "Session creation time cost: 0.31 s\n"
        "First inference time cost: 4 ms\n"
        f"Total inference time cost: {runs * float(mean) / 1000:g} s\n"
        f"Total inference requests: {runs}\n"
        f"Average inference time cost: {mean} ms\n"
        "Avg CPU usage: 49 %\n"
        f"Runs:{runs}\n"
    )


TEXT = printed()


@pytest.fixture
def saved(tmp_path):
    def save(content, name="out.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


COPIES = {
    "as printed": TEXT,
    "newer wording": TEXT.replace("Average inference time cost", "Average inference time cost total"),
    "no spaces": TEXT.replace(": ", ":"),
    "no-break spaces": TEXT.replace(": ", ":\xa0").replace("Average ", "Average\xa0"),
    "exponent": printed(mean="7.5e-01"),
    "ci timestamps": TEXT.replace("\n", "\r\n2026-03-14T10:15:02.1234567Z "),
    "powershell": TEXT.encode("utf-16"),
}


@pytest.mark.parametrize("copy", COPIES)
def test_the_output_gives_latency_only_and_says_how_to_get_operators(saved, copy):
    summary = read_trace(saved(COPIES[copy]))
    assert (summary.source, summary.runs, summary.run_us, summary.ops) == ("onnxruntime_perf_test", 200, 750, [])
    assert "with -p" in summary.warnings[0]
    assert "latency only" in summary.warnings[1]


def test_each_benchmark_is_a_part_and_one_that_failed_is_noted(saved):
    path = saved(TEXT + TEXT[: TEXT.index("Average")] + printed(10, "3"))
    second = read_trace(path, part=2)
    assert (second.runs, second.run_us) == (10, 3000)
    assert "left out (1)" in second.warnings[1]
    assert "holds 2 parts" in read_trace(path).warnings[0]
    with pytest.raises(PerfgateError, match="Choose one with --part"):
        compare(path, path)


@pytest.mark.parametrize("text", [TEXT[: TEXT.index("5 ms")], printed(0, "nan"), TEXT.replace("0.75", "0,75")])
def test_output_without_a_whole_result_is_refused(saved, text):
    with pytest.raises(PerfgateError, match="Give all that it prints"):
        read_trace(saved(text))


def test_a_slowdown_fails(saved):
    assert compare(saved(TEXT, "base"), saved(printed(mean="7.5"), "head")).verdict == "fail"
