"""Which kind of sandbox is chosen, and the folders that sandboxes work in."""

import functools
import inspect
import os
import socket
import stat
import sys

import pytest

from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Environment, SandboxConfig
from upslope_workers.sandbox import Launch, choice, open_sandbox, run_command
from upslope_workers.sandbox.unconfined import Unconfined
from upslope_workers.scratch import scratch

pytestmark = pytest.mark.anyio


@pytest.fixture
def choose(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "_flaws", {})

    def choose(environment=None, **config):
        return open_sandbox(
            SandboxConfig(**config), environment or Environment(), project=tmp_path, hidden=[], cache=tmp_path / "cache"
        )

    return choose


async def test_auto_prefers_bubblewrap(choose):
    assert (await choose()).kind == "bubblewrap"


async def test_auto_falls_back_when_bubblewrap_cannot_start(choose, tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (await choose()).kind == "process"
    with pytest.raises(InputError, match="No permissions to create a namespace"):
        await choose(kind="bubblewrap")


async def test_auto_refuses_a_kind_that_starts_but_blocks_nothing(choose, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(choice._HOST_KINDS, "process", lambda _, python, __, cache: Unconfined(python, cache))
    with pytest.raises(InputError) as refusal:
        await choose()
    assert str(refusal.value).splitlines()[1:] == [
        "  bubblewrap: bwrap is not installed",
        "  process: a program in it can read a hidden file, write to a read-only file, change a read-only file's mode, "
        "connect to the host's sockets, connect to the host's ports, signal the host's processes",
        "Install bubblewrap (sudo apt-get install bubblewrap) and allow it user namespaces, or use Docker by setting "
        "environment.image.",
    ]


@pytest.mark.parametrize(
    ("environment", "config", "key"),
    [
        (Environment(image="any"), {"kind": "bubblewrap"}, "sandbox.kind"),
        (Environment(image="any"), {"kind": "none"}, "sandbox.kind"),
        (Environment(), {"kind": "docker"}, "sandbox.kind"),
        (Environment(), {"runtime": "runsc"}, "sandbox.runtime"),
        (Environment(), {"cpus": 2}, "sandbox.cpus"),
    ],
)
async def test_settings_that_would_be_ignored_are_refused(choose, environment, config, key):
    with pytest.raises(InputError) as refusal:
        await choose(environment, **config)
    assert refusal.value.key == key


async def test_an_image_needs_an_engine(choose, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{not_listening.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(InputError, match="No Docker engine answers"):
            await choose(Environment(image="any"))


async def test_a_variable_cannot_add_options_to_bubblewrap(choose, tmp_path):
    launch = Launch(["true"], tmp_path, env={"A": f"a\0--ro-bind\0{tmp_path}\0{tmp_path}"})
    with pytest.raises(ValueError, match="zero byte"):
        await run_command(await choose(), launch, timeout_seconds=30)


def test_scratch_is_private_and_spares_folders_in_use(tmp_path):
    with scratch(tmp_path) as first, scratch(tmp_path) as second:
        assert first != second
        assert list(first.iterdir()) == list(second.iterdir()) == []
        assert stat.S_IMODE(first.parent.stat().st_mode) == 0o700
    assert not first.exists()


def test_scratch_removes_closed_and_deep_folders_and_follows_no_link(tmp_path, monkeypatch, request):
    # Deeper than Python may recurse and than a path may be long, without making thousands of folders.
    request.addfinalizer(functools.partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    outside = tmp_path / "outside"
    outside.mkdir(mode=0o500)
    with scratch(tmp_path) as folder, monkeypatch.context() as patch:
        (folder / "link").symlink_to(outside)
        patch.chdir(folder)
        for _ in range(150):
            os.mkdir("d" * 50)  # noqa: PTH102
            os.chdir("d" * 50)
        (folder / ("d" * 50)).chmod(0)
    assert list((tmp_path / "scratch").iterdir()) == []
    assert stat.S_IMODE(outside.stat().st_mode) == 0o500
