"""What the gateway adds to a model call, with its durable writes on.

    python benchmarks/gateway.py [DATABASE_URL]

The upstream, the gateway and the callers each have a process. The default database is SQLite in a temporary folder.
The exit status is 1 if a target is missed.
"""

import asyncio
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import timeit
import uuid
from contextlib import contextmanager
from pathlib import Path

import aiohttp
from aiohttp import web

from upslope_evidence.database import Database
from upslope_evidence.ledger import Ledger
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway import Gateway, Permit

MODEL = "gpt-6.1-terra"
STREAMS, CHUNKS, CHUNK_GAP_SECONDS = 256, 20, 0.1
USAGE = {"prompt_tokens": 500, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 100}}
NUMBERS = itertools.count()


async def upstream(pipe):
    async def answer(request):
        body = await request.json()
        if not body["stream"]:
            message = {"role": "assistant", "content": f"{uuid.uuid4()} " * 10}
            return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}], "usage": USAGE})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(body["seed"]):
            await response.write(event({"choices": [{"delta": {"content": "word"}}], "sent": time.monotonic()}))
            await asyncio.sleep(CHUNK_GAP_SECONDS if body["seed"] == CHUNKS else 0.005)
        await response.write(event({"choices": [{"delta": {}, "finish_reason": "stop"}]}))
        await response.write_eof(event({"choices": [], "usage": USAGE}) + b"data: [DONE]\n\n")
        return response

    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    pipe.send(f"http://127.0.0.1:{runner.addresses[0][1]}/v1")
    await asyncio.to_thread(pipe.recv)
    await runner.cleanup()


def event(fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


async def gateway(pipe, url, database_url, folder, run):
    os.environ["BENCHMARK_KEY"] = "not-a-real-key"
    model = ModelSpec(name=f"openai:{MODEL}", base_url=url, api_key_env="BENCHMARK_KEY")
    permit = Permit(run, "workflow", "record", 10_000, 10**10, (model,), trial="t1", trial_tokens=10**10)
    async with Gateway(Database(database_url), folder) as served, served.grant(permit) as grant:
        pipe.send((str(served.socket), grant.token))
        await asyncio.to_thread(pipe.recv)


def run_async(main, *arguments):
    asyncio.run(main(*arguments))


@contextmanager
def process(main, *arguments):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(target=run_async, args=(main, theirs, *arguments))
    child.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        ours.send("stop")
        child.join()


class Caller:
    def __init__(self, session, url):
        self.session, self.url, self.calls = session, url, 0

    def post(self, turns=1, chunks=0):
        self.calls += 1
        messages = [{"role": "user", "content": f"{next(NUMBERS)} {os.urandom(1000).hex()}"} for _ in range(turns)]
        body = {"model": MODEL, "messages": messages, "stream": bool(chunks), "seed": chunks}
        return self.session.post(f"{self.url}/chat/completions", json=body, raise_for_status=True)

    async def whole_ms(self, turns=1):
        started = time.monotonic()
        async with self.post(turns) as response:
            await response.read()
        return (time.monotonic() - started) * 1000

    async def stream(self, chunks):
        """When it began, and when each chunk was sent and arrived."""
        started, times = time.monotonic(), []
        async with self.post(chunks=chunks) as response:
            async for line in response.content:
                if b'"sent"' in line:
                    times.append((json.loads(line[5:])["sent"], time.monotonic()))
        assert len(times) == chunks
        return started, times

    async def first_chunk_ms(self):
        started, times = await self.stream(2)
        return (times[0][1] - started) * 1000


async def added_ms(direct, through, measure, count):
    """The two alternate, so that both meet the same load."""
    pairs = [(await measure(direct), await measure(through)) for _ in range(count)]
    without, with_gateway = map(statistics.median, zip(*pairs, strict=True))
    return with_gateway - without


async def calls_per_second(caller, at_once=64, each=30):
    async def work():
        for _ in range(each):
            await caller.whole_ms()

    started = time.monotonic()
    await asyncio.gather(*(work() for _ in range(at_once)))
    return at_once * each / (time.monotonic() - started)


async def open_streams(caller):
    """The most streams that were open at one moment, and the median time that a chunk took to cross."""
    streams = [times for _, times in await asyncio.gather(*(caller.stream(CHUNKS) for _ in range(STREAMS)))]
    spans = [(times[0][1], times[-1][1]) for times in streams]
    most = max(sum(first <= moment <= last for first, last in spans) for moment, _ in spans)
    return most, statistics.median((arrived - sent) * 1000 for times in streams for sent, arrived in times)


async def measure(url, socket, token):
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as plain,
        aiohttp.ClientSession(connector=aiohttp.UnixConnector(socket, limit=0), headers={"x-api-key": token}) as gated,
    ):
        direct, through = Caller(plain, url), Caller(gated, "http://gateway/v1")
        await added_ms(direct, through, Caller.whole_ms, 20)
        small = await added_ms(direct, through, Caller.whole_ms, 400)
        large = await added_ms(direct, through, lambda caller: caller.whole_ms(turns=50), 60)
        first = await added_ms(direct, through, Caller.first_chunk_ms, 100)
        rate = await calls_per_second(through)
        most, crossing = await open_streams(through)
    return through.calls, [
        ("added at the median, 2 KB prompt (ms)", small, "at most 5", small <= 5),
        ("added at the median, 100 KB prompt (ms)", large, "", True),
        ("added to the first chunk (ms)", first, "at most 5", first <= 5),
        ("calls a second, 64 at once", rate, "at least 300", rate >= 300),
        ("streams open at once", most, str(STREAMS), most == STREAMS),
        ("a chunk's crossing with those open (ms)", crossing, "", True),
    ]


def flush_ms(folder):
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        seconds = timeit.repeat(lambda: (file.write(bytes(4096)), os.fdatasync(file)), number=1, repeat=100)
    return statistics.median(seconds) * 1000


def main():
    with tempfile.TemporaryDirectory() as folder:
        database_url, run = sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/evidence.db", uuid.uuid4().hex
        print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f} at the start")
        print(f"A flush to disk in the temporary folder takes {flush_ms(folder):.1f} ms at the median")
        with process(upstream) as url, process(gateway, url, database_url, Path(folder), run) as (socket, token):
            calls, rows = asyncio.run(measure(url, socket, token))
        tokens, expected = Ledger(Database(database_url)).spend(run).tokens, calls * 600
    rows.append(("tokens in the ledger", tokens, str(expected), tokens == expected))
    for name, value, target, met in rows:
        print(f"{name:42}{value:12.1f}  {target}{'' if met else '  MISSED'}")
    return 0 if all(met for *_, met in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
