"""The routes that the gateway speaks, and the shape of its own errors."""

import json
from dataclasses import dataclass
from typing import Any

from upslope_evidence.errors import AccountError, OutageError, UpslopeError
from upslope_evidence.ledger_rules import Amount

Json = dict[str, Any]

JSON_TYPE = "application/json"
STREAM_TYPE = "text/event-stream"


@dataclass(frozen=True)
class Route:
    """`turns` is the field that holds the conversation, and `caps` are those that limit the reply, if there is one."""

    name: str
    path: str
    turns: str = "messages"
    caps: tuple[str, ...] = ()
    under_v1: bool = True


ROUTES = {
    route.path: route
    for route in (
        Route("chat", "chat/completions", caps=("max_tokens", "max_completion_tokens")),
        Route("responses", "responses", turns="input", caps=("max_output_tokens",)),
        Route("messages", "messages", caps=("max_tokens",)),
        Route("count_tokens", "messages/count_tokens"),
        Route("embeddings", "embeddings"),
        Route("pooling", "pooling", under_v1=False),
        Route("score", "score", under_v1=False),
        Route("rerank", "rerank", under_v1=False),
    )
}


@dataclass(frozen=True)
class Metered:
    """Input includes cached tokens, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    nanodollars: int = 0

    def __add__(self, other: "Metered") -> "Metered":
        return Metered(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.nanodollars + other.nanodollars,
        )

    @property
    def amount(self) -> Amount:
        return Amount(self.nanodollars, self.input_tokens + self.output_tokens)


class Refusal(Exception):
    """The gateway's own answer to a call. One without a `fault` is the caller's mistake, and the grant goes on."""

    def __init__(self, status: int, message: str, fault: UpslopeError | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.fault = fault

    @classmethod
    def of(cls, fault: UpslopeError) -> "Refusal":
        status = 503 if isinstance(fault, OutageError) else 403 if isinstance(fault, AccountError) else 402
        return cls(status, str(fault), fault)

    @property
    def body(self) -> bytes:
        """Both vendors' SDKs read this shape."""
        kind = "invalid_request_error" if self.status < 500 else "api_error"
        return encode({"type": "error", "error": {"type": kind, "message": str(self), "code": "upslope_gateway"}})


def encode(value: Any, *, canonical: bool = False) -> bytes:
    return json.dumps(value, separators=(",", ":"), sort_keys=canonical, allow_nan=False).encode()


def decode(content: bytes) -> Json:
    """Empty unless `content` is a JSON object."""
    try:
        return as_object(json.loads(content))
    except (ValueError, RecursionError):
        return {}


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
