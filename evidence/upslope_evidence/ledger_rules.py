"""Whether a call may go ahead: the arithmetic of ceilings and rate limits, with no database in it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

Meter = tuple[str, ...]


@dataclass(frozen=True)
class Payer:
    run: str
    role: str
    trial: str = ""


@dataclass(frozen=True)
class Amount:
    nanodollars: int = 0
    tokens: int = 0


@dataclass(frozen=True)
class Limits:
    concurrency: int | None = None
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None

    @property
    def per_minute(self) -> bool:
        return bool(self.requests_per_minute or self.tokens_per_minute)


@dataclass(frozen=True)
class Claim:
    """Asks to reserve `worst` for one attempt, unless a reply is on record or on its way under `replay_key`.

    `holder` names the lease of the process that will read the reply, if that is not the gateway that asks.
    """

    id: str
    payer: Payer
    worst: Amount
    ceiling: Amount
    upstream: str
    trial_tokens: int | None = None
    limits: Limits = Limits()
    replay_key: str | None = None
    holder: str | None = None


class Ruling(Enum):
    RESERVED = auto()
    WAIT = auto()
    PAUSED = auto()
    OVER_USD = auto()
    OVER_TOKENS = auto()
    OVER_TRIAL_TOKENS = auto()


class Tally:
    """One transaction's view of what is used. `is_live` costs a query, so it is asked only when a call does not fit."""

    def __init__(self, gateway: str, is_live: Callable[[str], bool]) -> None:
        self._gateway = gateway
        self._is_live = is_live
        self._used: Counter[Meter] = Counter()
        self._reserved: dict[str, Counter[Meter]] = {}
        self._queued: set[Meter] = set()
        self._paused: set[str] = set()
        self._in_flight: set[str] = set()

    def add_spent(self, run: str, amount: Amount) -> None:
        self._used.update({("nanodollars", run): amount.nanodollars, ("tokens", run): amount.tokens})

    def add_spent_by_trial(self, run: str, trial: str, tokens: int) -> None:
        self._used["trial tokens", run, trial] += tokens

    def add_reserved(self, gateway: str, upstream: str, run: str, trial: str, amount: Amount, count: int) -> None:
        meters = self._reserved.setdefault(gateway, Counter())
        meters["nanodollars", run] += amount.nanodollars
        meters["tokens", run] += amount.tokens
        meters["trial tokens", run, trial] += amount.tokens
        meters["open", upstream] += count

    def add_recent(self, upstream: str, requests: int, tokens: int) -> None:
        self._used.update({("recent requests", upstream): requests, ("recent tokens", upstream): tokens})

    def add_pause(self, upstream: str) -> None:
        self._paused.add(upstream)

    def add_in_flight(self, gateway: str, replay_key: str) -> None:
        if self._is_live(gateway):
            self._in_flight.add(replay_key)

    def rule(self, claim: Claim) -> Ruling:
        """Claims are served in order: while one waits for a meter, later ones may not draw on it."""
        if claim.replay_key in self._in_flight:
            return Ruling.WAIT
        short = set()
        for meter, need, limit, refusal in _demands(claim):
            room = limit - self._used[meter] - need
            held = {gateway: meters[meter] for gateway, meters in self._reserved.items() if meters[meter]}
            if sum(held.values()) > room:
                dead = sum(count for gateway, count in held.items() if not self._is_live(gateway))
                # What a dead gateway held is lost to the run. The trial is not charged, and no connection is open.
                lost = dead if refusal in (Ruling.OVER_USD, Ruling.OVER_TOKENS) else 0
                if refusal and lost > room:
                    return refusal
                if sum(held.values()) - dead + lost > room:
                    short.add(meter)
            if meter in self._queued:
                short.add(meter)
        if claim.upstream in self._paused:
            return Ruling.PAUSED
        if short:
            self._queued |= short
            return Ruling.WAIT
        self.add_reserved(self._gateway, claim.upstream, claim.payer.run, claim.payer.trial, claim.worst, 1)
        self.add_recent(claim.upstream, 1, claim.worst.tokens)
        return Ruling.RESERVED


def _demands(claim: Claim) -> Iterator[tuple[Meter, int, int, Ruling | None]]:
    """Each meter that the claim draws on, how much, its limit, and the refusal if waiting cannot help."""
    payer, worst, limits = claim.payer, claim.worst, claim.limits
    # A call that is larger than a whole minute's tokens gets a minute to itself.
    minute_tokens = min(worst.tokens, limits.tokens_per_minute or 0)
    for meter, need, limit, refusal in (
        (("trial tokens", payer.run, payer.trial), worst.tokens, claim.trial_tokens, Ruling.OVER_TRIAL_TOKENS),
        (("nanodollars", payer.run), worst.nanodollars, claim.ceiling.nanodollars, Ruling.OVER_USD),
        (("tokens", payer.run), worst.tokens, claim.ceiling.tokens, Ruling.OVER_TOKENS),
        (("open", claim.upstream), 1, limits.concurrency, None),
        (("recent requests", claim.upstream), 1, limits.requests_per_minute, None),
        (("recent tokens", claim.upstream), minute_tokens, limits.tokens_per_minute, None),
    ):
        if need and limit is not None:
            yield meter, need, limit, refusal
