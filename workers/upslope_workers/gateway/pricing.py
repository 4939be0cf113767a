"""What a call could cost at worst, and what it did cost. Importing this loads the price list, which is slow."""

import math
import re
from datetime import UTC, datetime
from decimal import Decimal

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, calc_unit_price

from upslope_evidence.errors import InputError
from upslope_evidence.ledger import NANODOLLARS_PER_USD
from upslope_evidence.model_spec import ModelSpec, Price
from upslope_workers.gateway.providers import provider_of
from upslope_workers.gateway.wire import Json, encode

FREE = Price(input=0, output=0)
MILLION = 10**6
TIER_FIELDS = ("service_tier", "speed", "inference_geo")
_STANDARD_TIERS = (None, "auto", "default", "standard", "standard_only", "unspecified", "global", "not_available")
# Anthropic charges this much more for inference within the US. The price list does not have it.
US_PREMIUM = Decimal("1.1")
# What the hosted vendors charge for writing to their caches, as a multiple of the input price.
CACHE_WRITE_PREMIUM = Decimal("1.25")
HOUR_CACHE_WRITE_PREMIUM = 2


class Pricing:
    """Raises InputError for a model that may cost money and has no known price."""

    def __init__(self, spec: ModelSpec) -> None:
        self._is_anthropic = spec.provider == "anthropic"
        may_charge = provider_of(spec).may_charge()
        listed = _listed(spec) if may_charge else None
        self.context_window = listed.context_window if listed else None
        self._prices: ModelInfo | ModelPrice
        if spec.price or not may_charge or (listed and listed.id.endswith(":free")):
            self._prices = _given(spec.price or FREE, spec.hosted)
        elif listed and listed.get_prices(datetime.now(UTC)).input_mtok is not None:
            self._prices = listed
        else:
            raise InputError(_no_price(spec), key=spec.name)
        variants = self._prices.price_variants if isinstance(self._prices, ModelInfo) else None
        self._tiers = [pair for variant in variants or () for pair in variant.when.items()]
        self._tiers += [("inference_geo", "us")] if self._is_anthropic else []
        self.is_free = not self.usd(1000, 1000)

    @property
    def has_service_tiers(self) -> bool:
        return any(name == "service_tier" for name, _ in self._tiers)

    def unpriced(self, body: Json) -> set[str]:
        """The fields of a request that ask for a tier whose price is unknown."""
        return {name for name, tier in _tiers_of(body).items() if (name, tier) not in self._tiers}

    def worst(self, body: Json, sent: bytes, input_tokens: int, output_tokens: int) -> int:
        """In nanodollars. A call may be served at the standard tier, whichever it asks for."""
        rates = ["input_mtok", "input_image_mtok", "cache_read_mtok"]
        # Anthropic writes to its cache only when asked to, and others do it unasked.
        if not self._is_anthropic or b'"cache_control"' in sent:
            rates.append("cache_write_mtok")
        if b'"ttl":"1h"' in sent:
            rates.append("cache_write_1h_mtok")

        def cost(prices: ModelPrice) -> Decimal:
            writing = [name for name in vars(prices) if name.startswith("output_") and name.endswith("_mtok")]
            tokens = input_tokens * _highest(prices, rates, input_tokens)
            tokens += output_tokens * _highest(prices, writing, input_tokens)
            return tokens / MILLION + calc_unit_price(prices.requests_kcount, 1, input_tokens, 1000)

        # With no region in the request, the workspace's own setting applies.
        premium = US_PREMIUM if self._is_anthropic and body.get("inference_geo") != "global" else 1
        return _nanodollars(premium * max(map(cost, (self._at({}), self._at(_tiers_of(body))))))

    def usd(self, input_tokens: int, output_tokens: int) -> float:
        """The most that a plain call of this size costs."""
        return self.worst({"inference_geo": "global"}, b"", input_tokens, output_tokens) / NANODOLLARS_PER_USD

    def rates(self, body: Json) -> tuple[float, float]:
        """Dollars for a million tokens in and out, for a prompt of at most a token for each byte of `body`."""
        prices, size = self._at(_tiers_of(body)), len(encode(body))
        return float(_highest(prices, ["input_mtok"], size)), float(_highest(prices, ["output_mtok"], size))

    def cost(self, usage: Usage, tiers: Json) -> int:
        """In nanodollars. Raises ValueError if the counts contradict each other."""
        premium = US_PREMIUM if self._is_anthropic and "inference_geo" in _tiers_of(tiers) else 1
        return _nanodollars(premium * self._at(_tiers_of(tiers)).calc_price(usage)["total_price"])

    def _at(self, tiers: dict[str, str]) -> ModelPrice:
        if isinstance(self._prices, ModelPrice):
            return self._prices
        return self._prices.get_prices(datetime.now(UTC), tiers)


def _listed(spec: ModelSpec) -> ModelInfo | None:
    """The vendor at the model's address sets its price. Any other address is taken for a proxy of its provider."""
    provider, vendors = provider_of(spec), get_snapshot().providers
    address = provider.address()
    at_address = [vendor for vendor in vendors if re.match(vendor.api_pattern, address)]
    for vendor in at_address or [vendor for vendor in vendors if vendor.id == provider.price_list]:
        if listed := vendor.find_model(spec.model, all_providers=vendors):
            return listed
    return None


def _no_price(spec: ModelSpec) -> str:
    price = f'{{name: "{spec.name}", price: {{input: 1.0, output: 5.0}}}}'
    problem = f"No price is known for {spec.name}, so its cost cannot be bounded."
    if spec.hosted:
        return f"{problem} Check the name, or give its dollars per million tokens: {price}"
    return (
        f"{problem} It may cost money, since it has a key or is served from a public address. If it costs nothing, "
        f"add `price: free`. Otherwise give its dollars per million tokens: {price}"
    )


def _given(price: Price, is_hosted: bool) -> ModelPrice:
    rates = {f"{name}_mtok": Decimal(str(rate)) for name, rate in price.model_dump(exclude_none=True).items()}
    if is_hosted:
        rates.setdefault("cache_write_mtok", CACHE_WRITE_PREMIUM * rates["input_mtok"])
        rates["cache_write_1h_mtok"] = max(rates["cache_write_mtok"], HOUR_CACHE_WRITE_PREMIUM * rates["input_mtok"])
    return ModelPrice(**rates)


def _highest(prices: ModelPrice, names: list[str], input_tokens: int) -> Decimal:
    """The highest of some rates, for a million tokens in a call with a prompt of this length."""
    return max((calc_unit_price(vars(prices).get(name), 1, input_tokens, 1) for name in names), default=Decimal(0))


def _tiers_of(fields: Json) -> dict[str, str]:
    return {name: str(fields[name]) for name in TIER_FIELDS if fields.get(name) not in _STANDARD_TIERS}


def _nanodollars(usd: Decimal) -> int:
    return math.ceil(usd * NANODOLLARS_PER_USD)
