"""Follows a stream of server-sent events as it passes, for its usage, its errors and its end."""

import re

from upslope_workers.gateway.replies import pieces_in
from upslope_workers.gateway.wire import Json, as_list, as_object, decode, value_at

# The field of a stream's summary that holds the pieces of text that the model wrote.
WRITTEN = "written_pieces"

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
        self._final: Json = {}
        self._written: list[str] = []
        self.error: Json | None = None
        self.ended = False
        self._hides_usage = hides_usage
        self._opening_usage: Json = {}
        self._chat_finished = False

    @property
    def summary(self) -> Json:
        return self._final | {WRITTEN: self._written} if self._final and self._written else self._final

    def see(self, event: bytes) -> bool:
        """Whether the caller is to get the event. It does not get a usage chunk that only the gateway asked for."""
        data = data_of(event)
        fields = decode(data)
        kind = fields.get("type")
        self.ended |= data == b"[DONE]" or kind in _LAST_EVENTS
        self._written += [str(piece) for _, piece in pieces_in(fields) if piece]
        if kind == "message_start":
            self._opening_usage = as_object(as_object(fields.get("message")).get("usage"))
        elif kind == "message_delta" and fields.get("usage"):
            counts = {name: count for name, count in as_object(fields["usage"]).items() if count is not None}
            self._final = as_object(fields.get("delta")) | {"usage": self._opening_usage | counts}
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._final = as_object(fields.get("response"))
            if kind == "response.failed":
                self.error = as_object(self._final.get("error"))
        elif kind == "error" or fields.get("error"):
            self.error = as_object(fields.get("error")) or {"message": fields.get("error")} | fields
        elif "choices" in fields or (kind is None and "usage" in fields):
            return self._see_chat(fields)
        elif "metadata" in fields and kind is None:  # Bedrock's last event.
            self._final = as_object(fields["metadata"])
            self.ended = True
        elif fields.get("done") is True:  # Ollama's last line.
            self._final = fields
            self.ended = True
        else:
            self._see_gemini(fields)
        return True

    def _see_gemini(self, chunk: Json) -> None:
        """Every chunk has a running count. The final one comes with the finish reason, or after it."""
        is_finished = any(as_object(each).get("finishReason") for each in as_list(chunk.get("candidates")))
        self.ended |= is_finished or bool(value_at(chunk, "promptFeedback.blockReason"))
        if self.ended and chunk.get("usageMetadata"):
            self._final = chunk

    def _see_chat(self, chunk: Json) -> bool:
        choices = as_list(chunk.get("choices"))
        self._chat_finished |= any(as_object(choice).get("finish_reason") for choice in choices)
        if chunk.get("usage") and (self._chat_finished or not choices):
            self._final = chunk
            self.ended |= self._chat_finished and not choices
            return bool(choices) or not self._hides_usage
        return True
