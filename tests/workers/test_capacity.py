"""What a worker offers under a cgroup, and how wide the thread pools in its sandboxes are."""

import os

import pytest

from support.project import MAIN, solver
from upslope_evidence.experiment import Experiment
from upslope_workers import capacity
from upslope_workers.cluster.offer import describe_worker
from upslope_workers.evaluation.launches import concurrency_of
from upslope_workers.sandbox.threads import thread_variables

VERSION_2 = "30 25 0:26 {root} {at} rw shared:4 - cgroup2 cgroup2 rw"
VERSION_1 = (
    "31 25 0:27 {root} {at}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n32 25 0:28 {root} {at}/mem rw - cgroup x rw,memory"
)
# It makes a team for each thread that calls it, as OpenMP does, and keeps it.
LIKE_OPENMP = """
import os, threading, time
team = threading.local()
def parallel():
    if not vars(team):
        team.width = int(os.environ.get("OMP_NUM_THREADS", 64))
        for _ in range(team.width):
            threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    time.sleep(0.3)
"""


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Puts this process in a cgroup with these files, on a host with 64 CPUs."""

    def enter(mounts, root, memberships, files):
        (tmp_path / "mountinfo").write_text(mounts.format(root=root, at=tmp_path / "fs"))
        (tmp_path / "cgroup").write_text(memberships)
        for name, text in files.items():
            (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "fs" / name).write_text(f"{text}\n")

    monkeypatch.setattr(capacity, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    return enter


@pytest.mark.parametrize(
    "layout",
    [
        (VERSION_2, "/", "0::/", {"cpu.max": "250000 100000", "memory.max": 2**30}),
        (
            *(VERSION_2, "/", "0::/a.slice/b.service"),
            {"a.slice/cpu.max": "125000 50000", "a.slice/memory.high": 2**30}
            | {"a.slice/b.service/cpu.max": "max 100000", "a.slice/b.service/memory.max": 2**31},
        ),
        (
            *(VERSION_1, "/docker/1f", "4:cpu,cpuacct:/docker/1f\n5:memory:/docker/1f\n0::/"),
            {"cpu/cpu.cfs_quota_us": 250000, "cpu/cpu.cfs_period_us": 100000, "mem/memory.limit_in_bytes": 2**30},
        ),
    ],
    ids=["container", "systemd slice", "version 1"],
)
def test_a_worker_offers_no_more_than_its_cgroup_allows(cgroup, layout):
    cgroup(*layout)
    offers = [describe_worker(None, *asked) for asked in ((None, None), (8, 64), (1, 0.5))]
    assert [(each.cpus, each.memory_gb, each.slots) for each in offers] == [(2.5, 1.07, 4), (2.5, 1.07, 4), (1, 0.5, 4)]


def test_without_limits_a_worker_offers_the_host(cgroup):
    unlimited = {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000, "mem/memory.limit_in_bytes": 2**63 - 4096}
    cgroup(VERSION_1, "/", "4:cpu,cpuacct:/\n5:memory:/", unlimited)
    offer = describe_worker(None, None, None)
    assert (offer.cpus, offer.slots) == (64, 64)
    assert offer.memory_gb == pytest.approx(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9, abs=0.01)


@pytest.mark.parametrize(
    ("keys", "width"),
    [
        ({}, 16),
        ({"run": {"python": "a:b", "concurrency": 200}}, 1),
        ({"run": {"command": "./serve"}}, 64),
        ({"resources": {"cpus": 2.5}}, 3),
        ({"sandbox": {"processes": 4096}}, 64),
    ],
)
def test_pools_are_as_wide_as_the_cpus_and_the_thread_limit_allow(keys, width):
    plain = {"goal": "Win.", "scope": ["a.py"], "run": {"python": "a:b"}, "grade": {"python": "g:s"}, "repo": "/repo"}
    experiment = Experiment.model_validate(plain | {"data": {"path": "/rows.csv", "labels": ["y"]}} | keys)
    assert set(thread_variables(experiment, concurrency_of(experiment.run, experiment), 64).values()) == {str(width)}


def test_a_seed_that_uses_openmp_on_a_wide_host_is_scored(project, cgroup):
    uses_openmp = LIKE_OPENMP + solver(1).replace("    return", "    parallel()\n    return")
    project.write({MAIN: uses_openmp})
    run = project.attempt(solver(0), data={"test": None})
    assert run.trial("seed").scores == {"train": 0.25, "dev": 0.25}
