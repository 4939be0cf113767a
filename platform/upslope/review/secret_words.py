"""Saying which settings a run took from .env, and which secrets it left behind."""

import json
from collections.abc import Iterator, Sequence

from upslope_evidence.records import Origin

MOST_SHOWN = 12
VALUE_CHARACTERS = 60


def secrets_in_words(origin: Origin) -> Iterator[str]:
    for file in origin.env_files:
        if file.settings:
            yield f"Settings from {file.path}: {_listed([_setting(*each) for each in file.settings.items()])}."
        if file.secrets:
            yield f"Secrets in {file.path}, replaced by stand-ins: {_listed(file.secrets)}."
        if file.gateway:
            yield f"In {file.path}, replaced by the gateway's: {_listed(file.gateway)}."
    if origin.masked:
        yield f"Keys are masked in {_listed([f'{key.path}:{key.line}' for key in origin.masked])}."


def _setting(name: str, value: str) -> str:
    shown = value[:VALUE_CHARACTERS] + "..." * (len(value) > VALUE_CHARACTERS)
    return f"{name}={shown if shown.isprintable() and ' ' not in shown else json.dumps(shown, ensure_ascii=False)}"


def _listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - MOST_SHOWN:,} more" if len(names) > MOST_SHOWN else ""
    return ", ".join(names[:MOST_SHOWN]) + rest
