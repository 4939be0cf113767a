"""Candidate code reaches a named service through the gateway, and nothing else."""

# ruff: noqa: F811 (An imported fixture is used by its name.)

import json
from urllib.parse import quote_plus

import pytest

from support.gateway_rig import anyio_backend, rig  # noqa: F401
from support.scripted import Reply
from upslope_evidence.errors import AccountError, BudgetError
from upslope_evidence.model_spec import Service

pytestmark = pytest.mark.anyio
SECRET = "dummy/secret+42"


@pytest.fixture
def serve(rig, monkeypatch):
    monkeypatch.setenv("SEARCH_KEY", SECRET)
    rig.server.respond = lambda request: json.dumps([request.path, request.headers, request.raw.decode()])

    def caller(usd=1, record="record", **fields):
        service = Service(url=f"{rig.server.url}/api", secret_env="SEARCH_KEY", **fields)
        return rig.caller(services={"web-search": service}, usd=usd, record=record)

    return caller


async def send(caller, method, target, **options):
    """The target goes out as it is written, where a client would tidy it."""
    url = caller.env["UPSLOPE_SERVICE_WEB_SEARCH"]
    raw = (url.removeprefix("http://gateway") + target).encode()
    return await caller.http.request(method, url, extensions={"target": raw}, **options)


async def test_the_secret_goes_in_a_header_and_never_comes_back(rig, serve):
    async with serve(header="X-Key: key {secret}", usd_per_call=0.005) as caller:
        headers = {"x-key": "mine", "x-http-method-override": "DELETE", "x-api-version": "7"}
        reply = await send(caller, "POST", "/find?q=a+b", content=b"body", headers=headers)
    [request], [call] = rig.server.requests, caller.grant.calls(None)
    assert (request.path, request.raw, request.headers["x-key"]) == ("/api/find?q=a+b", b"body", f"key {SECRET}")
    assert (request.headers["x-api-version"], "x-http-method-override" in request.headers) == ("7", False)
    assert reply.json()[1]["x-key"] == "key [secret]"
    assert rig.readable(call) == ("POST /find?q=a+b\n\nbody", reply.text)
    assert (call.model, call.route, call.usd, rig.spend.usd) == ("web-search", "service", 0.005, 0.005)


async def test_the_secret_goes_in_the_query_and_never_comes_back(rig, serve):
    async with serve(query="key") as caller:
        reply = await send(caller, "GET", "?key=mine&q=1")
    [request] = rig.server.requests
    assert (request.path, "authorization" in request.headers) == (f"/api?q=1&key={quote_plus(SECRET)}", False)
    assert reply.json()[0] == "/api?q=1&key=[secret]"
    assert rig.readable(*caller.grant.calls(None))[0] == "GET /?q=1"


async def test_only_the_named_methods_and_paths_are_reached(rig, serve):
    climbs = ["/find/../../x", "/find/%2e%2E/x", "/find/%252e%252e/x", "/find/..%2fx", "/find/..;/x", "/find/..%5cx"]
    async with serve(methods=["GET"], paths=["/find/*", "status"]) as caller:
        assert [(await send(caller, "GET", path)).status_code for path in [*climbs, "//x"]] == [400] * 7
        assert (await send(caller, "GET", "/admin")).status_code == 403
        assert (await send(caller, "DELETE", "/status")).status_code == 405
        assert (await send(caller, "GET", "-other/status")).status_code == 404
        for path in ("/status", "/find/a%20b%3F.txt"):
            await send(caller, "GET", path)
    assert [request.path for request in rig.server.requests] == ["/api/status", "/api/find/a%20b%3F.txt"]
    assert caller.grant.fault is None


async def test_calls_are_paid_for_up_to_the_ceiling_and_replayed(rig, serve):
    for reused in (False, True):
        async with serve(usd=0.3, usd_per_call=0.1) as caller:
            assert [(await send(caller, "GET", "/find")).status_code for _ in range(4)] == [200, 200, 200, 402]
        assert isinstance(caller.grant.fault, BudgetError)
        assert caller.grant.calls(None)[0].reused is reused
    assert (len(rig.server.requests), rig.spend.usd) == (3, 0.3)


async def test_a_services_errors(rig, serve):
    redirect = Reply(status=302, headers={"location": f"{rig.server.url}/elsewhere"})
    replies = iter([Reply(status=503), Reply(status=404), redirect, Reply(SECRET, status=401)])
    rig.server.respond = lambda _: next(replies)
    async with serve() as caller:
        assert [(await send(caller, "GET", "/find")).status_code for _ in range(2)] == [404, 502]
        assert caller.grant.fault is None
        assert "SEARCH_KEY" in (await send(caller, "GET", "/find")).text
    assert isinstance(caller.grant.fault, AccountError)


async def test_a_services_stream_is_passed_on_and_masked(rig, serve):
    rig.server.respond = lambda _: Reply(
        f"data: 1\n\ndata: {SECRET}\n\n", headers={"content-type": "text/event-stream"}
    )
    async with serve() as caller:
        assert (await send(caller, "GET", "/events")).text == "data: 1\n\ndata: [secret]\n\n"
    assert [call.status for call in caller.grant.calls(None)] == [200]
