"""Amazon Bedrock, with an API key or with whatever credentials boto3 finds."""

import os
import socket
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upslope_evidence.errors import AccountError, InputError
from upslope_workers.gateway.attachments import ImageTokens
from upslope_workers.gateway.formats import Route
from upslope_workers.gateway.providers.anthropic import CLAUDE_IMAGES
from upslope_workers.gateway.providers.base import GATEWAY, Connection, Provider, Signer, first_set
from upslope_workers.gateway.wire import Json, Refusal

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from upslope_workers.gateway.pricing import Pricing

KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
REGION_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_REGION_NAME")
DEFAULT_REGION = "us-east-1"
REFUSALS = ("UnrecognizedClientException", "InvalidSignatureException", "ExpiredTokenException")
CREDENTIALS_ADVICE = f"Set {KEY_VARIABLE}, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or sign in to AWS_PROFILE."


class Bedrock(Provider):
    apis = ("bedrock", "openai")
    address_variables = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_BEDROCK_RUNTIME_ENDPOINT")
    key_variables = (KEY_VARIABLE,)
    withheld_variables = (KEY_VARIABLE, "AWS_PROFILE", "AWS_DEFAULT_PROFILE")
    price_list = "aws"
    chat_cap = "max_completion_tokens"
    probe_path = "async-invoke?maxResults=1"

    def address(self) -> str:
        return super().address() or f"https://bedrock-runtime.{self._region()}.amazonaws.com"

    def signer(self) -> Signer | None:
        if self.spec.api_key_env or first_set(self.key_variables):
            return None
        try:
            _credentials()
        except AccountError as error:
            raise InputError(f"{self.spec.name} cannot be called. {error}", key=self.spec.name) from None
        return partial(_sign, self._region())

    def url(self, address: str, route: Route, given: Mapping[str, str]) -> str:
        return super().url(f"{address}/openai/v1" if route.api == "openai" else address, route, given)

    def refuses_key(self, status: int, headers: Mapping[str, str], reply: bytes) -> bool:
        """AccessDeniedException does not count, since credentials may be good for calls and not for the probe."""
        return status == 401 or headers.get("x-amzn-errortype", "").startswith(REFUSALS)

    def listed(self, probed: Json) -> dict[str, int | None]:
        return {}

    def image_tokens(self) -> ImageTokens:
        return CLAUDE_IMAGES if "anthropic." in self.spec.model else super().image_tokens()

    def adapt(self, route: Route, body: Json, pricing: "Pricing") -> Json:
        # InvokeModel takes each model's own format, with a cap of its own that the gateway would not see.
        if route.api == "bedrock" and route.requires_cap and "anthropic_version" not in body:
            raise Refusal(400, "The gateway takes InvokeModel only for Claude and for embeddings. Use Converse.")
        return body

    def variables(self, gateway_url: str, token: str) -> dict[str, str]:
        """The token is the access key that a client's signature names, since boto3 sends an API key only over TLS."""
        return (
            dict.fromkeys((*self.address_variables, "ANTHROPIC_BEDROCK_BASE_URL"), gateway_url)
            | dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), token)
            | dict.fromkeys(REGION_VARIABLES, first_set(REGION_VARIABLES) or DEFAULT_REGION)
            | {"AWS_EC2_METADATA_DISABLED": "true"}
        )

    def client(self, connection: Connection) -> "Model":
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.session import Session
        from pydantic_ai.models.bedrock import BedrockConverseModel
        from pydantic_ai.providers.bedrock import BedrockProvider

        config = Config(signature_version=UNSIGNED, retries={"total_max_attempts": 1}, defaults_mode="legacy")
        client = Session().create_client("bedrock-runtime", DEFAULT_REGION, endpoint_url=GATEWAY, config=config)
        client.meta.events.register("before-send", partial(_send_to_gateway, connection.socket, connection.token))
        return BedrockConverseModel(self.spec.model, provider=BedrockProvider(bedrock_client=client))

    def _region(self) -> str:
        """The one in a given address, or else the one that the variables or the profile name."""
        labels = super().address().partition("://")[2].split(".")
        named = [labels[index + 1] for index, label in enumerate(labels[:-1]) if label.startswith("bedrock-runtime")]
        return next(iter(named), "") or first_set(REGION_VARIABLES) or _profile_region() or DEFAULT_REGION


def _session() -> Any:
    return _session_for(frozenset(pair for pair in os.environ.items() if pair[0].startswith("AWS_")))


@cache
def _session_for(settings: frozenset[tuple[str, str]]) -> Any:
    """A session keeps its credentials, and renews them before they expire."""
    from botocore.session import Session

    return Session()


def _profile_region() -> str | None:
    from botocore.exceptions import BotoCoreError

    try:
        region: str | None = _session().get_config_variable("region")
    except BotoCoreError as error:
        raise InputError(f"The AWS settings cannot be read: {error}") from None
    return region


def _credentials() -> Any:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        found = _session().get_credentials()
        if found:
            return found.get_frozen_credentials()
    except (BotoCoreError, ClientError, RuntimeError) as error:
        raise AccountError(f"The AWS credentials do not work ({error}). {CREDENTIALS_ADVICE}") from None
    raise AccountError(f"No AWS credentials were found. {CREDENTIALS_ADVICE}")


def _sign(region: str, method: str, url: str, body: bytes) -> dict[str, str]:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    request = AWSRequest(method, url, data=body)
    SigV4Auth(_credentials(), "bedrock", region).add_auth(request)
    return dict(request.headers)


def _send_to_gateway(path: Path, token: str, request: Any, **_: Any) -> Any:
    """Takes the place of botocore's own transport, which cannot use a unix socket."""
    from botocore.awsrequest import AWSResponse
    from urllib3 import HTTPConnectionPool
    from urllib3.connection import HTTPConnection

    class UnixConnection(HTTPConnection):
        def connect(self) -> None:
            self.sock = socket.socket(socket.AF_UNIX)
            self.sock.connect(str(path))

    pool = HTTPConnectionPool("gateway", timeout=None, retries=False)
    pool.ConnectionCls = UnixConnection
    headers = {**request.headers, "authorization": f"Bearer {token}", "connection": "close"}
    raw = pool.urlopen("POST", request.url.removeprefix(GATEWAY), request.body, headers, preload_content=False)
    return AWSResponse(request.url, raw.status, raw.headers, raw)
