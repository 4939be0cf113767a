"""The system calls that sandboxed programs may not make, compiled to a seccomp filter."""

import errno
import os
import socket
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from upslope_workers.sandbox.syscalls import NEWEST, this_machine

_ALLOW, _ASK_WARDEN, _KILL, _FAIL = 0x7FFF0000, 0x7FC00000, 0x80000000, 0x50000
_DENY, _ABSENT = _FAIL | errno.EPERM, _FAIL | errno.ENOSYS
_LOAD, _AND, _IF_EQUAL, _IF_ABOVE, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_CLONE_NEWUSER = 0x10000000


@dataclass(frozen=True)
class Rule:
    """Applies to the calls in `names` if argument number `argument`, masked, is in `values`. The first match wins."""

    names: str
    action: int
    argument: int | None = None
    values: tuple[int, ...] = ()
    mask: int = 0xFFFFFFFF


_EVERY_KIND = (
    # Keyrings hold the host user's secrets, and no namespace covers them.
    Rule("add_key request_key keyctl syslog", _DENY),
    Rule("ptrace process_vm_writev bpf perf_event_open userfaultfd fanotify_init", _DENY),
    # io_uring acts without system calls, and the flags of clone3 are out of a filter's sight.
    Rule("io_uring_setup clone3 memfd_secret", _ABSENT),
    # A new user namespace could mount a file system in memory that no limit counts.
    Rule("unshare setns", _DENY),
    Rule("clone", _DENY, 0, (_CLONE_NEWUSER,), mask=_CLONE_NEWUSER),
    # These hold memory that belongs to no process, and outlive all of them.
    Rule("shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop semtimedop semctl mq_open mq_unlink", _ABSENT),
)

_IN_NAMESPACES = (
    # Other families, such as vsock, reach past a network namespace.
    Rule("socket", _ALLOW, 0, (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)),
    Rule("socket", _FAIL | errno.EAFNOSUPPORT),
)

_SOCKETS = (
    # A datagram socket can send to any address without connecting. So can TCP, with fast open.
    Rule("socket socketpair", _DENY, 1, (socket.SOCK_DGRAM, socket.SOCK_RAW), mask=0xF),
    Rule("sendto sendmmsg", _DENY, 3, (socket.MSG_FASTOPEN,), mask=socket.MSG_FASTOPEN),
    Rule("sendmsg", _DENY, 2, (socket.MSG_FASTOPEN,), mask=socket.MSG_FASTOPEN),
    Rule("socket socketpair", _ALLOW, 0, (socket.AF_UNIX,)),
    Rule("socket", _ASK_WARDEN, 0, (socket.AF_INET,)),
    Rule("socket socketpair", _FAIL | errno.EAFNOSUPPORT),
    Rule("connect", _ASK_WARDEN),
)

_FILES = (
    # Landlock does not govern metadata.
    Rule("chmod fchmod fchmodat chown fchown lchown fchownat utimensat", _ASK_WARDEN),
    Rule("fchmodat2 utime utimes futimesat", _ABSENT),
    Rule("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", _FAIL | errno.EOPNOTSUPP),
    Rule("inotify_add_watch", _FAIL | errno.EACCES),
    # Group "T" has the requests for terminals and pipes. The others can change a file's flags or a socket's owner.
    Rule("ioctl", _ALLOW, 1, (ord("T") << 8,), mask=0xFFFFFF00),
    Rule("ioctl", _FAIL | errno.ENOTTY),
    # The calls by which libc makes semaphores and shared memory. The warden gives them a private /dev/shm.
    Rule("openat", _ASK_WARDEN, 2, (os.O_RDWR | os.O_NOFOLLOW,), mask=os.O_RDWR | os.O_NOFOLLOW),
    Rule("openat", _ASK_WARDEN, 2, (os.O_RDWR | os.O_EXCL,), mask=os.O_RDWR | os.O_EXCL),
    Rule("link linkat unlink unlinkat", _ASK_WARDEN),
)

_SCHEDULING = "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"
_OTHER_PROCESSES = (
    Rule(_SCHEDULING, _ALLOW, 0, (0,)),
    Rule(f"{_SCHEDULING} setpriority", _ASK_WARDEN),
    Rule("ioprio_set", _DENY),
)

_SIGNALS = (
    Rule("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", _ASK_WARDEN),
    Rule("pidfd_send_signal", _ABSENT),
    # F_SETOWN and F_SETOWN_EX make a descriptor send signals.
    Rule("fcntl", _DENY, 1, (8, 15)),
)


@cache
def namespace_filter() -> bytes:
    return _compile((*_EVERY_KIND, *_IN_NAMESPACES))


@cache
def warden_filter(*, check_signals: bool) -> bytes:
    """For a program that shares the host's namespaces. Older Landlock leaves signals to be checked here."""
    return _compile((*_EVERY_KIND, *_SOCKETS, *_FILES, *_OTHER_PROCESSES, *(_SIGNALS if check_signals else ())))


def _compile(rules: Iterable[Rule]) -> bytes:
    architecture, numbers = this_machine()
    # Another architecture's calls (32-bit, or x32 with its high bit) have other numbers, and would slip past.
    program = [_step(_LOAD, 4), _step(_IF_EQUAL, architecture, then_skip=1), _step(_RETURN, _KILL)]
    program += [_step(_LOAD, 0), _step(_IF_ABOVE, NEWEST, else_skip=1), _step(_RETURN, _ABSENT)]
    for rule in rules:
        body = _body(rule)
        for name in rule.names.split():
            if (number := numbers[name]) is not None:
                program += [_step(_LOAD, 0), _step(_IF_EQUAL, number, else_skip=len(body)), *body]
    return b"".join([*program, _step(_RETURN, _ALLOW)])


def _body(rule: Rule) -> list[bytes]:
    steps = []
    if rule.argument is not None:
        # The low half of the argument: all those tested here are 32 bits wide in the kernel.
        steps += [_step(_LOAD, 16 + 8 * rule.argument), _step(_AND, rule.mask)]
        for index, value in enumerate(rule.values, start=1):
            later = len(rule.values) - index
            steps.append(_step(_IF_EQUAL, value, then_skip=later, else_skip=0 if later else 1))
    return [*steps, _step(_RETURN, rule.action)]


def _step(operation: int, operand: int, *, then_skip: int = 0, else_skip: int = 0) -> bytes:
    return struct.pack("HBBI", operation, then_skip, else_skip, operand)
