"""Anthropic's Messages API."""

from upslope_workers.gateway.formats.openai import HELLO, SAMPLING
from upslope_workers.gateway.formats.route import Route, words

FIELDS = SAMPLING | words(
    "model messages system max_tokens stream stop_sequences temperature top_p top_k tools tool_choice thinking "
    "metadata cache_control output_config output_format context_management diagnostics service_tier speed "
    "inference_geo"
)

MESSAGES = Route(
    "messages",
    "anthropic",
    "messages",
    FIELDS,
    ("anthropic", "default"),
    {"messages": HELLO},
    caps=("max_tokens",),
    thinking=("thinking.budget_tokens",),
    requires_cap=True,
)
COUNT_TOKENS = Route("count_tokens", "anthropic", "messages/count_tokens", FIELDS, None, {"messages": HELLO})
ROUTES = (MESSAGES, COUNT_TOKENS)
