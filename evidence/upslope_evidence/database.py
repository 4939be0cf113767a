"""Transactions on SQLite or PostgreSQL, with the schema brought up to date on opening."""

import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from upslope_evidence.errors import InputError, StoreError
from upslope_evidence.settings import require_cluster_extra

MIGRATIONS = Path(__file__).parent / "migrations"
PATIENCE_SECONDS = 120
T = TypeVar("T")


def patiently(write: Callable[[], T]) -> T:
    """For recording paid work, which is worth waiting out a restart for. `write` must be safe to repeat."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(StoreError):
            return write()
        time.sleep(0.5)
    return write()


class Database:
    """Raises StoreError whenever the database cannot be reached or written."""

    def __init__(self, url: str) -> None:
        try:
            address = sa.make_url(url)
        except ArgumentError:
            raise InputError("UPSLOPE_DATABASE_URL is not a URL. Write postgresql://USER:PASSWORD@HOST/NAME.") from None
        if address.drivername not in ("sqlite", "postgresql", "postgresql+psycopg") or not address.database:
            raise InputError("UPSLOPE_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE.")
        self.is_sqlite = address.get_backend_name() == "sqlite"
        endings = ("", "-wal", "-shm") if self.is_sqlite else ()
        self.files = [Path(f"{address.database}{ending}").absolute() for ending in endings]
        self.url = url
        self._name = address.render_as_string(hide_password=True)
        # SQLite makes a blocked writer sleep for whole milliseconds, so this process's writers queue here instead.
        self._sqlite_writer = threading.Lock()
        self._engine = _open_sqlite(address) if self.is_sqlite else _open_postgresql(address)
        weakref.finalize(self, self._engine.dispose)
        # One clock for all hosts, in seconds since 1970.
        self.now: sa.ColumnElement[float] = sa.literal_column(
            "((julianday('now') - 2440587.5) * 86400.0)"
            if self.is_sqlite
            else "extract(epoch from clock_timestamp())::float8",
            sa.Double,
        )
        self.up_since: sa.ColumnElement[float] = sa.literal_column(
            "0.0" if self.is_sqlite else "extract(epoch from pg_postmaster_start_time())::float8", sa.Double
        )
        self._migrate()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (DBAPIError, PoolTimeout) as error:
            is_lost = isinstance(error, DBAPIError) and error.connection_invalidated
            if not is_lost and not isinstance(error, OperationalError | InterfaceError | PoolTimeout):
                raise
            cause = " ".join(str(getattr(error, "orig", error)).split())
            raise StoreError(f"The database {self._name} failed: {cause}. Check it and its disk.") from error

    @contextmanager
    def write(self, *locks: str) -> Iterator[sa.Connection]:
        """One transaction. Writers that name the same lock go one at a time, across all processes."""
        if self.is_sqlite:
            with self._sqlite_writer, self.read() as connection, connection.begin():
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
            return
        with self.read() as connection, connection.begin():
            for key in sorted({zlib.crc32(lock.encode()) for lock in locks}):
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.cast(key, sa.BigInteger))))
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        known = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
        with self.read() as connection:
            found = None
            if sa.inspect(connection).has_table("alembic_version"):
                found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if found == known[-1]:
            return
        if found and found not in known:
            raise InputError(f"The database {self._name} was written by a newer Upslope. Upgrade this one.")
        from alembic import command, config

        with self.write("migrations") as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(settings, "head")


def _open_sqlite(address: sa.URL) -> sa.Engine:
    Path(address.database or "").parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    engine = sa.create_engine(address, connect_args={"timeout": 60, "isolation_level": None}, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")

    return engine


def _open_postgresql(address: sa.URL) -> sa.Engine:
    require_cluster_extra()
    # A dead network is noticed in half a minute.
    options = {"connect_timeout": 10, "keepalives_idle": 15, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
    engine = sa.create_engine(address, pool_pre_ping=True, pool_size=8, max_overflow=8, connect_args=options)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A process that freezes inside a transaction would otherwise keep its locks from everyone.
        connection.execute("SET idle_in_transaction_session_timeout = '10s'")
        connection.commit()

    return engine
