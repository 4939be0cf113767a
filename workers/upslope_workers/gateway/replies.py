"""The text of a reply, whole or in a stream's events, in any of the formats."""

import json
from typing import Any

from upslope_workers.gateway.features import FILE_PARTS, IMAGE_PARTS
from upslope_workers.gateway.formats.route import objects
from upslope_workers.gateway.wire import Json, as_list, as_object, value_at

_TOOL_CALLS = ("tool_use", "function", "function_call", "custom_tool_call")
_BLOCKS = ("refusal", "content_filter", "content_filtered", "guardrail_intervened")
_TOOL_RESULTS = ("tool_result", "function_call_output", "custom_tool_call_output")


def text_of(value: Any) -> str:
    """The visible text of some turns or typed parts. Images and files are named, and reasoning is left out."""
    if isinstance(value, list):
        if value and all(isinstance(part, int) for part in value):
            return f"[{len(value)} token ids]"
        return "\n".join(filter(None, map(text_of, value)))
    if not isinstance(value, dict):
        return "" if value is None else str(value)
    kind = str(value.get("type"))
    if kind in IMAGE_PARTS or kind in FILE_PARTS:
        return "[image]" if kind in IMAGE_PARTS else "[file]"
    if kind in _TOOL_CALLS:
        call = as_object(value.get("function")) or value
        return _call(call.get("name"), call.get("arguments", call.get("input")))
    text = text_of([value.get(name) for name in ("text", "content", "output", "refusal", "tool_calls")])
    return f"[tool result] {text}" if kind in _TOOL_RESULTS else text


def written_in(reply: Json) -> str | None:
    """What the model wrote in a whole reply. None if the reply is not of a kind that holds text."""
    if "choices" in reply:
        return "\n\n".join(text_of(choice.get("message")) for choice in objects(reply["choices"]))
    if "candidates" in reply or "promptFeedback" in reply:
        return "\n\n".join(_untyped(value_at(each, "content.parts")) for each in objects(reply.get("candidates")))
    if "stopReason" in reply:
        return _untyped(value_at(reply, "output.message.content"))
    if "done" in reply:
        calls = objects(value_at(reply, "message.tool_calls"))
        parts = [reply.get("response"), value_at(reply, "message.content")]
        return text_of([*parts, *({"type": "function"} | call for call in calls)])
    return text_of(reply) if "content" in reply or "output" in reply else None


def is_blocked(reply: Json) -> bool:
    """Whether a whole reply, or a stream's summary, says that the vendor stopped it before the model wrote."""
    reasons = [reply.get("stop_reason"), reply.get("stopReason"), value_at(reply, "incomplete_details.reason")]
    reasons += [choice.get("finish_reason") for choice in objects(reply.get("choices"))]
    return bool(value_at(reply, "promptFeedback.blockReason")) or any(reason in _BLOCKS for reason in reasons)


def pieces_in(event: Json) -> list[tuple[str, Any]]:
    """Each piece of text in a stream's event, with the part of the reply that it continues."""
    if "candidates" in event or "done" in event:
        return [("", written_in(event))]
    if block := as_object(event.get("contentBlockDelta") or event.get("contentBlockStart")):
        opening = _opening(as_object(value_at(block, "start.toolUse")))
        piece = opening or value_at(block, "delta.text") or value_at(block, "delta.toolUse.input")
        return [(str(block.get("contentBlockIndex")), piece)]
    place, kind = str(event.get("index", event.get("output_index"))), event.get("type")
    if kind in ("content_block_start", "response.output_item.added"):
        opened = as_object(event.get("content_block") or event.get("item"))
        return [(place, _opening(opened) if opened.get("type") in _TOOL_CALLS else opened.get("text"))]
    if kind == "content_block_delta":
        return [(place, value_at(event, "delta.text") or value_at(event, "delta.partial_json"))]
    if str(kind).endswith(".delta") and "reasoning" not in str(kind):
        return [(place, event.get("delta"))]
    return [piece for choice in objects(event.get("choices")) for piece in _chat_pieces(choice)]


def _chat_pieces(choice: Json) -> list[tuple[str, Any]]:
    place, delta = str(choice.get("index")), as_object(choice.get("delta"))
    pieces = [(place, delta.get("content") or delta.get("refusal"))]
    for call in map(as_object, as_list(delta.get("tool_calls"))):
        function = as_object(call.get("function"))
        pieces += [(f"{place} {call.get('index')}", text) for text in (_opening(function), function.get("arguments"))]
    return pieces


def _untyped(parts: Any) -> str:
    """The text of Gemini's or Bedrock's parts, whose kind is the name of their field."""
    texts = []
    for part in objects(parts):
        call = as_object(part.get("functionCall") or part.get("toolUse"))
        if call:
            texts.append(_call(call.get("name"), call.get("args", call.get("input"))))
        elif part.get("text") and not part.get("thought"):
            texts.append(str(part["text"]))
    return "\n".join(texts)


def _call(name: Any, arguments: Any) -> str:
    return f"[calls {name}] {arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)}"


def _opening(call: Json) -> str:
    return f"[calls {call['name']}] " if call.get("name") else ""
