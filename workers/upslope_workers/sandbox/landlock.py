"""The kind `process`: Landlock and seccomp, which need neither privileges nor a system package."""

import asyncio
import marshal
import os
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from upslope_evidence.errors import OutageError
from upslope_evidence.experiment import SandboxConfig
from upslope_workers.sandbox import layout
from upslope_workers.sandbox.base import Launch, Process
from upslope_workers.sandbox.environment import Interpreter
from upslope_workers.sandbox.limits import Limits
from upslope_workers.sandbox.model_caches import ModelCaches
from upslope_workers.sandbox.programs import kernel
from upslope_workers.sandbox.running import in_memory, lifeline, spawn
from upslope_workers.sandbox.seccomp import warden_filter
from upslope_workers.sandbox.syscalls import this_machine
from upslope_workers.sandbox.variables import arguments, variables
from upslope_workers.sandbox.view import Access, View
from upslope_workers.scratch import scratch

_OLDEST_VERSION, _FIRST_SCOPED_VERSION = 4, 6
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_MACHINE_FACTS = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat")
_NEVER_LISTED = ("/usr", "/usr/lib", "/usr/local", "/usr/share")
_RIGHTS = {Access.READ: kernel.READ, Access.WRITE: kernel.WRITE}
# As a package of its own, so that the warden imports nothing else of Upslope.
_WARDEN = f"import sys; sys.path.append({str(layout.PROGRAMS.parent)!r}); from programs.warden import main; main()"


@dataclass(frozen=True)
class Landlock:
    config: SandboxConfig
    interpreter: Interpreter
    view: View
    cache: Path
    caches: ModelCaches = field(default_factory=ModelCaches)
    version: int = field(default_factory=kernel.landlock_version)
    kind: str = "process"

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Process]:
        if self.version < _OLDEST_VERSION:
            raise OutageError("it needs Linux 6.7 or later, with Landlock enabled")
        scoped = self.version >= _FIRST_SCOPED_VERSION
        with scratch(self.cache) as own, ExitStack() as files:
            for name in ("home", "shm"):
                (own / name).mkdir()
            self.caches.link_into(own / "home")
            search_path = self.interpreter.search_path(own / "bin")
            view = self.view.of(launch).adding(Access.READ, [own / "bin"]).adding(Access.WRITE, [own / "home"])
            inherited = {"ruleset": _ruleset(view, scoped, files), "lifeline": lifeline(files)}
            plan = {
                "argv": arguments(launch),
                "env": variables(
                    launch, self.caches, home=own / "home", search_path=search_path, port=layout.GATEWAY_PORT
                ),
                "cwd": str(launch.cwd),
                "filter": warden_filter(check_signals=not scoped),
                "numbers": {name: number for name, number in this_machine()[1].items() if number is not None},
                "writable": {str(path): access is Access.WRITE for path, access in view.rules.items()},
                "shared_memory": str(own / "shm"),
                "gateway": launch.gateway and str(launch.gateway.resolve()),
                "port": layout.GATEWAY_PORT,
            }
            sent = in_memory(marshal.dumps(plan | inherited), files)
            argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _WARDEN, str(sent)]
            limits = await asyncio.to_thread(Limits, self.config, own, launch.writable)
            async with spawn(argv, limits=limits, pass_fds=[sent, *inherited.values()]) as process:
                yield process


def _ruleset(view: View, scoped: bool, files: ExitStack) -> int:
    ruleset = kernel.create_ruleset(scoped=scoped)
    files.callback(os.close, ruleset)
    for device in _DEVICES:
        kernel.allow(ruleset, device, kernel.WRITE)
    for facts in _MACHINE_FACTS:
        kernel.allow(ruleset, facts, kernel.READ)
    changes = view.changes()
    for path, access in changes:
        if access is not Access.HIDDEN:
            stricter = [str(other) for other, its in changes if its < access and other.is_relative_to(path)]
            _allow_except(ruleset, str(path), _RIGHTS[access], stricter)
    return ruleset


def _allow_except(ruleset: int, path: str, rights: int, exceptions: list[str]) -> None:
    """Landlock can only add rights. So a folder that holds an exception is granted entry by entry."""
    if path in exceptions:
        return
    if not (below := [exception for exception in exceptions if exception.startswith(path + "/")]):
        kernel.allow(ruleset, path, rights)
        return
    # Imports need to list the folder, but that right also shows the names in the hidden folders below it.
    if path not in _NEVER_LISTED:
        kernel.allow(ruleset, path, kernel.LIST)
    with os.scandir(path) as entries:
        for entry in entries:
            _allow_except(ruleset, entry.path, rights, below)
