"""How an experiment names the models and services that the gateway may call."""

from typing import Annotated, Any, Literal, Self, cast, get_args

from pydantic import (
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from upslope_evidence.base import Section

Provider = Literal["openai", "anthropic", "azure", "bedrock", "google", "openrouter", "ollama", "vllm", "local"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Role = Literal["proposer", "ranker", "editor", "analyst", "judge"]
Url = Annotated[str, Field(pattern=r"^https?://[^/@\s]+(/[^\s?#]*)?$")]
VariableName = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]

# The providers that users serve themselves, each with the context window that is assumed when none is given.
SELF_SERVED_WINDOWS = {"local": 8_192, "ollama": 32_768, "vllm": 32_768}


class Price(Section):
    """Dollars per million tokens. The word `free` is short for prices of zero."""

    model_config = ConfigDict(
        json_schema_extra={"type": ["object", "string"], "if": {"type": "string"}, "then": {"const": "free"}}
    )

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _from_word(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if value == "free":
            return validate({"input": 0, "output": 0})
        if isinstance(value, str | int | float):
            raise ValueError("write `free`, or the dollars for a million tokens: {input: 1.0, output: 5.0}")
        return validate(value)


class ModelSpec(Section):
    """One model. A plain string is short for `{name: ...}`."""

    name: str
    base_url: Url | None = None
    api_key_env: VariableName | None = None
    price: Price | None = None
    tools: bool | None = None
    context_tokens: PositiveInt | None = None
    max_output_tokens: PositiveInt | None = None
    effort: Effort | None = None
    timeout_seconds: PositiveFloat = 600
    concurrency: PositiveInt | None = None
    requests_per_minute: PositiveInt | None = None
    tokens_per_minute: PositiveInt | None = None
    allow: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("name")
    @classmethod
    def _has_provider(cls, name: str) -> str:
        provider, _, model = name.partition(":")
        if provider not in get_args(Provider) or not model:
            known = ", ".join(get_args(Provider))
            raise ValueError(f"{name!r} needs a provider in front: write PROVIDER:NAME with one of {known}")
        return name

    @model_validator(mode="after")
    def _has_address(self) -> Self:
        if self.provider == "vllm" and not self.base_url:
            raise ValueError(f'give the server\'s address: {{name: "{self.name}", base_url: "http://HOST:8000/v1"}}')
        return self

    @property
    def provider(self) -> Provider:
        return cast(Provider, self.name.partition(":")[0])

    @property
    def model(self) -> str:
        """The name that goes on the wire."""
        return self.name.partition(":")[2]

    @property
    def hosted(self) -> bool:
        return self.provider not in SELF_SERVED_WINDOWS

    @property
    def uses_tools(self) -> bool:
        return self.provider != "local" and self.context_limit > 8_192 if self.tools is None else self.tools

    @property
    def is_small(self) -> bool:
        """A small model gets short prompts, about one function at a time."""
        return self.context_limit <= 8_192 and not self.uses_tools

    @property
    def context_limit(self) -> int:
        return self.context_tokens or SELF_SERVED_WINDOWS.get(self.provider, 128_000)

    @property
    def output_limit(self) -> int:
        """The output cap that our own calls start from."""
        return self.max_output_tokens or min(16_384, self.context_limit // 4)


class Models(Section):
    default: ModelSpec | None = None
    proposer: ModelSpec | None = None
    ranker: ModelSpec | None = None
    editor: ModelSpec | None = None
    analyst: ModelSpec | None = None
    judge: ModelSpec | None = None
    cheap: ModelSpec | None = None
    workflow: tuple[ModelSpec, ...] = ()

    def of(self, role: Role) -> ModelSpec | None:
        return cast(ModelSpec | None, getattr(self, role)) or self.default


class Service(Section):
    """An HTTP service that candidate code may call, such as a search API or a vector database."""

    url: Url
    secret_env: VariableName | None = None
    header: str = "Authorization: Bearer {secret}"
    query: str | None = None
    methods: tuple[Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"], ...] = ("GET", "POST")
    paths: tuple[str, ...] = ("*",)
    usd_per_call: NonNegativeFloat = 0
    timeout_seconds: PositiveFloat = 60
    concurrency: PositiveInt | None = None
    requests_per_minute: PositiveInt | None = None
