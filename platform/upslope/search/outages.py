"""Waiting out a vendor's outage, so that it costs the run neither its result nor its time budget."""

import time
from datetime import UTC, datetime

from upslope_evidence import events as ev
from upslope_evidence.errors import UpstreamError
from upslope_evidence.journal import Journal
from upslope_evidence.store import Record

# A run waits this many times as long as one call does, which by default is two hours.
PATIENCE_MULTIPLE = 60
# These are recorded even while nothing can be done.
IDLE_EVENTS = (ev.JobRan, ev.Waiting, ev.ControllerReady)


class Outages:
    """Listens to a run's journal, to know when work was last recorded."""

    def __init__(self, journal: Journal, call_patience_seconds: float) -> None:
        self._journal = journal
        self._limit_seconds = min(
            PATIENCE_MULTIPLE * call_patience_seconds, 60 * journal.state.experiment.budget.minutes
        )
        self._note_work()
        journal.listeners.append(self._hear)

    def wait_out(self, error: UpstreamError) -> None:
        """Records that the run is waiting, and gives it back the time since its last work. Raises if that is long."""
        state = self._journal.state
        lost_seconds = max(0, state.seconds_at(datetime.now(UTC)) - self._run_seconds_at_work)
        self._journal.append(ev.Waiting(reason=f"{error} The run keeps trying.", lost_seconds=lost_seconds))
        if time.monotonic() - self._worked_at >= self._limit_seconds:
            raise UpstreamError(f"{error} When it is back: upslope resume {state.run}") from error

    def _hear(self, record: Record) -> None:
        if not isinstance(record.event, IDLE_EVENTS):
            self._note_work()

    def _note_work(self) -> None:
        self._worked_at = time.monotonic()
        self._run_seconds_at_work = self._journal.state.seconds
