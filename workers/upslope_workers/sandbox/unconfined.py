"""The kind `none`: clean variables and a process group, and no confinement at all."""

import fcntl
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from upslope_workers.sandbox import layout
from upslope_workers.sandbox.base import Launch, Process
from upslope_workers.sandbox.environment import Interpreter
from upslope_workers.sandbox.gpu_files import with_gpu_libraries
from upslope_workers.sandbox.model_caches import ModelCaches
from upslope_workers.sandbox.running import lifeline, spawn
from upslope_workers.sandbox.variables import arguments, variables
from upslope_workers.scratch import scratch


@dataclass(frozen=True)
class Unconfined:
    interpreter: Interpreter
    cache: Path
    caches: ModelCaches = field(default_factory=ModelCaches)
    kind: str = "none"

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Process]:
        launch = with_gpu_libraries(launch)
        with scratch(self.cache) as own, ExitStack() as stack:
            (own / "home").mkdir()
            self.caches.link_into(own / "home")
            argv, port, inherited = arguments(launch), 0, []
            if launch.gateway:
                # The port is shared with the whole host, so the kernel picks it, and the bridge gets it listening.
                listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=4096))
                port, inherited = listener.getsockname()[1], [listener.fileno()]
                gateway = os.open(launch.gateway, os.O_PATH)
                stack.callback(os.close, gateway)
                bridge = [str(layout.PROGRAMS / "bridge.py"), f"/proc/{os.getpid()}/fd/{gateway}", f"fd:{inherited[0]}"]
                argv = [sys.executable, "-I", "-S", *bridge, *argv]
            search_path = self.interpreter.search_path(own / "bin")
            env = variables(launch, self.caches, home=own / "home", search_path=search_path, port=port)
            watched = lifeline(stack)
            keeper = ["/bin/sh", "-c", f'cd "$0" && printf . || exit; {layout.BELOW_SHELL}', str(launch.cwd), *argv]
            async with spawn(keeper, limits=None, pass_fds=[watched, *inherited], env=env) as process:
                _kill_on_close(watched, process.keeper)
                stack.callback(fcntl.fcntl, watched, fcntl.F_SETFL, 0)
                yield process


def _kill_on_close(pipe: int, group: int) -> None:
    """Has the kernel kill the group when the pipe's other end closes, which it does however this process dies."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
