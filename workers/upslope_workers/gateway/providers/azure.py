"""Azure OpenAI. A model's name is that of its deployment."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote

from upslope_workers.gateway.formats import Route, openai
from upslope_workers.gateway.providers.base import GATEWAY, Connection, Provider, first_set
from upslope_workers.gateway.wire import Json

if TYPE_CHECKING:
    from pydantic_ai.models import Model

# The first stable version with `max_completion_tokens` and `stream_options`, which the gateway adds to calls.
OLDEST_VERSION = "2024-10-21"
# The last dated version, which has all that the earlier ones have.
NEWEST_VERSION = "2025-04-01-preview"
_DATED_VERSION = re.compile(r"\d{4}-\d\d-\d\d(-preview)?")


class Azure(Provider):
    apis = ("openai",)
    address_variables = ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE")
    key_variables = ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY")
    price_list = "azure"
    chat_cap = "max_completion_tokens"
    probe_path = "v1/models"

    def address(self) -> str:
        endpoint = re.sub(r"/openai(/v1|/deployments/.*)?$", "", super().address())
        return endpoint and f"{endpoint}/openai"

    def url(self, address: str, route: Route, given: Mapping[str, str]) -> str:
        """A caller that names a dated version keeps to that API, which may be all that a company's proxy serves."""
        version = given.get("api-version", "")
        if not _DATED_VERSION.fullmatch(version):
            return f"{address}/v1/{route.path}"
        if route in (openai.CHAT, openai.EMBEDDINGS):
            address += f"/deployments/{quote(self.spec.model, safe='')}"
        return f"{address}/{route.path}?api-version={max(version, OLDEST_VERSION)}"

    def headers(self, key: str, route: Route | None, given: Mapping[str, str]) -> dict[str, str]:
        return {"api-key": key}

    def listed(self, probed: Json) -> dict[str, int | None]:
        return {}  # Azure lists the models that could be deployed, and not the deployments.

    def variables(self, gateway_url: str, token: str) -> dict[str, str]:
        version = first_set(("OPENAI_API_VERSION", "AZURE_API_VERSION")) or NEWEST_VERSION
        return (
            dict.fromkeys(self.address_variables, gateway_url)
            | dict.fromkeys(self.key_variables, token)
            | {"OPENAI_API_VERSION": version}
        )

    def client(self, connection: Connection) -> "Model":
        from openai import AsyncAzureOpenAI
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.azure import AzureProvider
        from pydantic_ai.providers.openai import OpenAIProvider

        client = AsyncAzureOpenAI(azure_endpoint=GATEWAY, api_version="v1", **connection.options)
        profile = OpenAIProvider.model_profile(self.spec.model) or {}
        # Every deployment has chat completions, but there the newest models cannot use tools while they reason.
        needs_responses = profile.get("openai_chat_function_tools_require_reasoning_off")
        kind = OpenAIResponsesModel if needs_responses else OpenAIChatModel
        return kind(self.spec.model, provider=AzureProvider(openai_client=client))
