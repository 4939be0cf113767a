"""The modification times of the owner's files, which git does not keep. Code may load the newest model, for one."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from upslope_evidence.base import Section
from upslope_workers.workspace.layer import folders_of, walk

Times = dict[str, Annotated[int, Field(gt=-(2**63), lt=2**63)]]


class FileTimes(Section):
    """Nanoseconds by path, for the repository and for each stored mount. A folder's name ends in a slash."""

    repository: Times = {}
    mounts: dict[str, Times] = {}


def times_of(folder: Path, paths: Iterable[str]) -> Times:
    """Of those of these files that exist, and of their folders."""
    names = set(paths)
    times = {}
    for name in sorted(names | folders_of(names)):
        with suppress(FileNotFoundError):
            if name.isprintable():
                times[name] = os.lstat(f"{folder}/{name}").st_mtime_ns
    return times


def set_time(path: str, nanoseconds: int) -> None:
    os.utime(path, ns=(nanoseconds, nanoseconds), follow_symlinks=False)


def set_times(folder: Path, times: Mapping[str, int]) -> None:
    """Goes by what the folder holds, so that no recorded name can lead out of it."""
    for name, _ in walk(folder, True):
        if name in times:
            set_time(f"{folder}/{name}", times[name])
