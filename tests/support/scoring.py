"""One evaluate job on a project's seed, with no search or verdict around it."""

import asyncio
from contextlib import closing
from dataclasses import dataclass

from support.project import MAIN, rows
from support.scripted import Reply, ScriptedServer
from support.team import served
from upslope.intake.freeze import freeze
from upslope.intake.loading import load, read_layers
from upslope.launch import open_new
from upslope_evidence.events import ItemsScored
from upslope_evidence.records import SEED
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_workers.gateway import Call, Gateway
from upslope_workers.gateway.transcript import readable
from upslope_workers.jobs import Allowance, EvaluateJob
from upslope_workers.local_pool import LocalPool
from upslope_workers.site import open_site

# HTTP over a bare socket, which loads faster than urllib and is no client that Upslope knows by name.
ASK = """
import json, os, socket

def ask(text, timeout=None, model="worker"):
    host, _, path = os.environ["OPENAI_BASE_URL"].removeprefix("http://").partition("/")
    body = json.dumps({"model": model, "max_tokens": 20, "messages": [{"role": "user", "content": text}]})
    head = [f"POST /{path}/chat/completions HTTP/1.0", f"Host: {host}", f"Content-Length: {len(body)}"]
    head.append("Authorization: Bearer " + os.environ["OPENAI_API_KEY"])
    with socket.create_connection(host.split(":"), timeout) as connection:
        connection.sendall("\\r\\n".join([*head, "", body]).encode())
        reply = connection.makefile().read()
    return json.loads(reply.partition("\\n\\n")[2])["choices"][0]["message"]["content"]
"""
# Makes a command of a function.
SERVES = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    print(json.dumps({"id": asked["id"], "output": answer(asked["item"])}))
"""


@dataclass
class Scored:
    """Items go by their field `n`, and calls by the text that they sent."""

    traces: dict
    calls: dict
    startups: list
    unattributed: list
    sent: list
    billed_tokens: int

    @property
    def failed(self):
        return {n for n, trace in self.traces.items() if trace.error}

    @property
    def excused(self):
        return {n for n, trace in self.traces.items() if trace.excused}


def score(project, code, respond=lambda text: "ok", *, size=6, job=None, **keys):
    """Scores `code`, or a mapping of paths to their text, on the test items from 300 on."""
    project.write({MAIN: code} if isinstance(code, str) else code)
    project.write_split("test", rows("test", size))
    with ScriptedServer(lambda request: respond(request.text)) as server:
        overlay = {"models": {"workflow": [served(server, "worker")]}, "sandbox": {"kind": "none"}} | keys
        layers = read_layers([project.file, overlay], ())
        settings = Settings()
        with closing(Store(f"sqlite:///{settings.home}/scoring.db")) as store:
            start = freeze(load(layers), layers.files, (), store.blobs, settings)
            journal = open_new(start, store, settings).run.journal
            asyncio.run(_evaluate(journal, settings, {"items": range(size)} | (job or {})))
            return _scored(journal, server)


def failing(times, text, reply=None):
    """Gives an error to the first calls that send `text`."""
    left = iter(range(times))
    error = reply or Reply("The model is loading.", status=400)
    return lambda sent: error if sent == text and next(left, None) is not None else "ok"


async def _evaluate(journal, settings, fields):
    start, store = journal.state.start, journal.store
    job = {"run": journal.run, "resumes": 0, "trial": SEED, "revision": start.seed, "split": "test", "repeat": 0}
    job |= {"reuse": False, "allowance": Allowance(usd=5, tokens=10**7)}
    async with (
        Gateway(store.database, settings.cache, patience_seconds=20) as gateway,
        open_site(journal.run, start, start.experiment, store, gateway, settings, executes=True) as site,
    ):
        await LocalPool(site, None).run(EvaluateJob.model_validate(job | fields))


def _scored(journal, server):
    blobs = journal.store.blobs
    events = journal.store.find(ItemsScored, journal.run)

    def texts(calls):
        return [readable(blobs, Call.of(call))[0].removeprefix("user: ") for call in calls]

    items = journal.items("test")
    traces = {items[trace.item].fields["n"]: trace for trace in journal.traces(SEED, "test")}
    return Scored(
        traces=traces,
        calls={n: texts(trace.calls) for n, trace in traces.items()},
        startups=[texts(blobs.get_json(s.calls)) for event in events for s in event.startups if s.calls],
        unattributed=[text for e in events if e.unattributed for text in texts(blobs.get_json(e.unattributed))],
        sent=[request.text for request in server.requests],
        billed_tokens=server.tokens,
    )
