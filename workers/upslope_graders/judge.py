"""Asking the experiment's judge for ratings. The rubric grader is built on `rate`, and a user's own can be."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote

from upslope_graders import JudgeError
from upslope_graders._values import shown

PROMPT = Template((Path(__file__).parent / "prompts" / "judge.md").read_text(encoding="utf-8"))
ATTEMPTS = 3
MAX_MATERIAL_CHARACTERS = 200_000
MAX_REASON_CHARACTERS = 600
SELF_SERVED = ("local", "ollama", "vllm")


@dataclass(frozen=True)
class Rating:
    """`score` is `rating` on a scale from 0 to 1."""

    rating: int
    score: float
    reason: str


def rate(
    criteria: Mapping[str, str], material: Mapping[str, Any], *, context: str = "", top: int = 4
) -> dict[str, Rating]:
    """Rates the named pieces of `material` from 0 to `top` on each criterion, in one call.

    The judge obeys `criteria` and `context`, so anything that a candidate wrote belongs in the values of `material`.
    Raises JudgeError if the judge is failing, and ValueError if it fails on this material alone.
    """
    texts = {name: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for name, v in material.items()}
    if sum(map(len, texts.values())) > MAX_MATERIAL_CHARACTERS:
        # Not cut short, since what the judge does not see would go unpunished.
        raise ValueError(f"there are more than {MAX_MATERIAL_CHARACTERS:,} characters to judge")
    question = _Question(criteria, context, top)
    try:
        return question.ask(texts, repeatable=True)
    except JudgeError:
        # A judge that is only unreliable gets a second series, and one that rates nothing at all raises here.
        question.ask(dict.fromkeys(texts, "This is empty."))
    try:
        return question.ask(texts)
    except JudgeError as error:
        raise ValueError(f"the judge rates other work, but not this: {error}") from None


@dataclass(frozen=True)
class _Question:
    criteria: Mapping[str, str]
    context: str
    top: int

    def ask(self, texts: Mapping[str, str], *, repeatable: bool = False) -> dict[str, Rating]:
        """A repeatable call can be answered from the record. A retry never is, or a bad reply would stay for good."""
        for attempt in range(ATTEMPTS):
            # No text can close its own block, since it would have to hold its own hash.
            mark = hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:12]
            try:
                return self._ask_once(texts, mark if repeatable and not attempt else secrets.token_hex(6))
            except JudgeError as error:
                problem = error
        raise problem

    def _ask_once(self, texts: Mapping[str, str], mark: str) -> dict[str, Rating]:
        criteria = "\n".join(f"- {name}: {words}" for name, words in self.criteria.items())
        system = PROMPT.substitute(top=self.top, mark=mark, context=self.context, criteria=criteria)
        blocks = "\n\n".join(f"<{name}-{mark}>\n{text}\n</{name}-{mark}>" for name, text in texts.items())
        rating = _object({"reason": {"type": "string"}, "rating": {"type": "integer", "enum": self._scale()}})
        reply = _call(system, blocks, _object(dict.fromkeys(self.criteria, rating)))
        try:
            # The whole reply must be the ratings. A search within it could find some that the output had planted.
            found = json.loads(reply.strip().removeprefix("```json").strip("`"))
            return {name: self._rating(found[name]) for name in self.criteria}
        except (ValueError, LookupError, TypeError):
            raise JudgeError(f"its reply was not the ratings that were asked for: {shown(reply)}") from None

    def _rating(self, given: dict[str, Any]) -> Rating:
        if isinstance(given["rating"], bool) or given["rating"] not in self._scale():
            raise ValueError
        reason = " ".join(str(given["reason"]).split())[:MAX_REASON_CHARACTERS]
        return Rating(int(given["rating"]), given["rating"] / self.top, reason)

    def _scale(self) -> list[int]:
        return list(range(self.top + 1))


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _call(system: str, prompt: str, schema: dict[str, Any]) -> str:
    """The gateway adds the cap on output, and has already retried whatever the network or the vendor got wrong."""
    if "UPSLOPE_JUDGE_MODEL" not in os.environ:
        raise RuntimeError("there is no judge: add models: {judge: PROVIDER:MODEL} to the experiment")
    provider = os.environ.get("UPSLOPE_JUDGE_PROVIDER", "openai")
    ask = {"anthropic": _ask_anthropic, "bedrock": _ask_bedrock, "google": _ask_google}.get(provider, _ask_openai)
    return ask(os.environ["UPSLOPE_JUDGE_MODEL"], system, prompt, schema)


def _ask_openai(model: str, system: str, prompt: str, schema: dict[str, Any]) -> str:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    form = {"type": "json_schema", "json_schema": {"name": "ratings", "strict": True, "schema": schema}}
    body: dict[str, Any] = {"model": model, "messages": messages, "response_format": form}
    if os.environ.get("UPSLOPE_JUDGE_PROVIDER") in SELF_SERVED:
        body["temperature"] = 0  # Hosted models that reason refuse the setting.
    body |= _effort("reasoning_effort")
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    reply = _post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", headers, body)
    return "".join(choice["message"].get("content") or "" for choice in reply.get("choices") or ())


def _ask_anthropic(model: str, system: str, prompt: str, schema: dict[str, Any]) -> str:
    form = {"format": {"type": "json_schema", "schema": schema}, **_effort("effort", none="low", minimal="low")}
    body = {"model": model, "system": system, "messages": [{"role": "user", "content": prompt}], "output_config": form}
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    return _text(_post(f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages", headers, body).get("content"))


def _ask_bedrock(model: str, system: str, prompt: str, schema: dict[str, Any]) -> str:
    """Only some of Bedrock's models take a schema, so the form is left to the prompt."""
    body = {"system": [{"text": system}], "messages": [{"role": "user", "content": [{"text": prompt}]}]}
    url = f"{os.environ['AWS_ENDPOINT_URL_BEDROCK_RUNTIME']}/model/{quote(model, safe='')}/converse"
    reply = _post(url, {"authorization": f"Bearer {os.environ['AWS_ACCESS_KEY_ID']}"}, body)
    return _text(reply.get("output", {}).get("message", {}).get("content"))


