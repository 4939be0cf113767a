"""Reads what a reply says that it used. A count that is missing, zero or inconsistent is never believed in our favour.

Importing this loads the price list, which is slow.
"""

import math
from dataclasses import dataclass
from typing import Any

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot

from upslope_evidence.ledger import NANODOLLARS_PER_USD
from upslope_workers.gateway.formats.openai import INPUT_ONLY
from upslope_workers.gateway.pricing import TIER_FIELDS, Pricing
from upslope_workers.gateway.replies import is_blocked, written_in
from upslope_workers.gateway.streams import WRITTEN
from upslope_workers.gateway.wire import Json, Metered, as_list, as_object, value_at

# A token is hardly ever longer than a word, so a count below this share of the words is false.
LEAST_TOKENS_PER_WORD = 0.25
_TOTALS = ("total_tokens", "totalTokens", "totalTokenCount")
_INPUT_COUNTS = ("prompt_tokens", "total_tokens", "promptTokenCount")
_EXTRACTORS = {vendor.id: vendor for vendor in get_snapshot().providers}


@dataclass(frozen=True)
class Meter:
    """For one call. `format` is a route's `usage`, and `tiers` are those that the request asked for."""

    pricing: Pricing
    format: tuple[str, str]
    tiers: Json
    worst: Metered
    prompt_words: int

    def __call__(self, reply: Json) -> Metered | None:
        """None if the reply has no count that can be used. The call is then charged at its worst."""
        counts = _counts_in(reply)
        try:
            usage = self._usage(counts)
            if not self._correct(usage, counts, reply):
                return None
            served = {name: tier for name in TIER_FIELDS if (tier := reply.get(name) or counts.get(name))}
            nanodollars = max(self.pricing.cost(usage, self.tiers | served), _stated_cost(counts))
        except (ValueError, ArithmeticError):
            return None
        return Metered(math.ceil(usage.input_tokens), math.ceil(usage.output_tokens), nanodollars)

    def _usage(self, counts: Json) -> Usage:
        if self.format == INPUT_ONLY:
            return Usage(input_tokens=max(_number(counts.get(name)) for name in _INPUT_COUNTS))
        vendor, flavor = self.format
        return _EXTRACTORS[vendor].extract_usage({"usage": counts, "usageMetadata": counts}, api_flavor=flavor)[1]

    def _correct(self, usage: Usage, counts: Json, reply: Json) -> bool:
        """Raises the counts that the call itself shows to be too low. Returns whether they can be used."""
        if not usage.input_tokens:
            return False
        if self.format != INPUT_ONLY:
            # Some servers leave reasoning out of the output, and report it apart or only in the total.
            output = _number(usage.reported_value("output_tokens"))
            reasoning = _number(usage.reported_value("output_reasoning_tokens"))
            beyond_input = max(_number(counts.get(name)) for name in _TOTALS) - _number(usage.input_tokens)
            usage.output_tokens = max(output + reasoning if reasoning > output else output, beyond_input)
            written = "".join(map(str, as_list(reply.get(WRITTEN)))) or written_in(reply) or ""
            if not usage.output_tokens and (written.strip() or not is_blocked(reply)):
                return False
            if self._is_too_few(usage.output_tokens, len(written.split())):
                most = min(len(written.encode(errors="replace")), self.worst.output_tokens)
                usage.output_tokens = max(usage.output_tokens, most)
        if self._is_too_few(usage.input_tokens, self.prompt_words):
            usage.input_tokens = max(usage.input_tokens, self.worst.input_tokens)
        return True

    def _is_too_few(self, tokens: Any, words: int) -> bool:
        return bool(tokens < LEAST_TOKENS_PER_WORD * words) and not self.pricing.is_free


def _counts_in(reply: Json) -> Json:
    """Ollama and Titan have their counts at the top of the reply, under names of their own."""
    if counts := as_object(reply.get("usage") or reply.get("usageMetadata")):
        return counts
    input_tokens = reply.get("prompt_eval_count", reply.get("inputTextTokenCount"))
    return {"prompt_tokens": input_tokens, "completion_tokens": reply.get("eval_count")}


def _stated_cost(counts: Json) -> int:
    """OpenRouter states what it charged, and apart from that what a vendor charged to the user's own key."""
    usd = _number(counts.get("cost"))
    if counts.get("is_byok"):
        usd += _number(value_at(counts, "cost_details.upstream_inference_cost"))
    return round(usd * NANODOLLARS_PER_USD)


def _number(value: Any) -> int | float:
    return value if type(value) in (int, float) and value > 0 else 0
