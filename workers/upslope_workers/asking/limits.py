"""How many tokens a model's replies may have, and how large its context window is."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import aiohttp

from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Budget
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway.upstream import model_upstream, probe

# Each call reserves the cost of its whole cap, so a cap may be only a share of the budget.
FIRST_CAP_SHARE = 0.08
LARGEST_CAP_SHARE = 0.4
CAP_GROWTH = 4
SMALLEST_CAP_TOKENS = 4096
# Several vendors reject a larger cap than this.
LARGEST_CAP_TOKENS = 64_000
# The gateway does most retrying, but must pass on an error in the middle of a stream.
STREAM_RETRIES = 4

_served_windows: dict[ModelSpec, int | None] = {}


@dataclass(frozen=True)
class ReplyCaps:
    """A request starts with the cap `first`, which grows while replies are cut off and shrinks while it is rejected."""

    smallest: int
    first: int
    largest: int

    @classmethod
    def fixed(cls, tokens: int) -> Self:
        return cls(tokens, tokens, tokens)

    def after_cut(self, cap: int) -> int:
        """The cap to ask with after a reply was cut off at `cap`."""
        return min(self.largest, CAP_GROWTH * cap)


def reply_caps(
    spec: ModelSpec, budget: Budget, expected_tokens: int | None = None, *, thinks: bool = False
) -> ReplyCaps:
    """Chooses the caps for a question.

    `expected_tokens` is given where a short answer is expected. It says nothing about a model that `thinks` first.
    """
    if spec.is_small and expected_tokens:
        # A small model that runs past a short reply is repeating itself, and more room would only prolong that.
        return ReplyCaps.fixed(min(expected_tokens, spec.output_limit))
    if spec.max_output_tokens:
        return ReplyCaps.fixed(spec.max_output_tokens)
    affordable = _affordable_tokens(spec, budget)
    first = min(spec.output_limit, max(SMALLEST_CAP_TOKENS, round(FIRST_CAP_SHARE * affordable)))
    largest = min(LARGEST_CAP_TOKENS, spec.context_limit // 2, round(LARGEST_CAP_SHARE * affordable))
    largest = max(first, largest)
    if expected_tokens and not thinks:
        first = min(first, expected_tokens)
    return ReplyCaps(min(first, SMALLEST_CAP_TOKENS), first, largest)


def _affordable_tokens(spec: ModelSpec, budget: Budget) -> float:
    from upslope_workers.gateway.pricing import Pricing

    usd_per_token = Pricing(spec).usd(0, 1000) / 1000
    return min(budget.usd / usd_per_token if usd_per_token else math.inf, budget.tokens, budget.trial.tokens)


async def with_served_window(spec: ModelSpec) -> ModelSpec:
    """Returns `spec` with `context_tokens` no larger than the window that its server reports, if it reports one."""
    if spec.provider == "local":
        return spec.model_copy(update={"context_tokens": spec.context_limit})
    if spec.provider == "vllm" and spec not in _served_windows:
        # A failed look-up is not remembered. The call that follows it reports what is wrong with the server.
        with suppress(InputError):
            _served_windows[spec] = await _ask_for_window(spec)
    served = _served_windows.get(spec)
    if served is None:
        return spec
    # The prompts were written for the configured window, so whether the model gets tools must not change.
    return spec.model_copy(
        update={"context_tokens": min(served, spec.context_tokens or served), "tools": spec.uses_tools}
    )


async def _ask_for_window(spec: ModelSpec) -> int | None:
    """Reads `max_model_len` from vLLM's list of models, which costs nothing."""
    async with aiohttp.ClientSession() as session:
        return (await probe(session, spec, model_upstream(spec))).get(spec.model)
