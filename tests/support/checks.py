"""The few items that a verdict runs again, to learn whether the workflow is deterministic."""

from collections import Counter

from upslope.search.comparison import CHECKS_REPEAT
from upslope_evidence.events import ItemsScored


def scored_items(store, run_id, trial=None):
    """How often each trial, split and item was scored, apart from those checks."""
    events = [event for event in store.find(ItemsScored, run_id, trial) if event.repeat < CHECKS_REPEAT]
    return Counter((event.trial, event.split, item) for event in events for item in event.items)


def checked_items(run):
    """The fields of the item of each check."""
    events = [event for event in run.journal.store.find(ItemsScored, run.id) if event.repeat >= CHECKS_REPEAT]
    return [run.journal.items(event.split)[item].fields for event in events for item in event.items]
