"""Ollama."""

import re
from typing import TYPE_CHECKING

from upslope_workers.gateway.formats import Route
from upslope_workers.gateway.providers.base import Connection, Provider, with_max_tokens
from upslope_workers.gateway.wire import Json

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from upslope_workers.gateway.pricing import Pricing

PORT = 11434


class Ollama(Provider):
    apis = ("openai", "ollama", "anthropic")
    address_variables = ("OLLAMA_BASE_URL", "OLLAMA_HOST", "OLLAMA_API_BASE")
    default_address = f"http://127.0.0.1:{PORT}"
    key_variables = ("OLLAMA_API_KEY",)

    def address(self) -> str:
        """OLLAMA_HOST also tells the server where to listen, so it may lack a scheme, a host or a port."""
        address = super().address().removesuffix("/v1")
        if "://" not in address:
            host, _, port = address.rpartition(":") if re.search(r":\d+$", address) else (address, "", "")
            address = f"http://{'127.0.0.1' if host in ('', '0.0.0.0') else host}:{port or PORT}"
        return f"{address}/v1"

    def may_charge(self) -> bool:
        # A local server passes these models' calls on to Ollama's cloud.
        return super().may_charge() or self.spec.model.endswith((":cloud", "-cloud"))

    def adapt(self, route: Route, body: Json, pricing: "Pricing") -> Json:
        return with_max_tokens(body)

    def variables(self, gateway_url: str, token: str) -> dict[str, str]:
        """Ollama's clients may send no key, so the token is in the address."""
        address = f"{gateway_url}/key/{token}"
        return {"OLLAMA_HOST": address, "OLLAMA_API_BASE": address, "OLLAMA_BASE_URL": f"{address}/v1"}

    def client(self, connection: Connection) -> "Model":
        from pydantic_ai.models.ollama import OllamaModel
        from pydantic_ai.providers.ollama import OllamaProvider

        return OllamaModel(self.spec.model, provider=OllamaProvider(openai_client=connection.openai_client()))
