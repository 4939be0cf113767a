"""The scripted server as each vendor: its paths, its way of taking a key, its wire format and its limits.

A request in Gemini's, Bedrock's or Ollama's format reaches the script in Anthropic's, so one script serves all.
"""

import base64
import hashlib
import hmac
import json
import math
import re
from dataclasses import replace
from urllib.parse import quote, unquote, urlsplit

from support import scripted
from support.scripted import Reply, Request, ScriptedServer
from upslope_workers.gateway.framing import amazon_message

AWS_KEY_ID = "AKIDDUMMY"
TOKENS_PER_PAGE = 2_300
PROBES = ("/v1/models", "/openai/v1/models", "/v1beta/models", "/api/v1/key", "/async-invoke")
OPENAI_PATH = re.compile(r"(?:/api/v1|/v1beta/openai|/openai(?:/v1|/deployments/[^/]+)?|/v1)(/.*)")
SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


class VendorServer(ScriptedServer):
    """Takes only `key`, where the vendor of each path expects it. On Bedrock's paths it may be the key that signs.

    `largest_cap` is the model's limit on output, `window` that of vLLM on prompt and cap together, and `minute_tokens`
    OpenAI's rate limit, which counts the cap. `rejected` lists the calls that they turned away. `counts` says whether
    the routes that count tokens exist, and `counted` lists their calls. `restate` may change a reply's usage.
    """

    def __init__(self, respond, key):
        super().__init__(respond, key)
        self.largest_cap = self.window = self.minute_tokens = math.inf
        self.counts = True
        self.rejected = []
        self.counted = []
        self.restate = lambda usage: usage

    def __enter__(self):
        super().__enter__()
        self._server.RequestHandlerClass = _Handler
        return self


class _Handler(scripted._Handler):
    def answer(self):
        script, path = self.server.script, urlsplit(self.path).path
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        if not self.has_key(path, raw):
            return self.refuse_key(path)
        if path in PROBES:
            return self.send_whole(Reply(), "{}")
        route, body, render = _restated(path, json.loads(raw))
        request = Request(route, "POST", self.path, {k.lower(): v for k, v in self.headers.items()}, body, raw)
        prompt_tokens = 4 + len(request.text) // 4 + TOKENS_PER_PAGE * _pages(raw)
        if route == "count_tokens":
            script.counted.append(request)
            counts = json.dumps({"totalTokens" if "countTokens" in path else "input_tokens": prompt_tokens})
            return self.send_whole(Reply(status=200 if script.counts else 404), counts)
        if reply := _over_limit(script, prompt_tokens, request.cap):
            script.rejected.append(request)
        else:
            script.requests.append(request)
            reply = scripted._ask(script, request)
        if reply.status != 200:
            error = {"message": reply.text} if path.startswith("/model/") else scripted._error(reply)
            return self.send_whole(reply, json.dumps(error))
        usage = replace(scripted._count(request, reply), input=prompt_tokens)
        script.billed.append(usage)
        script.closing.wait(reply.delay_seconds)
        whole, events = scripted._formatted(request, reply, usage)
        if render:
            return self.send_rendered(reply, *render(whole, events, usage, body.get("stream")))
        if body.get("stream"):
            return self.send_stream(reply, events)
        return self.send_whole(reply, json.dumps(whole | {"usage": script.restate(whole["usage"])}))

    do_GET = do_POST = answer

    def has_key(self, path, raw):
        key, authorization = self.server.script.key, self.headers.get("authorization", "")
        if signature := SIGNATURE.fullmatch(authorization):
            return signature[1] == AWS_KEY_ID and signature[4] == self.sign(key, signature[2], signature[3], raw)
        if path.startswith("/v1beta/models"):
            return self.headers.get("x-goog-api-key") == key
        return key in (self.headers.get("api-key" if "/openai/" in path else "x-api-key"), authorization[7:])

    def sign(self, secret, scope, names, raw):
        """Signature Version 4, written out so that it checks the request as it arrived."""
        url = urlsplit(self.path)
        headers = "".join(f"{name}:{self.headers[name]}\n" for name in names.split(";"))
        canonical = "\n".join([self.command, quote(url.path), url.query, headers, names, _sha256(raw)])
        key = f"AWS4{secret}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{self.headers['x-amz-date']}\n{scope}\n"):
            tail = _sha256(canonical.encode()) if part.endswith("\n") else ""
            key = hmac.digest(key, (part + tail).encode(), "sha256")
        return key.hex()

    def refuse_key(self, path):
        if path.startswith("/v1beta"):
            details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"}]
            error = {"code": 400, "message": "API key not valid.", "status": "INVALID_ARGUMENT", "details": details}
            return self.send_whole(Reply(status=400), json.dumps({"error": error}))
        if path.startswith(("/model/", "/async-invoke")):
            echo = (
                f"The canonical request should have been\nx-amz-security-token:{self.headers['x-amz-security-token']}"
            )
            refusal = Reply(status=403, headers={"x-amzn-ErrorType": "InvalidSignatureException"})
            return self.send_whole(refusal, json.dumps({"message": echo}))
        return self.send_whole(Reply(status=401), json.dumps({"error": {"message": "Invalid key."}}))

    def send_rendered(self, reply, content_type, chunks):
        self.send_head(Reply(), {"content-type": content_type, "transfer-encoding": "chunked"})
        for chunk in chunks:
            self.server.script.closing.wait(reply.drip_seconds)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")


