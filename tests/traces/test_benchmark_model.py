import re
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfgate.errors import PerfgateError
from perfgate.normalize.reduce import normalize
from perfgate.traces import benchmark_model
from perfgate.traces.formats import load_trace
from tests.benchmark_model_text import report, tables, wall_lines

CONVOLUTION = "Convolution (NHWC, F32) IGEMM"
ROWS = [(CONVOLUTION, 0.25, 4, f"Delegate/{CONVOLUTION}:0"), ("SPLIT", 0.5, 1, "[low, high]:3")]
READ = [(CONVOLUTION, "delegate", 4, 1000), ("SPLIT", "builtin", 1, 500)]
TEXT, CSV = report(ROWS), tables(ROWS, csv=True)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("benchmark_model") / "log.txt"

    def load(content, part=None):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_trace(path, part)

    return load


def rows_of(trace):
    return [(row.node.op, row.node.provider, round(row.calls, 3), round(row.time_us, 1)) for row in trace.means.rows]


def before_each_line(prefix, text):
    return "".join(prefix.format(9 * at) + line for at, line in enumerate(text.splitlines(keepends=True)))


def litert_2_summary(runs):
    return (
        "===== Run Order =====\n"
        "       [node type]  [start]  [first] [avg ms]      [%]   [cdf%] [mem KB] [times called]  [Name]\n"
        f" Delegate/Add (ND)    0.000    0.012    0.040  80.000%  80.000%    0.000 {2 * runs} [Delegate]:0\n"
        f"  L2_NORMALIZATION    0.000    0.012    0.020  20.000% 100.000%    0.000 {runs}   [Builtin]:2\n"
        "===== Delegate Statistics =====\n"
        "Op Name            Count  Avg(us)  Min(us)  Max(us)  Total(us)\n"
        f"Delegate/Add (ND)  {2 * runs}    40.00       10       57  {80 * runs}\n"
        f"Timings (microseconds): count=2 curr={100 * runs}\nMemory (bytes): count=0\n2 nodes observed\n"
    )


def test_a_log_gives_the_regular_runs_ops_and_wall_time(load):
    trace = load(TEXT)
    assert rows_of(trace) == READ
    assert (trace.source, trace.means[:2], trace.warnings, trace.defects) == ("benchmark_model", (50, 1510), [], [])
    assert not normalize(trace).has_samples


def test_a_csv_has_no_wall_time_and_says_so(load):
    trace = load(CSV)
    assert (rows_of(trace), trace.means[:2]) == (READ, (50, 1500))
    assert [row.node.name for row in trace.means.rows] == [name for *_, name in ROWS]
    assert ["sum of its ops" in warning for warning in trace.warnings] == [True]


COPIES = {
    "logcat": before_each_line("03-14 10:15:02.{:03}  4321  4321 I tflite  : ", TEXT),
    "logcat brief": before_each_line("I/tflite  ( 4321): ", TEXT),
    "logcat among other tags": before_each_line("I wifi: scan 3 done\nI tflite: ", TEXT),
    "ci timestamps": before_each_line("2026-03-14T10:15:{}.1234567Z ", TEXT),
    "colours": before_each_line("\x1b[32m", TEXT.replace("\n", "\x1b[0m\n")),
    "markdown": "# Results\n```\n" + before_each_line("> ", TEXT) + "```\n",
    "tabs as spaces": TEXT.expandtabs(),
    "tabs removed": TEXT.replace("\t", ""),
    "spaces collapsed": re.sub(r"[ \t]+", " ", TEXT),
    "no-break spaces": TEXT.replace("  ", "\xa0\xa0"),
    "adb line ends": TEXT.replace("\n", "\r\r\n"),
    "powershell": TEXT.encode("utf-16"),
    "percentiles": TEXT.replace("std=0\n\n", "std=0 p5=1 median=2 p95=3\n\n"),
    "no banners": re.sub("=+ .* =+\n", "", TEXT),
    "no first banner": re.sub("=+ Run Order =+\n", "", TEXT),
    "head cut off": TEXT[TEXT.index("INFO: count=50") :],
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copied_log_reads_the_same(load, copy):
    trace = load(COPIES[copy])
    assert (rows_of(trace), trace.means[:2], trace.warnings, trace.defects) == (READ, (50, 1510), [], [])


RESAVED = {
    "padded": CSV.replace("\n", ",,,\r\n"),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split(", ")) for line in CSV.splitlines()),
    "semicolons": CSV.replace(", ", ";"),
    "decimal commas": re.sub(r"(?<=\d)\.(?=\d)", ",", CSV.replace(", ", ";")),
    "capitals": CSV.replace("node type, first", "Node Type, First"),
    "tabs": CSV.replace(", ", "\t"),
}


