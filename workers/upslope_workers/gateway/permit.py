"""What a caller may spend through the gateway, and what it is told about its calls."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from upslope_evidence.model_spec import ModelSpec, Service
from upslope_workers.gateway.wire import JSON_TYPE

# Names the item that a call belongs to. A path that starts with /item/NAME does the same.
ITEM_HEADER = "x-upslope-item"


@dataclass(frozen=True)
class Permit:
    """`usd` and `tokens` are ceilings on the whole run's spend, `trial_tokens` on that of `trial`.

    A call is answered from the record if an earlier grant with the same run and `record` made the same call, as the
    same nth such call, for the same item. So work that is done again after a crash is not paid for again.
    Calls to models go by `model_record` instead, if it is given. A service may keep state, so its calls never do.
    The runs of one `family`, a run and its forks, share the calls that go by `model_record`.
    """

    run: str
    role: str
    record: str
    usd: float
    tokens: int
    models: tuple[ModelSpec, ...] = ()
    services: Mapping[str, Service] = field(default_factory=dict)
    trial: str | None = None
    trial_tokens: int | None = None
    model_record: str | None = None
    family: str | None = None


@dataclass(frozen=True)
class Call:
    """`request` and `response` are blob hashes. A `reused` call shows what it first cost, and was free this time.

    `nth` counts the item's calls that were the same and were asked before it. A `refused` call is one that
    the vendor would not answer for a reason of its own, such as moderation, and not for a mistake in the request.
    """

    model: str
    route: str
    status: int
    request: str
    response: str
    input_tokens: int
    output_tokens: int
    usd: float
    seconds: float
    reused: bool
    reserved_usd: float = 0
    reserved_tokens: int = 0
    content_type: str = JSON_TYPE
    nth: int = 0
    refused: bool = False

    @staticmethod
    def of(record: Mapping[str, Any]) -> "Call":
        """From one of a trace's `calls`, which also says whether the judge made it."""
        return Call(**{name: value for name, value in record.items() if name != "judge"})
