"""Runs on real workers, Redis and PostgreSQL."""

import base64
import json
import shutil
import sys
import urllib.request
from contextlib import closing
from itertools import pairwise

import pytest
import redis

import upslope
from support import simulated_gpus
from support.fleet import logged, until_ended
from support.project import MAIN, cli, solver
from support.scripted import ScriptedServer
from support.servers import eventually, free_port
from support.team import Team, asker, served
from upslope_evidence import events as ev

WITH_GPUS = [sys.executable, simulated_gpus.__file__]
ON_ONE_GPU = """
import glob, os, time
def answer(item):
    card = int(os.environ["CUDA_VISIBLE_DEVICES"].removeprefix("GPU-"))
    assert sorted(glob.glob("/dev/nvidia*")) == ["/dev/nvidia-uvm", f"/dev/nvidia{4 + card}", "/dev/nvidiactl"]
    began = time.time()
    time.sleep(0.1)
    print(card, began, time.time())
    return 2 * item["n"] if item["n"] % 4 < QUARTERS else 0
"""


def get(port, path):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as reply:
        return reply.read().decode()


def test_a_submitted_run_needs_only_the_database_and_the_broker(paid, cluster, monkeypatch):
    ports, key = (free_port(), free_port()), "dummy-vllm-key-0123456789"
    paid.server.key = key
    paid.project.write({"corpus/page.txt": "A page.\n"})
    overlay = paid.project.overlay(**paid.keys, data={"mounts": {"corpus": str(paid.project.root / "corpus")}})
    summary = json.loads(cli("submit", paid.project.file, overlay, "--json").stdout)
    assert (summary["status"], "waiting for a controller" in summary["reason"]) == ("running", True)
    shutil.rmtree(paid.project.root)

    monkeypatch.setenv("VLLM_API_KEY", key)
    workers = [cluster.worker("--slots", "1", "--monitor", ports[0]), cluster.worker("--slots", "1")]
    with closing(redis.Redis.from_url(cluster.redis.url)) as client, client.monitor() as monitor:
        controllers = [cluster.start("controller", "--monitor", ports[1]), cluster.start("controller")]
        sent = next(line["command"] for line in monitor.listen() if line["command"].startswith("LPUSH"))
    message = json.loads(sent.split(" ", 2)[2])
    [ticket], keywords, _ = json.loads(base64.b64decode(message["body"]))
    assert (message["content-type"], len(ticket), keywords, "dummy" in sent) == ("application/json", 32, {}, False)

    run = until_ended(upslope.open_run(summary["run"]))
    paid.assert_whole(run)
    cluster.assert_tidy()
    assert run.spend.tokens == paid.server.tokens
    assert {(e.worker, e.sandbox) for e in cluster.store.find(ev.JobRan)} == {(w.name, "bubblewrap") for w in workers}
    assert sum(line["message"] == "run taken up" for each in controllers for line in logged(each)) == 1
    assert get(ports[0], "/health") == get(ports[1], "/health") == "ok\n"
    assert 'upslope_worker_finished_jobs_total{outcome="done"}' in get(ports[0], "/metrics")
    assert 'upslope_fleet{kind="workers"} 2.0' in get(ports[1], "/metrics")
    for process in workers + controllers:
        process.terminate()
    assert [process.wait() for process in workers + controllers] == [0] * 4
    assert all(key not in str(logged(process)) for process in workers + controllers)
    assert "No worker is running" in cli("workers").stdout


def test_the_budget_and_a_models_limits_hold_across_workers(project, cluster):
    cluster.worker(), cluster.worker()
    project.write({MAIN: asker(1)})
    team, open_calls, most = Team([]), [], []

    def respond(request):
        open_calls.append(request)
        most.append(len(open_calls))
        server.closing.wait(0.01)
        open_calls.pop()
        return team(request)

    with ScriptedServer(respond) as server:
        models = {"workflow": [served(server, "worker", concurrency=3, price={"input": 1000, "output": 1000})]}
        run = project.attempt(asker(2), asker(3), asker(4, calls=500), models=models, budget={"usd": 6})
    assert (max(most), run.status, run.verdict, run.trials[2].status) == (3, "budget", "improved", "dropped")
    assert 3 < server.tokens / 1000 <= 6


def test_a_second_engineers_run_does_not_wait_behind_the_first(project, cluster, monkeypatch):
    cluster.worker("--slots", "2"), cluster.start("controller")
    slow = [f"import time\ntime.sleep(1)\n{solver(0)}# {number}\n" for number in range(16)]
    monkeypatch.setenv("LOGNAME", "first")
    first = upslope.submit(project.file, {"budget": {"concurrency": 16}}, patches=[*map(project.patch, slow)])
    eventually(lambda: len(cluster.board.survey()[1]) > 10 and first.trial("t16").edit)
    monkeypatch.setenv("LOGNAME", "second")
    second = until_ended(upslope.submit(project.file, {"data": {"test": None}}, patches=[project.patch(solver(4))]))
    assert (second.verdict, first.trials[-1].status) == ("in_sample", "running")
    first.stop()
    assert first.status == "stopped"
    cluster.assert_tidy()