def _sha256(content):
    return hashlib.sha256(content).hexdigest()


def _pages(raw):
    files = (base64.b64decode(data, altchars=b"-_") for data in re.findall(rb"JVBER[\w+/=-]+", raw))
    return sum(len(re.findall(rb"/Type\s*/Page\b", file)) for file in files)


def _over_limit(script, prompt_tokens, cap):
    if math.isinf(cap):
        return None
    if cap > script.largest_cap:
        return Reply(f"max_tokens is too large: {cap}. This model supports at most {script.largest_cap}.", status=400)
    if prompt_tokens + cap > script.window:
        return Reply(f"This model's maximum context length is {script.window} tokens.", status=400)
    if (asked := max(prompt_tokens, cap)) > script.minute_tokens:
        message = f"Request too large on tokens per min (TPM): Limit {script.minute_tokens}, Requested {asked}."
        return Reply(message, status=429, error_code="rate_limit_exceeded")
    return None


def _restated(path, body):
    """The route, the body in a format that the scripted server reads, and what turns its reply back."""
    if path.endswith(("input_tokens", "count_tokens")):
        return "count_tokens", body, None
    if found := re.fullmatch(r"/v1beta/models/(.+):(\w+)", path):
        return _from_gemini(unquote(found[1]), found[2], body)
    if found := re.fullmatch(r"/model/([^/]+)/([\w-]+)", path):
        return _from_bedrock(unquote(found[1]), found[2], body)
    if path in ("/api/chat", "/api/generate", "/api/embed"):
        return _from_ollama(path, body)
    return scripted.ROUTES["/v1" + OPENAI_PATH.fullmatch(path)[1]], body, None


def _json(value):
    return "application/json", [json.dumps(value).encode()]


def _pieces_of(events):
    return [event["delta"]["text"] for event in events if event.get("delta", {}).get("type") == "text_delta"]


def _error_in(events):
    return events[-1].get("error")


def _from_gemini(model, method, body):
    if "mbedContent" in method:
        texts = [each["content"]["parts"] for each in body.get("requests", [body])]
        return "embeddings", {"model": model, "input": texts}, _to_gemini_vectors

    def part(given):
        result = given.get("functionResponse")
        return {"type": "tool_result", "content": json.dumps(result["response"])} if result else given

    settings = body.get("generationConfig", {})
    return (
        "count_tokens" if method == "countTokens" else "messages",
        {
            "model": model,
            "system": body.get("systemInstruction", {}).get("parts"),
            "messages": [
                {"role": turn.get("role"), "content": list(map(part, turn["parts"]))} for turn in body["contents"]
            ],
            "tools": [each for tool in body.get("tools", ()) for each in tool.get("functionDeclarations", ())],
            "output_config": {"schema": settings.get("responseJsonSchema")},
            "max_tokens": settings.get("maxOutputTokens"),
            "stream": method == "streamGenerateContent",
        },
        _to_gemini,
    )


def _to_gemini_vectors(whole, events, usage, stream):
    return _json({"embeddings": [{"values": row["embedding"]} for row in whole["data"]]})


