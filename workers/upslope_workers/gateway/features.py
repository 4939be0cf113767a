"""What a request may ask for. Anything not listed here is a feature, which a model's `allow` must name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from upslope_workers.gateway.attachments import LONG_TEXT_CHARACTERS, Attachment
from upslope_workers.gateway.formats.route import words
from upslope_workers.gateway.wire import Json, as_list, as_object

# Tools that the caller runs. Anthropic's dated names are compared without the date.
CLIENT_TOOLS = words("function custom namespace local_shell apply_patch bash text_editor memory")
TEXT_PARTS = words(
    "message text input_text output_text refusal summary_text reasoning_text reasoning thinking redacted_thinking "
    "tool_use tool_result search_result function_call function_call_output custom_tool_call custom_tool_call_output "
    "local_shell_call local_shell_call_output apply_patch_call apply_patch_call_output"
)
IMAGE_PARTS = words("image image_url input_image")
FILE_PARTS = words("document file input_file")
_HIDDEN_INPUTS = words("audio input_audio audio_url video_url image_embeds tools")


@dataclass
class Contents:
    """What some turns hold besides short text."""

    features: set[str] = field(default_factory=set)
    attachments: list[Attachment] = field(default_factory=list)


def undated(name: Any) -> str:
    return re.sub(r"_\d{8}$", "", str(name))


def features_of(body: Json, known: frozenset[str]) -> set[str]:
    """The features that the settings in a request's view ask for. `contents_of` finds those in its turns."""
    features = {name for name, value in body.items() if name not in known and value not in (None, False, [])}
    features.update(kind for kind in _tool_kinds(body.get("tools")) if kind not in CLIENT_TOOLS)
    features.update(str(kind) for kind in as_list(body.get("modalities")) if kind != "text")
    edits = as_list(as_object(body.get("context_management")).get("edits"))
    # Clearing old turns is free. Compacting them is a second, hidden call.
    if any(not str(as_object(edit).get("type")).startswith("clear_") for edit in edits):
        features.add("context_management")
    if as_object(body.get("prompt_cache_options")).get("ttl") not in (None, "30m"):
        features.add("prompt_cache_options")
    if as_object(body.get("reasoning")).get("mode") not in (None, "standard"):
        features.add("reasoning.mode")
    variables = as_object(body.get("chat_template_kwargs"))
    # vLLM hands these to the function that applies the template, which would take another template from them.
    if "chat_template" in variables or any(isinstance(value, dict | list) for value in variables.values()):
        features.add("chat_template_kwargs")
    return features


def _tool_kinds(tools: Any) -> Iterator[str]:
    for tool in map(as_object, as_list(tools)):
        yield undated(tool.get("type") or "custom")
        yield from _tool_kinds(tool.get("tools"))


def contents_of(parts: Any, found: Contents | None = None) -> Contents:
    found = found or Contents()
    for part in as_list(parts):
        if isinstance(part, dict):
            _inspect(part, found)
        elif isinstance(part, list):
            contents_of(part, found)
        elif isinstance(part, str) and len(part) >= LONG_TEXT_CHARACTERS:
            found.attachments.append(Attachment("text", "text/plain", part))
    return found


def _inspect(part: Json, found: Contents) -> None:
    kind = str(part.get("type") or _implied_kind(part))
    if kind == "additional_tools":  # Codex names its tools in a turn, where the same rule holds as in `tools`.
        found.features.update(each for each in _tool_kinds(part.get("tools")) if each not in CLIENT_TOOLS)
        kind, part = "message", {name: value for name, value in part.items() if name != "tools"}
    if kind in IMAGE_PARTS or kind in FILE_PARTS:
        _inspect_media(part, kind, found)
    elif kind not in TEXT_PARTS:
        found.features.add(kind)
    elif kind == "reasoning" and not (part.get("encrypted_content") or part.get("content")):
        found.features.add("store")  # Only an id, of reasoning that the vendor has kept.
    # vLLM goes by these fields, whatever type the part claims.
    elif any(name.endswith("_url") for name in part):
        found.features.add("remote_urls")
    found.features.update(name for name in _HIDDEN_INPUTS if part.get(name))
    contents_of([part.get("content"), part.get("output"), part.get("text")], found)


def _implied_kind(part: Json) -> str:
    if "role" in part or part.keys() == {"content"}:
        return "message"
    return "item_reference" if "id" in part else "untyped_content"


def _inspect_media(part: Json, kind: str, found: Contents) -> None:
    fields = [
        *part.items(),
        *(pair for key in ("source", "image_url", "file") for pair in as_object(part.get(key)).items()),
    ]
    source = as_object(part.get("source"))
    for name, value in fields:
        if name == "file_id" and value:
            found.features.add("file_id")
        elif name in ("url", "image_url", "file_url") and isinstance(value, str) and not value.startswith("data:"):
            found.features.add("remote_urls")
    if kind == "document" and source.get("type") in ("text", "content"):
        contents_of(source.get("content"), found)
        return
    inline = [value for name, value in fields if name in ("data", "url", "image_url", "file_data")]
    data = max((value for value in inline if isinstance(value, str)), key=len, default="")
    media_type = str(source.get("media_type"))
    if data.startswith("data:"):
        header, _, data = data.partition(",")
        media_type = header.removeprefix("data:").partition(";")[0]
    found.attachments.append(Attachment("image" if kind in IMAGE_PARTS else "file", media_type, data))
