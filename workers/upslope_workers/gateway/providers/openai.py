"""OpenAI."""

from typing import TYPE_CHECKING

from upslope_workers.gateway.attachments import Attachment
from upslope_workers.gateway.formats import Route, openai
from upslope_workers.gateway.providers.base import Connection, Provider
from upslope_workers.gateway.wire import Json

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from upslope_workers.gateway.pricing import Pricing


class OpenAI(Provider):
    address_variables = ("OPENAI_BASE_URL",)
    default_address = "https://api.openai.com/v1"
    key_variables = ("OPENAI_API_KEY",)
    price_list = "openai"
    chat_cap = "max_completion_tokens"

    def count_request(self, attachment: Attachment) -> tuple[Route, Json]:
        part = {"type": "input_text", "text": attachment.data}
        if attachment.kind == "file":
            data = f"data:application/pdf;base64,{attachment.data}"
            part = {"type": "input_file", "filename": "file.pdf", "file_data": data}
        return openai.INPUT_TOKENS, {"model": self.spec.model, "input": [{"role": "user", "content": [part]}]}

    def adapt(self, route: Route, body: Json, pricing: "Pricing") -> Json:
        # "auto" means the account's own setting, which may be a more expensive tier.
        if route.caps and pricing.has_service_tiers and body.get("service_tier") in (None, "auto"):
            return body | {"service_tier": "default"}
        return body

    def client(self, connection: Connection) -> "Model":
        from pydantic_ai.models.openai import OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        return OpenAIResponsesModel(self.spec.model, provider=OpenAIProvider(openai_client=connection.openai_client()))
