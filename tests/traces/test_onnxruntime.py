import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfgate import PerfgateError, read_trace
from perfgate.traces import formats, onnxruntime, onnxruntime_events
from tests.ort_profiles import as_file, event, node, profile_text, run

TEXT = profile_text([[("Conv", 30), ("Relu", 10)]] * 4)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "profile"

    def read_content(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(path, **{"warmup": 0} | options)

    return read_content


@pytest.mark.parametrize(
    ("name", "runs", "calls", "top", "total_us"),
    [
        ("riscv_gemmini_preshape", 1, 77, "QLinearConv_nhwc", 13_314),
        ("quadric_resnet_int8", 1, 77, "QLinearConv", 315_610),
        ("vitisai_ryzen_win", 1, 4, "vitisai", 28_302),
        ("generated/1.8.1_conv", 4, 20, "Conv", 90),
        ("generated/1.11.1_conv", 4, 20, "Conv", 105),
        ("generated/1.13.1_loop_parallel", 4, 32, "Loop", 246),
        ("generated/1.15.1_conv", 1, 5, "Conv", 45),
        ("generated/1.20.1_conv", 1, 5, "Conv", 5_041),
        ("generated/1.32.0_conv", 1, 5, "ReorderOutput", 312),
        ("generated/1.32.0_loop", 1, 8, "Sin", 35),
        ("generated/1.32.0_threads", 60, 120, "Gemm", 13_684),
        ("generated/1.32.0_parallel", 3, 6, "Gemm", 543),
        ("generated/1.32.0_async", 1, 2, "MatMul", 211),
        ("generated/1.32.0_fail", 1, 2, "Reshape", 2_165),
        ("generated/1.32.0_seq", 1, 2, "ConcatFromSequence", 147),
        ("generated/1.32.0_noarena", 1, 2, "MatMul", 177),
        ("generated/1.30.0_name_quote", 1, 1, "Relu", 32),
        ("generated/1.30.0_name_bs", 1, 1, "Relu", 20),
        ("generated/1.30.0_name_nl", 1, 1, "Relu", 32),
        ("generated/1.32.0_name_quote", 1, 1, "Relu", 85),
        ("generated/1.24.1_ovbuiltin0", 5, 5, "OpenVINO-EP-subgraph", 3_674),
        ("generated/1.24.1_ovbuiltin1", 5, 5, "OpenVINO-EP-subgraph", 659),
        ("generated/web_1.31.1_wasm", 4, 16, "FusedConv", 7_167),
        ("generated/1.20.1_reg", 12, 180, "Softplus", 101_191),
        ("generated/1.21.1_reg", 12, 180, "Softplus", 67_899),
        ("synthetic/vitisai_api_kernel", 3, 9, "vitis_ai_ep", 4_180),
        ("synthetic/cuda_kernels", 3, 6, "Conv", 189),
        ("synthetic/webgpu_api", 3, 6, "MatMul", 1_587),
    ],
)
def test_corpus(corpus, name, runs, calls, top, total_us):
    summary = read_trace(corpus / f"onnxruntime/{name}.json", by="op", warmup=0)
    ops = [op for op in summary.ops if op.kind == "op"]
    assert (summary.runs, sum(op.calls for op in ops), ops[0].op, ops[0].total_us) == (runs, calls, top, total_us)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("onnxruntime/generated/1.32.0_norun.json", "holds no runs"),
        ("onnxruntime/generated/1.32.0_cap_excerpt.json", "27 events were dropped"),
        ("etw/wpaexporter_de_locale.csv", "no ONNX Runtime events"),
    ],
)
def test_corpus_files_that_are_errors(corpus, name, said):
    with pytest.raises(PerfgateError, match=said):
        read_trace(corpus / name)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cuda_kernels", {"kernel Conv": 1396, "kernel Relu": 259, "kernel MemcpyHostToDevice": 18}),
        ("webgpu_api", {"api MatMul": 895, "api Relu": 67}),
        (
            "vitisai_api_kernel",
            {"api synthetic_submit_and_wait": 3880, "api synthetic_copy_in": 120, "kernel synthetic_npu_kernel": 3640},
        ),
    ],
)
def test_provider_events_are_kinds_of_their_own_under_their_node(corpus, name, expected):
    ops = read_trace(corpus / f"onnxruntime/synthetic/{name}.json", by="op", warmup=0).ops
    assert {f"{op.kind} {op.op}": op.total_us for op in ops if op.kind != "op"} == expected


