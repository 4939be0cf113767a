"""A sandbox made of Linux namespaces, by bubblewrap."""

import asyncio
import os
import shutil
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from upslope_evidence.errors import OutageError
from upslope_evidence.experiment import SandboxConfig
from upslope_workers.sandbox import layout
from upslope_workers.sandbox.base import Launch, Process
from upslope_workers.sandbox.environment import Interpreter
from upslope_workers.sandbox.gpu_files import device_places, with_gpu_libraries
from upslope_workers.sandbox.limits import Limits
from upslope_workers.sandbox.model_caches import ModelCaches
from upslope_workers.sandbox.running import in_memory, spawn
from upslope_workers.sandbox.seccomp import namespace_filter
from upslope_workers.sandbox.variables import variables
from upslope_workers.sandbox.view import Access, View
from upslope_workers.scratch import scratch

_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1", "--hostname", "localhost")
# The shell is the namespace's first process, so bubblewrap exits only once all the others are gone. Its first write
# fails if the host died before --die-with-parent took hold.
_INIT = ("/bin/sh", "-c", f"ulimit -c 0; printf . || exit; {layout.BELOW_SHELL}", "sandbox")

Option = tuple[str | Path, ...]


@dataclass(frozen=True)
class Bubblewrap:
    config: SandboxConfig
    interpreter: Interpreter
    view: View
    cache: Path
    caches: ModelCaches = field(default_factory=ModelCaches)
    kind: str = "bubblewrap"

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Process]:
        program = shutil.which("bwrap")
        if program is None:
            raise OutageError("bwrap is not installed")
        launch = with_gpu_libraries(launch)
        with scratch(self.cache) as own, ExitStack() as files:
            words = (os.fsencode(word) + b"\0" for option in self._options(launch, own) for word in option)
            options, calls = in_memory(b"".join(words), files), in_memory(namespace_filter(), files)
            argv = [program, "--args", str(options), "--seccomp", str(calls), *_INIT]
            argv += layout.bridged(launch, str(self.interpreter.executable))
            limits = await asyncio.to_thread(Limits, self.config, own, launch.writable)
            async with spawn(argv, limits=limits, pass_fds=[options, calls]) as process:
                yield process

    def _options(self, launch: Launch, own: Path) -> Iterator[Option]:
        search_path = self.interpreter.search_path(own / "bin", seen_as=layout.SHIMS)
        (own / "hosts").write_text("127.0.0.1 localhost\n")
        yield _ISOLATION
        # Read-only, or a program could rewrite the first process's memory, and root the modes of the host's /proc.
        # But CUDA names its threads through /proc/self, and does not start if it cannot.
        yield "--proc", "/proc", *(() if launch.gpus else ("--remount-ro", "/proc"))
        yield "--dev", "/dev"
        yield from _gpu_devices(launch)
        yield from _private_devices(own)
        folders = layout.own_folders(own)
        self.caches.link_into(folders[layout.HOME])
        for inside, source in folders.items():
            yield "--bind", source, inside
        yield from _mounts(self.view.of(launch))
        fixed = {layout.SHIMS: own / "bin", Path("/etc/hosts"): own / "hosts"} | layout.gateway_files(launch)
        fixed |= layout.user_files(own, os.getuid(), os.getgid())
        for inside, source in fixed.items():
            yield "--ro-bind", source, inside
        yield "--dir", launch.cwd.resolve(), "--chdir", launch.cwd.resolve()
        # These two live in memory that no limit would count.
        yield "--remount-ro", "/dev", "--remount-ro", "/"
        for name, value in variables(
            launch, self.caches, home=layout.HOME, search_path=search_path, port=layout.GATEWAY_PORT
        ).items():
            yield "--setenv", name, value


def _mounts(view: View) -> Iterator[Option]:
    masks = []
    for path, access in view.changes():
        if access is Access.THROWAWAY:
            yield "--overlay-src", path, "--tmp-overlay", path
        elif access is not Access.HIDDEN:
            yield "--bind" if access is Access.WRITE else "--ro-bind", path, path
        elif path.is_dir():
            masks.append(path)
            yield "--tmpfs", path
        else:
            # A device on a mount that allows none cannot be opened.
            yield "--ro-bind", os.devnull, path
    for link, target in view.links.items():
        if view.access(link.parent) is Access.HIDDEN:
            yield "--symlink", target, link
    for path in masks:
        yield "--remount-ro", path


def _gpu_devices(launch: Launch) -> Iterator[Option]:
    """The other GPUs' device files are absent, so no variable can bring them back."""
    for inside, source in device_places(launch.gpus).items():
        yield "--dev-bind", source, inside
    if launch.gpus:
        yield "--ro-bind", "/sys", "/sys"


def _private_devices(own: Path) -> Iterator[Option]:
    """Root owns the host's device nodes, and needs no capability to change their modes. So it gets copies."""
    if os.getuid() or os.statvfs(own).f_flag & os.ST_NODEV:
        return
    with suppress(PermissionError, FileNotFoundError):
        for name in ("null", "zero", "full", "random", "urandom", "tty"):
            device = Path("/dev", name)
            os.mknod(own / name, stat.S_IFCHR | 0o666, device.stat().st_rdev)
            yield "--dev-bind", own / name, device
