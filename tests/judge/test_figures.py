"""Whatever the ops and the change, a culprit's figure is that of what it names."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfgate.config.rules import is_within
from perfgate.judge.explain.lines import LineMap
from perfgate.normalize.source import Place
from perfgate.reports import explanation
from tests.samples import outcome
from tests.traced import Call, side, source_of

LINES = ["a = first(x)", "b = second(a)", "return third(b)"]
CALLS = st.builds(
    Call,
    op=st.sampled_from(["Conv", "Gemm", "Relu"]),
    us=st.integers(50, 2000),
    module=st.sampled_from([None, "", "wide", "last", "blocks.0.attn", "blocks.1.attn"]),
    line=st.integers(0, 3),
    lines=st.just(LINES),
    shape=st.sampled_from(["float[8]", "float[16]"]),
)
NEW_SHAPES = st.sampled_from([None, None, "float[32]"])


@settings(max_examples=80)
@given(
    st.lists(st.tuples(CALLS, st.sampled_from([0.3, 1, 1, 2, 8]), NEW_SHAPES), min_size=1, max_size=7),
    st.sampled_from([0.002, 0.2]),
)
def test_a_culprit_has_only_its_own_time_and_never_just_noise(calls, noise):
    base = [call for call, _, _ in calls]
    head = [call._replace(us=call.us * by, shape=resized or call.shape) for call, by, resized in calls]
    case = outcome(side(base, LINES, noise), side(head, LINES, noise, seed=1))
    if (culprit := case.culprit) is None:
        return
    rows = [row for row in case.ops if row.op == culprit.op]
    if culprit.file or culprit.module:
        places = [row for row in case.where if (row.file, row.line) == (culprit.file, culprit.line)]
        own = [row for row in places if not culprit.module or is_within(culprit.module, row.module or "")]
        assert not own or abs(sum(row.head_us - row.base_us for row in own) - culprit.added_us) < 0.1
        assert own or any(is_within(row.module or "-", culprit.module) for row in places)
    elif culprit.module is None:
        assert abs(sum(row.added_us for row in rows if culprit.shape in (None, row.shape)) - culprit.added_us) < 0.1
    assert any(row.cause != "within noise" for row in rows)
    assert "of profiled time" in explanation.lead(case)


def test_a_shape_is_not_credited_with_its_whole_op():
    def model(large, small):
        return [Call("Conv", large, shape="float[8]"), Call("Conv", small, shape="float[4]")]

    culprit = outcome(side(model(100, 100), noise=0), side(model(240, 200), noise=0)).culprit
    assert (culprit.shape, round(culprit.added_us)) == ("float[8]", 140)


def test_a_new_shape_is_credited_only_with_what_it_adds_to_the_old_one():
    base, head = [Call("Gemm", 100, shape="float[8]")], [Call("Gemm", 140, shape="float[12]")]
    case = outcome(side(base, noise=0), side(head, noise=0))
    assert (case.culprit.shape, round(case.culprit.added_us), round(case.ops[0].added_us)) == ("float[12]", 40, 40)


def test_a_module_is_not_credited_with_its_whole_line():
    def model(by):
        sizes = {"a": 100, "b": 100, "c": 100, "d": 100, "wide": 400, "last": 200}
        return [Call("Gemm", by * us, name, 1, LINES) for name, us in sizes.items()]

    culprit = outcome(side(model(1), LINES, 0), side(model(8), LINES, 0)).culprit
    assert (culprit.line, culprit.module, round(culprit.added_us)) == (1, "", 7000)


def test_a_module_is_not_credited_with_ops_of_its_line_that_have_no_module():
    def model(outside, inside):
        return [Call("Conv", outside, None, 1, LINES), Call("Conv", inside, "wide", 1, LINES)]

    culprit = outcome(side(model(50, 100), LINES, 0), side(model(400, 250), LINES, 0)).culprit
    assert (culprit.line, culprit.module, round(culprit.added_us)) == (1, "", 500)


def test_no_operator_is_cleared_where_none_could_be_seen():
    base, head = side([Call("run", 1000)]), side([Call("run", 1000)], outside_us=900, seed=1)
    for sample in (*base.samples, *head.samples):
        sample.profile.source = "python"
    assert outcome(base, head).no_culprit.startswith("The profile cannot tell")


@given(st.integers(0, 3), st.booleans())
def test_an_edited_line_keeps_its_base_time_though_its_old_text_is_now_elsewhere(gap, is_before):
    edited, twin = (
        ["def encode(x):", "y = act(x)", "return y"],
        ["def decode(x):", "y = act(x)", *["pass"] * gap, "x += 1"],
    )
    now = ["def encode(x):", "y = act(x.double())", "return y"]
    head = [*twin, *now] if is_before else [*now, *twin]
    lines = LineMap(source_of(edited), source_of(head), ["src/net.py"], ["src/net.py"])
    assert head[lines.at_the_head(Place(None, "src/net.py", 2)).line - 1] == "y = act(x.double())"


def test_a_line_that_moves_into_a_helper_takes_its_base_time_along():
    base, head = ["def run(x):", "y = model.encode(x)", "print(y)"], ["def run(x):", "helper(x)", "print(y)"]
    head += ["def helper(x):", "y = model.encode(x)"]
    lines = LineMap(source_of(base), source_of(head), ["src/net.py"], ["src/net.py"])
    assert lines.at_the_head(Place(None, "src/net.py", 2)).line == 5


@pytest.mark.parametrize(
    ("was", "now", "is_edited"),
    [
        ('y = run("a  # b", 1)', 'y = run("a  # b", 99)', True),
        (r"y = run('it\'s  # b', 1)", r"y = run('it\'s  # b', 99)", True),
        ('y = run("""a\nb  # c""", 1)', 'y = run("""a\nb  # c""", 99)', True),
        ('y = run("a  # b")  # Old.', 'y = run("a  # b")  # New.', False),
        ("# It's slow.\ny = run(x)", "# It's slow.\ny = run(x)  # It's still slow.", False),
    ],
)
def test_a_new_comment_is_no_edit_but_a_hash_in_a_string_starts_no_comment(was, now, is_edited):
    lines = LineMap(source_of([was]), source_of([now]), ["src/net.py"], ["src/net.py"])
    assert lines.is_edited("src/net.py", len(now.splitlines())) is is_edited
