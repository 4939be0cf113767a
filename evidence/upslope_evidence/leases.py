"""Named leases with fencing tokens: who may do a piece of work now."""

import asyncio
import os
import secrets
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from upslope_evidence.database import Database
from upslope_evidence.errors import LeaseLostError, OutageError
from upslope_evidence.tables import leases

LEASE_SECONDS = 15.0


@dataclass(frozen=True)
class Lease:
    name: str
    token: int


class Leases:
    """Each holder gets a token of its own. A row is there only while its lease is held, or its holder has died."""

    def __init__(self, database: Database, seconds: float = LEASE_SECONDS) -> None:
        self._database = database
        self.seconds = seconds

    def acquire(self, name: str) -> Lease | None:
        """None while a live process holds it."""
        with self._database.write(name) as connection:
            return None if self.is_held(name, connection) else self.seize(name, connection)

    def seize(self, name: str, within: sa.Connection) -> Lease:
        self.revoke(name, within)
        lease, expiry = Lease(name, secrets.randbits(62)), self._database.now + self.seconds
        within.execute(
            leases.insert().values(name=name, token=lease.token, holder=_identity(os.getpid()), expires_at=expiry)
        )
        return lease

    def revoke(self, name: str, within: sa.Connection) -> None:
        """Waits for any transaction that the lease is fencing, and lets no other through."""
        within.execute(leases.delete().where(leases.c.name == name))

    def renew(self, lease: Lease) -> bool:
        """False once it has been taken away."""
        with self._database.write() as connection:
            change = leases.update().where(_is(lease)).values(expires_at=self._database.now + self.seconds)
            return connection.execute(change).rowcount == 1

    def release(self, lease: Lease) -> None:
        with self._database.write() as connection:
            connection.execute(leases.delete().where(_is(lease)))

    def is_held(self, name: str, within: sa.Connection | None = None) -> bool:
        """A holder on this machine that has died need not be waited for."""
        query = sa.select(leases.c.holder).where(leases.c.name == name, self.is_current(leases.c.expires_at))
        with self._database.read() if within is None else nullcontext(within) as connection:
            holder = connection.scalar(query)
        if holder is None:
            return False
        place, pid, _ = holder.rsplit(":", 2)
        return bool(place != _place() or _identity(int(pid)) == holder)

    def is_current(self, expires_at: sa.ColumnElement[float]) -> sa.ColumnElement[bool]:
        """Nobody could renew while the database was down, so all get one more term from when it came back."""
        return (expires_at > self._database.now) | (self._database.up_since + self.seconds > self._database.now)

    def check(self, lease: Lease, within: sa.Connection) -> None:
        """Fences a transaction: the lease cannot change hands until it ends."""
        if (
            within.scalar(sa.select(leases.c.token).where(_is(lease)).with_for_update(read=True, key_share=True))
            is None
        ):
            raise _lost(lease)

    @asynccontextmanager
    async def keep(self, lease: Lease) -> AsyncIterator[None]:
        """Renews the lease during the block and releases it after. If it is lost, the block ends in LeaseLostError."""
        owner, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert owner is not None
        over, lost = threading.Event(), threading.Event()

        def interrupt() -> None:
            if not over.is_set():
                lost.set()
                owner.cancel()

        def beat() -> None:
            """On a thread of its own, so that neither a busy loop nor a full pool makes a live holder look dead."""
            while not over.wait(self.seconds / 5):
                with suppress(OutageError):
                    if not self.renew(lease):
                        with suppress(RuntimeError):  # The loop may have just closed.
                            loop.call_soon_threadsafe(interrupt)
                        return

        threading.Thread(target=beat, name=f"lease {lease.name}", daemon=True).start()
        try:
            yield
        except asyncio.CancelledError:
            if lost.is_set() and owner.uncancel() == 0:
                raise _lost(lease) from None
            raise
        finally:
            over.set()
            with suppress(OutageError):  # It expires by itself.
                await asyncio.to_thread(self.release, lease)


def _is(lease: Lease) -> sa.ColumnElement[bool]:
    return (leases.c.name == lease.name) & (leases.c.token == lease.token)


def _lost(lease: Lease) -> LeaseLostError:
    return LeaseLostError(f"Another process has taken over {lease.name}; this one has stopped.")


def _place() -> str:
    """Process ids mean something only within one boot of one host, in one namespace, and may be hidden from others."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()}:{boot}:{Path('/proc/self/ns/pid').stat().st_ino}:{os.getuid()}"


def _identity(pid: int) -> str | None:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == "Z" else f"{_place()}:{pid}:{fields[18]}"  # The start time tells a reused id apart.
