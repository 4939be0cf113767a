"""The gateway's own answer when a client asks which models there are, in a shape that every vendor's SDK reads."""

from collections.abc import Mapping

from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway.exchange import Ending
from upslope_workers.gateway.formats.paths import listing_of
from upslope_workers.gateway.wire import JSON_TYPE, Json, Refusal, encode


def describe_models(path: str, models: Mapping[str, ModelSpec]) -> Ending | None:
    """Answers a GET of the list of models, or of one of them. None for any other path."""
    name = listing_of(path)
    if name is None:
        return None
    if not name:
        data = list(map(_entry, models))
        return Ending(200, JSON_TYPE, encode({"object": "list", "data": data, "models": data, "has_more": False}))
    if name not in models:
        return Ending.of(Refusal(404, f"There is no such model. The allowed ones are: {', '.join(models) or 'none'}."))
    return Ending(200, JSON_TYPE, encode(_entry(name)))


def _entry(name: str) -> Json:
    openai = {"id": name, "object": "model", "created": 0, "owned_by": "upslope"}
    anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return openai | anthropic | {"name": name, "model": name}
