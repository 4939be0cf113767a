"""OpenRouter."""

from typing import TYPE_CHECKING

from upslope_workers.gateway.formats import Route
from upslope_workers.gateway.formats.route import words
from upslope_workers.gateway.providers.base import Connection, Provider, with_max_tokens
from upslope_workers.gateway.wire import Json, as_object, value_at, with_value

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from upslope_workers.gateway.pricing import Pricing

# For some models OpenRouter turns an effort into a share of the cap, so a small cap would change how they reason.
EFFORT_TOKENS = 16_384


class OpenRouter(Provider):
    address_variables = ("OPENROUTER_BASE_URL", "OPENROUTER_API_BASE")
    default_address = "https://openrouter.ai/api/v1"
    key_variables = ("OPENROUTER_API_KEY",)
    price_list = "openrouter"
    # `models`, `preset` and `plugins` are left out, since they bring in other models or paid searches.
    extra_fields = words("provider usage transforms top_a session_id cache_control")
    probe_path = "key"  # Its list of models needs no key.

    def listed(self, probed: Json) -> dict[str, int | None]:
        return {}

    def thinking_tokens(self, route: Route, body: Json) -> int:
        has_effort = value_at(body, "reasoning.effort") or body.get("reasoning_effort")
        return super().thinking_tokens(route, body) or (EFFORT_TOKENS if has_effort else 0)

    def adapt(self, route: Route, body: Json, pricing: "Pricing") -> Json:
        """Each of a model's hosts has its own price, so those above the price that is reserved are ruled out."""
        limits = dict(as_object(value_at(body, "provider.max_price")))
        for name, rate in zip(("prompt", "completion"), pricing.rates(body), strict=True):
            given = limits.get(name)
            limits[name] = min(rate, given) if isinstance(given, int | float) else rate
        return with_value(with_max_tokens(body), "provider.max_price", limits)

    def variables(self, gateway_url: str, token: str) -> dict[str, str]:
        return dict.fromkeys(self.address_variables, f"{gateway_url}/v1") | {"OPENROUTER_API_KEY": token}

    def client(self, connection: Connection) -> "Model":
        from pydantic_ai.models.openrouter import OpenRouterModel
        from pydantic_ai.providers.openrouter import OpenRouterProvider

        return OpenRouterModel(self.spec.model, provider=OpenRouterProvider(openai_client=connection.openai_client()))
