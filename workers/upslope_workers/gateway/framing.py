"""Streams that are not server-sent events: Bedrock's binary event stream, and Ollama's lines of JSON.

They become server-sent events as they arrive, so that one form is watched, masked and recorded. They get their own
framing back on the way to the caller.
"""

import base64
import re
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import aiohttp

from upslope_workers.gateway.formats import Route
from upslope_workers.gateway.streams import Splitter, data_of, events_of
from upslope_workers.gateway.wire import STREAM_TYPE, Json, as_object, decode, encode

AMAZON_TYPE = "application/vnd.amazon.eventstream"
LINES_TYPE = "application/x-ndjson"
# The statuses that Bedrock's API model gives to its exceptions.
AMAZON_STATUSES = {
    "validationException": 400,
    "modelTimeoutException": 408,
    "modelStreamErrorException": 500,
    "throttlingException": 429,
    "internalServerException": 500,
    "serviceUnavailableException": 503,
}
_EVENT_NAME = re.compile(rb"^event: ?(\w+)", re.MULTILINE)
_STRING_HEADER = 7


class Reader(Protocol):
    def feed(self, chunk: bytes) -> list[bytes]:
        """The server-sent events that `chunk` completes. An empty chunk ends the stream."""


class _AmazonReader:
    """An event is `{name: payload}`, as boto3 shows it. A chunk of InvokeModel is the model's own event, unwrapped."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._buffer = EventStreamBuffer()

    def feed(self, chunk: bytes) -> list[bytes]:
        from botocore.eventstream import ParserError

        self._buffer.add_data(chunk)
        try:
            return [self._event(message.headers, decode(message.payload)) for message in self._buffer]
        except (ParserError, ValueError) as error:
            raise aiohttp.ClientPayloadError("The event stream is corrupt.") from error

    @staticmethod
    def _event(headers: Json, payload: Json) -> bytes:
        name = str(headers.get(":event-type"))
        if headers.get(":message-type") != "event":
            kind = str(headers.get(":exception-type") or headers.get(":error-code"))
            message = payload.get("message") or headers.get(":error-message")
            name, data = "error", {"error": {"type": kind, "code": AMAZON_STATUSES.get(kind, 500), "message": message}}
        elif name == "chunk":
            data = decode(base64.b64decode(str(payload.get("bytes"))))
        else:
            data = {name: {key: value for key, value in payload.items() if key != "p"}}  # "p" is padding.
        return b"event: %s\ndata: %s\n\n" % (name.encode(), encode(data))


class _LineReader:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        self._pending += chunk
        if chunk and b"\n" not in chunk:
            return []
        *lines, self._pending = (self._pending if chunk else self._pending + b"\n").split(b"\n")
        return [b"data: %s\n\n" % line.strip() for line in lines if line.strip()]


READERS: dict[str, Callable[[], Reader]] = {STREAM_TYPE: Splitter, AMAZON_TYPE: _AmazonReader, LINES_TYPE: _LineReader}


@dataclass(frozen=True)
class Writer:
    """Turns whole server-sent events into what a route's callers read."""

    content_type: str
    frame: Callable[[bytes], bytes] | None = None

    def write(self, events: bytes) -> bytes:
        return b"".join(map(self.frame, events_of(events))) if self.frame else events


def writer_for(route: Route | None) -> Writer:
    api = route.api if route else None
    if api == "bedrock":
        return Writer(AMAZON_TYPE, _amazon_frame)
    if api == "ollama":
        return Writer(LINES_TYPE, _line)
    return Writer(STREAM_TYPE, _gemini_event if api == "gemini" else None)


def amazon_message(headers: dict[str, str], payload: bytes) -> bytes:
    """One message of the event stream encoding, which botocore reads but does not write."""
    head = b"".join(
        struct.pack(f"!B{len(name)}sBH", len(name), name.encode(), _STRING_HEADER, len(value)) + value.encode()
        for name, value in headers.items()
    )
    prelude = struct.pack("!II", 16 + len(head) + len(payload), len(head))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + head + payload
    return message + struct.pack("!I", zlib.crc32(message))


def _amazon_frame(event: bytes) -> bytes:
    named = _EVENT_NAME.search(event)
    name, data = named[1].decode() if named else "chunk", data_of(event)
    if name == "error":
        headers = {":message-type": "exception", ":exception-type": "modelStreamErrorException"}
        return amazon_message(headers, encode({"message": as_object(decode(data).get("error")).get("message")}))
    payload = {"bytes": base64.b64encode(data).decode()} if name == "chunk" else decode(data).get(name)
    headers = {":message-type": "event", ":event-type": name, ":content-type": "application/json"}
    return amazon_message(headers, encode(payload))


def _line(event: bytes) -> bytes:
    return data_of(event) + b"\n"


def _gemini_event(event: bytes) -> bytes:
    """Google's SDK takes any line but a `data:` line for JSON, and knows an error by its first key and its status."""
    if not event.startswith(b"event: error"):
        return event
    message = as_object(decode(data_of(event)).get("error")).get("message")
    return b"data: %s\n\n" % encode({"error": {"code": 503, "status": "UNAVAILABLE", "message": message}})
