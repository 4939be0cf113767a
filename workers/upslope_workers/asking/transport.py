"""The connection from our own calls to the gateway."""

from http import HTTPStatus

import httpx2

from upslope_workers.gateway.wire import JSON_TYPE, STREAM_TYPE, Json, decode, encode


class StreamingTransport(httpx2.AsyncHTTPTransport):
    """Some OpenAI-compatible servers ignore `stream`. Their whole reply is passed on as a stream of one chunk."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await super().handle_async_request(request)
        is_whole = response.status_code == HTTPStatus.OK and response.headers["content-type"].startswith(JSON_TYPE)
        if not (is_whole and request.url.path.endswith("/chat/completions")):
            return response
        events = b"data: %b\n\ndata: [DONE]\n\n" % encode(_as_chunk(decode(await response.aread())))
        return httpx2.Response(HTTPStatus.OK, headers={"content-type": STREAM_TYPE}, content=events)


def _as_chunk(reply: Json) -> Json:
    for choice in reply.get("choices") or ():
        choice["delta"] = choice.pop("message", None) or {}
        for index, call in enumerate(choice["delta"].get("tool_calls") or ()):
            call["index"] = index
    return reply | {"object": "chat.completion.chunk"}
