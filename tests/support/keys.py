"""Made-up keys, and ways to look at what a run freezes and stores."""

import random
import string
import subprocess
import zlib

from upslope.intake.freeze import freeze
from upslope.intake.loading import load, read_layers
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_evidence.tables import blobs
from upslope_workers.workspace.repository import Repository


def made_up(beginning="", length=40, letters=string.ascii_letters + string.digits):
    """It is put together here, so that no file of ours holds anything that looks like a key."""
    return beginning + "".join(random.Random(f"{beginning}{length}").choices(letters, k=length))


def frozen(project, **overlay):
    settings = Settings.load()
    store = Store.open(settings)
    start = freeze(load(read_layers([project.file, overlay], [])), [project.file], [], store.blobs, settings)
    repository = Repository(project.root.parent / f"git-{start.grader.commit}", store.blobs, start.seed)
    store.close()
    return start, repository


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
