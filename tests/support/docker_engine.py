"""A Docker engine of the tests' own, and a small image with Python made from this machine's files.

Import `docker_engine` into a test module to use it. It needs Debian's docker.io, and root or `sudo -n`.
"""

import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker
import pytest

from support.servers import unavailable

IMAGE = "upslope-test-base:latest"
IMAGE_WITHOUT_PYTHON = "upslope-test-shell:latest"

_AS_ROOT = [] if os.getuid() == 0 else ["sudo", "-n"]
_TOOLS = ("sh", "cat", "cp", "env", "ls", "mkdir", "rm", "sleep", "true")
_NOT_NEEDED = re.compile(r"test|idlelib|tkinter|lib2to3|ensurepip|config-.*|\w+-packages|.*\.opt-\d\.pyc|_test.*")


@dataclass(frozen=True)
class Engine:
    """`url` is what DOCKER_HOST is set to while the engine runs."""

    url: str
    client: docker.DockerClient


@pytest.fixture(scope="session")
def docker_engine():
    dockerd = shutil.which("dockerd", path=f"{os.environ['PATH']}:/usr/sbin")
    if dockerd is None:
        unavailable("dockerd is not installed (apt-get install docker.io)")
    if _AS_ROOT and not (shutil.which("sudo") and subprocess.run([*_AS_ROOT, "true"], check=False).returncode == 0):
        unavailable("a Docker engine needs root, or sudo without a password")
    with _running(dockerd) as engine, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", engine.url)
        for name in ("DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
            patch.delenv(name, raising=False)
        engine.client.api.import_image_from_data(_tree(python=True), *IMAGE.split(":"))
        engine.client.api.import_image_from_data(_tree(python=False), *IMAGE_WITHOUT_PYTHON.split(":"))
        yield engine


@contextmanager
def _running(dockerd):
    # Not under pytest's folder, whose path is too long for the engine's sockets.
    folder = Path(tempfile.mkdtemp(prefix="dockerd-"))
    (folder / "daemon.json").write_text("{}")
    # In the host's network namespace, --bridge=none would delete the bridge of an engine that is already there.
    command = [*_AS_ROOT, "setpriv", "--pdeathsig=TERM", "unshare", "--net", "--mount", dockerd, "--bridge=none"]
    command += [f"--{option}=false" for option in ("iptables", "ip6tables", "ip-forward", "ip-masq")]
    command += [f"--data-root={folder}/data", f"--exec-root={folder}/exec", f"--pidfile={folder}/pid"]
    command += [f"--config-file={folder}/daemon.json", f"--containerd-namespace=upslope-{os.getpid()}"]
    command += [f"--host=unix://{folder}/sock", f"--group={os.getgid()}"]
    with (folder / "log").open("w") as log:
        daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        with closing(_connect(daemon, folder)) as client:
            yield Engine(f"unix://{folder}/sock", client)
    finally:
        if daemon.poll() is None:
            pid = (folder / "pid").read_text() if (folder / "pid").exists() else str(daemon.pid)
            subprocess.run([*_AS_ROOT, "sh", "-c", 'kill "$0"', pid], check=True)
        daemon.wait(60)
        subprocess.run([*_AS_ROOT, "rm", "-rf", "--one-file-system", folder], check=True)


def _connect(daemon, folder):
    deadline = time.monotonic() + 60
    while daemon.poll() is None and time.monotonic() < deadline:
        if os.access(folder / "sock", os.W_OK):
            with suppress(docker.errors.DockerException):
                return docker.DockerClient(f"unix://{folder}/sock")
        time.sleep(0.05)
    return unavailable(f"dockerd did not start:\n{(folder / 'log').read_text()[-2000:]}")


def _tree(*, python):
    """The image has `python3` and no `python`, as Debian's have."""
    files = {Path("/bin", tool): Path(shutil.which(tool)) for tool in _TOOLS}
    programs = list(files.values())
    interpreter, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    if python:
        wanted = _standard_library(library)
        files |= {path: path for path in (interpreter, *wanted)}
        programs += [interpreter, *library.glob("lib-dynload/*.so")]
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    files |= {Path(os.path.normpath(path)): Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as archive:
        for inside, source in files.items():
            archive.add(source, inside)
        if python:
            link = tarfile.TarInfo("bin/python3")
            link.type, link.linkname = tarfile.SYMTYPE, str(interpreter)
            archive.addfile(link)
    return content.getvalue()


def _standard_library(library):
    for folder, folders, names in os.walk(library):
        folders[:] = [name for name in folders if not _NOT_NEEDED.fullmatch(name)]
        paths = (Path(folder, name) for name in names if not _NOT_NEEDED.fullmatch(name))
        yield from filter(Path.exists, paths)
