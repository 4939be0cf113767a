"""Upslope's own processes, each with a home and a cache that no other shares, and a run to try them on."""

import json
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

import upslope
from support.checks import checked_items, scored_items
from support.forked import Forked
from support.project import MAIN
from support.scripted import Reply, ScriptedServer
from support.servers import eventually
from support.team import Team, asker, role_of, served
from upslope_evidence import events as ev
from upslope_evidence.board import Board
from upslope_evidence.ledger_tables import calls
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store


class Fleet:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.store = Store.open(Settings.load())
        self.board = Board(self.store.database, self.store.leases)

    def start(self, *arguments, command=None, **env):
        own = self.folder / f"node{len(self.processes)}"
        own.mkdir(parents=True)
        places = {"UPSLOPE_CACHE": str(own / "cache")}
        places |= {"UPSLOPE_HOME": str(own / "home")} if "UPSLOPE_DATABASE_URL" in os.environ else {}
        env = os.environ | places | env
        with (own / "log").open("w") as log:
            if command:
                process = subprocess.Popen([*command, *map(str, arguments)], cwd=own, env=env, stdout=log, stderr=log)
            else:
                process = Forked(arguments, cwd=own, env=env, stdout=log.name, stderr=log.name)
        process.folder = own
        self.processes.append(process)
        return process

    def worker(self, *arguments, **options):
        before = {each.name for each in self.board.survey()[0]}
        process = self.start("worker", *arguments, **options)
        [process.name] = eventually(lambda: {each.name for each in self.board.survey()[0]} - before)
        return process

    def jobs(self, worker=None):
        return [job for job in self.board.survey()[1] if job.state == "running" and worker in (None, job.worker)]

    def sandboxes(self):
        """The processes whose working folder lies in a node's cache."""
        found = []
        for link in Path("/proc").glob("[0-9]*/cwd"):
            try:
                folder = str(link.readlink())
            except OSError:
                continue
            found += [link] if folder.startswith(str(self.folder)) and "/scratch/" in folder else []
        return found

    def assert_tidy(self):
        """A killed node's folders go when Upslope next starts there, so only the others are looked at."""
        nodes = [process for process in self.processes if process.poll() != -signal.SIGKILL]
        eventually(lambda: not self.sandboxes() and not self.board.survey()[1], 30)
        eventually(lambda: not [left for node in nodes for left in node.folder.glob("cache/scratch/*")], 30)

    def close(self):
        for process in self.processes:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        for process in self.processes:
            try:
                process.wait(30)
            finally:
                process.kill()
                print(process.args, (process.folder / "log").read_text(), sep="\n")
        self.store.close()


def logged(process):
    return [json.loads(line) for line in (process.folder / "log").read_text().splitlines()]


def until_ended(run):
    eventually(lambda: run.status != "running", 150)
    return run


class PaidRun:
    """Two rounds in which every role and every item makes a paid call, slowly enough to be interrupted."""

    def __init__(self, project, server):
        self.project, self.server = project, server
        project.write({MAIN: asker(1)})
        self.keys = {
            "models": {"default": served(server), "workflow": [served(server, "worker")]},
            "budget": {"trials": 4},
            "search": {"dispatch": 2, "finalists": 1, "worth": False},
            "run": {"concurrency": 2},
        }
        self.overlay = project.overlay(**self.keys)
        self.marks = []
        self.failing_until = 0
        self.moving = threading.Event()
        self.moving.set()

    @staticmethod
    @contextmanager
    def serving(project):
        code = {f"asks {quarters}": asker(quarters) for quarters in range(5)} | {"asks more": asker(5)}

        def respond(request):
            if paid.failing_until > time.monotonic():
                return Reply("Busy.", status=(429, 500)[len(server.requests) % 2])
            titles = ["asks 1", "asks more", "asks 4"] if "Refine:" in request.text else ["asks 1", "asks 0", "asks 2"]
            time.sleep(0.03)
            paid.moving.wait(100)
            return Team(titles, code=code)(request)

        with ScriptedServer(respond) as server:
            paid = PaidRun(project, server)
            yield paid

    def submit(self):
        return upslope.submit(self.project.file, self.keys)

    @contextmanager
    def held_at(self, text, count=1):
        """Waits until that many requests have held `text`, and answers none during the block."""
        eventually(lambda: sum(text in request.text for request in list(self.server.requests)) >= count)
        self.moving.clear()
        try:
            yield
        finally:
            self.moving.set()

    def mark(self, store):
        """Notes which replies are on the record at the moment of a fault."""
        with store.database.read() as connection:
            digests = connection.scalars(sa.select(calls.c.request).where(calls.c.status == 200)).all()
        self.marks.append((len(self.server.requests), {_canonical(json.loads(store.blobs.get(d))) for d in digests}))

    def assert_whole(self, run):
        summary, store = run.summary(), run.journal.store
        assert (summary.status, summary.verdict) == ("finished", "improved"), summary.reason
        if not run.journal.state.experiment.search.overlap:
            assert [trial.scores["train"] for trial in summary.trials] == [0.5, 0, 1, 1]
        assert (summary.seed.scores["test"], summary.best.scores["test"]) == (0.25, 1)
        for kind in (ev.TrialStarted, ev.TrialEdited, ev.TrialEnded):
            assert sorted(e.trial for e in store.find(kind, run.id) if e.trial != "seed") == ["t1", "t2", "t3", "t4"]
        assert set(scored_items(store, run.id).values()) == {1}
        assert {e.failed for e in store.find(ev.ItemsScored, run.id)} == {()}
        checks = Counter(str(item["n"]) for item in checked_items(run))
        for number, recorded in self.marks:
            again = [each for each in self.server.requests[number:] if _canonical(each.body) in recorded]
            assert {role_of(each) for each in again} <= {"workflow"}
            assert Counter(each.text.split()[1] for each in again) <= checks
        assert summary.spend.tokens >= self.server.tokens


def _canonical(body):
    return json.dumps(body["messages"], sort_keys=True)
