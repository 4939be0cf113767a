"""Made-up keys, and a way to look for one in all that a run has stored."""

import random
import string
import subprocess
import zlib

from upslope_evidence.tables import blobs
from upslope_workers.workspace.repository import Repository


def made_up(beginning="", length=40, letters=string.ascii_letters + string.digits):
    """It is put together here, so that no file of ours holds anything that looks like a key."""
    return beginning + "".join(random.Random(f"{beginning}{length}").choices(letters, k=length))


def stored(store, folder):
    """Every byte in the store's blobs, with git's packs opened."""
    Repository(folder, store.blobs)
    with store.database.read() as connection:
        contents = [zlib.decompress(row.deflated) for row in connection.execute(blobs.select())]
    for pack in (each for each in contents if each.startswith(b"PACK")):
        subprocess.run(["git", "unpack-objects", "-q"], cwd=folder, input=pack, check=True)
    everything = subprocess.check_output(["git", "cat-file", "--batch", "--batch-all-objects"], cwd=folder)
    return b"".join([*contents, everything])


def evidence_of(run, folder):
    """The blobs, the database's own files and the run's views."""
    files = [path.read_bytes() for path in run.settings.home.rglob("*") if path.is_file()]
    return b"".join([stored(run.journal.store, folder), *files])