@pytest.mark.parametrize("copy", RESAVED)
def test_a_csv_saved_by_a_spreadsheet_reads_the_same(load, copy):
    trace = load(RESAVED[copy])
    assert (rows_of(trace), trace.means[:2], trace.defects) == (READ, (50, 1500), [])


@pytest.mark.parametrize("added_by", ["the tool", "a spreadsheet", "a spreadsheet with semicolons"])
@pytest.mark.parametrize("value", ["7", "", "looks slow"])
@pytest.mark.parametrize("place", range(9))
def test_a_column_added_to_a_csv_is_passed_over(load, place, value, added_by):
    def widened(line):
        cells = line.split(", ")
        if added_by == "the tool" and len(cells) > 8:
            cells[:2] = [", ".join(cells[:2])]  # A spreadsheet splits a type at its comma.
        if len(cells) >= 8:
            cells.insert(place, "note" if cells[0] == "node type" else value)
        return {"the tool": ", ", "a spreadsheet": ","}.get(added_by, ";").join(cells)

    trace = load("\n".join(map(widened, CSV.splitlines())))
    assert (rows_of(trace), trace.defects) == (READ, [])
    assert [row.node.name for row in trace.means.rows] == [name for *_, name in ROWS]


def test_a_cell_joined_to_a_full_width_percentage_is_still_read(load):
    assert rows_of(load(report([("ADD", 8.671)]).replace("\t", ""))) == [("ADD", "builtin", 1, 8671)]


@pytest.mark.parametrize(
    ("line", "means"),
    [
        ("count=50 first=1 curr=1 min=1 max=1 avg=2.95034e+06 std=1", (50, 2950340)),
        ("count=50 curr=12(all same)", (50, 12)),
        ("count=1 curr=77", (1, 77)),
    ],
)
def test_each_form_of_the_wall_time_line_is_read(load, line, means):
    assert load(f"count=0\n{line}\n{tables(ROWS, means[0])}").means[:2] == means


def test_ops_that_took_no_time_are_read(load):
    trace = load(re.sub(r"0\.000%", "-nan%", report([("ADD", 0)])))
    assert (rows_of(trace), trace.defects) == ([("ADD", "builtin", 1, 0)], [])


@pytest.mark.parametrize(
    ("printed", "name", "op", "provider"),
    [
        ("convolution_2d 1 -> relu 22", "Delegate/convolution_2d 1 -> relu 22:0", "convolution_2d -> relu", "delegate"),
        ("Average Pooling 2D (NHWC, F32)", "Delegate/x:0", "Average Pooling 2D (NHWC, F32)", "delegate"),
        ("TfLiteGpuDelegateV2", "[Identity]:77", "TfLiteGpuDelegateV2", "delegate"),
        ("Custom 2", "[out]:1", "Custom 2", "builtin"),
    ],
)
def test_keys_hold_no_node_numbers(load, printed, name, op, provider):
    assert rows_of(load(report([(printed, 1, 1, name)]))) == [(op, provider, 1, 1000)]


def test_an_op_that_only_some_runs_reach_counts_by_its_share(load):
    trace = load(report([("ADD", 1), ("IF", 2, 0.25, "[a]:1"), ("MUL", 1, 1.5, "[b]:2")]))
    assert [row[2:] for row in rows_of(trace)] == [(1, 1000), (0.25, 500), (1.5, 1500)]


def test_runtime_spans_are_not_ops_and_included_warm_up_is_noted(load):
    spans = [("LiteRT::Run[buffer registration]", 0.014), ("AllocateTensors", 0.29, 0.02, "AllocateTensors/0")]
    trace = load(wall_lines(50, 1600) + tables(spans + ROWS, runs=56))
    assert (rows_of(trace), trace.means[:2], trace.defects) == (READ, (56, 1600), [])
    assert trace.warnings == ["The operator times include the warm-up (6 of 56 runs)."]


def test_rows_inside_a_delegate_are_kernels_not_op_time(load):
    inner = tables([("DelegateOpInvoke", 0.9, 1, f"Delegate/{CONVOLUTION}:0")])
    trace = load(report([("TfLiteXNNPackDelegate", 1)]) + "Delegate internal: \n" + inner)
    profile = normalize(trace)
    assert {key[:2]: profile.times(key).tolist() for key in profile.groups} == {
        ("op", "TfLiteXNNPackDelegate"): [1000],
        ("kernel", CONVOLUTION): [900],
    }
    assert trace.warnings == trace.defects == []


