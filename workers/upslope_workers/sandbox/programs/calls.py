"""Answers the system calls that a seccomp filter cannot judge alone.

A program can rewrite its own memory between our look and the kernel's. So a call that is judged by an address or a
path is never let through: it is carried out here, on our own copy. A call goes on to the kernel only if it is judged
by its registers, or if Landlock will judge it there.
"""

import _socket
import errno
import fcntl
import os
import struct

from . import bridge, kernel
from .family import descendants, group_of, is_below, read_proc

_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_AT_WORKING_FOLDER, _AT_NO_FOLLOW = -100, 0x100
_SHARED_MEMORY = b"/dev/shm/"
# As an answer: the kernel carries out the call itself.
_PROCEED = None


def _refusal(number: int = errno.EPERM) -> OSError:
    return OSError(number, os.strerror(number))


class Call:
    """One paused system call."""

    def __init__(self, listener: int) -> None:
        question = bytearray(80)
        fcntl.ioctl(listener, _RECEIVE, question)
        self._listener = listener
        self._id, self.pid, _, self.number = struct.unpack_from("QIIi", question)
        self.pointers: tuple[int, ...] = struct.unpack_from("6Q", question, 32)
        self.ints: tuple[int, ...] = struct.unpack_from("12i", question, 32)[::2]
        self._opened: list[int] = []

    def open(self, path: str | bytes, flags: int, *, folder: int | None = None) -> int:
        """The descriptor is closed with the reply."""
        self._opened.append(os.open(path, flags, 0o600, dir_fd=folder))
        return self._opened[-1]

    def read(self, argument: int, size: int) -> bytes:
        memory = self.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        # Had the caller died, its id might be another's by now.
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._id))
        return os.pread(memory, size, self.pointers[argument])

    def path(self, argument: int) -> bytes:
        return self.read(argument, 4096).partition(b"\0")[0] if self.pointers[argument] else b""

    def find(self, folder: int, path: bytes, flags: int = 0) -> str:
        """A name for the file that the caller means, which stays that file whatever is renamed."""
        start = f"/proc/{self.pid}/" + ("cwd" if folder == _AT_WORKING_FOLDER else f"fd/{folder}")
        handle = self.open(start, os.O_PATH)
        if path.startswith(b"/proc/self/"):
            path = path.replace(b"self", b"%d" % self.pid, 1)
        if path:
            handle = self.open(path, os.O_PATH | (os.O_NOFOLLOW if flags & _AT_NO_FOLLOW else 0), folder=handle)
        return f"/proc/self/fd/{handle}"

    def give(self, descriptor: int, flags: int, *, replacing: int | None = None) -> int:
        """Puts one of our descriptors into the caller, and returns its number there."""
        os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
        request = struct.pack(
            "QIIII", self._id, replacing is not None, descriptor, replacing or 0, flags & os.O_CLOEXEC
        )
        return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, bytearray(request)))

    def reply(self, value: int | None, error: int = 0) -> None:
        for descriptor in self._opened:
            os.close(descriptor)
        fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, value or 0, -error, value is _PROCEED))


