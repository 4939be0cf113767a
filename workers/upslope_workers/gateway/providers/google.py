"""Google's Gemini API."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from upslope_workers.gateway.attachments import Attachment
from upslope_workers.gateway.formats import Route, gemini
from upslope_workers.gateway.formats.route import objects
from upslope_workers.gateway.providers.base import GATEWAY, Connection, Provider, positive
from upslope_workers.gateway.wire import Json

if TYPE_CHECKING:
    from pydantic_ai.models import Model


class Google(Provider):
    apis = ("gemini", "openai")
    address_variables = ("GOOGLE_GEMINI_BASE_URL",)
    default_address = "https://generativelanguage.googleapis.com"
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    price_list = "google"

    def address(self) -> str:
        return super().address().removesuffix("/openai").removesuffix("/v1beta") + "/v1beta"

    def url(self, address: str, route: Route, given: Mapping[str, str]) -> str:
        if route.api == "openai":
            return f"{address}/openai/{route.path}"
        return super().url(address, route, given) + ("?alt=sse" if route.always_streams else "")

    def headers(self, key: str, route: Route | None, given: Mapping[str, str]) -> dict[str, str]:
        return super().headers(key, route, {}) if route and route.api == "openai" else {"x-goog-api-key": key}

    def refuses_key(self, status: int, headers: Mapping[str, str], reply: bytes) -> bool:
        return status == 401 or b'"API_KEY_INVALID"' in reply

    def listed(self, probed: Json) -> dict[str, int | None]:
        models = [] if probed.get("nextPageToken") else objects(probed.get("models"))
        return {str(each.get("name")).removeprefix("models/"): positive(each.get("inputTokenLimit")) for each in models}

    def count_request(self, attachment: Attachment) -> tuple[Route, Json]:
        file = {"inlineData": {"mimeType": "application/pdf", "data": attachment.data}}
        part = file if attachment.kind == "file" else {"text": attachment.data}
        return gemini.COUNT, {"contents": [{"role": "user", "parts": [part]}]}

    def variables(self, gateway_url: str, token: str) -> dict[str, str]:
        addresses = {"GOOGLE_GEMINI_BASE_URL": gateway_url, "GEMINI_API_BASE": f"{gateway_url}/v1beta"}
        return addresses | dict.fromkeys(self.key_variables, token)

    def client(self, connection: Connection) -> "Model":
        from google.genai import Client
        from google.genai.types import HttpOptions, HttpRetryOptions
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        once = HttpRetryOptions(attempts=1)
        options = HttpOptions(base_url=GATEWAY, httpx_async_client=connection.http, retry_options=once)
        client = Client(vertexai=False, api_key=connection.token, http_options=options)
        return GoogleModel(self.spec.model, provider=GoogleProvider(client=client))