def assert_each_card_had_one_trial_at_a_time(run):
    spans = {}
    for trial in run.journal.state.trials:
        lines = [[float(word) for word in trace.log.split()] for trace in run.journal.traces(trial, "train")]
        spans.setdefault(lines[0][0], []).append((min(line[1] for line in lines), max(line[2] for line in lines)))
    assert set(spans) == {0, 1}
    for held in map(sorted, spans.values()):
        assert all(earlier[1] < later[0] for earlier, later in pairwise(held))
    assert run.best.scores["test"] == 1 and all(trial.gpu_seconds > 0.1 for trial in run.trials)
    assert run.spend.gpu_seconds > sum(trial.gpu_seconds for trial in run.trials)


def test_each_gpu_serves_one_trial_at_a_time_and_a_job_that_none_can_serve_says_so(project, cluster):
    cpu, _ = cluster.worker(), cluster.start("controller")
    project.write({MAIN: ON_ONE_GPU.replace("QUARTERS", "1")})
    patches = [project.patch(ON_ONE_GPU.replace("QUARTERS", str(quarters))) for quarters in (0, 2, 3, 4)]
    run = upslope.submit(project.file, {"resources": {"gpus": 1}}, patches=patches)
    too_large = upslope.submit(project.file, {"resources": {"gpu_memory_gb": 100}}, patches=patches)
    eventually(lambda: "No worker can serve a trial that needs gpus: 1." in (run.summary().reason or ""))

    gpu = cluster.worker(command=WITH_GPUS)
    assert_each_card_had_one_trial_at_a_time(until_ended(run))
    assert {event.worker for event in cluster.store.find(ev.JobRan)} == {gpu.name}
    assert "needs gpus: 1, gpu_memory_gb: 100" in cli("show", too_large.id).stdout
    listing = cli("workers").stdout
    assert cpu.name in listing and "1 x Simulated (85.5 GB), 1 x Simulated (25.8 GB)" in listing


def test_one_machine_shares_its_gpus_too(project, machine):
    project.write({MAIN: ON_ONE_GPU.replace("QUARTERS", "1")})
    patches = [project.patch(ON_ONE_GPU.replace("QUARTERS", str(quarters))) for quarters in (0, 2, 3, 4)]
    arguments = ("try", project.file, *patches, "--set", "resources.gpus=1")
    assert machine.start(*arguments, command=WITH_GPUS).wait() == 0
    assert_each_card_had_one_trial_at_a_time(upslope.open_run("last"))
    refused = machine.start(*arguments, command=WITH_GPUS, CUDA_VISIBLE_DEVICES="")
    assert refused.wait() == 2 and "has 0 such GPUs" in (refused.folder / "log").read_text()


def test_a_job_passes_by_a_worker_that_lacks_its_key_or_its_mount(project, cluster, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    (corpus / "factor").write_text("2")
    mount = {"path": str(corpus), "fingerprint": cli("fingerprint", corpus).stdout.strip()}
    services = {"search": {"url": "http://127.0.0.1:1", "secret_env": "SEARCH_KEY"}}
    code = """
        import os
        def answer(item):
            return item["n"] * int(open(os.environ["UPSLOPE_MOUNT_C"] + "/factor").read())
    """
    keys = {"services": services, "data": {"mounts": {"c": mount}}}
    cluster.worker()
    with pytest.raises(upslope.InputError, match=r"No worker can run this.*SEARCH_KEY"):
        project.attempt(code, **keys)
    able = cluster.worker(SEARCH_KEY="dummy-search-secret")
    assert upslope.resume("last").best.scores["test"] == 1
    assert {event.worker for event in cluster.store.find(ev.JobRan)} == {able.name}
    (corpus / "factor").write_text("3")
    with pytest.raises(upslope.InputError, match="missing or has changed"):
        project.attempt(code, **keys | {"services": None})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"BROKER_URL": "redis://127.0.0.1:1"}, "Set UPSLOPE_DATABASE_URL"),
        ({"BROKER_URL": "amqp://host", "DATABASE_URL": "sqlite:///x"}, "not a Redis address"),
        ({"DATABASE_URL": "mysql://user:hunter2@127.0.0.1:1/x"}, "must be postgresql://"),
        ({"DATABASE_URL": "postgresql://user:hunter2@127.0.0.1:1/x"}, r"user:\*\*\*@127.0.0.1:1/x failed"),
        ({"BROKER_URL": "redis://:hunter2@127.0.0.1:1", "DATABASE_URL": "sqlite:///x"}, "does not answer"),
        ({"LEASE_SECONDS": "soon"}, "UPSLOPE_LEASE_SECONDS"),
    ],
)
def test_bad_settings_get_a_message_without_the_password(project, monkeypatch, tmp_path, settings, message):
    monkeypatch.chdir(tmp_path)
    for name, value in settings.items():
        monkeypatch.setenv(f"UPSLOPE_{name}", value)
    with pytest.raises(upslope.UpslopeError, match=message) as error:
        project.attempt(solver(4))
    assert "hunter2" not in str(error.value)
