"""The calls in some traces, from which a gateway answers in place of any model or service."""

import hashlib
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from upslope_evidence.blobs import Blobs
from upslope_evidence.ledger import Recording
from upslope_evidence.ledger_rules import Payer
from upslope_evidence.records import Trace
from upslope_workers.gateway.formats import ROUTES
from upslope_workers.gateway.orders import SERVICE_ROUTE, Order
from upslope_workers.gateway.permit import Call
from upslope_workers.gateway.traffic import STARTUP
from upslope_workers.gateway.wire import Refusal, decode, encode

_Key = tuple[str, str, bytes]
# The built-in judge tags its material with a mark, which is random when it asks again after a bad reply.
JUDGE_MARK = re.compile(rb"-[0-9a-f]{12}\b")


@dataclass
class _Replies:
    """To one request: those not yet given, by item, and the one to give when they have run out."""

    left: dict[str, list[Call]] = field(default_factory=dict)
    spare: Call | None = None


class Tape:
    """`played` and `missed` count the calls that it had a reply to, and those that it had none to."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._replies: dict[_Key, _Replies] = {}
        self.played = 0
        self.missed = 0

    def load(self, traces: Iterable[Trace], other_calls: Iterable[Mapping[str, Any]] = ()) -> None:
        """Replaces the calls loaded before. `other_calls` are those of start-ups, and those of no one item."""
        self._replies = defaultdict(_Replies)
        self._add(STARTUP, other_calls)
        for trace in traces:
            self._add(str(trace.item), trace.calls)

    def _add(self, owner: str, records: Iterable[Mapping[str, Any]]) -> None:
        """A call whose reply could not be stored names no blobs, and is left out."""
        same = defaultdict(list)
        for fields in (fields for fields in records if fields["request"]):
            call = Call.of(fields)
            same[_key(call.model, call.route, self._blobs.get(call.request), fields["judge"])].append(call)
        for key, calls in same.items():
            self._replies[key].left[owner] = _as_asked(calls)
            self._replies[key].spare = calls[-1]

    def answer(self, order: Order, item: str | None, payer: Payer) -> Recording:
        """Raises Refusal if no such call was recorded."""
        call = self._take(_key(order.model, order.route, order.recorded, payer.role == "judge"), item)
        if call is None:
            self.missed += 1
            raise Refusal(400, "No reply to this call is on the record, and a re-score makes no new calls.")
        self.played += 1
        usage = (call.input_tokens, call.output_tokens, call.usd, call.seconds)
        reply = (call.status, call.content_type, order.recorded, self._blobs.get(call.response))
        return Recording(uuid.uuid4().hex, payer, None, call.model, call.route, *reply, *usage, call.refused)

    def _take(self, key: _Key, item: str | None) -> Call | None:
        """A program may keep a reply from one item for the next, so which item asks for it can vary."""
        if (replies := self._replies.get(key)) is None:
            return None
        owner = next(iter(replies.left), "") if item is None else item
        if owner not in replies.left:
            return replies.spare
        call = replies.left[owner].pop(0)
        if not replies.left[owner]:
            del replies.left[owner]
        return call


def _key(model: str, route: str, request: bytes, is_judge: bool) -> _Key:
    """A reused call shows the request that was first paid for, whose keys may be in another order."""
    try:
        # The cap that the gateway adds depends on the replies that it has seen.
        body = ROUTES[route].without_caps(decode(request)) if route in ROUTES else decode(request)
        content = request if route == SERVICE_ROUTE else encode(body, canonical=True)
    except (ValueError, RecursionError):  # The gateway refused it, and will again.
        content = request
    return model, route, hashlib.sha256(JUDGE_MARK.sub(b"", content) if is_judge else content).digest()


def _as_asked(calls: list[Call]) -> list[Call]:
    """A trace has calls in the order in which they ended. Failures keep their places, since they have no `nth`."""
    answered = iter(sorted((call for call in calls if call.status < 300), key=lambda call: call.nth))
    return [next(answered) if call.status < 300 else call for call in calls]
