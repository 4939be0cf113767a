"""Anthropic."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

from upslope_workers.gateway.attachments import Attachment, ImageTokens
from upslope_workers.gateway.formats import Route, anthropic
from upslope_workers.gateway.formats.route import inline_part
from upslope_workers.gateway.providers.base import GATEWAY, Connection, Provider
from upslope_workers.gateway.wire import Json

if TYPE_CHECKING:
    from pydantic_ai.models import Model

VERSION = "2023-06-01"
# Claude scales a larger image down.
CLAUDE_IMAGES = ImageTokens(most=8_000)


class Anthropic(Provider):
    address_variables = ("ANTHROPIC_BASE_URL",)
    default_address = "https://api.anthropic.com"
    key_variables = ("ANTHROPIC_API_KEY",)
    price_list = "anthropic"

    def address(self) -> str:
        return super().address().removesuffix("/v1") + "/v1"

    def headers(self, key: str, route: Route | None, given: Mapping[str, str]) -> dict[str, str]:
        if given.get("anthropic-version", VERSION) != VERSION:  # Later versions take a bearer token.
            return super().headers(key, route, given)
        return super().headers("", route, given) | {"anthropic-version": VERSION, "x-api-key": key}

    def image_tokens(self) -> ImageTokens:
        return CLAUDE_IMAGES

    def count_request(self, attachment: Attachment) -> tuple[Route, Json]:
        is_file = attachment.kind == "file"
        content = [inline_part("application/pdf", attachment.data)] if is_file else attachment.data
        return anthropic.COUNT_TOKENS, {"model": self.spec.model, "messages": [{"role": "user", "content": content}]}

    def client(self, connection: Connection) -> "Model":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel, AnthropicStaleThinkingBlockWarning
        from pydantic_ai.providers.anthropic import AnthropicProvider

        # Trimming a history makes its thinking stale. pydantic-ai then has Anthropic drop that, which is what we want.
        warnings.filterwarnings("ignore", category=AnthropicStaleThinkingBlockWarning)
        client = AsyncAnthropic(base_url=GATEWAY, **connection.options)
        return AnthropicModel(self.spec.model, provider=AnthropicProvider(anthropic_client=client))
