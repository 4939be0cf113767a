"""A loopback model server whose replies a test writes, in the wire formats of both vendors and of vLLM."""

import hashlib
import json
import math
import socket
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

CHAT_REASONS = {"length": "length", "refusal": "content_filter"}
RESPONSES_REASONS = {"length": "max_output_tokens", "refusal": "content_filter"}
MESSAGES_REASONS = {"length": "max_tokens", "refusal": "refusal"}

ROUTES = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
    "/v1/messages/count_tokens": "count_tokens",
    "/v1/embeddings": "embeddings",
    "/pooling": "pooling",
    "/score": "score",
    "/rerank": "rerank",
}


@dataclass(frozen=True)
class Reply:
    """`delay_seconds` passes before the reply and `pause_seconds` halfway through a stream. `cut` hangs up halfway.

    With a `status` other than 200, `text` is the error's message. `usage=False` leaves the token counts out.
    `vectors` are what an embedding or pooling route returns, in place of hashes of its inputs.
    `error_fields` are added to an error. `drip_seconds` passes before each event of a stream.

    `stream_error` is the type of an error that ends a stream, halfway or, with `errs_early`, before any content. With
    `errs_counted`, the usage comes before it. A call that is not streamed gets the error with a 500 or 529.
    A reply that `refuses` says so as each vendor does. One whose `thinking_tokens` pass the call's cap is cut off.
    """

    text: str = ""
    tool_calls: Sequence[tuple[str, dict | str]] = ()  # Text is the input of a custom tool, on Responses.
    status: int = 200
    error_code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    delay_seconds: float = 0
    cut: bool = False
    pause_seconds: float = 0
    usage: bool = True
    vectors: Sequence[list] = ()
    error_fields: Mapping[str, object] = field(default_factory=dict)
    drip_seconds: float = 0
    stream_error: str | None = None
    errs_early: bool = False
    errs_counted: bool = False
    refuses: bool = False
    thinking_tokens: int = 0


@dataclass(frozen=True)
class Request:
    """On a path that is no model's, `route` is "other", `raw` holds the body, and the reply's text is sent as it is."""

    route: str
    method: str
    path: str
    headers: Mapping[str, str]
    body: dict
    raw: bytes

    @property
    def text(self):
        keys = ("system", "instructions", "messages", "input", "query", "documents", "text_1", "text_2")
        return "\n".join(_texts([self.body.get(key) for key in keys]))

    @property
    def cap(self):
        caps = [self.body.get(key) for key in ("max_tokens", "max_completion_tokens", "max_output_tokens")]
        return min(filter(None, caps), default=math.inf)

    @property
    def tools(self):
        return [tool.get("function", tool).get("name") for tool in self.body.get("tools") or ()]

    @property
    def schema(self):
        holder = self.body.get("response_format") or self.body.get("text") or self.body.get("output_config") or {}
        return (holder.get("json_schema") or holder.get("format") or holder).get("schema")

    @property
    def tool_results(self):
        turns = self.body.get("messages") or self.body.get("input") or []
        turns = [turn for turn in turns if isinstance(turn, dict)]
        parts = [part for turn in turns for part in (turn, *(turn.get("content") or ())) if isinstance(part, dict)]
        kinds = ("tool", "tool_result", "function_call_output", "custom_tool_call_output")
        return ["\n".join(_texts(part)) for part in parts if part.get("role", part.get("type")) in kinds]


def _texts(value):
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):
        return _texts([value.get(key) for key in ("text", "content", "output")])
    return [text for part in value for text in _texts(part)] if isinstance(value, list) else []


@dataclass(frozen=True)
class Usage:
    """`input` includes `cached`, and `output` includes `reasoning`."""

    input: int
    cached: int
    output: int
    reasoning: int


