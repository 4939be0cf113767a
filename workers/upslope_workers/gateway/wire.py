"""JSON on the wire, what a call uses, and the shape of the gateway's own errors."""

import json
from dataclasses import dataclass
from typing import Any

from upslope_evidence.errors import AccountError, OutageError, UpslopeError
from upslope_evidence.ledger_rules import Amount

Json = dict[str, Any]

JSON_TYPE = "application/json"
STREAM_TYPE = "text/event-stream"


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
        """Every vendor's SDK finds the message in this shape."""
        kind = "invalid_request_error" if self.status < 500 else "api_error"
        error = {"type": kind, "message": str(self), "code": "upslope_gateway"}
        return encode({"type": "error", "error": error, "message": str(self)})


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


def value_at(body: Any, path: str) -> Any:
    """The value of a field such as `options.num_predict`, or None."""
    for name in path.split("."):
        body = as_object(body).get(name)
    return body


def with_value(body: Json, path: str, value: Any) -> Json:
    """A copy of `body` with the field at `path` set to `value`, or without that field if `value` is None."""
    name, _, rest = path.partition(".")
    if rest:
        value = with_value(as_object(body.get(name)), rest, value) or None
    return {key: each for key, each in body.items() if key != name} if value is None else body | {name: value}
