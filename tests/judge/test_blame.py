"""Who is named as the culprit, on seeded traces with known origins."""

import pytest

from perfgate.judge.case import Criteria
from perfgate.judge.evidence import Evidence, Series
from perfgate.judge.stopping import MAX_PROFILES_TO_EXPLAIN, UntilSettled
from perfgate.judge.trial import Trial
from perfgate.normalize.sample import Profiling, Role
from perfgate.reports import explanation
from perfgate.stats.intervals import Risk
from tests.samples import case_with, outcome
from tests.traced import Call, side, source_of, traced_sample

OLD = ["h = conv(x)", "p = h.softmax(-1)", "return out(p)"]
NEW = ["# A new comment.", "h = conv(x)", "p = h.double().softmax(-1)", "return out(p)"]


def network(lines, softmax_us=50, shape="float[8]", slower=(0, 1, 2), prefix="blocks"):
    first = len(lines) - 2
    return [
        call
        for n in range(3)
        for call in (
            Call("Conv", 300, f"{prefix}.{n}.conv", first, lines),
            Call("Softmax", softmax_us if n in slower else 50, f"{prefix}.{n}.attn", first + 1, lines, shape),
            Call("Gemm", 200, f"{prefix}.{n}.out", first + 2, lines),
        )
    ]


def test_a_line_is_followed_through_the_diff_and_its_layers_are_folded():
    case = outcome(side(network(OLD), OLD), side(network(NEW, 250, "double[8]"), NEW))
    found = case.culprit
    assert (found.op, found.shape, found.module, found.file, found.line) == (
        "Softmax",
        "double[8]",
        "blocks.*.attn",
        "src/net.py",
        3,
    )
    assert (found.layers, found.is_edited, found.text) == ((3, 3), True, NEW[2])
    first = case.where[0]
    assert (first.line, round(first.base_us, -1), round(first.head_us, -1)) == (3, 150, 750)
    assert {row.line for row in case.where} == {2, 3, 4}


def test_one_layer_is_kept_apart_when_it_alone_changed():
    case = outcome(side(network(OLD), OLD), side(network(OLD, 400, slower=[1]), OLD))
    assert (case.culprit.module, case.culprit.layers, case.culprit.is_edited) == ("blocks.1.attn", (1, 3), False)
    assert case.where[0].module == "blocks.1.attn"


def test_a_line_that_has_changed_since_the_export_is_neither_numbered_nor_quoted():
    since = ["h = conv(x)", "p = something_else(h)", "return out(p)"]
    found = outcome(side(network(OLD), OLD), side(network(NEW, 250), since)).culprit
    assert (found.file, found.line, found.text, found.module) == ("src/net.py", None, None, "blocks.*.attn")


def test_renamed_modules_and_rewritten_lines_take_no_blame_for_what_only_moved():
    rewritten = ["features = convolve(x)", "p = h.softmax(-1)", "y = project(p)"]
    case = outcome(side(network(OLD), OLD), side(network(rewritten, 120, prefix="layers"), rewritten))
    assert (case.culprit.line, case.culprit.is_edited) == (2, False)


def test_ops_are_ranked_before_they_are_split_by_shape():
    def model(conv_us, softmax_us):
        return [*(Call("Conv", conv_us, shape=f"float[{n}]") for n in range(60)), Call("Softmax", softmax_us)]

    case = outcome(side(model(1000, 100)), side(model(1200, 400)))
    assert (case.culprit.op, case.culprit.shape) == ("Conv", None)
    assert [(row.op, row.shape) for row in explanation.rows(case)][:2] == [
        ("Conv", "60 shapes"),
        ("Softmax", "float[8]"),
    ]


def test_a_failed_op_budget_leads():
    base, head = [Call("Conv", 5000), Call("Erf", 100)], [Call("Conv", 7000), Call("Erf", 300)]
    case = outcome(side(base), side(head), "{ops: [{op: Erf, max_regression: 10%}]}")
    assert (case.culprit.op, explanation.rows(case)[0].op) == ("Erf", "Erf")
    assert explanation.lead(case).startswith("Erf is over its budget")


def test_without_an_origin_the_node_is_named():
    def model(us):
        return [Call("Conv", 500, name="first"), Call("Conv", us, name="second")]

    assert outcome(side(model(500)), side(model(900))).culprit.nodes == ["second"]


def test_time_outside_ops_and_time_that_the_profile_does_not_show_blame_no_op():
    model = [Call("MatMul", 1000)]
    case = outcome(side(model), side(model, outside_us=500, seed=1))
    assert case.culprit is None and "was added outside them" in case.no_culprit
    case = outcome(side(model), side([Call("MatMul", 990)], timed=1.3))
    assert case.culprit is None and "cannot tell" in case.no_culprit


def test_a_failure_without_profiles_says_why_it_has_no_culprit():
    base, head = side([Call("MatMul", 1000)]), side([Call("MatMul", 2000)])
    for sample in (*base.samples, *head.samples):
        sample.profile = None
    assert "needs a profile" in outcome(base, head).no_culprit
    assert outcome(base, base).no_culprit is None


def test_gains_and_losses_that_cancel_have_no_shares_of_the_change():
    case = outcome(side([Call("Conv", 1000), Call("Erf", 3000)]), side([Call("Conv", 4000), Call("Erf", 700)]))
    assert [row.part for row in explanation.rows(case)] == [None] * 3


def test_noise_in_a_large_untouched_op_is_hardly_ever_blamed():
    base, head = [Call("Conv", 9000), Call("Relu", 50)], [Call("Conv", 9000), Call("Gelu", 700)]
    cases = [outcome(side(base, noise=0.12, seed=2 * n), side(head, noise=0.12, seed=2 * n + 1)) for n in range(100)]
    named = [case.culprit.op for case in cases if case.culprit]
    assert named.count("Conv") <= 2 and named.count("Gelu") >= 30
    remarks = [op.cause for case in cases for op in case.ops if op.op == "Conv"]
    assert remarks.count("within noise") >= 90


