"""Training steps, compiled models and the memory of runs, on the real libraries."""

import os

import pytest

from tests.kinds.test_work import WIDE, changed, failed

pytestmark = pytest.mark.posix
SLOWER = "latency: {max_regression: 50%}"


@pytest.fixture
def ml(live, monkeypatch):
    if "PERFGATE_TEST_TORCH_PYTHON" not in os.environ:
        pytest.skip("needs PERFGATE_TEST_TORCH_PYTHON")
    monkeypatch.setenv("PERFGATE_PYTHON", os.environ["PERFGATE_TEST_TORCH_PYTHON"])
    return live


LEAKY = """
    import ctypes
    SEEN = []
    def setup():
        weights = bytes(50_000_000)
        def run():
            reply = weights[:20_000]
            {}
        return run
"""


@pytest.mark.slow
@pytest.mark.parametrize("budget", ["memory: {max_regression: 500%}", "memory_growth: {max: 1kB}"])
def test_a_leak_fails_beside_far_larger_weights_and_its_line_is_named(live, budget):
    check = changed(live, LEAKY, "pass", "SEEN.append(reply)", budgets=f"{WIDE}, {budget}").checks[-1]
    assert (check.verdict, check.start_up_cause.text) == ("fail", "reply = weights[:20_000]"), check
    assert check.name.startswith("memory_growth") and " kB" in check.message and "grows with every run" in check.message


@pytest.mark.slow
@pytest.mark.skipif(os.uname().sysname != "Linux", reason="needs glibc")
@pytest.mark.parametrize(
    ("base", "head"),
    [
        ("pass", "ctypes.CDLL(None).malloc(30_000)"),
        ("pass", "SEEN.append(reply); __import__('tracemalloc').stop()"),
        ("SEEN.append(reply)", "SEEN.append(reply + weights[:10_000])"),
    ],
    ids=["in native code", "with tracemalloc stopped", "beside growth that the base has too"],
)
def test_a_memory_budget_sees_a_leak(live, base, head):
    case = changed(live, LEAKY, base, head, budgets=f"{WIDE}, memory: {{max: 9GB}}")
    assert failed(case, "memory_growth")


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "SEEN.append(reply); del SEEN[:-60]; __import__('time').sleep(0.005)",
        "import tracemalloc; tracemalloc.start(); tracemalloc.stop()",
    ],
    ids=["a cache that fills", "its own use of tracemalloc"],
)
def test_what_is_no_leak_passes_a_memory_budget(live, line):
    budgets = f"{WIDE}, memory: {{max: 9GB}}"
    case = changed(live, LEAKY, line.replace("-60", "-1"), f"{line}  # New.", budgets=budgets)
    assert case.verdict in ("pass", "inconclusive") and len(case.checks) == 2, case.checks


@pytest.mark.slow
def test_a_leak_of_some_runs_is_named_beside_a_larger_cache_that_is_full(live):
    source = """
        import collections, itertools, time
        CACHE, KEPT, numbers = collections.deque(maxlen=8), [], itertools.count()
        def setup():
            def run():
                time.sleep(0.005)
                CACHE.append(bytes(2_000_000))
                {}
            return run
    """
    leak = "KEPT.append(bytes(500_000 * (next(numbers) % 20 == 0)))"
    case = changed(live, source, "pass", leak, budgets=f"{WIDE}, memory_growth: {{max: 1kB}}")
    assert failed(case, "memory_growth max").start_up_cause.text == leak


def test_a_run_that_keeps_nothing_passes_even_a_limit_of_zero(live):
    case = changed(live, LEAKY, "pass", "return None", budgets=f"{WIDE}, memory_growth: {{max: 100B}}")
    assert case.checks[-1].verdict == "pass", case.checks


def test_the_peak_of_a_run_is_its_own_and_its_line_is_named(live):
    source = """
        def setup():
            weights = bytearray(50_000_000)
            def run():
                freed = len(weights[:900_000])
                large = weights[:{}]
                small = weights[:600_000]
                return freed + len(large) + len(small)
            return run
    """
    case = changed(live, source, 1_000_000, 4_000_000, budgets=f"{WIDE}, run_memory: {{max_regression: 10%}}")
    assert failed(case, "run_memory").start_up_cause.text.startswith("large =")
    assert case.samples["head"][0].run_bytes == pytest.approx(4.6e6, rel=0.01)


