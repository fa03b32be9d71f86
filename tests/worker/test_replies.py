"""What the HTTP client finds in replies and streams."""

import pytest

from perfgate.worker.contract import WorkerError
from perfgate.worker.load.replies import EventReader, closes_a_stream, item_in, outputs_of, traits_of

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
    return [item for item in map(item_in, events) if item is not None]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_only_generated_text_is_an_item_however_the_bytes_arrive(size):
    assert items(CHAT, size) == ["café", " noir"]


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
    assert all(map(closes_a_stream, [b"[DONE]", b'{"done": true}', b'{"type": "response.completed"}']))
    assert not any(map(closes_a_stream, [b'{"done": false}', b'{"choices": [{"text": "a"}]}']))


def test_outputs_of_a_reply():
    assert outputs_of(b'{"id": 7, "choices": [1]}') == {"choices": [1]}
    assert [outputs_of(each) for each in (b"[1.5]", b"fine", b"\xff")] == [[1.5], "fine", b"\xff"]