def test_an_edited_line_that_surely_adds_time_is_named_beside_a_noisier_one():
    def calls(lines, conv_us, softmax_us):
        first = len(lines) - 2
        return [Call("Conv", conv_us, "conv", first, lines), Call("Softmax", softmax_us, "attn", first + 1, lines)]

    processes = [traced_sample([calls(NEW, 1000 + more, 400)] * 4, latency_us=1400) for more in (0, 0, 600, 1500, 1900)]
    head = Series(processes, source=source_of(NEW))
    assert outcome(side(calls(OLD, 1000, 50), OLD), head).culprit.text == NEW[2]


def test_a_few_more_calls_are_named_though_their_op_is_noisier_than_that():
    def model(layers, prefix):
        return [Call("MatMul", 20, f"{prefix}{n}") for n in range(layers)]

    case = outcome(side(model(100, "a"), noise=0.3), side(model(103, "b"), noise=0.3, seed=1))
    assert case.culprit.op == "MatMul"


def test_shapes_that_vary_are_one_row_and_neither_new_nor_removed():
    def decoding(first):
        return Series(
            [traced_sample([[Call("MatMul", 100, shape=f"float[{first + n}]")] for n in range(6)]) for _ in range(5)]
        )

    case = outcome(decoding(0), decoding(100))
    assert [(op.shape, op.base_us, op.head_us, op.cause) for op in case.ops] == [("varies", 100, 100, "within noise")]


def test_ops_move_into_an_opaque_partition_and_are_not_removed():
    case = outcome(side([Call("CONV_2D", 100)]), side([Call("TfLiteGpuDelegateV2", 400)]))
    assert [op.cause for op in case.ops] == ["new", "moved into TfLiteGpuDelegateV2"]
    assert "opaque" in explanation.lead(case) and not any(each.kind == "removed" for each in case.exact_changes)


@pytest.mark.parametrize(
    ("budget", "verdict"),
    [
        ("module: 'blocks.*.attn', max_regression: 10%", "fail"),
        ("module: blocks.1, op: Softmax, max_count: 0", "fail"),
        ("module: blocks.0, max_regression: 10%", "pass"),
        ("module: 'blocks.*.conv', max_regression: 10%", "pass"),
    ],
)
def test_an_op_budget_selects_a_module_with_all_inside_it(budget, verdict):
    case = outcome(side(network(OLD), OLD), side(network(OLD, 400, slower=[1]), OLD), f"{{ops: [{{{budget}}}]}}")
    assert (case.checks[1].verdict, case.checks[1].unmatched) == (verdict, False)


def test_a_module_budget_never_passes_for_lack_of_modules():
    budgets, named, plain = "{ops: [{module: %s}]}", side(network(OLD), OLD), side([Call("Conv", 1650)])
    assert outcome(named, named, budgets % "blokcs, max_count: 0").checks[1].unmatched
    assert "gives no modules" in outcome(named, plain, budgets % "blocks, max_count: 0").checks[1].message
    assert outcome(plain, named, budgets % "blocks, max_regression: 5%").checks[1].verdict == "error"


def test_more_profiles_are_taken_while_the_culprit_is_in_doubt_and_leave_the_verdict_alone():
    criteria = Criteria(case_with(), Risk(0.01))
    trial, profiled = Trial(criteria, Evidence(Series(), Series()), 60, UntilSettled(criteria)), 0
    while not trial.is_over:
        wants = trial.profiling is not Profiling.NOTHING
        timed = 0.5 if trial.has_its_verdict else 1.3
        samples = {
            role: traced_sample([[Call("Conv", 1000)]] * 4, timed=by)
            for role, by in ((Role.HEAD, timed), (Role.BASE, 1))
        }
        for sample in () if wants else samples.values():
            sample.profile = None
        profiled += wants
        trial.add(samples, trial.seconds + 1)
    result = trial.result()
    assert (profiled, result.pairs, result.verdict, result.culprit) == (MAX_PROFILES_TO_EXPLAIN, 4, "fail", None)


@pytest.mark.parametrize("base_has", ["other names", "no origins", "only stored times"])
def test_unequal_calls_of_one_shape_are_not_blamed_when_the_base_does_not_place_them(base_has):
    def model(prefix, sines):
        pools = [Call("Pool", 700, f"{prefix}.small", 1, OLD), Call("Pool", 13000, f"{prefix}.large", 3, OLD)]
        return pools + [Call("Sin", 700, f"{prefix}.act", 2, OLD)] * sines

    was = model("enc", 0) if base_has == "other names" else [Call(each.op, each.us) for each in model("enc", 0)]
    base = side(was, OLD)
    for sample in base.samples if base_has == "only stored times" else ():
        sample.profile.log = None
    assert outcome(base, side(model("body", 5), OLD)).culprit.line == 2


def test_a_module_that_the_base_lacks_is_not_compared():
    case = outcome(
        side(network(OLD), OLD),
        side(network(OLD, prefix="layers"), OLD),
        "{ops: [{module: layers, max_regression: 5%}]}",
    )
    assert (case.checks[1].verdict, case.culprit) == ("error", None)


def test_an_op_that_slows_down_everywhere_is_named_instead_of_its_largest_module():
    def model(by):
        return [Call("MatMul", by * us, name) for name, us in {"up": 320, "down": 310, "q": 190, "k": 180}.items()]

    found = outcome(side(model(1)), side(model(2))).culprit
    assert (found.op, found.module) == ("MatMul", None)
