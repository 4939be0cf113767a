"""A run that is stopped waits for the replies that it has paid for, unless it is told a second time."""

import signal
import time

import pytest

import upslope
from support.project import MAIN
from support.scripted import Reply, ScriptedServer
from support.servers import eventually
from support.team import asker, served
from upslope.launch import SAME_SIGNAL_SECONDS
from upslope_evidence import events as ev


@pytest.mark.parametrize("how", ["SIGTERM", "stop", "Ctrl-C twice"])
def test_a_stopping_run_says_that_it_waits_for_its_replies(project, unconfined, machine, how):
    project.write({MAIN: asker(1)})
    with ScriptedServer(lambda _: Reply("0", delay_seconds=600)) as server:
        overlay = project.overlay(models={"workflow": [served(server, "worker")]}, run={"concurrency": 1})
        controller = machine.start("try", project.file, overlay, project.patch(asker(4)))
        log = controller.folder / "log"
        eventually(lambda: server.requests)
        run = upslope.open_run("last")
        if how == "stop":
            run.journal.append(ev.StopRequested())
        else:
            controller.send_signal(signal.SIGTERM if how == "SIGTERM" else signal.SIGINT)
        eventually(lambda: "replies to 1 call in flight" in log.read_text())
        assert run.status == "running"
        if how == "Ctrl-C twice":
            time.sleep(SAME_SIGNAL_SECONDS)
            controller.send_signal(signal.SIGINT)
        else:
            server.closing.set()
        assert (controller.wait(60), run.status) == (0, "stopped")
    spend = run.summary().spend
    if how == "Ctrl-C twice":
        assert spend.usd == 0 < server.bill(1, 5) < spend.unconfirmed_usd
    else:
        assert (spend.usd, spend.unconfirmed_usd) == (pytest.approx(server.bill(1, 5)), 0)
    assert ("unconfirmed" in log.read_text()) == (how == "Ctrl-C twice")
