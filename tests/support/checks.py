"""The few items that a verdict runs again, to learn whether the workflow is deterministic."""

from collections import Counter

from upslope.search.comparison import CHECKS_REPEAT
from upslope_evidence.events import ItemsScored


def scored_items(store, run_id, trial=None):
    """How often each trial, split and item was scored, apart from those checks."""
    events = [event for event in store.find(ItemsScored, run_id, trial) if event.repeat < CHECKS_REPEAT]
    return Counter((event.trial, event.split, item) for event in events for item in event.items)


def checked_items(run):
    """The fields of the item of each check that the run made itself."""
    store, fork = run.journal.store, run.journal.state.start.fork
    inherited = store.find(ItemsScored, fork.parent) if fork else []
    events = [each for each in store.find(ItemsScored, run.id) if each.repeat >= CHECKS_REPEAT]
    events = [each for each in events if each.split == "test" or each not in inherited]
    return [run.journal.items(event.split)[item].fields for event in events for item in event.items]
