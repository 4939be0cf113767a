"""The values that a program gets in place of the user's secrets, and in place of a model vendor's key and address."""

from collections.abc import Mapping

from upslope_workers.sandbox import GATEWAY_URL

WITHHELD = "withheld"
# What a reference stands for in a program that may call no model, such as a check.
_WITHOUT_A_GRANT = {
    "OPENAI_API_KEY": WITHHELD,
    "ANTHROPIC_API_KEY": WITHHELD,
    "OPENAI_BASE_URL": f"{GATEWAY_URL}/v1",
    "ANTHROPIC_BASE_URL": GATEWAY_URL,
}


def reference(name: str) -> str:
    return f"${{{name}}}"


def with_gateway(env: Mapping[str, str], granted: Mapping[str, str]) -> dict[str, str]:
    """A program's variables with the gateway's added. One whose whole value is ${NAME} gets the gateway's NAME.

    The gateway's address and key override the program's own. Its other variables are only defaults.
    """
    values = {reference(name): value for name, value in (_WITHOUT_A_GRANT | dict(granted)).items()}
    key = granted.get("OPENAI_API_KEY")
    fixed = {name: value for name, value in granted.items() if GATEWAY_URL in value or value == key}
    return {**granted, **{name: values.get(value, value) for name, value in env.items()}, **fixed}
