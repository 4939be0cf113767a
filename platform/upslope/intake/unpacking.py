"""The text in a file of any common format, for searching. Nothing in the file is run."""

import codecs
import gzip
import json
import lzma
import pickletools
import sqlite3
import zipfile
import zlib
from bz2 import BZ2File
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from upslope.intake import columnar
from upslope_evidence.errors import InputError

MAX_SEARCHED_BYTES = 200_000_000
PIECE_BYTES = 4_000_000
COMPRESSED: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    b"\x1f\x8b": gzip.GzipFile,
    b"BZh": BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
}
PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
DAMAGE = (InputError, OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def pieces_of(file: Path) -> Iterator[bytes]:
    """The first 200 MB, a few megabytes at a time. A damaged file gives as much as can be read."""
    piece = bytearray()
    room = MAX_SEARCHED_BYTES
    with suppress(*DAMAGE, sqlite3.Error):
        for part in _unpacked(file):
            piece += part
            room -= len(part)
            if room < 0:
                break
            if len(piece) > PIECE_BYTES:
                end = piece.rfind(b"\n") + 1 or len(piece)
                yield bytes(piece[:end])
                del piece[:end]
    yield bytes(piece)


def _unpacked(file: Path) -> Iterator[bytes]:
    with file.open("rb") as opened:
        start = opened.peek(16)[:16]
        if start.startswith(b"SQLite format 3\0"):
            yield from _rows_of_database(file)
        elif file.name.lower().endswith(columnar.SUFFIXES):
            yield from (json.dumps(row, default=lambda _: None).encode() + b"\n" for row in columnar.rows_of(file))
        elif start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(opened) as archive:
                for member in archive.infolist():
                    with archive.open(member) as inner:
                        yield from _contents(inner)
        elif open_packed := next((way for magic, way in COMPRESSED.items() if start.startswith(magic)), None):
            with open_packed(file) as inner:
                yield from _contents(inner)
        else:
            yield from _contents(opened)


def _contents(opened: IO[bytes] | BufferedIOBase) -> Iterator[bytes]:
    first = opened.read(2**20)
    if first.startswith(PICKLES):
        yield from _values_of_pickle(first + opened.read(MAX_SEARCHED_BYTES))
        return
    # Excel's "Unicode text", and what PowerShell redirects to a file.
    is_wide = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder = codecs.getincrementaldecoder("utf-16")(errors="ignore") if is_wide else None
    while first:
        yield decoder.decode(first).encode(errors="ignore") if decoder else first
        first = opened.read(2**20)


def _rows_of_database(file: Path) -> Iterator[bytes]:
    with closing(sqlite3.connect(f"{file.absolute().as_uri()}?immutable=1", uri=True)) as database:
        database.text_factory = bytes
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE 'CREATE VIRTUAL%'"
        for (name,) in database.execute(tables).fetchall():
            quoted = name.decode().replace('"', '""')
            for row in database.execute(f'SELECT * FROM "{quoted}"'):
                yield b"\t".join(map(_as_bytes, row)) + b"\n"


def _values_of_pickle(content: bytes) -> Iterator[bytes]:
    """Reads the instructions without carrying them out. A repeated value is stored once and then referred to."""
    memo: dict[int, bytes] = {}
    value = b""
    for instruction, argument, _ in pickletools.genops(content):
        if instruction.name == "MEMOIZE" or instruction.name.endswith("PUT"):
            memo[argument if isinstance(argument, int) else len(memo)] = value
        elif instruction.name != "FRAME":
            constant = {"NEWTRUE": True, "NEWFALSE": False}.get(instruction.name, argument)
            is_reference = instruction.name.endswith("GET") and isinstance(argument, int)
            value = memo.get(int(argument or 0), b"") if is_reference else _as_bytes(constant)
            yield value + b"\n"


def _as_bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else b"" if value is None else str(value).encode(errors="ignore")
