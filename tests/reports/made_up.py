"""Made-up results and traces to render."""

from msgspec.structs import replace

from perfgate.measures import Measures
from perfgate.normalize.profile import NodeTime, PoolSplit
from perfgate.normalize.summary import OpSummary, TraceSummary
from perfgate.result import CaseResult, Check, ExactChange, Latency, OpChange, Profiled, Result, worst

HOSTILE = "</script></template></noscript><!--<img src=x onerror=\"alert('x')\">&amp;{{ 7 * 7 }}\n\udc80\u202e"
POOL = PoolSplit(10, 5, 60, 25, [8], 0.5)


def op(name, shape, base_us, head_us, **more):
    nodes = {
        f"{side}_nodes": [NodeTime(f"{name}/first", 1, us * 0.75), NodeTime(f"{name}/second", 1, us * 0.25)]
        for side, us in (("base", base_us), ("head", head_us))
    }
    usual = {"kind": "op", "provider": "CPUExecutionProvider", "base_count": 2, "head_count": 2, **nodes}
    return OpChange(op=name, shape=shape, base_us=base_us, head_us=head_us, **usual | more)


def check(**more):
    usual = {"name": "latency", "verdict": "fail", "message": "too slow", "unit": "change", "budget": 0.05}
    return Check(**usual | {"value": 0.1, "low": 0.08, "high": 0.12, "size_to_approve": 0.12} | more)


OPS = [
    op("gemm_kernel", "", 100, 900, kind="kernel"),
    op("MatMul", "float[8,384] -> float[8,1536]", 900, 1080, base_pool=POOL, head_pool=POOL),
    op("Conv", "float[1,3] -> float[1,8]", 100, 140, base_provider="CUDAExecutionProvider"),
    op("MatMul", "float[8,64] -> float[8,64]", 50, 51),
    op("Add", "float[8] -> float[8]", 700, 670),
]


def case(name="encoder", ops=OPS, **more):
    base_us, head_us = (sum(getattr(o, side) for o in ops if o.kind == "op") for side in ("base_us", "head_us"))
    usual = {
        "verdict": "fail",
        "mode": "paired",
        "latency": Latency(base_us=2000, head_us=2200, change=0.1, low=0.08, high=0.12),
        "checks": [check()],
        "profiled": Profiled(base_us + 100, head_us + 109, 100, 109),
        "samples": {"head": [Measures(2190, 2400), Measures(2210)], "base": [Measures(1990), Measures(2010)]},
    }
    return CaseResult(name=name, benchmark=name, ops=ops, **usual | more)


def result(*cases, **more):
    usual = {"verdict": worst(each.verdict for each in cases), "config": "perfgate.yaml", "baseline": "main"}
    return Result(cases=list(cases), **usual | {"base_commit": "a" * 40, "head_commit": "b" * 40} | more)


def every_state():
    alone = {"verdict": "pass", "checks": [check(verdict="pass", value=None, low=None, high=None)]}
    return result(
        case(exact_changes=[ExactChange("lost_fusion", "Gelu", "lost fusion: Gelu")], notes=["a note"]),
        case("stored", [replace(o, base_nodes=[]) for o in OPS], mode="stored", verdict="inconclusive"),
        case("approved", verdict="accepted", approval_reason="wider", checks=[check(verdict="accepted", allowed=0.2)]),
        case("heavy", checks=[check(name="memory", unit="bytes", budget=6e8, value=7e8, low=None, high=None, line=9)]),
        case("new", mode="new", latency=Latency(head_us=5), profiled=Profiled(None, 2000, None, 59), **alone),
        case("same", [], mode="identical", latency=None, profiled=None, samples={}, **alone),
        case("zero", [op("Add", "", 0, 0)], profiled=Profiled(0, 0, 0, 0), checks=[check(budget=0, value=0)]),
        CaseResult(name="broken", benchmark="broken", verdict="error", mode="paired", error="no model\nat all"),
        errors=["a shard is missing"],
        loosened=["latency 5% → 50%"],
        warnings=["a busy machine"],
        machine="some processor",
    )


def hostile_result():
    ops = [op(HOSTILE, HOSTILE, 1, 90, provider=HOSTILE, diagnosis=HOSTILE, head_pool=POOL, base_shape="x" * 300)]
    words = {"error": HOSTILE, "approval_reason": HOSTILE, "notes": [HOSTILE], "machine": "m" * 300}
    one = case(HOSTILE, ops, verdict="accepted", checks=[check(name=HOSTILE, message=HOSTILE)], **words)
    return result(*[one] * 11, errors=[HOSTILE], loosened=[HOSTILE] * 7, baseline=HOSTILE, config=HOSTILE)


def trace(op="Conv", shape="", node="", median_us=30.0):
    nodes = [NodeTime(node or "conv1", 1, 30)]
    row = OpSummary(
        "op", op, "CPUExecutionProvider", shape, node, 10, 300, median_us, median_us, None, 0.6, nodes, POOL
    )
    return TraceSummary(source="onnxruntime", runs=10, run_us=48, warnings=["a gap"], ops=[row])


def overlap(one, other):
    """Whether two bounding boxes do."""
    axes = (("x", "width"), ("y", "height"))
    return all(one[at] < other[at] + other[size] and other[at] < one[at] + one[size] for at, size in axes)
