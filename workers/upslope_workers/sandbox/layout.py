"""Upslope's own files, as they appear in the sandboxes that have a file system of their own."""

from pathlib import Path

from upslope_workers.sandbox.base import Launch
from upslope_workers.sandbox.variables import USER, arguments

PROGRAMS = Path(__file__).with_name("programs")

# Short, because programs make unix sockets under TMPDIR, and those paths end at 107 bytes.
HOME = Path("/run/upslope/home")
SHIMS = Path("/run/upslope/bin")
GATEWAY = Path("/run/upslope/gateway.sock")
BRIDGE = Path("/run/upslope/bridge.py")
# Below the kernel's range of automatic ports, and not one that development servers favour.
NOBODY = 65534  # A container's user, when the host's is root.
GATEWAY_PORT = 28417

# Runs a program below a shell, which reaps orphans and turns "not found" into a status.
BELOW_SHELL = '(exec "$@"); exit $?'


def own_folders(own: Path) -> dict[Path, Path]:
    """Makes the sandbox's writable folders. /dev/shm is among them, so that the limit on disk covers it."""
    folders = {inside: own / inside.name for inside in (HOME, Path("/tmp"), Path("/dev/shm"))}
    for folder in folders.values():
        folder.mkdir()
    return folders


def user_files(own: Path, uid: int, gid: int) -> dict[Path, Path]:
    """Makes a list of users that has the sandbox's own, whom an image or a host with a directory service lacks."""
    root = "root:x:0:0:root:/root:/bin/sh\n" if uid else ""
    (own / "passwd").write_text(f"{root}{USER}:x:{uid}:{gid}:{USER}:{HOME}:/bin/sh\n")
    (own / "passwd").chmod(0o644)
    return {Path("/etc/passwd"): own / "passwd"}


def gateway_files(launch: Launch) -> dict[Path, Path]:
    return {GATEWAY: launch.gateway.resolve(), BRIDGE: PROGRAMS / "bridge.py"} if launch.gateway else {}


def bridged(launch: Launch, python: str) -> list[str]:
    if launch.gateway is None:
        return arguments(launch)
    return [python, "-I", "-S", str(BRIDGE), str(GATEWAY), str(GATEWAY_PORT), *arguments(launch)]
