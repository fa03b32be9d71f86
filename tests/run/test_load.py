"""The measures of a side under load, from made-up requests."""

import random

import pytest

from perfgate.measures import ERRORS, FIRST_ITEM, LATENCY, P95, P99, PER_ITEM, THROUGHPUT, of_request
from perfgate.run.load.plan import LoadPlan
from perfgate.run.load.values import TakenTurn, Traffic, count_for, tokens_of, with_first_items
from perfgate.worker.contract import Answer, TokenUsage
from perfgate.worker.serve import TurnTaken
from perfgate.worker.stopwatch import Timing

MS = 1_000_000


def request(due, ended, error=None, stream=(None, None, None)):
    first, last, items = stream
    return Answer(due * MS, ended * MS, first and first * MS, last and last * MS, items, error)


def turn(requests, plan, cpu_ms=0):
    own_ns = max(each.ended for each in requests)
    return TakenTurn(TurnTaken(requests, Timing(own_ns, 0, cpu=cpu_ms * MS)), plan)


def values(*turns, items=1, labels=()):
    traffic = Traffic(turns, 0)
    return {measure: list(found) for measure, found in traffic.values(count_for([traffic]), items, labels).items()}


def batches(ends, clients=4):
    return [request(due, ended) for due, ended in zip([0, *ends], ends, strict=False) for _ in range(clients)]


def test_a_closed_loop_is_timed_while_the_server_is_full():
    found = values(turn(batches([50, 60, 70, 71])[:-1], LoadPlan(4, 0, 8)))
    assert (found[LATENCY], found[THROUGHPUT]) == ([10_000], [pytest.approx(400)])


@pytest.mark.parametrize("timed", [8, 9, 10, 11])
def test_throughput_does_not_depend_on_where_a_turn_ends_among_uneven_batches(timed):
    requests = batches([10, 20, 30, 40, 50], 3) + batches([5, 15, 25, 35, 45], 1)
    assert values(turn(requests, LoadPlan(4, 0, timed)))[THROUGHPUT] == [pytest.approx(400)]


def test_a_stall_in_one_turn_of_many_costs_throughput():
    plan = LoadPlan(4, 0, 8)
    found = values(*[turn(batches([10, 20, 30]), plan)] * 9, turn(batches([10, 220, 230]), plan))
    assert found[THROUGHPUT] == [pytest.approx(200)] and found[P95] > [10_000] and P99 not in found


def test_a_stall_that_outlasts_its_turn_counts_in_full():
    plan, usual = LoadPlan(4, 0, 8), batches([10, 20, 30, 40])[:-1]
    found = values(*[turn([*usual[:-1], request(30, 430)], plan)] * 30)
    assert found[P99] == [400_000] and found[THROUGHPUT] == [pytest.approx(88)]


def test_slow_requests_among_quick_ones_do_not_mean_that_the_server_fell_behind():
    found = values(turn([request(10 * n, 10 * n + (5 if n % 3 else 300)) for n in range(27)], LoadPlan(0, 100, 27)))
    assert found[THROUGHPUT] == [pytest.approx(100)]


def test_clients_that_starve_behind_one_count():
    hog, starved = [request(n, n + 1) for n in range(12)], [request(0, 13 + n) for n in range(3)]
    taken = turn(hog + starved, LoadPlan(4, 0, 8))
    assert values(taken)[THROUGHPUT] == [pytest.approx(880)] and max(taken.times("ended")) == 15_000


def test_quick_failures_make_nothing_look_quicker():
    plan = LoadPlan(0, 100, 10)
    found = values(turn([request(10 * n, 10 * n + (1 if n > 3 else 9), "busy" * (n > 3)) for n in range(10)], plan))
    assert (found[LATENCY], found[THROUGHPUT], found[ERRORS]) == ([9000], [pytest.approx(40)], [0.6])


def test_an_open_loop_that_falls_behind_loses_throughput():
    found = values(turn([request(10 * n, 20 * (n + 1)) for n in range(10)], LoadPlan(0, 100, 10)))
    assert found[LATENCY] == [65_000] and found[THROUGHPUT] == [pytest.approx(50)]


def test_a_streams_items_are_counted_unless_they_are_stated():
    taken = turn([request(n, n + 10, stream=(n + 3, n + 9, 4)) for n in range(0, 100, 10)], LoadPlan(0, 100, 10))
    found = values(taken, items=None)
    assert (found[FIRST_ITEM], found[PER_ITEM], found[THROUGHPUT]) == ([3000], [2000], [pytest.approx(400)])
    assert values(taken, items=2)[THROUGHPUT] == [pytest.approx(200)]


def generating(tokens_an_event, reported=24):
    stream = [request(n, n + 50, stream=(n + 2 * tokens_an_event, n + 48, 24 // tokens_an_event)) for n in range(10)]
    return turn([each._replace(usage=TokenUsage(reported)) for each in stream], LoadPlan(0, 10, 10))


@pytest.mark.parametrize("tokens_an_event", [1, 4])
def test_tokens_count_the_same_however_many_an_event_holds(tokens_an_event):
    found = values(generating(tokens_an_event), items=None)
    assert (found[PER_ITEM], found[THROUGHPUT]) == ([pytest.approx(2000)], [pytest.approx(240)])


def test_tokens_are_counted_only_if_every_side_reports_them():
    assert count_for([Traffic([generating(4)], 0), Traffic([generating(4, reported=0)], 0)]) is not tokens_of


def test_a_reply_that_is_no_longer_streamed_has_its_first_item_at_its_end():
    sides = with_first_items({"base": {LATENCY: 9, FIRST_ITEM: 1}, "head": {LATENCY: 8}})
    assert [side[FIRST_ITEM] for side in sides.values()] == [1, 8]


def test_each_request_of_a_list_has_values_of_its_own():
    requests = [request(10 * n, 10 * n + (1 if n % 3 == 2 else 9))._replace(place=n % 3) for n in range(9)]
    found = values(turn(requests, LoadPlan(0, 100, 9)), labels=["/a", "/a", "/b"])
    assert [found[of_request(LATENCY, label)] for label in ("", "/a", "/b")] == [[9000], [9000], [1000]]


@pytest.mark.parametrize(
    ("clients", "cpu_ms", "is_bound"), [(4, 20, False), (4, 27, True), (1, 12, False), (1, 18, True)]
)
def test_a_client_is_the_bottleneck_if_it_is_busy_or_takes_most_of_a_request(clients, cpu_ms, is_bound):
    taken = turn(batches([10, 20, 30], clients), LoadPlan(clients, 0, 2 * clients), cpu_ms)
    assert Traffic([taken], 0).is_client_bound is is_bound


@pytest.mark.parametrize(("clients", "rate"), [(8, 0), (0, 5)])
def test_a_percentile_gets_enough_requests(clients, rate):
    plan = LoadPlan.fit(clients, rate, 20, 1, P99.min_runs)
    assert plan.timed * plan.rounds >= 300 and plan.rounds % 2 == 0


def test_arrivals_follow_from_the_seed():
    plan = LoadPlan.fit(0, 400, 0, 1, 1)
    first, again, other = (plan.turn(random.Random(seed))["arrivals"] for seed in (1, 1, 2))
    assert first == again == sorted(first) != other and len(first) == 100 and 0.2 < first[-1] <= 0.25