@pytest.mark.parametrize("names", [(" (name: main)", ", name: body"), ("", "")])
def test_subgraphs_are_parts_and_only_the_first_has_the_wall_time(load, names):
    primary, inner = f"Primary graph{names[0]}", f"Subgraph (index: 1{names[1]})"
    text = f"{wall_lines(50, 900)}{primary} profile:\n{tables([('WHILE', 0.8)])}{inner} profile:\n"
    text += tables([("ADD", 0.7)], runs=40).replace("Timings", f"{inner} Timings")
    parts = [load(text, part) for part in (1, 2)]
    assert [(part.title, part.means[:2]) for part in parts] == [(primary, (50, 900)), (inner, (40, 700))]


@pytest.mark.parametrize(
    ("text", "latencies"),
    [
        (TEXT + report([("ADD", 2)]), [1510, 2010]),
        ((TEXT + report([("ADD", 2)])).replace("STARTING!", ""), [1510, 2010]),
        (CSV + tables([("ADD", 2)]), [1500, 2000]),
        (wall_lines(5, 30) + TEXT, [30, 1510]),
        (TEXT + tables([("ADD", 2)]), [1510, 2000]),
    ],
    ids=["logs", "no banner", "tables", "no tables in the first", "no wall time in the second"],
)
def test_reports_are_parts_and_share_no_numbers(load, text, latencies):
    parts = [load(text, part) for part in (1, 2)]
    assert [(part.title, part.means.latency_us) for part in parts] == list(
        zip(["report 1", "report 2"], latencies, strict=True)
    )


def work_to_read(text):
    """The Python lines that run, and the characters that searches of the whole text go through."""
    lines = searched = 0

    class Text(str):
        def __contains__(self, wanted):
            nonlocal searched
            searched += len(self)
            return super().__contains__(wanted)

    def count_line(*_):
        nonlocal lines
        lines += 1
        return count_line

    stream = SimpleNamespace(read=lambda: SimpleNamespace(decode=lambda **_: Text(text)))
    tracer = sys.gettrace()
    sys.settrace(count_line)
    try:
        benchmark_model.read(stream)
    finally:
        sys.settrace(tracer)
    return lines, searched


@pytest.mark.parametrize("part", [TEXT, "Subgraph (index: NUMBER) profile:\n" + CSV], ids=["reports", "subgraphs"])
def test_ten_times_the_parts_take_ten_times_the_work(part):
    _, few, many = (work_to_read("".join(part.replace("NUMBER", str(n)) for n in range(size))) for size in (1, 20, 200))
    assert many[0] < 11 * few[0]
    assert many[1] < 11 * few[1]


def test_the_note_of_many_parts_lists_only_the_first(load):
    (warning,) = load(TEXT * 40).defects
    assert "40 parts (1: report 1; " in warning
    assert "5: report 5; and 35 more)" in warning


def test_tables_that_do_not_fit_in_the_wall_time_before_them_are_warned_of(load):
    (warning,) = load(wall_lines(50, 700) + tables(ROWS)).warnings
    assert "add up to 1,500 µs, more than the run's 700" in warning
    assert load(wall_lines(50, 1490) + tables(ROWS)).warnings == []


def test_a_recap_of_options_is_not_another_report(load):
    recap = "==== Summary of All Runs w/ Different Performance Options ====\n" + "cpu: count=1 curr=9\n" * 2
    assert load(TEXT + recap).warnings == []


def test_a_benchmark_that_failed_before_the_one_read_is_noted(load):
    assert "no results are left out (1)" in load("STARTING!\ncount=1 curr=9\nAborted\n" + TEXT).warnings[0]


@pytest.mark.parametrize(
    ("log", "total_runs", "basis", "latency"),
    [
        ("", 3, "greatest common divisor", 100),
        (wall_lines(50, 130), 50, "wall-time", 130),
        (wall_lines(50, 130), 57, "wall-time", 130),
        (wall_lines(50, 130), 56, "wall-time", 130),
        ("INFO: [model.h:88] Inference (avg):      0.13 ms (50 runs)\n", 50, "wall-time", 130),
    ],
    ids=["alone", "wall lines", "with warm-up", "with most of the warm-up", "results block"],
)
def test_litert_2_totals_are_divided_by_an_inferred_run_count(load, log, total_runs, basis, latency):
    trace = load(log + litert_2_summary(total_runs))
    assert rows_of(trace) == [("Add (ND)", "delegate", 2, 80), ("L2_NORMALIZATION", "builtin", 1, 20)]
    assert (trace.means[:2], trace.defects) == ((total_runs, latency), [])
    assert f"{total_runs} is inferred from the {basis}" in trace.warnings[0]


