"""Follows a stream of server-sent events as it passes, for its usage, its errors and its end."""

import re

from upslope_workers.gateway.wire import Json, as_list, as_object, decode

_BOUNDARY = re.compile(rb"\r?\n\r?\n")
_DATA = re.compile(rb"^data: ?(.*?)\r?$", re.MULTILINE)
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


class Splitter:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that `chunk` completes. An empty chunk ends the stream, and flushes what is left."""
        searched, start, events = max(0, len(self._pending) - 3), 0, []
        self._pending += chunk if chunk or not self._pending.strip() else b"\n\n"
        while boundary := _BOUNDARY.search(self._pending, max(searched, start)):
            events.append(bytes(self._pending[start : boundary.end()]))
            start = boundary.end()
        del self._pending[:start]
        return events


def events_of(stream: bytes) -> list[bytes]:
    return Splitter().feed(stream)


def data_of(event: bytes) -> bytes:
    return b"\n".join(_DATA.findall(event))


class Watcher:
    """`summary` holds the final usage as a whole reply would. A count from halfway through is never put there."""

    def __init__(self, hides_usage: bool) -> None:
        self.summary: Json = {}
        self.error: Json | None = None
        self.ended = False
        self._hides_usage = hides_usage
        self._opening_usage: Json = {}
        self._chat_finished = False

    def see(self, event: bytes) -> bool:
        """Whether the caller is to get the event. It does not get a usage chunk that only the gateway asked for."""
        data = data_of(event)
        fields = decode(data)
        kind = fields.get("type")
        self.ended |= data == b"[DONE]" or kind in _LAST_EVENTS
        if kind == "message_start":
            self._opening_usage = as_object(as_object(fields.get("message")).get("usage"))
        elif kind == "message_delta" and fields.get("usage"):
            counts = {name: count for name, count in as_object(fields["usage"]).items() if count is not None}
            self.summary = {"usage": self._opening_usage | counts}
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self.summary = as_object(fields.get("response"))
            if kind == "response.failed":
                self.error = as_object(self.summary.get("error"))
        elif kind == "error" or fields.get("error"):
            self.error = as_object(fields.get("error")) or fields
        elif kind is None:
            return self._see_chat(fields)
        return True

    def _see_chat(self, chunk: Json) -> bool:
        choices = as_list(chunk.get("choices"))
        self._chat_finished |= any(as_object(choice).get("finish_reason") for choice in choices)
        if chunk.get("usage") and (self._chat_finished or not choices):
            self.summary = chunk
            self.ended |= self._chat_finished and not choices
            return bool(choices) or not self._hides_usage
        return True
