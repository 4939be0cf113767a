"""Streams are followed however they are chopped up, and a count from halfway is never taken for the last."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from upslope_workers.gateway.streams import Splitter, Watcher, data_of


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.text(max_size=5)), st.sampled_from(["\n", "\r\n"]), st.integers(1, 30))
def test_events_survive_any_chunking(texts, newline, size):
    stream = "".join(f"event: e{newline}data: {json.dumps(text)}{newline * 2}" for text in texts).encode()
    splitter = Splitter()
    events = [event for start in range(0, len(stream), size) for event in splitter.feed(stream[start : start + size])]
    assert b"".join(events) == stream
    assert [json.loads(data_of(event)) for event in events] == texts


def watch(*events):
    watcher = Watcher(hides_usage=False)
    for event in events:
        watcher.see(f"data: {json.dumps(event)}\n\n".encode())
    return watcher


def test_counts_from_halfway_are_not_final():
    opening = {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}
    running = {"choices": [{"delta": {}, "finish_reason": None}], "usage": {"completion_tokens": 1}}
    assert watch(opening).summary == watch(running).summary == {}
    closing = {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 7}}
    assert watch(opening, closing).summary == {"usage": {"input_tokens": 9, "output_tokens": 7}}


def test_an_error_inside_a_stream_is_seen_in_each_format():
    error = {"message": "Overloaded"}
    for event in (
        {"error": error},
        {"type": "error", **error},
        {"type": "response.failed", "response": {"error": error}},
    ):
        assert (watch(event).error["message"], watch(event).ended) == ("Overloaded", False)
