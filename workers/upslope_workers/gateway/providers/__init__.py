"""The providers that a model's name can start with. Each is one module, behind the interface in `base`."""

from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway.providers.anthropic import Anthropic
from upslope_workers.gateway.providers.azure import Azure
from upslope_workers.gateway.providers.base import Connection, Provider
from upslope_workers.gateway.providers.bedrock import Bedrock
from upslope_workers.gateway.providers.google import Google
from upslope_workers.gateway.providers.ollama import Ollama
from upslope_workers.gateway.providers.openai import OpenAI
from upslope_workers.gateway.providers.openrouter import OpenRouter
from upslope_workers.gateway.providers.vllm import Local, Vllm

__all__ = ["PROVIDERS", "Connection", "Provider", "provider_of"]

PROVIDERS: dict[str, type[Provider]] = {
    "openai": OpenAI,
    "anthropic": Anthropic,
    "azure": Azure,
    "bedrock": Bedrock,
    "google": Google,
    "openrouter": OpenRouter,
    "ollama": Ollama,
    "vllm": Vllm,
    "local": Local,
}


def provider_of(spec: ModelSpec) -> Provider:
    return PROVIDERS[spec.provider](spec)
