"""What the command line and the server send each other."""

import ipaddress
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, NonNegativeInt

from upslope_evidence.base import Section
from upslope_evidence.experiment import Experiment, Split
from upslope_evidence.records import Hash, Origin, StoredMount

FileMode = Literal["100644", "100755", "120000"]
LINK: FileMode = "120000"
Tree = dict[str, tuple[FileMode, Hash]]
SettingList = Annotated[
    Sequence[Annotated[str, Field(max_length=20_000)]], Field(max_length=100, description="KEY=VALUE, as after --set.")
]


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Submission(Section):
    """A frozen experiment. It travels as the first member of a tar file, and each blob that it names as another.

    It has no owner, commit or git pack: the server supplies those, from the token and from the files. `grader` has
    the files that candidates may not see, and `duplicates` the number of rows that were left out of each split.
    """

    experiment: Experiment
    seed: Tree
    grader: Tree
    splits: dict[Split, Hash]
    mounts: dict[str, StoredMount]
    origin: Origin
    patches: Annotated[tuple[tuple[str, Hash], ...], Field(max_length=1000)] = ()
    duplicates: dict[Split, NonNegativeInt] = {}


class Body(Section):
    """FastAPI cannot take a section whose validator is built only on first use."""

    model_config = ConfigDict(defer_build=False)


class Draft(Body):
    experiment: Experiment


class Resumption(Body):
    settings: SettingList = ()
    finish: bool = False


class Started(Section):
    run: str


class Appended(Body):
    """An event as the store keeps it."""

    type: Literal["Reviewed", "HoldAnswered", "NoteAdded", "StopRequested"]
    body: str


class Row(Section):
    """A record as the store keeps it, so that its hash can be checked."""

    run: str
    number: int
    at: str
    type: str
    version: int
    trial: str | None
    body: str
    hash: str


class Page(Section):
    rows: list[Row]
    has_more: bool
