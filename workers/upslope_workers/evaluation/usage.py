"""What one attempt, at an item or at a start-up, did at the gateway, and what went wrong for it there."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from upslope_evidence.records import Cost
from upslope_workers.gateway import Call
from upslope_workers.gateway.orders import SERVICE_ROUTE
from upslope_workers.gateway.traffic import Activity, Wait

ABANDONED = 499
# The gateway retries all of these by itself, so one that reaches a caller is an outage or a reply that broke off.
UNAVAILABLE = (502, 503, 504, 529)


@dataclass
class Usage:
    """`share` is its part of the calls that named no item while it ran.

    `errors` are the vendor's, `blocks` the gateway's own refusals, and `unanswered` the calls that the program did not
    wait out. A failure that the program made good is in none of them. With `is_uncertain`, one of them named no item,
    and so may have been another item's.
    """

    calls: list[Call] = field(default_factory=list)
    share: Cost = field(default_factory=Cost)
    errors: list[Call] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    unanswered: list[Wait] = field(default_factory=list)
    is_uncertain: bool = False
    rewinds: list[Callable[[], None]] = field(default_factory=list)

    @property
    def cost(self) -> Cost:
        """A call that was answered from the record counts as if it had been made, and adds the time that it took."""
        saved_seconds = sum(call.seconds for call in self.calls if call.reused)
        return cost_of(self.calls) + self.share + Cost(seconds=saved_seconds)

    @property
    def refusal(self) -> Call | None:
        return next((call for call in self.errors if call.refused), None)

    @property
    def met_outage(self) -> bool:
        is_unavailable = any(call.status in UNAVAILABLE and not call.refused for call in self.errors)
        return is_unavailable or any(wait.was_held for wait in self.unanswered)

    def rewind(self) -> None:
        """Lets the next attempt have these replies again for nothing."""
        for rewind in self.rewinds:
            rewind()

    def add_failures(self, calls: Sequence[Call], activity: Activity) -> bool:
        """Takes what went wrong from calls in the order in which they ended, and says whether anything did."""
        last_reply_at = max((wait.ended for wait in activity.waits if wait.ended and not wait.hung_up), default=0)
        errors = _errors(calls, blocked_models={block.model for block in activity.blocks})
        # Some clients first probe for an API that they can do without.
        blocks = [block.reason for block in activity.blocks if block.model or block.at > last_reply_at]
        # A program that asks again, or asks two models and takes the faster, has got a reply since.
        unanswered = [w for w in activity.waits if (w.hung_up or w.ended is None) and w.began > last_reply_at]
        self.errors += errors
        self.blocks += blocks
        self.unanswered += unanswered
        return bool(errors or blocks or unanswered)


def _errors(calls: Sequence[Call], blocked_models: set[str]) -> list[Call]:
    """An error is made good by an answer to the same request, and a refusal by any later answer."""
    answered: set[str] = set()
    errors = []
    for call in reversed(calls):
        if call.refused:
            errors += [] if answered else [call]
        elif call.status < 300:
            answered.add(call.request)
        elif _is_vendor_error(call) and call.request not in answered and call.model not in blocked_models:
            errors.append(call)
    return errors[::-1]


def _is_vendor_error(call: Call) -> bool:
    """A service's 4xx is its answer."""
    least_status = 500 if call.route == SERVICE_ROUTE else 400
    return bool(call.model) and call.status >= least_status and call.status != ABANDONED


def cost_of(calls: Iterable[Call]) -> Cost:
    return sum((Cost(usd=call.usd, tokens=call.input_tokens + call.output_tokens) for call in calls), Cost())
