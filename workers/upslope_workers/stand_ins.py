"""The values that a program gets in place of the user's secrets, and in place of a model vendor's key and address."""

from collections.abc import Mapping

from upslope_workers.sandbox import GATEWAY_URL

WITHHELD = "withheld"
# A variable with one of these names as its whole value, written as ${NAME}, gets what the gateway sets for that name.
_WITHOUT_A_GRANT = {
    "OPENAI_API_KEY": WITHHELD,
    "ANTHROPIC_API_KEY": WITHHELD,
    "OPENAI_BASE_URL": f"{GATEWAY_URL}/v1",
    "ANTHROPIC_BASE_URL": GATEWAY_URL,
}


def reference(name: str) -> str:
    return f"${{{name}}}"


def with_gateway(env: Mapping[str, str], granted: Mapping[str, str]) -> dict[str, str]:
    """A program's variables with the gateway's added, and with each reference to one of those filled in."""
    values = {reference(name): granted.get(name, unusable) for name, unusable in _WITHOUT_A_GRANT.items()}
    return {name: values.get(value, value) for name, value in env.items()} | dict(granted)
