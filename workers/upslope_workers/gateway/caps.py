"""The output cap that the gateway adds to a call that has none.

Without a cap, a call has no worst cost. A large one holds up the budget, and OpenAI, Azure and Bedrock count it against
the account's rate limit. So a call starts with a cap that fits the model's recent replies, and is sent again with a
larger one if that cuts its reply. The caller sees only the last reply.

A stream cannot be sent again once its caller has part of it. It gets a generous cap instead, until that has cut a reply
or met a rate limit. From then on the model's streams are held back and treated as whole replies.
"""

import re
import statistics
from collections import deque
from dataclasses import dataclass, replace

FIRST_TOKENS = 1_024
SMALLEST_FIRST_TOKENS = 256
SMALLEST_SECOND_TOKENS = 4_096
SMALLEST_TOKENS = 16
LARGEST_TOKENS = 128_000
LARGEST_GENEROUS_TOKENS = 32_768
GROWTH = 4
HEADROOM = 2
RECENT_REPLIES = 100
# The shares of the whole budget that a generous cap and the largest cap may reserve.
GENEROUS_SHARE = 0.1
LARGEST_SHARE = 0.5

# Quotation marks are escaped inside a JSON string, so the text of a reply cannot match this.
_CUT = re.compile(
    rb'"(?:finish_?reason|stop_?reason|done_reason|reason)":\s*"(?:length|max_(?:output_)?tokens)"', re.IGNORECASE
)
# No vendor has a code for a cap that is over the model's limit, the context window or the rate limit.
_ABOUT_SIZE = re.compile(rb"max\w*[ _]?tokens|num_predict|context[ _](?:length|size)|too large", re.IGNORECASE)
# In place of a cut reply, OpenAI and Azure may send this error, which has no count of what the model wrote.
RAN_OUT = b"try again with higher max_tokens"
_ABOUT_RATE = re.compile(rb"too large|Limit \d+, Requested", re.IGNORECASE)


@dataclass(frozen=True)
class Cap:
    """`is_live` lets a stream pass as it comes. `cut_at` and `rejected_at` are this call's too small and too large."""

    tokens: int
    largest: int
    is_live: bool = False
    cut_at: int = 0
    rejected_at: int | None = None

    def has_cut(self, reply: bytes, output_tokens: int | None) -> bool:
        """Whether this cap ended a reply, and a larger one can be tried. `output_tokens` is None if uncounted."""
        if self._larger() is None:
            return False
        # A cut tool call may be given another reason for its end, and a cut reply a count a little under the cap.
        is_near = output_tokens is None or output_tokens >= 0.9 * self.tokens
        return output_tokens == self.tokens or (is_near and (RAN_OUT in reply or _CUT.search(reply) is not None))

    def at_most(self, tokens: int) -> "Cap":
        return replace(self, tokens=min(self.tokens, tokens), largest=min(self.largest, tokens))

    def after_cut(self) -> "Cap":
        return replace(self, tokens=self._larger() or self.tokens, cut_at=self.tokens, is_live=False)

    def after_rejection(self) -> "Cap | None":
        tokens = _between(self.cut_at, self.tokens) if self.cut_at else self.tokens // GROWTH
        if tokens is None or tokens < SMALLEST_TOKENS:
            return None
        return replace(self, tokens=tokens, rejected_at=self.tokens, is_live=False)

    def _larger(self) -> int | None:
        if self.rejected_at:
            return _between(self.tokens, self.rejected_at)
        tokens = min(self.largest, max(SMALLEST_SECOND_TOKENS, GROWTH * self.tokens))
        return tokens if tokens > self.tokens else None


class Caps:
    """For one model. A free model has no budget or rate limit to spare, so it starts from `free_tokens`."""

    def __init__(self, free_tokens: int | None, window: int | None, *, is_rate_limited: bool) -> None:
        self._free_tokens = free_tokens
        self._window = window or LARGEST_TOKENS
        self._holds_streams = is_rate_limited
        self._recent: deque[int] = deque(maxlen=RECENT_REPLIES)

    def first(self, affordable_tokens: int, thinking_tokens: int, *, streams: bool) -> Cap:
        """`affordable_tokens` is the longest reply that the whole budget could pay for."""
        largest = max(SMALLEST_TOKENS, min(LARGEST_TOKENS, self._window, int(LARGEST_SHARE * affordable_tokens)))
        generous = self._free_tokens or min(LARGEST_GENEROUS_TOKENS, int(GENEROUS_SHARE * affordable_tokens))
        tokens = self._free_tokens or FIRST_TOKENS
        if self._recent:
            # One runaway reply is not to raise the next hundred reservations beyond a generous one.
            usual = max(generous, HEADROOM * statistics.median_high(self._recent))
            tokens = max(self._free_tokens or SMALLEST_FIRST_TOKENS, min(HEADROOM * max(self._recent), usual))
        is_live = streams and not self._holds_streams
        tokens = max(tokens, generous if is_live else 0, thinking_tokens and thinking_tokens + FIRST_TOKENS)
        return Cap(min(tokens, largest), largest, is_live)

    def next(self, cap: Cap, status: int, reply: bytes, output_tokens: int | None) -> Cap | None:
        """Learns from an attempt, and returns the cap to try instead if this one was the trouble."""
        if status < 300 or RAN_OUT in reply:
            if cap.has_cut(reply, output_tokens):
                self._holds_streams |= cap.is_live
                return cap.after_cut()
            if output_tokens:
                self._recent.append(output_tokens)
            return None
        if status == 429:
            self._holds_streams = True
            if cap.is_live:
                return Cap(min(cap.tokens, FIRST_TOKENS), cap.largest)
        pattern = {400: _ABOUT_SIZE, 413: _ABOUT_SIZE, 422: _ABOUT_SIZE, 429: _ABOUT_RATE}.get(status)
        return cap.after_rejection() if pattern and pattern.search(reply) else None


def _between(too_small: int, too_large: int) -> int | None:
    """None when the gap is too narrow to be worth another call."""
    return (too_small + too_large) // 2 if too_large - too_small > max(1, too_small // 4) else None