def test_a_backward_pass_is_blamed_on_its_forward_line_and_tensors_count_as_a_runs_memory(ml):
    source = """
        import torch
        def setup():
            x = torch.rand(64, 4096, requires_grad=True)
            optimizer = torch.optim.SGD([x], lr=0.0)
            def run():
                y = {}
                y.sum().backward()
                optimizer.step()
            return run
    """
    budgets = f"{SLOWER}, run_memory: {{max_regression: 50%}}"
    slow = "torch.stack([x[n] for n in range(64)]).repeat(4, 1)"
    case = changed(ml, source, "x * 1", slow, budgets=budgets, settings="threads: 1")
    assert failed(case, "run_memory") and case.culprit.text.startswith("y = "), case
    assert any(note.startswith("A profiled step: data") and "optimizer" in note for note in case.notes)


def test_pytorchs_profiler_starts_again_when_memory_grows_and_loses_no_op(ml):
    source = """
        import torch
        def setup():
            x, held = torch.rand(512, 512), []
            def run():
                if torch.autograd._profiler_enabled() and len(held) < 2:
                    held.append(b"x" * 50_000_000)
                return [x @ x for _ in range({})]
            return run
    """
    case = changed(ml, source, 1, 5, budgets=SLOWER, settings="threads: 1")
    (product,) = [op for op in case.ops if op.op == "aten::mm"]
    assert (product.base_count, product.head_count, product.shape) == (1, 5, "float[512,512], float[512,512]")
    assert case.culprit.text.startswith("return [x @ x")


def test_a_wait_for_a_forked_worker_goes_to_the_line_that_it_is_at(live):
    source = """
        import multiprocessing, time
        def load(number):
            time.sleep({})
            return number
        def setup():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                yield lambda: pool.apply(load, [1])
    """
    assert changed(live, source, 0.001, 0.02, budgets=SLOWER, settings="threads: 1").culprit.text == "time.sleep(0.02)"


def test_a_new_graph_break_is_counted_and_named(ml):
    source = """
        import torch
        def step(x):
            x = x.sin()
            {}
            return x.cos()
        def setup():
            compiled, x = torch.compile(step, backend="eager"), torch.ones(8)
            return lambda: compiled(x)
    """
    budgets = f"{SLOWER}, graph_breaks: {{max: 0}}, compiles: {{max_regression: 0%}}, compile_time: {{max: 1h}}"
    case = changed(ml, source, "pass", "x = x + sum(x.tolist()[:int(x[0])])", budgets=budgets, settings="threads: 1")
    assert failed(case, "graph_breaks max") and failed(case, "compiles") and case.samples["head"][0].compile_us > 1000
    assert any(change.message.startswith("new graph break at net.py:4 (") for change in case.exact_changes)


def test_a_graph_break_in_a_loop_counts_too(ml):
    source = """
        import torch
        def step(x):
            for _ in range(3):
                {}
            return x.cos()
        def setup():
            compiled, x = torch.compile(step, backend="eager"), torch.ones(8)
            return lambda: compiled(x)
    """
    budgets = f"{WIDE}, graph_breaks: {{max: 0}}"
    case = changed(ml, source, "x = x + 1", "x = x + 1 if x.sum() > 0 else x", budgets=budgets, settings="threads: 1")
    assert failed(case, "graph_breaks max") and "new graph break at net.py:4" in str(case.exact_changes)


@pytest.mark.parametrize(("size", "last", "named"), [(300, "y @ y @ y", "return y @ y @ y"), (1200, "y", None)])
def test_in_a_compiled_graph_only_an_edited_line_with_new_operations_is_named(ml, size, last, named):
    source = """
        import torch
        def step(x):
            y = x.sin()
            return {0[1]}
        def setup():
            x = torch.ones({0[0]}, 300)
            compiled = torch.compile(step, backend="aot_eager")
            return lambda: compiled(x)
    """
    culprit = changed(ml, source, (300, "y"), (size, last), budgets=SLOWER, settings="threads: 1").culprit
    assert culprit.text in (named, named or "y = x.sin()"), culprit


JAX = """
    import jax, jax.numpy as jnp
    def net(x):
        y = jnp.tanh(x)
        return {}
    def setup():
        x, compiled = jnp.ones((300, 300)), jax.jit(net)
        return lambda: {}(x)
"""