@pytest.mark.parametrize(
    ("text", "defect"),
    [
        (re.sub(r".*SPLIT.*\n", "", TEXT), "1 readable rows for 2 nodes"),
        (TEXT[: TEXT.rindex("Timings")], "cut off"),
        (TEXT[: TEXT.rindex("2 nodes observed")], "cut off"),
        (TEXT[TEXT.rindex("Number of nodes") :], "0 readable rows for 2 nodes"),
        (TEXT[: TEXT.index("INFO: Operator-wise")], "ends before its operator tables"),
        (TEXT + "Warning: Dropping ProfileBuffer event.\n", "dropped events"),
        (CSV.replace("0.5, 0.5", "5, 5"), "add up to 6,000 µs a run, but the Timings line says 1,500"),
        (wall_lines(50, 130) + litert_2_summary(3), "does not fit the 50 timed runs"),
    ],
    ids=["row", "timings", "node count", "start", "tables", "overflow", "changed number", "other runs"],
)
def test_missing_or_changed_data_is_a_defect(load, text, defect):
    assert [defect in said for said in load(text).defects] == [True]


def test_a_log_cut_anywhere_in_its_tables_is_never_taken_for_whole(load):
    for end in range(TEXT.index("Benchmark Initialization"), TEXT.rindex("observed"), 13):
        try:
            assert load(TEXT[:end]).defects
        except PerfgateError as error:
            assert "cut off" in str(error)


def test_a_log_without_tables_gives_latency_only(load):
    trace = load(wall_lines(50, 1234.5))
    assert (trace.means, trace.defects) == ((50, 1234.5, []), [])
    assert "--enable_op_profiling" in trace.warnings[0]


def test_a_lone_summary_line_counts_as_one_run(load):
    trace = load(wall_lines(50, 1234.5).splitlines()[-1])
    assert trace.means == (1, 1234.5, [])
    assert "count as one" in trace.warnings[1]


@pytest.mark.parametrize("end", ["INFO: count=50", "10 min=1510", "510 std=0"])
def test_a_log_that_ends_before_the_regular_runs_is_refused(load, end):
    with pytest.raises(PerfgateError, match="no timed runs"):
        load(TEXT[: TEXT.index(end)])


def test_rearranged_columns_are_refused(load):
    with pytest.raises(PerfgateError, match="unknown columns"):
        load(CSV.replace("first, avg_ms", "avg_ms, first"))


def read_or_refused(load, content):
    try:
        trace = load(content)
    except PerfgateError:
        return
    profile = normalize(trace)
    assert profile.runs >= 1
    assert 0 <= profile.whole_us("op") < float("inf")


@given(st.binary(max_size=200))
def test_any_bytes_are_read_or_refused(load, data):
    read_or_refused(load, b"== Run Order ==\n" + data)


@given(
    st.sampled_from([TEXT, CSV, wall_lines(3, 130) + litert_2_summary(3)]),
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 90), st.text("019.e-%,;\t\n [", max_size=4))),
)
def test_a_mutated_log_is_read_or_refused(load, text, changes):
    for position, removed, inserted in changes:
        position %= len(text) + 1
        text = text[:position] + inserted + text[position + removed :]
    read_or_refused(load, text)


@pytest.mark.parametrize(
    ("name", "part", "rows", "ops_us", "runs", "latency_us"),
    [
        ("litert_readme_old_format.txt", 1, 31, 79_449, 50, 79_760.9),
        ("portrait_mnv3_cpu_2020.txt", 1, 77, 17_102, 58, 17_138),
        ("portrait_mnv3_gpu_2020.txt", 1, 1, 8_671, 110, 8_680.33),
        ("generated/litert_2.4.1_profile_summary.txt", 1, 8, 237 / 3, 3, 239 / 3),
        ("synthetic/old_start_crlf.csv", 1, 7, 118, 600, 118.002),
        ("synthetic/xnnpack_2025.csv", 1, 6, 548.6, 300, 548.58),
        ("synthetic/subgraphs.csv", 1, 6, 1_956.5, 40, 1_956.5),
        ("synthetic/subgraphs.csv", 2, 5, 11_105.9, 10, 11_105.9),
        ("synthetic/requoted.csv", 1, 6, 271_163, 20, 271_163),
        ("synthetic/requoted.csv", 2, 5, 2_012_625, 1, 2_012_625),
        ("synthetic/xnnpack_info_prefix.txt", 1, 6, 2_090, 200, 2_121.35),
        ("synthetic/two_reports.txt", 1, 6, 1_000, 1, 1_000),
        ("synthetic/two_reports.txt", 2, 5, 215, 1, 215),
    ],
)
def test_corpus_files_give_their_known_totals(corpus, name, part, rows, ops_us, runs, latency_us):
    trace = load_trace(corpus / "tflite" / name, part)
    assert (len(trace.means.rows), trace.means[:2], trace.defects) == (rows, (runs, latency_us), [])
    assert round(sum(row.time_us for row in trace.means.rows), 1) == ops_us