class Judge:
    """`writable` says of folders and files whether they may be changed. The deepest entry wins."""

    def __init__(self, names: dict[int, str], writable: dict[str, bool], shared_memory: str) -> None:
        self._names = names
        self._writable = writable
        self._shared_memory = os.open(shared_memory, os.O_PATH)
        self._listener = bridge.listen(0)
        self._gateway: tuple[bytes, bridge.Relay] | None = None

    def offer_gateway(self, port: int, relay: bridge.Relay) -> None:
        self._gateway = (struct.pack("!H4B", port, 127, 0, 0, 1), relay)

    def answer(self, listener: int) -> None:
        try:
            call = Call(listener)
            try:
                value = self._judge(self._names[call.number], call)
            except (OSError, OverflowError, ValueError) as error:
                call.reply(0, getattr(error, "errno", None) or errno.EINVAL)
            else:
                call.reply(value)
        except FileNotFoundError:
            # The caller was killed or interrupted meanwhile.
            return

    def _judge(self, name: str, call: Call) -> int | None:
        if name == "socket":
            return self._new_socket(call)
        if name == "connect":
            return self._connect(call)
        if name in ("openat", "link", "linkat", "unlink", "unlinkat"):
            return self._in_shared_memory(name, call)
        if "chmod" in name or "chown" in name or name == "utimensat":
            return self._change_metadata(name, call)
        _check_target(name, call)
        return _PROCEED

    def _changeable(self, file: str) -> str:
        real = os.readlink(file)  # noqa: PTH115
        while real and real not in self._writable:
            real = real.rpartition("/")[0]
        if not self._writable.get(real):
            raise _refusal()
        return file

    def _change_metadata(self, name: str, call: Call) -> int:
        if name in ("fchmod", "fchown"):
            file, values = call.find(call.ints[0], b""), call.ints[1:]
        elif name in ("chmod", "chown", "lchown"):
            flags = _AT_NO_FOLLOW if name == "lchown" else 0
            file, values = call.find(_AT_WORKING_FOLDER, call.path(0), flags), call.ints[1:]
        else:
            flags = {"fchmodat": 0, "utimensat": call.ints[3], "fchownat": call.ints[4]}[name]
            file, values = call.find(call.ints[0], call.path(1), flags), call.ints[2:]
        self._changeable(file)
        if name == "utimensat":
            kernel.set_times(file, call.read(2, 32).ljust(32, b"\0") if call.pointers[2] else None)
        elif "chmod" in name:
            os.chmod(file, values[0] & 0o1777)  # noqa: PTH101
        else:
            os.chown(file, values[0], values[1])
        return 0

    def _in_shared_memory(self, name: str, call: Call) -> int | None:
        arguments = {"link": (0, 1), "linkat": (1, 3), "unlink": (0,)}.get(name, (1,))
        paths = [call.path(argument) for argument in arguments]
        names = [path.removeprefix(_SHARED_MEMORY) for path in paths if path.startswith(_SHARED_MEMORY)]
        if len(names) < len(paths) or b"/" in b"".join(names):
            return _PROCEED
        folder = self._shared_memory
        if name == "openat":
            flags = os.O_RDWR | call.ints[2] & (os.O_CREAT | os.O_EXCL | os.O_TRUNC)
            return call.give(call.open(names[0], flags, folder=folder), call.ints[2])
        if len(names) == 2:
            os.link(names[0], names[1], src_dir_fd=folder, dst_dir_fd=folder)
        else:
            os.unlink(names[0], dir_fd=folder)
        return 0

    def _new_socket(self, call: Call) -> int:
        """A new TCP socket could listen on the host's network. This used one is good only for `connect` to replace."""
        near, far = self._tcp_pair()
        far.setsockopt(_socket.SOL_SOCKET, _socket.SO_LINGER, struct.pack("ii", 1, 0))
        far.close()
        return call.give(near.fileno(), call.ints[1])

    def _tcp_pair(self) -> tuple[_socket.socket, _socket.socket]:
        """Programs set TCP options, so they need a real TCP connection. Anyone else who connects is turned away."""
        near = _socket.socket()
        near.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        near.connect((b"127.0.0.1", self._listener.getsockname()[1]))
        while (far := bridge.accept(self._listener)).getpeername() != near.getsockname():
            far.close()
        return near, far

    def _connect(self, call: Call) -> int:
        address = call.read(1, min(max(call.ints[2], 0), 110)).ljust(3, b"\0")
        family, place = struct.unpack_from("H", address)[0], address[2:]
        flags = int(read_proc(f"{call.pid}/fdinfo/{call.ints[0]}").partition(b"flags:")[2].partition(b"\n")[0], 8)
        if family == _socket.AF_INET and self._gateway and place.startswith(self._gateway[0]):
            connection, far = self._tcp_pair()
            self._gateway[1].join(far)
        elif family == _socket.AF_UNIX and (path := place.partition(b"\0")[0]):
            connection = _socket.socket(_socket.AF_UNIX)
            connection.setblocking(False)
            connection.connect(self._changeable(call.find(_AT_WORKING_FOLDER, path)))
        else:
            raise _refusal()
        call.give(connection.fileno(), flags, replacing=call.ints[0])
        connection.close()
        return 0


def _check_target(name: str, call: Call) -> None:
    """Refuses a signal, limit or priority that is meant for a process outside."""
    target = call.ints[0]
    if name == "setpriority":
        if target != os.PRIO_PROCESS:
            raise _refusal()
        target = call.ints[1]
    if target > 0 and not is_below(target, os.getpid()):
        raise _refusal(errno.EPERM if read_proc(f"{target}/stat") else errno.ESRCH)
    # The program has a session of its own, so a group with one member inside has them all inside.
    if target < 0 and (target == -1 or -target not in map(group_of, descendants(os.getpid()))):
        raise _refusal(errno.ESRCH)
