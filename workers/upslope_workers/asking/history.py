"""Trimming a conversation's history, so that its next request fits the model's context window."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters

from upslope_workers.text import clip

REMOVED_RESULT = "[This result was removed to make room. Call the tool again if you need it.]"
# Trimming goes well below the limit, so that the next few requests share a prefix that the server can cache.
TRIMMED_SHARE = 0.7
# After the server rejects a request as too long, the window is taken to be this share of that request.
SHRUNK_SHARE = 0.75
SMALLEST_WINDOW_TOKENS = 1024
SHORTEST_CLIP_CHARACTERS = 200
FIRST_TOKENS_PER_BYTE = 1 / 3
BYTES_PER_MESSAGE = 32


class ContextWindow:
    """Fits one conversation's requests into `tokens`. The conversation's own history is left as it is.

    The first prompt and the latest turn are always sent. The oldest tool results are removed first, then the oldest
    turns, and then the latest results are clipped. The first prompt is clipped only after the server has rejected a
    request. Nothing here depends on time or chance, so a resumed run sends the same requests.
    """

    def __init__(self, tokens: int, *, is_certain: bool) -> None:
        self.tokens = tokens
        self._is_certain = is_certain
        self._has_overflowed = False
        self._tokens_per_byte = FIRST_TOKENS_PER_BYTE
        self._cleared_turns = 0
        self._dropped_turns = 0
        self._fixed_bytes = 0

    def fit(
        self, history: list[ModelMessage], parameters: ModelRequestParameters, cap: int
    ) -> tuple[list[ModelMessage], int]:
        """Returns the messages to send, and as much of the output cap as the window has room for."""
        self._fixed_bytes = _fixed_bytes(parameters)
        room = self.tokens - min(cap, self.tokens // 2)
        messages = self._without_old_turns(history)
        if self._estimate(messages) > room:
            messages = self._trim_old_turns(history, TRIMMED_SHARE * room)
            messages = self._clip(messages, ToolReturnPart, room)
        least_cap = min(cap, self.tokens // 8)
        if self._has_overflowed:
            messages = self._clip(messages, UserPromptPart, self.tokens - least_cap)
        if not self._is_certain:
            return messages, cap
        return messages, max(least_cap, min(cap, self.tokens - self._estimate(messages)))

    def calibrate(self, sent: list[ModelMessage], input_tokens: int) -> None:
        """Learns the size of a token from the server's count of a request, with a tenth to spare."""
        if input_tokens:
            self._tokens_per_byte = min(1, max(0.25, 1.1 * input_tokens / self._bytes(sent)))

    def shrink(self, rejected: list[ModelMessage], cap: int) -> bool:
        """Notes that the server found a request too long. Returns whether a shorter one is worth trying."""
        self.tokens = int(SHRUNK_SHARE * min(self.tokens, self._estimate(rejected) + cap))
        self._is_certain = True
        self._has_overflowed = True
        return self.tokens >= SMALLEST_WINDOW_TOKENS

    def _trim_old_turns(self, history: list[ModelMessage], room: float) -> list[ModelMessage]:
        old_turns = len(_turns_of(history)) - 2
        while self._estimate(messages := self._without_old_turns(history)) > room and self._dropped_turns < old_turns:
            if self._cleared_turns < old_turns:
                self._cleared_turns += 1
            else:
                self._dropped_turns += 1
        return messages

    def _without_old_turns(self, history: list[ModelMessage]) -> list[ModelMessage]:
        opening, *turns = _turns_of(history)
        messages = list(opening)
        for number, turn in enumerate(turns):
            if number < self._dropped_turns:
                messages += _prompts_in(turn)
            else:
                messages += map(_without_results, turn) if number < self._cleared_turns else turn
        return _merged(messages)

    def _clip(self, messages: list[ModelMessage], kind: type[ModelRequestPart], room: int) -> list[ModelMessage]:
        """Shortens the longest parts of one kind until the messages fit, or those parts are very short."""
        characters = self._bytes(messages)
        clipped = messages
        while self._estimate(clipped) > room and characters > SHORTEST_CLIP_CHARACTERS:
            characters = characters * 9 // 10
            clipped = [_rewritten(message, kind, partial(clip, characters=characters)) for message in messages]
        return clipped

    def _estimate(self, messages: list[ModelMessage]) -> int:
        return math.ceil(self._bytes(messages) * self._tokens_per_byte)

    def _bytes(self, messages: list[ModelMessage]) -> int:
        texts = (_text_of(part) for message in messages for part in message.parts)
        return self._fixed_bytes + sum(BYTES_PER_MESSAGE + len(text.encode(errors="replace")) for text in texts)


def _turns_of(history: list[ModelMessage]) -> list[list[ModelMessage]]:
    """Splits a history into its opening and its turns. A turn is a reply with the results of its tool calls."""
    turns: list[list[ModelMessage]] = [[]]
    for message in history:
        if isinstance(message, ModelResponse):
            turns.append([])
        turns[-1].append(message)
    return turns


def _prompts_in(turn: list[ModelMessage]) -> list[ModelMessage]:
    """Keeps what we said in a dropped turn, such as a repair request, since the model may still be working on it."""
    return [
        replace(message, parts=prompts)
        for message in turn
        if isinstance(message, ModelRequest)
        and (prompts := [part for part in message.parts if isinstance(part, UserPromptPart)])
    ]


def _merged(messages: list[ModelMessage]) -> list[ModelMessage]:
    merged: list[ModelMessage] = []
    for message in messages:
        if merged and isinstance(last := merged[-1], ModelRequest) and isinstance(message, ModelRequest):
            merged[-1] = replace(message, parts=[*last.parts, *message.parts])
        else:
            merged.append(message)
    return merged


def _without_results(message: ModelMessage) -> ModelMessage:
    return _rewritten(message, ToolReturnPart, lambda text: min(text, REMOVED_RESULT, key=len))


def _rewritten(message: ModelMessage, kind: type[ModelRequestPart], change: Callable[[str], str]) -> ModelMessage:
    """Changes the text of a request's tool results or prompts."""
    if isinstance(message, ModelResponse):
        return message
    parts: list[Any] = list(message.parts)
    for place, part in enumerate(message.parts):
        if type(part) is kind:
            parts[place] = replace(parts[place], content=change(_text_of(part)))
    return replace(message, parts=parts)


def _text_of(part: object) -> str:
    if isinstance(part, ToolCallPart):
        return part.tool_name + part.args_as_json_str()
    if isinstance(part, ToolReturnPart):
        return part.model_response_str()
    if isinstance(part, RetryPromptPart):
        return part.model_response()
    if isinstance(part, UserPromptPart | TextPart | ThinkingPart):
        return "".join(piece for piece in _pieces(part.content) if isinstance(piece, str))
    return ""


def _pieces(content: object) -> list[object]:
    return content if isinstance(content, list) else [content]


def _fixed_bytes(parameters: ModelRequestParameters) -> int:
    """Measures what every request carries besides its messages: the instructions and the tools' schemas."""
    tools = [*parameters.function_tools, *parameters.output_tools]
    schemas = json.dumps([(tool.name, tool.description, tool.parameters_json_schema) for tool in tools])
    return len(schemas) + sum(len(part.content) for part in parameters.instruction_parts or ())