def test_events_on_the_gpus_own_clock_land_in_the_right_run(corpus):
    ops = read_trace(corpus / "onnxruntime/synthetic/webgpu_api.json").ops
    assert next(op.total_us for op in ops if (op.kind, op.op) == ("api", "MatMul")) == 290 + 295


def test_the_real_regression_shows_by_shape(corpus):
    medians = [
        next(op.median_us for op in summary.ops if op.op == "MatMul" and op.shape.startswith("int64"))
        for summary in (
            read_trace(corpus / f"onnxruntime/generated/{v}_reg.json", warmup=0) for v in ("1.20.1", "1.21.1")
        )
    ]
    assert medians == [1409, 4202]


@pytest.mark.parametrize(
    ("op", "stable"),
    [
        ("TRTKernel_graph_main_graph_9817263549871623_0", "TRTKernel"),
        ("QNN_12750384756203948576_3", "QNN"),
        ("1239871239871_CoreML_5550123987123_0", "CoreML"),
        ("DmlFusedNode_0_12", "DmlFusedNode"),
        ("vitis_ai_ep_7", "vitis_ai_ep"),
        ("Conv_3", "Conv_3"),
    ],
)
def test_a_fused_partition_keeps_one_key(op, stable):
    assert onnxruntime.stable_op(op) == stable


@pytest.mark.parametrize(
    "change",
    [
        {"input_type_shape": [{"float": [9, 8]}]},
        {"output_type_shape": [{"float16": [8, 8]}]},
        {"provider": "CUDAExecutionProvider"},
    ],
)
def test_a_node_that_differs_from_its_first_call_is_counted_apart(read, change):
    usual, other = [("MatMul", 10)], [("MatMul", 100, change)]
    summary = read(profile_text([usual, usual, other, usual, other, usual]))
    assert [(op.calls, op.total_us) for op in summary.ops] == [(2, 200), (4, 40)]


ON_GPU = [("MatMul", 10, {"provider": "CUDAExecutionProvider"})]


def with_replays(ops, runs_with_ops, replays):
    events = profile_text([ops] * runs_with_ops).splitlines()[1:-1]
    return as_file([line.rstrip(",") for line in events] + [run(1000 * (n + 1), 7) for n in range(replays)])


@pytest.mark.parametrize("capturing", [1, 2, 3])
def test_the_runs_that_capture_a_gpu_graph_are_one_call_and_the_replays_give_latency_only(read, capturing):
    summary = read(with_replays(ON_GPU, capturing, replays=5), warmup=None)
    assert (summary.runs, summary.run_us, summary.ops) == (5, 7, [])
    assert summary.warnings == ["This onnxruntime trace gives latency only, with no operators."]


@pytest.mark.parametrize(("ops", "full", "empty"), [(ON_GPU, 3, 0), (ON_GPU, 9, 1), ([("MatMul", 10)], 3, 5)])
def test_runs_that_captured_nothing_stay_apart(read, ops, full, empty):
    assert read(with_replays(ops, full, empty)).runs == full + empty


def test_gpu_ops_without_kernel_events_are_said_to_be_launches(read):
    (warning,) = read(profile_text([ON_GPU])).warnings
    assert "only its launch" in warning
    kernel = event("Kernel", "gemm", 105, 50, tid=-1, parent_name="MatMul_kernel_time")
    assert read(as_file([node("MatMul", 100, 10, **ON_GPU[0][2]), kernel, run(100, 60)])).warnings == []