class ScriptedServer:
    """Answers each call with `respond(request)`, on a thread of its own. An error in `respond` is raised on exit.

    `requests` lists the calls, and `billed` the usage of those answered with 200, cut ones included. The list `models`
    is served without a script and appears in neither. If `key` is given, any other key gets a 401 that echoes it.
    """

    def __init__(self, respond, key=None):
        self.respond = respond
        self.key = key
        self.models = []
        self.requests = []
        self.billed = []
        self.errors = []
        self.closing = threading.Event()

    @property
    def tokens(self):
        return sum(usage.input + usage.output for usage in self.billed)

    def bill(self, input, output, cache_read=None):
        """What the server has charged, in dollars, at these prices for a million tokens."""
        cache_read = input if cache_read is None else cache_read
        parts = ((u.input - u.cached) * input + u.cached * cache_read + u.output * output for u in list(self.billed))
        return sum(parts) / 1e6

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.script = self
        self._server.connections = set()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self.errors:
            raise self.errors[0]


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def answer(self):
        script, path = self.server.script, urlsplit(self.path).path
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        route = ROUTES.get(path, "other")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(route, self.command, self.path, headers, json.loads(raw) if route != "other" else {}, raw)
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if script.key and key != script.key:
            reply = Reply(f"Incorrect API key provided: {key}", status=401, error_code="invalid_api_key")
        elif path == "/v1/models":
            reply = Reply(json.dumps({"object": "list", "data": script.models}))
        else:
            script.requests.append(request)
            reply = _ask(script, request)
        if reply.stream_error and not request.body.get("stream"):
            reply = replace(reply, status=529 if reply.stream_error == "overloaded_error" else 500)
        if reply.status != 200:
            script.closing.wait(reply.delay_seconds)
            return self.send_whole(reply, json.dumps(_error(reply)))
        if route == "other":
            script.closing.wait(reply.delay_seconds)
            return self.send_whole(reply, reply.text)
        usage = _count(request, reply)
        if route != "count_tokens":
            script.billed.append(usage)
        script.closing.wait(reply.delay_seconds)
        whole, events = _formatted(request, reply, usage)
        if request.body.get("stream"):
            return self.send_stream(reply, events)
        return self.send_whole(reply, json.dumps(whole if reply.usage else {**whole, "usage": None}))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def send_head(self, reply, headers):
        self.send_response(reply.status)
        for name, value in {**headers, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection |= reply.cut

    def send_whole(self, reply, text):
        body = text.encode()
        self.send_head(reply, {"content-type": "application/json", "content-length": str(len(body))})
        self.wfile.write(body[: len(body) // 2] if reply.cut else body)

    def send_stream(self, reply, events):
        self.send_head(reply, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for number, event in enumerate(events):
            if number == len(events) // 2:
                self.server.script.closing.wait(reply.pause_seconds)
                if reply.cut:
                    return
            self.server.script.closing.wait(reply.drip_seconds)
            name = f"event: {event['type']}\n" if "type" in event else ""
            chunk = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")


def _ask(script, request):
    try:
        reply = script.respond(request)
    except Exception as error:  # noqa: BLE001
        script.errors.append(error)
        return Reply(f"The script failed: {error!r}", status=400)
    return Reply(reply) if isinstance(reply, str) else reply


def _count(request, reply):
    """Four characters make a token, a quarter of the prompt is cached, and a reply reasons for two tokens."""
    sent = 4 + len(request.text) // 4
    if request.route not in FORMATS:
        return Usage(sent, 0, 0, 0)
    written = 3 + (len(reply.text) + sum(len(json.dumps(call)) for call in reply.tool_calls)) // 4
    written = min(written + reply.thinking_tokens, request.cap)
    return Usage(sent, sent // 4, written, min(2 + reply.thinking_tokens, written))


def _formatted(request, reply, usage):
    """The reply as a whole and as events, with the ending that the script asks for."""
    is_cut_off = reply.thinking_tokens > 0 and usage.output >= request.cap
    if is_cut_off or reply.refuses:
        reply = replace(reply, text=reply.text[: len(reply.text) // 2] if is_cut_off else "", tool_calls=())
    whole, events = FORMATS.get(request.route, _vectors)(request, reply, usage)
    if is_cut_off or reply.refuses:
        end_short(request.route, whole, events, "length" if is_cut_off else "refusal")
    if reply.stream_error:
        events = end_in_error(request.route, events, reply)
    return whole, events


def _error(reply):
    kind = "invalid_request_error" if reply.status < 429 else "api_error"
    error = {"type": kind, "message": reply.text or "Scripted failure.", "code": reply.error_code}
    return {"type": "error", "error": {**error, "details": {"error_code": reply.error_code}, **reply.error_fields}}


def _pieces(text):
    size = max(1, -(-len(text) // 8))
    return [text[start : start + size] for start in range(0, len(text), size)]


def _tool_calls(request, reply):
    """Ids differ between the turns of a conversation, and are the same whenever it is repeated."""
    turn = len(request.tool_results)
    return [(f"call_{turn}_{n}", name, arguments) for n, (name, arguments) in enumerate(reply.tool_calls)]


def _chat(request, reply, usage):
    counts = {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id, name, arguments in _tool_calls(request, reply)
    ]
    head = {"id": "chatcmpl-1", "created": 1, "model": request.body["model"], "object": "chat.completion.chunk"}
    finish = "tool_calls" if calls else "stop"
    message = {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in _pieces(reply.text))]
    deltas += [{"tool_calls": [{"index": n, **call}]} for n, call in enumerate(calls)]
    events = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if reply.usage and (request.body.get("stream_options") or {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": counts})
    return {**head, "object": "chat.completion", "choices": [choice], "usage": counts}, [*events, "[DONE]"]


def _responses(request, reply, usage):
    counts = {
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    output = [message] if reply.text or not reply.tool_calls else []
    output += [
        {"type": "custom_tool_call", "id": f"ctc_{id}", "call_id": id, "name": name, "input": arguments}
        if isinstance(arguments, str)
        else {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": name,
            "arguments": json.dumps(arguments),
        }
        for id, name, arguments in _tool_calls(request, reply)
    ]
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": request.body["model"]}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    whole = {**head, "status": "completed", "output": output, "usage": counts if reply.usage else None}
    events = [("created", {"response": {**head, "status": "in_progress", "output": []}})]
    for index, item in enumerate(output):
        at = {"output_index": index, "item_id": item["id"]}
        if item is message:
            at |= {"content_index": 0, "logprobs": []}
            events.append(("output_item.added", {**at, "item": {**item, "content": []}}))
            events.append(("content_part.added", {**at, "part": {**part, "text": ""}}))
            events += [("output_text.delta", {**at, "delta": piece}) for piece in _pieces(reply.text)]
            events.append(("output_text.done", {**at, "text": reply.text}))
        elif "arguments" in item:
            events.append(("output_item.added", {**at, "item": {**item, "arguments": ""}}))
            events.append(("function_call_arguments.delta", {**at, "delta": item["arguments"]}))
        events.append(("output_item.done", {**at, "item": item}))
    events.append(("completed", {"response": whole}))
    return whole, [{"type": f"response.{kind}", "sequence_number": n, **rest} for n, (kind, rest) in enumerate(events)]


def _messages(request, reply, usage):
    counts = {
        "input_tokens": usage.input - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.output,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
    }
    blocks = [{"type": "text", "text": reply.text}] if reply.text or not reply.tool_calls else []
    blocks += [
        {"type": "tool_use", "id": id, "name": n, "input": given} for id, n, given in _tool_calls(request, reply)
    ]
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.body["model"]}
    stop = {"stop_reason": "tool_use" if reply.tool_calls else "end_turn", "stop_sequence": None}
    opening = {**counts, "output_tokens": 1, "output_tokens_details": None}
    events = [{"type": "message_start", "message": {**head, "content": [], "stop_reason": None, "usage": opening}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in _pieces(reply.text)]
        else:
            pieces = _pieces(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    closing = {key: counts[key] for key in ("output_tokens", "output_tokens_details")} if reply.usage else None
    events += [{"type": "message_delta", "delta": stop, "usage": closing}, {"type": "message_stop"}]
    return {**head, **stop, "content": blocks, "usage": counts}, events


def _vectors(request, reply, usage):
    if request.route == "count_tokens":
        return {"input_tokens": usage.input}, []
    texts = _texts([request.body.get(key) for key in ("input", "documents", "text_2")])
    vectors = list(enumerate([byte / 255 for byte in hashlib.sha256(text.encode()).digest()[:8]] for text in texts))
    vectors = list(enumerate(reply.vectors)) or vectors
    if request.route == "rerank":
        results = [{"index": n, "relevance_score": vector[0]} for n, vector in vectors]
        return {"results": results, "usage": {"total_tokens": usage.input}}, []
    key = {"embeddings": "embedding", "pooling": "data", "score": "score"}[request.route]
    data = [{"object": key, "index": n, key: vector[0] if key == "score" else vector} for n, vector in vectors]
    counts = {"prompt_tokens": usage.input, "total_tokens": usage.input}
    return {"object": "list", "model": request.body["model"], "data": data, "usage": counts}, []


FORMATS = {"chat": _chat, "responses": _responses, "messages": _messages}


def end_short(route, whole, events, why):
    """Changes a reply and its events in place, to say that it ended for this reason: "length" or "refusal"."""
    if route == "chat":
        choices = [choice for event in (whole, *events[:-1]) for choice in event["choices"]]
        for choice in choices:
            choice["finish_reason"] = choice["finish_reason"] and CHAT_REASONS[why]
    elif route == "responses":
        whole.update(status="incomplete", incomplete_details={"reason": RESPONSES_REASONS[why]})
        events[-1].update(type="response.incomplete", response=whole)
    else:
        whole["stop_reason"] = MESSAGES_REASONS[why]
        events[-2]["delta"]["stop_reason"] = MESSAGES_REASONS[why]


def end_in_error(route, events, reply):
    """The events of a stream that ends in the reply's `stream_error`."""
    message = "Scripted error in a stream."
    kept = events[:1] if reply.errs_early else events[: len(events) // 2]
    if route == "responses":
        counted = events[-1]["response"]
        usage = counted["usage"] if reply.errs_counted else None
        failed = {**counted, "status": "failed", "output": [], "usage": usage}
        failed["error"] = {"code": reply.stream_error, "message": message}
        return [*kept, {"type": "response.failed", "sequence_number": len(kept), "response": failed}]
    error = {"error": {"type": reply.stream_error, "message": message}}
    kept += [events[-2]] if reply.errs_counted else []
    return [*kept, {"type": "error", **error} if route == "messages" else error]
