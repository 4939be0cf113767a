"""Which route a caller's path means. Each vendor's SDK puts its own prefix, and often the model, in the path."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from upslope_workers.gateway.formats import ROUTES, Route, bedrock

# Any client may be given a base that ends in /v1. Then come Azure's deployment, or a vendor's version.
_PREFIX = re.compile(
    r"/*(?:v1/)?(?:openai/deployments/(?P<model>[^/]+)/|(?:openai/)?(?:v1(?:alpha|beta)?/)?(?:openai/)?)"
)
_PATTERNS = [
    (re.compile(re.escape(route.path).replace(r"\{model\}", "(?P<model>.+)")), route) for route in ROUTES.values()
]
_LISTING = re.compile(r"(?:models|api/tags)/?|models/(?P<model>.+)")


@dataclass(frozen=True)
class Target:
    """`model` is the name in the path, if there is one."""

    route: Route
    model: str | None


def target_of(path: str) -> Target | None:
    deployment, rest = _split(path)
    for pattern, route in _PATTERNS:
        if found := pattern.fullmatch(rest):
            model = found.groupdict().get("model") or deployment
            is_embedding = route is bedrock.INVOKE and "embed" in str(model)
            return Target(bedrock.INVOKE_EMBEDDING if is_embedding else route, model and unquote(model))
    return None


def listing_of(path: str) -> str | None:
    """The model that a GET of this path asks about, "" if it asks for the list of models, or else None."""
    found = _LISTING.fullmatch(_split(path)[1])
    return unquote(found["model"] or "") if found else None


def _split(path: str) -> tuple[str | None, str]:
    prefix = _PREFIX.match(path)
    assert prefix is not None
    return prefix["model"], path[prefix.end() :]