@pytest.mark.parametrize("by", ["provider", "op", "shape", "node"])
def test_a_coarser_grouping_is_no_lack_of_shapes(read, by):
    assert read(TEXT, by=by).warnings == []


def test_thread_pool_times_add_up_and_worker_counts_are_differences(read):
    def stats(first, second):
        main = {"block_size": [4], "Distribution": 5, "DistributionEnqueue": 4, "Run": 50, "Wait": 25, "WaitRevoke": 9}
        workers = {"a": {"num_run": first}, "b": {"num_run": second}}
        return {"thread_scheduling_stats": {"main_thread": main, "sub_threads": workers}}

    summary = read(profile_text([[("Relu", 100, stats(50, 50)), ("Conv", 100, stats(54, 51))]]))
    pool = next(op.pool for op in summary.ops if op.op == "Conv")
    assert (pool.serial_us, pool.distribution_us, pool.run_us, pool.wait_us) == (20, 5, 50, 25)
    assert (pool.block_sizes, pool.balance) == ([4], 0.25)


@pytest.mark.parametrize("chunk", [97, 1 << 20])
def test_pool_statistics_that_repeat_count_each_time_and_calls_without_any_have_none(read, monkeypatch, chunk):
    def stats(run_us, blocks):
        main = {"block_size": blocks, "Run": run_us}
        return {"thread_scheduling_stats": {"main_thread": main, "sub_threads": {"a": {"num_run": 1}}}}

    ops = [("Cast", 9), ("Conv", 50, stats(40, [2])), ("Conv", 50, stats(40, [2])), ("Relu", 9, stats(0, []))]
    monkeypatch.setattr(onnxruntime_events, "CHUNK_BYTES", chunk)
    pools = {op.op: op.pool for op in read(profile_text([ops] * 3), warmup=1).ops}
    assert (pools["Conv"].run_us, pools["Conv"].serial_us, pools["Conv"].block_sizes) == (80, 20, [2])
    assert (pools["Relu"].serial_us, pools["Relu"].block_sizes, pools["Cast"]) == (9, [], None)


def test_nodes_whose_shapes_grow_share_a_row_for_each_shape(read):
    def calls(length):
        shapes = {"input_type_shape": [{"float": [1, length]}, {"int64": []}], "output_type_shape": []}
        return [node("Add", 100 * length + at, length, name, **shapes) for name, at in (("a", 0), ("b", 20))]

    ops = read(as_file([each for length in (1, 2) for each in (*calls(length), run(100 * length, 50))])).ops
    assert [(op.shape, op.total_us, [each.name for each in op.nodes]) for op in ops] == [
        ("float[1,2], int64[]", 4, ["a", "b"]),
        ("float[1,1], int64[]", 2, ["a", "b"]),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        gzip.compress(TEXT.encode()),
        json.dumps(json.loads(TEXT), indent=2, sort_keys=True),
        json.dumps(json.loads(TEXT), separators=(",", ":")),
        json.dumps(json.loads(TEXT))[:-1] + ",]",
    ],
    ids=["crlf", "bom", "utf-16", "gzip", "pretty", "minified", "trailing comma"],
)
@pytest.mark.parametrize("chunk", [97, 1 << 20])
def test_a_profile_saved_another_way_and_cut_anywhere_reads_the_same(read, monkeypatch, saved, chunk):
    clean = read(TEXT)
    monkeypatch.setattr(onnxruntime_events, "CHUNK_BYTES", chunk)
    assert read(saved) == clean


@pytest.mark.parametrize("name", ['a"b', "a\\qb", "a\nb", 'x","args" b'])
def test_unescaped_names_are_recovered_with_a_warning(read, name):
    summary = read(as_file([node("Relu", 1, 5, "NAME").replace("NAME", name), run(0, 9)]), by="node")
    assert summary.ops[0].node == name
    assert "not escaped" in summary.warnings[0]


