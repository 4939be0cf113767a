"""Amazon Bedrock's runtime API: Converse for any model, and InvokeModel for Claude and for text embeddings."""

from dataclasses import replace
from typing import Any

from upslope_workers.gateway.formats import anthropic
from upslope_workers.gateway.formats.openai import HELLO, INPUT_ONLY
from upslope_workers.gateway.formats.route import Route, inline_part, objects, words
from upslope_workers.gateway.wire import Json, as_object, value_at

_FIELDS = words(
    "messages system tools toolChoice inferenceConfig output_config additionalModelResponseFieldPaths requestMetadata "
    "service_tier"
)
# What `additionalModelRequestFields` may hold.
_MODEL_FIELDS = words(
    "top_k top_p temperature thinking reasoning_config reasoningConfig reasoning reasoning_effort anthropic_beta"
)
_EMBEDDING_FIELDS = words("input dimensions normalize embeddingTypes input_type truncate embedding_types")
_TEXT_FORMATS = ("txt", "md", "csv", "html")


def _view(body: Json) -> Json:
    rest = dict(body)
    for_model = dict(as_object(rest.pop("additionalModelRequestFields", None)))
    if as_object(for_model.get("inferenceConfig")).keys() == {"topK"}:  # Nova's place for it.
        del for_model["inferenceConfig"]
    tools = as_object(rest.pop("toolConfig", None))
    latency = as_object(rest.pop("performanceConfig", None)).get("latency")
    restated = {
        "system": _parts(body.get("system")),
        "messages": [
            {"role": turn.get("role"), "content": _parts(turn.get("content"))} for turn in objects(body.get("messages"))
        ],
        "tools": [
            {"type": "function" if kind in ("toolSpec", "cachePoint") else kind, kind: definition}
            for tool in objects(tools.get("tools"))
            for kind, definition in tool.items()
        ],
        "output_config": [each for each in (rest.pop("outputConfig", None), for_model.pop("output_config", 0)) if each],
        "service_tier": as_object(rest.pop("serviceTier", None)).get("type"),
        "performanceConfig": latency if latency != "standard" else None,
    }
    unknown = {f"additionalModelRequestFields.{name}": for_model[name] for name in for_model.keys() - _MODEL_FIELDS}
    return rest | unknown | restated


def _parts(blocks: Any) -> list[Json]:
    return [_part(kind, value) for block in objects(blocks) for kind, value in block.items()]


def _part(kind: str, value: Any) -> Json:
    fields = as_object(value)
    if kind in ("text", "json", "citationsContent", "searchResult"):
        return {"type": "text", "text": str(value)}
    if kind == "cachePoint":
        return {"type": "text", "cache_control": value}
    if kind == "reasoningContent":
        return {"type": "thinking", "thinking": value}
    if kind == "toolUse":
        return {"type": "tool_use", "id": fields.get("toolUseId"), **{n: fields.get(n) for n in ("name", "input")}}
    if kind == "toolResult":
        return {"type": "tool_result", "id": fields.get("toolUseId"), "content": _parts(fields.get("content"))}
    if kind in ("image", "document"):
        return _media(kind, fields) | {name: fields[name] for name in ("name", "context") if name in fields}
    return {"type": kind, "value": value}


def _media(kind: str, block: Json) -> Json:
    source, form = as_object(block.get("source")), block.get("format")
    if "s3Location" in source:
        return {"type": kind, "source": {"url": str(value_at(source, "s3Location.uri"))}}
    if "bytes" not in source:
        return {"type": "text", "text": str(source)}
    family = "image" if kind == "image" else "text" if form in _TEXT_FORMATS else "application"
    return inline_part(f"{family}/{form}", source["bytes"])


def _embedding_view(body: Json) -> Json:
    rest = dict(body)
    return {"input": [rest.pop(name) for name in ("inputText", "texts") if name in rest]} | rest


CONVERSE = Route(
    "converse",
    "bedrock",
    "model/{model}/converse",
    _FIELDS,
    ("aws", "default"),
    {"messages": [{"role": "user", "content": [{"text": "Hello."}]}]},
    caps=("inferenceConfig.maxTokens",),
    thinking=tuple(f"additionalModelRequestFields.{name}.budget_tokens" for name in ("thinking", "reasoning_config")),
    view=_view,
)
INVOKE = replace(
    anthropic.MESSAGES,
    name="invoke",
    api="bedrock",
    path="model/{model}/invoke",
    fields=anthropic.FIELDS | {"anthropic_version", "anthropic_beta"},
    greeting={"anthropic_version": "bedrock-2023-05-31", "messages": HELLO},
)
# It shares its path with INVOKE. The model's name tells them apart.
INVOKE_EMBEDDING = Route(
    "invoke_embedding",
    "bedrock",
    INVOKE.path,
    _EMBEDDING_FIELDS,
    INPUT_ONLY,
    {"inputText": "Hello."},
    view=_embedding_view,
)
ROUTES = (
    CONVERSE,
    replace(CONVERSE, name="converse_stream", path="model/{model}/converse-stream", always_streams=True),
    INVOKE,
    replace(INVOKE, name="invoke_stream", path="model/{model}/invoke-with-response-stream", always_streams=True),
    INVOKE_EMBEDDING,
)