def test_jaxs_operators_have_their_shapes_and_lines(ml):
    case = changed(ml, JAX.format("{}", "compiled"), "y", "y @ y @ y @ y", budgets=SLOWER, settings="threads: 1")
    assert (case.culprit.op, case.culprit.text) == ("dot_general", "return y @ y @ y @ y"), case
    assert case.ops[0].shape == "float32[300,300], float32[300,300] -> float32[300,300]"


def test_a_fusion_is_blamed_on_the_edited_line_in_it_and_not_on_its_last(ml):
    source = JAX.format("y * 2", "compiled").replace("jnp.tanh(x)", "{}")
    case = changed(ml, source, "x + 1", "jnp.sin(jnp.exp(jnp.cos(x)))", budgets=SLOWER, settings="threads: 1")
    assert case.verdict == "fail" and case.culprit.text == "y = jnp.sin(jnp.exp(jnp.cos(x)))", case


def test_a_retrace_is_named(ml):
    again = "jax.jit(lambda v: net(v))"
    case = changed(ml, JAX.format("y", "{}"), "compiled", again, budgets=SLOWER, settings="threads: 1")
    assert (case.culprit.op, case.culprit.is_edited) == ("retrace", True), case


FUSED = """
    import jax, jax.numpy as jnp
    STEPS = {0[0]}
    def refine(h):
        for _ in range(STEPS):
            h = jnp.sin(jnp.exp(jnp.cos(h)))
        return h
    def net(x):
        h = {0[1]}
        h = {0[2]}
        return h * 0.5
    def setup():
        x, compiled = jnp.ones((300, 300)), jax.jit(net)
        return lambda: compiled(x)
"""


@pytest.mark.parametrize(
    ("was", "now", "named"),
    [
        ((3, "x + 1", "h"), (3, "1 + x", "refine(h)"), "h = refine(h)"),
        ((1, "x + 1", "refine(h)"), (6, "1 + x", "refine(h)  # Smoother."), None),
    ],
    ids=["a new call", "a constant"],
)
def test_a_harmless_edit_in_a_fusion_is_not_blamed(ml, was, now, named):
    case = changed(ml, FUSED, was, now, budgets=SLOWER, settings="threads: 1")
    assert case.verdict == "fail" and (case.culprit and case.culprit.text) == named, case.culprit


def test_jaxs_arrays_count_as_a_runs_memory(ml):
    large = "jnp.sort(jnp.tile(y, (20, 1)))[:300]"
    budgets = f"{WIDE}, run_memory: {{max: 4MB}}"
    case = changed(ml, JAX.format("{}", "compiled"), "y", large, budgets=budgets, settings="threads: 1")
    assert failed(case, "run_memory max") and case.samples["base"][0].run_bytes < 2e6


def a_suite(repo, budgets, test, was, now):
    repo.config(
        f"benchmarks: {{suite: {{pytest: test_a.py, threads: 1, time_limit: 1ms, budgets: {{{WIDE}, {budgets}}}}}}}"
    )
    return repo.write("test_a.py", test).write("net.py", was).branch().write("net.py", now).gate().cases


@pytest.mark.slow
def test_what_pytest_captures_is_no_leak(live):
    net = "import logging, warnings\ndef run(): {}"
    noisy = net.format("logging.warning('slow'); warnings.warn('old', DeprecationWarning)")
    test = "import net\ndef test_run(benchmark): benchmark(net.run)"
    (case,) = a_suite(live, "memory_growth: {max: 200B}", test, noisy, f"{noisy}; pass")
    assert case.checks[-1].verdict == "pass", case.checks


def test_a_case_is_not_charged_with_what_an_earlier_one_compiled(ml):
    test = """
        import jax, net, pytest
        @pytest.fixture(scope="module")
        def x(): return [1.0]
        def test_first(benchmark, x): benchmark(lambda: [net.first(x * size) for size in net.SIZES])
        def test_second(benchmark, x): benchmark(net.second, x)
    """
    net = "import jax\nSIZES = {}\nfirst, second = jax.jit(lambda x: x[0] + 1), jax.jit(lambda x: x[0] * 2)"
    cases = a_suite(ml, "compiles: {max: 1}", test, net.format([1]), net.format([1, 2, 3]))
    assert [case.checks[-1].value for case in cases] == [3, 1]