@pytest.mark.parametrize(
    ("odd", "said", "is_defect"),
    [
        ('{"name": "process_name", "ph": "M", "args": {"name": "app"}}', "1 unreadable event,", False),
        (event("Session", "session_initialization", 1, "null"), "1 unreadable event,", False),
        (event("Npu", "submit", 105, 5), "1 event of a kind that perfgate does not know (Npu)", False),
        (event("Kernel", "gemm", 105, '"long"'), "1 damaged event of runs or device work", True),
        (run("null", 5), "1 damaged event of runs or device work", True),
    ],
    ids=["metadata", "session", "unknown device", "kernel", "run"],
)
@pytest.mark.parametrize("line", [0, 5, 12])
def test_one_odd_event_that_is_no_op_does_not_lose_the_file(read, tmp_path, monkeypatch, odd, said, is_defect, line):
    events = [each.rstrip(",") for each in TEXT.splitlines()[1:-1]]
    events.insert(line, odd)
    (tmp_path / "odd").write_text(as_file(events))
    monkeypatch.setattr(onnxruntime_events, "CHUNK_BYTES", 300)
    summary = read_trace(tmp_path / "odd", warmup=0)
    assert (summary.ops, summary.runs) == (read(TEXT).ops, 4)
    assert [said in warning for warning in summary.warnings] == [True]
    assert bool(formats.load_trace(tmp_path / "odd").defects) == is_defect


def test_a_damaged_op_is_an_error_that_names_it(read):
    with pytest.raises(PerfgateError, match=r"the op 'Relu_kernel_time' is damaged.*dur"):
        read(as_file([node("Relu", 1, "null"), run(0, 9)]))


@pytest.mark.slow
def test_a_profile_cut_at_any_byte_gives_only_whole_runs_and_says_so(read):
    recovered = 0
    for length in range(len(TEXT) // 2, len(TEXT.rstrip())):
        summary = read(TEXT[:length])
        assert "cut off" in summary.warnings[0]
        assert [op.total_us for op in summary.ops] == [30 * summary.runs, 10 * summary.runs]
        recovered = summary.runs
    assert recovered == 3


def test_an_old_profile_of_exactly_the_cap_is_an_error(read, monkeypatch):
    monkeypatch.setattr(onnxruntime, "EVENT_CAP", 12)
    with pytest.raises(PerfgateError, match="truncated"):
        read(TEXT)


def test_decompression_stops_at_the_limit(read, monkeypatch):
    monkeypatch.setattr(formats, "MAX_DECOMPRESSED_BYTES", 2 << 20)
    with pytest.raises(PerfgateError, match="the limit for a compressed trace"):
        read(gzip.compress(TEXT.encode() + b" " * (3 << 20)))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "empty"),
        ("[\n]\n", "no events"),
        (as_file([event("Session", "session_initialization", 1, 5)]), "no runs"),
        ('{"hello": 1}', "not a trace"),
        (as_file([node("Relu", 1, -5), run(0, 9)]), "negative"),
        (gzip.compress(TEXT.encode())[:-20], "cut off"),
        ("version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
    ],
)
def test_what_is_no_usable_profile_is_named(read, content, said):
    with pytest.raises(PerfgateError, match=said):
        read(content)


@given(
    st.integers(0, len(TEXT)),
    st.integers(0, 30),
    st.binary(max_size=20) | st.from_regex(rb"-?[0-9]{1,25}", fullmatch=True),
)
def test_any_damage_gives_a_trace_or_our_own_error(read, at, removed, inserted):
    try:
        assert read(TEXT.encode()[:at] + inserted + TEXT.encode()[at + removed :]).runs <= 4
    except PerfgateError as error:
        assert "profile" in str(error)
