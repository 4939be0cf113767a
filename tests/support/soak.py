"""A whole search against a vendor that fails at random in every way that we know, killed once and resumed."""

import itertools
import json
import os
import random
import signal
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace

from support.project import COMMAND, MAIN, Project
from support.scripted import Reply, ScriptedServer
from support.team import Team, role_of

PRICE = {"input": 3, "output": 15}
# The chance of each fault, on every call.
FAULT_RATE = 0.025
FAULTS = {
    "429": {"status": 429, "headers": {"retry-after-ms": "200"}},
    "500": {"status": 500},
    "529": {"status": 529},
    "error before content": {"stream_error": "overloaded_error", "errs_early": True},
    "error in a stream": {"stream_error": "overloaded_error", "drip_seconds": 0.01},
    "refusal": {"refuses": True},
    "cut off by its cap": {"thinking_tokens": 10**6},
    "hang-up": {"cut": True},
    "slow": {"delay_seconds": 2},
}
WORKFLOW = """
import json, os, urllib.request

def ask(text, stream):
    body = {{"model": "worker", "stream": stream, "messages": [{{"role": "user", "content": text}}]}} | {cap}
    headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        if not stream:
            return json.load(reply)["choices"][0]["message"]["content"]
        events = [json.loads(line[6:]) for line in reply if line.startswith(b"data: {{")]
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events)

def answer(item):
    reply = int(ask(f"WORKFLOW {{item['n']}} for {quarters}", stream=item["n"] % 3 == 0))
    return reply if item["n"] % 4 < {quarters} else 0
"""


class UnreliableVendor:
    """Plays every role, and spoils replies at random. `faults` counts them by kind.

    Every patch is good: it answers more than the one item in four that the seed does.
    """

    def __init__(self, seed, cap):
        self.faults = Counter()
        self._chance = random.Random(seed)
        self._lock = threading.Lock()
        self._cap = cap
        self._ideas = itertools.count()
        self._code = {}

    def __call__(self, request):
        reply = self._answer(request)
        reply = Reply(reply) if isinstance(reply, str) else reply
        with self._lock:
            is_spoilt = self._chance.random() < FAULT_RATE * len(FAULTS)
            kind = self._chance.choice(list(FAULTS))
            self.faults[kind] += is_spoilt
        return replace(reply, **FAULTS[kind]) if is_spoilt else replace(reply, delay_seconds=0.05)

    def _answer(self, request):
        if role_of(request) == "editor" and "Hypothesis to implement" not in request.text:
            return "Hello."
        titles = [self._new_idea(), self._new_idea()] if role_of(request) == "proposer" else []
        return Team(titles, code=self._code)(request)

    def _new_idea(self):
        number = next(self._ideas)
        title = f"Idea {number}"
        self._code[title] = WORKFLOW.format(quarters=min(4, 3 + number // 2), cap=self._cap) + f"# {title}\n"
        return title


@dataclass(frozen=True)
class Outcome:
    """`killed_usd` is how much the unconfirmed spend rose by when the run was killed."""

    seed: int
    budget_usd: float
    billed_usd: float
    killed_usd: float
    calls: int
    killed_at_call: int | None
    faults: Counter
    summary: dict
    log: str

    @property
    def problems(self):
        spend = self.summary["spend"]
        failed = [
            f"{trial['id']} failed: {trial['reason']}"
            for trial in self.summary["trials"]
            if trial["status"] == "failed"
        ]
        checks = {
            "it was never killed": self.killed_at_call is not None,
            f"it has no verdict: {self.summary['reason']}": self.summary["verdict"] is not None,
            "the bill passed the budget": self.billed_usd <= self.budget_usd,
            "the bill passed the ledger": self.billed_usd <= spend["usd"] + spend["unconfirmed_usd"] + 1e-6,
            "the ledger confirms more than the bill": spend["usd"] <= self.billed_usd + 1e-6,
            "the kill cost over a tenth of the budget": self.killed_usd <= self.budget_usd / 10,
        }
        return [problem for problem, holds in checks.items() if not holds] + failed


def soak(folder, seed, *, trials=4, budget_usd=5):
    """Odd seeds give the search Anthropic's format, and even ones OpenAI's. Every other pair leaves the cap unset."""
    cap = {"max_tokens": 200} if seed % 4 < 2 else {}
    project = Project(folder / "project")
    project.write({MAIN: WORKFLOW.format(quarters=1, cap=cap)})
    vendor = UnreliableVendor(seed, cap)
    with ScriptedServer(vendor) as server:
        search = {"name": "anthropic:scripted", "base_url": server.url, "price": PRICE}
        workflow = {"name": "vllm:worker", "base_url": f"{server.url}/v1", "price": PRICE, "context_tokens": 128_000}
        overlay = project.overlay(
            models={"default": search if seed % 2 else workflow | {"name": "vllm:scripted"}, "workflow": [workflow]},
            budget={"usd": budget_usd, "trials": trials},
            search={"dispatch": 2, "overlap": True},
        )
        commands = _Commands(folder)
        killed_at_call = random.Random(-seed).randint(1, 60 + 15 * trials)
        was_killed = commands.run_and_kill(
            ["run", project.file, overlay], lambda: len(server.requests) >= killed_at_call
        )
        killed_usd = commands.reserved_by_the_dead()
        commands.run("resume", "last")
        summary = json.loads(commands.run("show", "last", "--json"))
    return Outcome(
        seed=seed,
        budget_usd=budget_usd,
        billed_usd=server.bill(**PRICE),
        killed_usd=killed_usd,
        calls=len(server.requests),
        killed_at_call=killed_at_call if was_killed else None,
        faults=vendor.faults,
        summary=summary,
        log=commands.log.read_text(),
    )


class _Commands:
    """Upslope's commands, with a home of their own and with no key but a dummy."""

    def __init__(self, folder):
        self.log = folder / "log"
        self._home = folder / "home"
        self._env = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR", "LANG") if name in os.environ}
        self._env |= {"UPSLOPE_HOME": str(self._home), "UPSLOPE_CACHE": str(folder / "cache")}
        self._env |= {"ANTHROPIC_API_KEY": "dummy-anthropic-key", "OPENBLAS_NUM_THREADS": "1"}

    def run(self, *arguments):
        done = subprocess.run(
            [*COMMAND, *arguments], env=self._env, cwd=self.log.parent, capture_output=True, text=True
        )
        with self.log.open("a") as log:
            log.write(done.stdout + done.stderr)
        return done.stdout

    def run_and_kill(self, arguments, is_time):
        """Kills the command's whole process group once it is time. Says whether it was still running then."""
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [*COMMAND, *arguments],
                env=self._env,
                cwd=self.log.parent,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            while process.poll() is None and not is_time():
                time.sleep(0.005)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        return process.wait() == -signal.SIGKILL

    def reserved_by_the_dead(self):
        [path] = self._home.glob("*.db")
        query = "SELECT TOTAL(nanodollars) / 1e9 FROM reservations WHERE gateway LIKE 'gateway:%'"
        with closing(sqlite3.connect(path)) as connection:
            return connection.execute(query).fetchone()[0]
