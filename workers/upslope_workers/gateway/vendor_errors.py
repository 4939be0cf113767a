"""What an upstream's error says about its cause. Whatever it leaves open is settled by a control call."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from upslope_workers.gateway.formats.route import objects
from upslope_workers.gateway.replies import is_blocked
from upslope_workers.gateway.wire import Json, as_list, as_object

MAX_PAUSE_SECONDS = 900
EXHAUSTED_CODES = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "billing_hard_limit_reached",
    "billing_error",
    "enforced_spend_limit_reached",
    "linked_organization_spend_limit_reached",
)
MODERATION_CODES = (
    "content_filter",
    "content_policy_violation",
    "image_content_policy_violation",
    "misalignment_policy_violation",
    "bio_policy",
    "moderation_blocked",
    "invalid_prompt",
)
# An error inside a reply has no status of its own. These are the statuses that its codes have elsewhere.
STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "exceed_context_size_error": 400,
    "data_residency_mismatch": 400,
    "authentication_error": 403,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
# The vendors give these three no code that tells them from other errors of the same status.
EXHAUSTED_MESSAGES = ("Your credit balance is too low", "You have reached your specified")
MODERATION_MESSAGES = ("Output blocked by content filtering policy",)
OVER_RATE_LIMIT = re.compile(r"^Request too large|Limit (?P<limit>\d{1,15}), Requested (?P<requested>\d{1,15})")
GEMINI_BLOCKS = re.compile(r"(IMAGE_)?(SAFETY|RECITATION|PROHIBITED_CONTENT)|BLOCKLIST|SPII")
# Azure asks for a day's wait when a call is over the deployment's rate limit, and also when its daily quota is used up.
DAY_IN_SECONDS = "86400"


class Cause(Enum):
    MISTAKE = auto()  # The request is wrong, and its caller is told so.
    MODERATION = auto()  # The vendor will not answer this input.
    TOO_LARGE = auto()  # The call alone is over the account's rate limit, so waiting cannot help.
    EXHAUSTED = auto()  # The account has no credit left.
    DENIED = auto()  # Either the account or this input is refused.
    BUSY = auto()  # A rate limit, which says nothing about the input.
    FAILED = auto()  # Either the upstream is down or this input breaks it.


def cause_of(status: int, error: Json, headers: Mapping[str, str], *, is_model: bool) -> Cause:
    if is_model and (cause := _cause_by_code(error)):
        return cause
    if status == 402:  # OpenRouter sends this with Retry-After when too much is in flight.
        return Cause.BUSY if retry_after(headers, error) else Cause.EXHAUSTED
    if is_model and (status == 403 or (status == 429 and headers.get("retry-after") == DAY_IN_SECONDS)):
        return Cause.DENIED
    if status == 429:
        return Cause.TOO_LARGE if is_model and _is_over_rate_limit(error) else Cause.BUSY
    return Cause.FAILED if status == 408 or (status >= 500 and status != 501) else Cause.MISTAKE


def status_of(error: Json) -> int:
    """The status that an error inside a stream or a successful reply stands for."""
    for code in _codes(error):
        if isinstance(code, int) and 400 <= code < 600:
            return code
        if isinstance(code, str) and code in STATUS_OF_CODE:
            return STATUS_OF_CODE[code]
        if isinstance(code, str) and "image" in code:  # OpenAI has a dozen codes for an image that it cannot read.
            return 400
    return 500


def is_bad_key(error: Json) -> bool:
    """Google refuses a key with a 400."""
    return any(as_object(detail).get("reason") == "API_KEY_INVALID" for detail in as_list(error.get("details")))


def is_declined(reply: Json) -> bool:
    """Whether a successful reply, or an event of a stream, says that the model or its filter refused to answer."""
    reply = as_object(reply.get("response") or reply.get("messageStop") or reply.get("delta")) or reply
    messages = [as_object(choice.get("message") or choice.get("delta")) for choice in objects(reply.get("choices"))]
    parts = [part for output in objects(reply.get("output")) for part in objects(output.get("content"))]
    return (
        is_blocked(reply)
        or any(holder.get("refusal") for holder in (*messages, *parts))
        or any(GEMINI_BLOCKS.fullmatch(str(each.get("finishReason"))) for each in objects(reply.get("candidates")))
    )


def message_of(error: Json) -> str:
    return " ".join(str(error.get("message") or "no reason given").split())[:300]


def retry_after(headers: Mapping[str, str], error: Json) -> float:
    """How many seconds the upstream asks its callers to wait. Google says so in the error, and others in a header."""
    hints = {name: headers[name] for name in ("retry-after-ms", "retry-after") if name in headers}
    hints |= {name: str(value) for detail in objects(error.get("details")) for name, value in detail.items()}
    for name, to_seconds in (
        ("retryDelay", lambda text: float(text.removesuffix("s"))),
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ):
        with suppress(KeyError, ValueError):
            return float(min(max(0, to_seconds(hints[name])), MAX_PAUSE_SECONDS))
    return 0


def _codes(error: Json) -> tuple[object, ...]:
    return error.get("code"), error.get("type"), as_object(error.get("details")).get("error_code")


def _cause_by_code(error: Json) -> Cause | None:
    codes = _codes(error)
    if any(code in EXHAUSTED_CODES for code in codes) or message_of(error).startswith(EXHAUSTED_MESSAGES):
        return Cause.EXHAUSTED
    is_flagged = "flagged_input" in as_object(error.get("metadata"))
    if is_flagged or any(code in MODERATION_CODES for code in codes):
        return Cause.MODERATION
    return Cause.MODERATION if message_of(error).startswith(MODERATION_MESSAGES) else None


def _is_over_rate_limit(error: Json) -> bool:
    found = OVER_RATE_LIMIT.search(message_of(error))
    return found is not None and (not found["limit"] or int(found["requested"]) > int(found["limit"]))
