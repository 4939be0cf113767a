"""Finds out by a real launch whether a kind of sandbox starts on this host, and what it blocks."""

import os
import secrets
import socket
import sys
from pathlib import Path

from upslope_evidence.errors import OutageError
from upslope_workers.sandbox.base import Launch, Sandbox
from upslope_workers.sandbox.command import run_command
from upslope_workers.sandbox.layout import PROGRAMS
from upslope_workers.scratch import scratch

_SECONDS = 60
_IN_IMAGE = """
[ -w "$HOME" ] || echo "its user cannot write to the sandbox's own folder (as under rootless Docker)"
[ -e "$0/shown" ] || echo "the engine does not see this host's files at the same paths"
(: >"$0/written") 2>/dev/null && echo "a program can write to a read-only folder"
command -v python3 >/dev/null
"""


async def host_flaw(sandbox: Sandbox, cache: Path) -> str | None:
    """In words, why a sandbox around Upslope's own interpreter is not to be relied on. None if it is."""
    if not Path(f"/proc/self/task/{os.getpid()}/children").exists():
        return "the kernel does not list a process's children, so limits cannot be enforced"
    name = f"upslope-{secrets.token_hex(8)}"
    with scratch(cache) as folder, socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind("\0" + name)
        unix.listen()
        secret, shown, script = folder / "secret", folder / "shown", PROGRAMS / "probe.py"
        secret.touch()
        shown.touch()
        targets = map(str, (secret, shown, name, tcp.getsockname()[1], os.getpid()))
        launch = Launch([sys.executable, "-I", "-S", str(script), *targets], folder, readable=[shown, script])
        try:
            finished = await run_command(sandbox, launch, timeout_seconds=_SECONDS)
        except OutageError as error:
            return str(error)
    if finished.problem:
        return f"a test program {finished.problem}: {finished.output.strip()}"
    return f"a program in it can {', '.join(finished.output.splitlines())}" if finished.output else None


async def image_has_python(sandbox: Sandbox, cache: Path) -> bool:
    """Raises OutageError if containers of this image do not start, or do not get their mounts."""
    with scratch(cache) as folder:
        (folder / "shown").touch()
        launch = Launch(["/bin/sh", "-c", _IN_IMAGE, str(folder)], folder, readable=[folder])
        finished = await run_command(sandbox, launch, timeout_seconds=_SECONDS)
    if finished.output:
        raise OutageError(finished.output.strip())
    return finished.status == 0