def _ask_google(model: str, system: str, prompt: str, schema: dict[str, Any]) -> str:
    body: dict[str, Any] = {
        "systemInstruction": {"parts": [{"text": system}]},
        "contents": [{"role": "user", "parts": [{"text": prompt}]}],
        "generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": schema},
    }
    if thinking := _effort("thinkingLevel", none="minimal", xhigh="high", max="high"):
        body["generationConfig"]["thinkingConfig"] = thinking
    url = f"{os.environ['GOOGLE_GEMINI_BASE_URL']}/v1beta/models/{quote(model, safe='')}:generateContent"
    reply = _post(url, {"x-goog-api-key": os.environ["GOOGLE_API_KEY"]}, body)
    return "".join(_text(each.get("content", {}).get("parts")) for each in reply.get("candidates") or ())


def _effort(field: str, **nearest: str) -> dict[str, str]:
    """The judge's effort, if it has one, as a vendor's field. `nearest` replaces the levels that the vendor lacks."""
    effort = os.environ.get("UPSLOPE_JUDGE_EFFORT")
    return {field: nearest.get(effort, effort)} if effort else {}


def _text(parts: list[dict[str, Any]] | None) -> str:
    return "".join(part.get("text", "") for part in parts or ())


def _post(url: str, headers: dict[str, str], body: dict[str, Any]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {**headers, "content-type": "application/json"})
    try:
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)
    except HTTPError as error:
        with error:
            raise JudgeError(f"status {error.code}: {error.read(300).decode(errors='replace')}") from None
    except OSError as error:
        raise JudgeError(f"it could not be reached: {error}") from None
