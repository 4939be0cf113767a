"""Confines a program that shares the host's namespaces, answers its filter's questions and outlives all it starts."""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import resource
import select
import sys
import warnings  # noqa: F401 - os.execvpe imports it, by when this interpreter's files may be out of reach

from . import bridge, kernel
from .calls import Judge
from .family import kill_descendants

# /proc as a whole would show every other process, so the first process gets these of its own and the rest get none.
_OWN_PROC = ("maps", "stat", "statm", "status", "cmdline", "fd", "task")


class Plan:
    """What the host sends. `ruleset` and `lifeline` are inherited descriptors; the latter closes with the host."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    ruleset: int
    lifeline: int
    filter: bytes
    numbers: dict[str, int]
    writable: dict[str, bool]
    shared_memory: str
    gateway: str | None
    port: int


def main() -> None:
    plan = Plan()
    with os.fdopen(int(sys.argv[1]), "rb") as file:
        vars(plan).update(marshal.loads(file.read()))
    kernel.drop_privileges()
    kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
    ours, theirs = _socket.socketpair()
    program = os.fork()
    if program == 0:
        _enter(plan, theirs)
    theirs.close()
    try:
        status = _serve(plan, program, ours)
    finally:
        _end_all()
    os._exit(status)


def _enter(plan: Plan, warden: _socket.socket) -> None:
    try:
        kernel.prctl(kernel.SET_PARENT_DEATH_SIGNAL, _signal.SIGKILL)
        os.setsid()
        os.chdir(plan.cwd)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for name in _OWN_PROC:
            kernel.allow(plan.ruleset, f"/proc/self/{name}", kernel.READ)
        kernel.enter_ruleset(plan.ruleset)
        listener = kernel.enter_filter(plan.numbers["seccomp"], plan.filter)
        warden.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))])
        for inherited in (plan.ruleset, plan.lifeline):
            os.close(inherited)
        os.write(1, b".")
        bridge.become(plan.argv, plan.env)
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(126)


def _serve(plan: Plan, program: int, child: _socket.socket) -> int:
    """Returns the program's status, once it or the host has ended."""
    _, rights, _, _ = child.recvmsg(1, _socket.CMSG_SPACE(4))
    if not rights:
        return 126
    listener = int.from_bytes(rights[0][2], sys.byteorder)
    # Whoever writes to the program must notice when it stops reading.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    judge = Judge({number: name for name, number in plan.numbers.items()}, plan.writable, plan.shared_memory)
    # By descriptor, because a socket's path may be too long to connect to.
    relay = bridge.Relay(f"/proc/self/fd/{os.open(plan.gateway or os.devnull, os.O_PATH)}")
    if plan.gateway:
        judge.offer_gateway(plan.port, relay)
    child_ended = kernel.signal_descriptor(_signal.SIGCHLD)
    for descriptor in (listener, plan.lifeline, child_ended):
        relay.poller.register(descriptor, select.POLLIN)
    while (status := _reap(program)) is None:
        for descriptor, events in relay.poller.poll():
            if descriptor == plan.lifeline:
                return 1
            if descriptor == child_ended:
                os.read(child_ended, 4096)
            elif descriptor != listener:
                relay.advance(descriptor)
            elif events & select.POLLIN:
                judge.answer(listener)
    return status


def _reap(program: int) -> int | None:
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == program:
            status = os.waitstatus_to_exitcode(ended[1])
            return status if status >= 0 else 128 - status
    return None


def _end_all() -> None:
    """Orphans come to us, so when we have no child, nothing is left."""
    try:
        while True:
            kill_descendants(os.getpid())
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            select.select([], [], [], 0.001)
    except ChildProcessError:
        return
