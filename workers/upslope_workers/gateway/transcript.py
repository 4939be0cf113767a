"""A recorded call as plain text, for traces."""

import json
from collections import defaultdict

from upslope_evidence.blobs import Blobs
from upslope_workers.gateway.formats import ROUTES
from upslope_workers.gateway.formats.route import objects
from upslope_workers.gateway.orders import SERVICE_ROUTE
from upslope_workers.gateway.permit import Call
from upslope_workers.gateway.replies import pieces_in, text_of, written_in
from upslope_workers.gateway.streams import data_of, events_of
from upslope_workers.gateway.wire import Json, as_list, as_object, decode
from upslope_workers.text import storable

_PROMPT_FIELDS = ("system", "instructions", "query", "queries", "text_1", "text_2", "documents", "messages", "input")


def readable(blobs: Blobs, call: Call) -> tuple[str, str]:
    """The prompt and the reply. Images, files and vectors are named, not shown."""
    request, response = (blobs.get(digest) if digest else b"" for digest in (call.request, call.response))
    if call.route == SERVICE_ROUTE:
        return request.decode(errors="replace").strip(), response.decode(errors="replace")
    body = ROUTES[call.route].view(decode(request)) if call.route in ROUTES else decode(request)
    prompt = _prompt(body) or request.decode(errors="replace")
    whole = decode(response)
    events = [] if whole else [decode(data_of(event)) for event in events_of(response)]
    reply = _reply(whole) if whole else _streamed(events) if any(events) else response.decode(errors="replace")
    return storable(prompt), storable(reply)


def _prompt(body: Json) -> str:
    turns = []
    for name in _PROMPT_FIELDS:
        parts = as_list(body.get(name))
        if name in ("messages", "input") and all(isinstance(part, dict) for part in parts):
            turns += [f"{part['role']}: {text_of(part)}" if "role" in part else text_of(part) for part in parts]
        elif parts:
            turns.append(f"{name}: {text_of(parts)}")
    return "\n\n".join(filter(None, turns))


def _reply(body: Json) -> str:
    if error := body.get("error"):
        return f"[error] {as_object(error).get('message', error)}"
    if (written := written_in(body)) is not None:
        return written
    if "embedding" in body:
        return "[1 vectors]"
    rows = objects(body.get("results") or body.get("data") or body.get("embeddings"))
    if any("score" in row or "relevance_score" in row for row in rows):
        return "\n".join(f"{row.get('index')}: {row.get('score', row.get('relevance_score'))}" for row in rows)
    return f"[{len(rows)} vectors]" if rows else json.dumps(body)


def _streamed(events: list[Json]) -> str:
    """Built from the deltas, so that a stream that was cut shows as far as it got."""
    parts: defaultdict[str, list[str]] = defaultdict(list)
    for event in events:
        for place, piece in [("error", _reply(event))] if event.get("error") else pieces_in(event):
            if piece:
                parts[place].append(str(piece))
    return "\n".join("".join(pieces) for pieces in parts.values())