def _to_gemini(whole, events, usage, stream):
    """Thoughts are counted apart from the reply, and every chunk of a stream has a running count."""

    def chunk(parts, **ending):
        counts = {"promptTokenCount": usage.input, "totalTokenCount": usage.input}
        if ending:
            counts |= {"cachedContentTokenCount": usage.cached, "thoughtsTokenCount": usage.reasoning}
            counts |= {"candidatesTokenCount": usage.output - usage.reasoning}
            counts["totalTokenCount"] += usage.output
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **ending}
        return {"candidates": [candidate], "usageMetadata": counts, "modelVersion": whole["model"], "responseId": "r"}

    reason = {"max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}.get(whole["stop_reason"], "STOP")
    blocks = whole["content"]
    calls = [{"functionCall": {"name": each["name"], "args": each["input"]}} for each in blocks if "input" in each]
    if not stream:
        return _json(chunk([{"text": each["text"]} for each in blocks if "text" in each] + calls, finishReason=reason))
    chunks = [chunk([{"text": piece}]) for piece in _pieces_of(events)]
    failure = {"error": {"code": 503, "message": "The model is overloaded.", "status": "UNAVAILABLE"}}
    chunks.append(failure if _error_in(events) else chunk(calls or [{"text": ""}], finishReason=reason))
    return "text/event-stream", [f"data: {json.dumps(each)}\r\n\r\n".encode() for each in chunks]


def _from_bedrock(model, operation, body):
    if "inputText" in body:
        return "embeddings", {"model": model, "input": body["inputText"]}, _to_titan
    stream = operation.endswith("stream")
    if operation.startswith("invoke"):
        assert "anthropic_version" in body and not {"model", "stream"} & body.keys()
        return "messages", body | {"model": model, "stream": stream}, _to_invoke

    def part(given):
        return {"type": "tool_result", "content": given["toolResult"]["content"]} if "toolResult" in given else given

    restated = {
        "model": model,
        "system": body.get("system"),
        "messages": [{"role": turn["role"], "content": list(map(part, turn["content"]))} for turn in body["messages"]],
        "tools": [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", ()) if "toolSpec" in tool],
        "max_tokens": body.get("inferenceConfig", {}).get("maxTokens"),
        "stream": stream,
    }
    return "messages", restated, _to_converse


def _amazon_stream(named_events, error):
    frames = [
        amazon_message({":message-type": "event", ":event-type": name}, json.dumps(each | {"p": "abc"}).encode())
        for name, each in named_events
    ]
    if error:
        headers = {":message-type": "exception", ":exception-type": "serviceUnavailableException"}
        frames.append(amazon_message(headers, json.dumps({"message": error["message"]}).encode()))
    whole = b"".join(frames)  # Cut anywhere, as a network would.
    return "application/vnd.amazon.eventstream", [whole[start : start + 97] for start in range(0, len(whole), 97)]


def _to_titan(whole, events, usage, stream):
    return _json({"embedding": whole["data"][0]["embedding"], "inputTextTokenCount": usage.input})


def _to_invoke(whole, events, usage, stream):
    if not stream:
        return _json(whole)
    wrapped = [
        {"bytes": base64.b64encode(json.dumps(each).encode()).decode()} for each in events if "error" not in each
    ]
    return _amazon_stream([("chunk", each) for each in wrapped], _error_in(events))


def _to_converse(whole, events, usage, stream):
    counts = {"inputTokens": usage.input - usage.cached, "cacheReadInputTokens": usage.cached}
    counts |= {"outputTokens": usage.output, "totalTokens": usage.input + usage.output}
    metadata = {"usage": counts, "metrics": {"latencyMs": 1}}
    stop = {"stopReason": whole["stop_reason"].replace("refusal", "content_filtered")}
    blocks = whole["content"]
    calls = [{"toolUseId": each["id"], "name": each["name"], "input": each["input"]} for each in blocks if "id" in each]
    if not stream:
        content = [{"text": each["text"]} for each in blocks if "text" in each] + [{"toolUse": call} for call in calls]
        return _json({"output": {"message": {"role": "assistant", "content": content}}} | stop | metadata)
    named = [("messageStart", {"role": "assistant"})]
    named += [("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": each}}) for each in _pieces_of(events)]
    if not _error_in(events):
        named.append(("contentBlockStop", {"contentBlockIndex": 0}))
        for index, call in enumerate(calls, 1):
            at, arguments = {"contentBlockIndex": index}, json.dumps(call.pop("input"))
            named.append(("contentBlockStart", at | {"start": {"toolUse": call}}))
            named += [
                ("contentBlockDelta", at | {"delta": {"toolUse": {"input": arguments}}}),
                ("contentBlockStop", at),
            ]
        named += [("messageStop", stop), ("metadata", metadata)]
    return _amazon_stream(named, _error_in(events))


def _from_ollama(path, body):
    if path == "/api/embed":
        return "embeddings", body, _to_ollama_vectors

    def render(whole, events, usage, stream):
        def line(text, done=False):
            said = {"message": {"role": "assistant", "content": text}} if "messages" in body else {"response": text}
            return {"model": body["model"], "created_at": "2026-01-01T00:00:00Z", "done": done} | said

        ending = {"done_reason": "length" if whole["stop_reason"] == "max_tokens" else "stop"}
        ending |= {"prompt_eval_count": usage.input, "eval_count": usage.output}
        if not stream:
            return _json(line(whole["content"][0]["text"], True) | ending)
        last = {"error": "The runner stopped."} if _error_in(events) else line("", True) | ending
        return "application/x-ndjson", [
            f"{json.dumps(each)}\n".encode() for each in (*map(line, _pieces_of(events)), last)
        ]

    messages = body.get("messages") or [{"role": "user", "content": body["prompt"]}]
    cap = body.get("options", {}).get("num_predict")
    return "messages", body | {"messages": messages, "max_tokens": cap, "stream": body.get("stream", True)}, render


def _to_ollama_vectors(whole, events, usage, stream):
    return _json({"embeddings": [row["embedding"] for row in whole["data"]], "prompt_eval_count": usage.input})
