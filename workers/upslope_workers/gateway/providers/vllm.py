"""vLLM, any other server with OpenAI's format at a given address, and the llama.cpp server that Upslope starts."""

from typing import TYPE_CHECKING

from upslope_workers.gateway.formats import Route
from upslope_workers.gateway.providers.base import Connection, Provider, is_public, with_max_tokens
from upslope_workers.gateway.wire import Json

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from upslope_workers.gateway.pricing import Pricing


class Vllm(Provider):
    key_variables = ("VLLM_API_KEY",)

    def adapt(self, route: Route, body: Json, pricing: "Pricing") -> Json:
        # vLLM reads both caps, but several vendors that copy OpenAI's format read only the older one.
        return with_max_tokens(body) if is_public(self.address()) else body

    def variables(self, gateway_url: str, token: str) -> dict[str, str]:
        return {"HOSTED_VLLM_API_BASE": f"{gateway_url}/v1", "HOSTED_VLLM_API_KEY": token}

    def client(self, connection: Connection) -> "Model":
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.vllm import VLLMProvider

        return OpenAIChatModel(self.spec.model, provider=VLLMProvider(openai_client=connection.openai_client()))


class Local(Vllm):
    def may_charge(self) -> bool:
        return False
