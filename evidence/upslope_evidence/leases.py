"""Named leases with fencing tokens: who may do a piece of work now."""

import asyncio
import os
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    def __init__(self, database: Database) -> None:
        self._database = database

    def acquire(self, name: str, seconds: float = LEASE_SECONDS) -> Lease | None:
        """None while a live process holds it. Each new holder gets a higher token."""
        with self._database.write(name) as connection:
            row = self._row(connection, name)
            if row and _is_live(row):
                return None
            token = row.token + 1 if row else 1
            change = leases.update().where(leases.c.name == name) if row else leases.insert().values(name=name)
            holder = _identity(os.getpid())
            connection.execute(change.values(holder=holder, token=token, expires_at=self._database.now + seconds))
        return Lease(name, token)

    def renew(self, lease: Lease, seconds: float = LEASE_SECONDS) -> bool:
        """False once another process has taken it."""
        change = leases.update().where(leases.c.name == lease.name, leases.c.token == lease.token)
        with self._database.write(lease.name) as connection:
            return connection.execute(change.values(expires_at=self._database.now + seconds)).rowcount == 1

    def release(self, lease: Lease) -> None:
        self.renew(lease, -1)

    def is_held(self, name: str) -> bool:
        with self._database.read() as connection:
            row = self._row(connection, name)
        return row is not None and _is_live(row)

    def check(self, lease: Lease, within: sa.Connection) -> None:
        """Fences a transaction, which must hold the lock `lease.name`."""
        if within.scalar(sa.select(leases.c.token).where(leases.c.name == lease.name)) != lease.token:
            raise _lost(lease)

    @asynccontextmanager
    async def keep(self, lease: Lease, seconds: float = LEASE_SECONDS) -> AsyncIterator[None]:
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
            while not over.wait(seconds / 5):
                with suppress(OutageError):
                    if not self.renew(lease, seconds):
                        loop.call_soon_threadsafe(interrupt)
                        return

        heart = threading.Thread(target=beat, name=f"lease {lease.name}", daemon=True)
        heart.start()
        try:
            yield
        except asyncio.CancelledError:
            if lost.is_set() and owner.uncancel() == 0:
                raise _lost(lease) from None
            raise
        finally:
            over.set()
            await asyncio.to_thread(heart.join)
            with suppress(OutageError):  # It expires by itself.
                await asyncio.to_thread(self.release, lease)

    def _row(self, connection: sa.Connection, name: str) -> sa.Row[*tuple[Any, ...]] | None:
        current = (leases.c.expires_at > self._database.now).label("current")
        return connection.execute(sa.select(leases, current).where(leases.c.name == name)).first()


def _lost(lease: Lease) -> LeaseLostError:
    return LeaseLostError(f"Another process has taken over {lease.name}; this one has stopped.")


def _is_live(row: sa.Row[*tuple[Any, ...]]) -> bool:
    """A holder on this machine that has died need not be waited for."""
    place, pid, _ = row.holder.rsplit(":", 2)
    return bool(row.current) and (place != _place() or _identity(int(pid)) == row.holder)


def _place() -> str:
    """Process ids mean something only within one boot of one host, in one namespace."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()}:{boot}:{Path('/proc/self/ns/pid').stat().st_ino}"


def _identity(pid: int) -> str | None:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == "Z" else f"{_place()}:{pid}:{fields[18]}"  # The start time tells a reused id apart.
