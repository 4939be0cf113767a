"""Content-addressed bytes: snapshots, patches, outputs, traces and model replies."""

import hashlib
import json
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from upslope_evidence.database import Database
from upslope_evidence.errors import UpslopeError
from upslope_evidence.tables import blobs

CACHED_BYTES = 100_000
CACHE_SECONDS = 7 * 24 * 3600


class Blobs:
    """With a `cache` folder, large blobs cross the network once. Those unused for a week are dropped from it."""

    def __init__(self, database: Database, cache: Path | None = None) -> None:
        self._cache = cache
        if cache:
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._database = database
        self._insert = (sqlite if database.is_sqlite else postgresql).insert(blobs).on_conflict_do_nothing()

    def put(self, content: bytes, within: sa.Connection | None = None) -> str:
        """Stores `content`, as part of the transaction `within` if one is given, and returns its hash."""
        digest = hashlib.sha256(content).hexdigest()
        row = {"hash": digest, "deflated": zlib.compress(content, 1)}
        if within is not None:
            within.execute(self._insert, row)
        else:
            with self._database.write() as connection:
                connection.execute(self._insert, row)
        return digest

    def get(self, digest: str) -> bytes:
        if self._cache is None:
            return self._fetch(digest)
        with suppress(OSError):
            content = (self._cache / digest).read_bytes()
            if hashlib.sha256(content).hexdigest() == digest:  # A file that was half written is fetched again.
                (self._cache / digest).touch()
                return content
        content = self._fetch(digest)
        if len(content) >= CACHED_BYTES:
            with suppress(OSError):
                for file in self._cache.iterdir():
                    if file.stat().st_mtime < time.time() - CACHE_SECONDS:
                        file.unlink()
                (self._cache / digest).write_bytes(content)
        return content

    def _fetch(self, digest: str) -> bytes:
        with self._database.read() as connection:
            deflated = connection.scalar(sa.select(blobs.c.deflated).where(blobs.c.hash == digest))
        if deflated is None:
            raise UpslopeError(f"The evidence store has lost blob {digest}. Restore the database from a backup.")
        return zlib.decompress(deflated)

    def put_json(self, value: Any) -> str:
        return self.put(json.dumps(value, separators=(",", ":")).encode())

    def get_json(self, digest: str) -> Any:
        return json.loads(self.get(digest))
