"""What running a commit again on its recorded replies needs, where that must leave the run's store as it is."""

from collections.abc import Iterator, Sequence
from typing import Any

from upslope_evidence.blobs import Blobs
from upslope_evidence.database import Database
from upslope_evidence.errors import UpslopeError
from upslope_evidence.events import ItemsScored
from upslope_evidence.experiment import Experiment


class OverlayBlobs(Blobs):
    """Reads the run's blobs too, and adds none to them."""

    def __init__(self, database: Database, below: Blobs) -> None:
        super().__init__(database)
        self._below = below

    def get(self, digest: str) -> bytes:
        try:
            return super().get(digest)
        except UpslopeError:
            return self._below.get(digest)


def other_calls(blobs: Blobs, events: Sequence[ItemsScored]) -> Iterator[dict[str, Any]]:
    """The calls that are in no trace."""
    for event in events:
        for digest in filter(None, [*(startup.calls for startup in event.startups), event.unattributed]):
            yield from blobs.get_json(digest)


def without_secrets(experiment: Experiment) -> Experiment:
    services = {name: service.model_copy(update={"secret_env": None}) for name, service in experiment.services.items()}
    return experiment.model_copy(update={"services": services})
