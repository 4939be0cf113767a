"""The files that git ignores. The user's application may depend on one, such as a trained model or an index."""

import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from upslope.intake.files import behind_links
from upslope_workers.workspace.scope import LITTER, SECRETS, Scope

MOST_FILES = 20_000
MOST_FILES_IN_A_FOLDER = 200
# What a program makes again if it is missing.
DISPOSABLE = re.compile(
    r"(^|/)\.|cache|(\b|_)(logs?|te?mp|out|outputs?|results?|runs|wandb|mlruns|build|dist|target|egg-info)(\b|_)",
    re.IGNORECASE,
)


def ignored_files(repo: Path, listed: Collection[str], include: Collection[str]) -> tuple[list[str], list[str]]:
    """Of the files that are not `listed`: all that `include` names, and a sample of the others that may matter."""
    scope = Scope(list(include))
    included: list[str] = []
    others: list[str] = []
    secrets: list[str] = []
    for paths in _walk(repo):
        unlisted = [path for path in paths if path not in listed and not LITTER.search(path)]
        secrets += [path for path in unlisted if SECRETS.search(path)]
        unlisted = [path for path in unlisted if not SECRETS.search(path)]
        included += [path for path in unlisted if path in scope]
        if len(others) < MOST_FILES:
            lasting = (path for path in unlisted if path not in scope and not DISPOSABLE.search(path))
            others += islice(lasting, MOST_FILES_IN_A_FOLDER)
        elif not include:
            break
    linked = behind_links(repo, included + others, secrets)
    return [path for path in included if path not in linked], [path for path in others if path not in linked]


def _walk(repo: Path) -> Iterator[list[str]]:
    """Each folder's files, outside git's own folder and installed packages."""
    for folder, folders, names in os.walk(repo):
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = sorted(set(folders) - {".git", "node_modules"})
        prefix = f"{folder}/"[len(str(repo)) + 1 :]
        yield [prefix + name for name in sorted(names) if name != ".git"]
