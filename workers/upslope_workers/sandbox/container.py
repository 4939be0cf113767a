"""The kind `docker`. Importing this needs the `docker` extra."""

import asyncio
import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.models.containers import Container
from docker.types import DeviceRequest, LogConfig, Mount, Ulimit

from upslope_evidence.errors import InputError, OutageError
from upslope_evidence.experiment import Environment, SandboxConfig
from upslope_workers.sandbox import layout
from upslope_workers.sandbox.base import Exit, Launch, Process
from upslope_workers.sandbox.container_files import can_read, container_user, mounts
from upslope_workers.sandbox.images import find_image
from upslope_workers.sandbox.limits import Limits
from upslope_workers.sandbox.model_caches import ModelCaches
from upslope_workers.sandbox.programs.family import read_proc
from upslope_workers.sandbox.running import Running, Streams, connected, finish, in_thread, supervise
from upslope_workers.sandbox.variables import SYSTEM_PATH, variables
from upslope_workers.sandbox.view import Access, View
from upslope_workers.scratch import scratch

# The second try is for a container that was still being created when the host died.
_REMOVE = """
import contextlib, sys, time, docker
for pause_seconds in (0, 2):
    time.sleep(pause_seconds)
    with contextlib.suppress(docker.errors.APIError):
        docker.from_env().api.remove_container(sys.argv[1], v=True, force=True)
"""


@dataclass(frozen=True)
class Docker:
    config: SandboxConfig
    image: str
    search_path: str
    view: View
    cache: Path
    caches: ModelCaches = field(default_factory=ModelCaches)
    has_python: bool = True
    kind: str = "docker"

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Process]:
        if launch.gateway and not self.has_python:
            raise InputError(
                "The image has no python3 on its PATH, and Upslope needs one there to connect programs to models and "
                "services. Add Python 3.8 or later to the image.",
                key="environment",
            )
        stack = AsyncExitStack()
        # As a task, so that a cancellation cannot leave a container half made and unknown to the stack.
        starting = asyncio.ensure_future(self._start(launch, stack))
        try:
            await finish(starting)
            yield starting.result()
        finally:
            await finish(stack.aclose())

    async def _start(self, launch: Launch, stack: AsyncExitStack) -> Running:
        own = stack.enter_context(scratch(self.cache))
        files = await asyncio.to_thread(stack.enter_context, mounts(self.view, self.caches, launch, own))
        limits = await asyncio.to_thread(Limits, self.config, own, launch.writable)
        name = stack.enter_context(_guarded_name())
        with _engine_errors():
            client = stack.enter_context(closing(await asyncio.to_thread(docker.from_env)))
            stack.push_async_callback(asyncio.to_thread, _remove, client, name)
            options = self._options(launch, files, limits)
            container = await asyncio.to_thread(lambda: client.containers.create(self.image, name=name, **options))
            streams = await stack.enter_async_context(_attached(container))
            out_of_memory = await stack.enter_async_context(_killed_at_oom(client, container))
            await asyncio.to_thread(container.start)
            root = await asyncio.to_thread(_host_pid, container)
        process = Running(streams, _outcome(container, limits, root, out_of_memory))
        stack.push_async_callback(_end, container, process)
        return process

    def _options(self, launch: Launch, files: list[Mount], limits: Limits) -> dict[str, Any]:
        uuids = [gpu.uuid for gpu in launch.gpus]
        # CUDA images ask for every GPU through this variable, which a host whose default runtime is NVIDIA's obeys.
        launch = replace(launch, env={**launch.env, "NVIDIA_VISIBLE_DEVICES": ",".join(uuids) or "void"})
        return {
            "device_requests": [DeviceRequest(device_ids=uuids, capabilities=[["gpu"]])] if uuids else None,
            "entrypoint": ["/bin/sh", "-c", layout.BELOW_SHELL, "sandbox"],
            "command": layout.bridged(launch, "python3"),
            "working_dir": str(launch.cwd.resolve()),
            "environment": variables(
                launch, self.caches, home=layout.HOME, search_path=self.search_path, port=layout.GATEWAY_PORT
            ),
            "mounts": files,
            "stdin_open": True,
            "user": container_user(),
            "network_mode": "none",
            "hostname": "localhost",
            "read_only": True,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "runtime": self.config.runtime,
            "mem_limit": limits.memory_bytes,
            "memswap_limit": limits.memory_bytes,
            "nano_cpus": int((self.config.cpus or 0) * 1e9),
            # Docker's limit only makes forks fail. The margin lets sampling end the program first, and say why.
            "pids_limit": 2 * self.config.processes + 16,
            "ulimits": [Ulimit(name="core", soft=0, hard=0)],
            "healthcheck": {"test": ["NONE"]},
            "log_config": LogConfig(type="none"),
            "labels": {"upslope": "sandbox"},
        }


