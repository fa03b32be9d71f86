"""What the HTTP client finds in replies and streams."""

import pytest

from perfgate.worker.contract import WorkerError
from perfgate.worker.load.replies import EventReader, closes_a_stream, item_in, outputs_of, parsed, traits_of, usage_in

CHAT = (
    b': a comment\r\n\r\ndata: {"choices": [{"delta": {"role": "assistant", "content": null}}]}\r\n\r\n'
    b'data: {"choices": [{"delta":\ndata: {"content": "caf\xc3\xa9"}}]}\n\n'
    b'event: message\ndata:{"choices": [{"text": " noir"}]}\n\n'
    b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'
    b'data: {"choices": [], "usage": {"completion_tokens": 2}}\n\ndata: [DONE]\n\n'
)


def items(stream, size=1000, is_sse=True):
    reader = EventReader(is_sse)
    events = [event for start in range(0, len(stream), size) for event in reader.feed(stream[start : start + size])]
    return [item for item in map(item_in, map(parsed, events)) if item is not None]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_only_generated_text_is_an_item_however_the_bytes_arrive(size):
    assert items(CHAT, size) == ["café", " noir"]


@pytest.mark.parametrize("size", [1, 1000])
def test_a_stream_may_start_with_a_byte_order_mark_and_end_lines_with_a_carriage_return(size):
    assert items(b"\xef\xbb\xbfdata: a\rdata: b\r\rdata: c\r\n\r\n", size) == ["a\nb", "c"]


def test_events_that_only_open_a_stream_or_keep_it_alive_are_no_items():
    events = [
        b'data: {"type": "message_start", "message": {"content": [], "usage": {"output_tokens": 1}}}',
        b'data: {"type": "content_block_start", "content_block": {"text": ""}}',
        b'data: {"type": "ping"}',
        b'event: message_start\ndata: {"id": 1}',
        b"event: ping\ndata: 12:00",
        b'data: {"message": {"role": "assistant", "content": ""}, "done": false}',
        b'data: {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "a"}}',
        b'data: {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}',
    ]
    assert items(b"\n\n".join([*events, b""])) == ["a"]


@pytest.mark.parametrize(
    "events",
    [
        [{"usage": {"completion_tokens": 1}}, {"usage": None}, {"usage": {"completion_tokens": 24}}, "[DONE]"],
        [{"message": {"usage": {"output_tokens": 1}}}, {"usage": {"output_tokens": 24}}],
        [{"type": "response.completed", "response": {"usage": {"output_tokens": 24}}}],
        [{"timings": {"predicted_n": 24}}],
        [{"done": True, "eval_count": 24}],
    ],
)
def test_tokens_are_counted_as_each_api_reports_them(events):
    assert usage_in(events, is_varied=False) == (24, False)


@pytest.mark.parametrize(
    ("cached", "is_varied", "is_cached"), [(30, False, False), (96, False, True), (96, True, False), (99, True, True)]
)
def test_a_prompt_is_cached_if_most_of_it_is_unless_the_user_varies_the_rest(cached, is_varied, is_cached):
    replies = [
        {"usage": {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": cached}}},
        {"usage": {"input_tokens": 100 - cached, "cache_read_input_tokens": cached}},
        {"timings": {"prompt_n": 100 - cached, "cache_n": cached}},
    ]
    assert [usage_in([reply], is_varied).is_cached for reply in replies] == [is_cached] * 3


def test_a_completion_that_was_given_up_is_a_failure():
    with pytest.raises(WorkerError, match="abort"):
        usage_in([{"choices": [{"finish_reason": "abort"}]}, "[DONE]"], is_varied=False)


def test_other_streams():
    responses = b'data: {"type": "response.created"}\n\ndata: {"type": "response.output_text.delta", "delta": "a"}\n\n'
    assert items(responses) == ["a"]
    assert items(b'{"token": 1}\n\n{"token": 2}\n', is_sse=False) == [{"token": 1}, {"token": 2}]


@pytest.mark.parametrize(
    "event", [b'data: {"error": {"message": "full"}}', b"event: error\ndata: full", b"error: full"]
)
def test_an_error_in_a_stream(event):
    with pytest.raises(WorkerError, match=r"ended with an error: .*full"):
        items(CHAT + event + b"\n\n")


@pytest.mark.parametrize("error", [b'"full"', b'["full"]', b'{"message": "full"}'])
def test_an_error_field_is_a_failure_unless_it_is_a_result(error):
    assert traits_of(b'{"error": [0.25], "a": []}') > {"error", "a"} and traits_of(b"\xff[") == {"a body"}
    with pytest.raises(WorkerError, match="full"):
        traits_of(b'{"error": %s}' % error)


def test_a_list_of_errors_is_a_loss_only_if_the_first_reply_had_none():
    assert traits_of(b'{"data": 1}') - traits_of(b'{"data": null, "errors": ["full"]}') == {"an empty `errors`"}


def test_which_events_close_a_stream():
    assert all(map(closes_a_stream, ["[DONE]", {"done": True}, {"type": "response.completed"}]))
    assert not any(map(closes_a_stream, [{"done": False}, {"choices": [{"text": "a"}]}]))


def test_outputs_of_a_reply():
    assert outputs_of(b'{"id": 7, "choices": [1]}') == {"choices": [1]}
    assert [outputs_of(each) for each in (b"[1.5]", b"fine", b"\xff")] == [[1.5], "fine", b"\xff"]
