"""The kernel's interfaces that Python does not wrap: Landlock, seccomp and capabilities."""

import ctypes
import os
import stat
import struct

_libc = ctypes.CDLL(None, use_errno=True)
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446

_EXECUTE, _WRITE_FILE, _READ_FILE, _TRUNCATE = 1 << 0, 1 << 1, 1 << 2, 1 << 14
_MAKE_DEVICES = 1 << 6 | 1 << 11
_ALL_RIGHTS = (1 << 15) - 1
LIST = 1 << 3
READ = _EXECUTE | _READ_FILE | LIST
WRITE = _ALL_RIGHTS & ~_MAKE_DEVICES

SET_PARENT_DEATH_SIGNAL, SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVILEGES = 1, 36, 38


def _call(function: str, *arguments: int | bytes) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int) -> None:
    _call("prctl", option, value, 0, 0, 0)


def drop_privileges() -> None:
    """Afterwards not even root regains a capability by starting a program."""
    prctl(_SET_NO_NEW_PRIVILEGES, 1)
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))


def signal_descriptor(number: int) -> int:
    """The signal then makes a descriptor readable, and interrupts nothing."""
    signals = struct.pack("Q120x", 1 << number - 1)
    _call("sigprocmask", 0, signals, 0)
    return _call("signalfd", -1, signals, 0)


def set_times(path: str, timespecs: bytes | None) -> None:
    at_working_folder = -100
    _call("utimensat", at_working_folder, os.fsencode(path), timespecs or 0, 0)


def landlock_version() -> int:
    try:
        return _call("syscall", _CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def create_ruleset(*, scoped: bool) -> int:
    """It forbids all use of files and TCP. If `scoped`, also signals and abstract sockets that lead outside."""
    attributes = struct.pack("QQQ", _ALL_RIGHTS, 0b11, 0b11 if scoped else 0)
    return _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)


def allow(ruleset: int, path: str, rights: int) -> None:
    """Grants rights on a path and everything below it. A link or a missing path gets none."""
    try:
        handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, PermissionError):
        return
    try:
        mode = os.fstat(handle).st_mode
        if not stat.S_ISDIR(mode):
            rights &= _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
        if not stat.S_ISLNK(mode):
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, handle), 0)
    finally:
        os.close(handle)


def enter_ruleset(ruleset: int) -> None:
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def enter_filter(seccomp_number: int, program: bytes) -> int:
    """Returns the descriptor on which the filter's questions arrive."""
    set_filter, new_listener, not_interrupted_once_received = 1, 1 << 3, 1 << 5
    flags = new_listener | not_interrupted_once_received
    address = ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value
    return _call("syscall", seccomp_number, set_filter, flags, struct.pack("HP", len(program) // 8, address))