def open_docker(
    config: SandboxConfig, environment: Environment, *, project: Path, hidden: Sequence[Path], cache: Path
) -> Docker:
    """Blocks while it pulls or builds."""
    try:
        client = docker.from_env()
    except DockerException as error:
        raise InputError(
            "No Docker engine answers. Install and start one (sudo apt-get install docker.io), let this user reach "
            f"it, or set DOCKER_HOST. ({error})",
            key="environment",
        ) from error
    with closing(client), _engine_errors():
        image = find_image(client, environment, project, hidden)
        declared = dict(entry.split("=", 1) for entry in client.images.get(image).attrs["Config"].get("Env") or ())
    caches = ModelCaches.find()
    view = View({}, {}).adding(Access.READ, filter(can_read, caches.readable)).adding(Access.HIDDEN, hidden)
    return Docker(config, image, f"{declared.get('PATH', SYSTEM_PATH)}:{layout.SHIMS}", view, cache, caches)


@contextmanager
def _engine_errors() -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        raise OutageError(f"Docker failed: {error.explanation if isinstance(error, APIError) else error}") from error


@contextmanager
def _guarded_name() -> Iterator[str]:
    """A container is no child of ours. So a shell waits beside it, and removes it if we vanish without a word."""
    name = f"upslope-{secrets.token_hex(8)}"
    argv = ["/bin/sh", "-c", 'read word || exec "$@"', "guard", sys.executable, "-c", _REMOVE, name]
    quiet = subprocess.DEVNULL
    guard = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True)
    try:
        yield name
    finally:
        guard.communicate(b"\n")


@asynccontextmanager
async def _attached(container: Container) -> AsyncIterator[Streams]:
    """Docker carries all three streams on one connection. Threads spread it over ordinary pipes."""
    wanted = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
    raw: Any = await asyncio.to_thread(container.attach_socket, params=wanted)
    connection = socket.socket(fileno=os.dup(raw.fileno()))
    connection.setblocking(True)
    raw._response.close()
    (from_us, stdin), (stdout, out_to_us), (stderr, err_to_us) = _pipe(), _pipe(), _pipe()
    pumps = (
        in_thread(lambda: _pump_in(from_us, connection)),
        in_thread(lambda: _pump_out(connection, out_to_us, err_to_us)),
    )
    with connection:
        try:
            async with connected(stdin, stdout, stderr) as streams:
                yield streams
        finally:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            await asyncio.gather(*pumps)


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    readable, writable = os.pipe()
    return os.fdopen(readable, "rb", buffering=0), os.fdopen(writable, "wb")


def _pump_in(pipe: IO[bytes], connection: socket.socket) -> None:
    with suppress(OSError), pipe:
        while chunk := pipe.read(1 << 16):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)


def _pump_out(connection: socket.socket, stdout: IO[bytes], stderr: IO[bytes]) -> None:
    with suppress(OSError), stdout, stderr, connection.makefile("rb") as frames:
        while len(header := frames.read(8)) == 8:
            pipe = stdout if header[0] == 1 else stderr
            pipe.write(frames.read(int.from_bytes(header[4:])))
            pipe.flush()


@asynccontextmanager
async def _killed_at_oom(client: docker.DockerClient, container: Container) -> AsyncIterator[threading.Event]:
    """Out of memory, the kernel kills just one process, and the others may wait for it for ever."""
    events = await asyncio.to_thread(client.events, filters={"container": str(container.id), "event": "oom"})
    happened = threading.Event()

    def listen() -> None:
        for _ in events:
            happened.set()
            _kill(container)

    listening = in_thread(listen)
    try:
        yield happened
    finally:
        events.close()
        await listening


def _host_pid(container: Container) -> int | None:
    """None if it has ended, or if we are in a container ourselves, where that number means something else."""
    container.reload()
    pid: int = container.attrs["State"]["Pid"]
    return pid if str(container.id).encode() in read_proc(f"{pid}/cgroup") else None


async def _outcome(container: Container, limits: Limits, root: int | None, out_of_memory: threading.Event) -> Exit:
    with _engine_errors():
        ended = in_thread(lambda: int(container.wait()["StatusCode"]))
        result = await supervise(ended, limits, root, lambda: in_thread(lambda: _kill(container)))
        await asyncio.to_thread(container.reload)
    if out_of_memory.is_set() or container.attrs["State"]["OOMKilled"]:
        return Exit(result.status, limits.memory_words)
    return result


async def _end(container: Container, process: Running) -> None:
    await asyncio.to_thread(_kill, container)
    await process.wait()


def _kill(container: Container) -> None:
    # It may have ended already. If the engine is gone, the wait reports that.
    with suppress(OSError):
        container.kill()


def _remove(client: docker.DockerClient, name: str) -> None:
    with _engine_errors(), suppress(NotFound):
        client.api.remove_container(name, v=True, force=True)
