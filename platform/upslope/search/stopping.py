"""Waiting for the replies that a stopping run has already paid for."""

import asyncio
import threading
from contextlib import suppress

from upslope.review.words import count_of
from upslope_evidence.errors import LeaseLostError, StoreError
from upslope_evidence.events import Waiting
from upslope_evidence.journal import Journal
from upslope_workers.gateway import Gateway

POLL_SECONDS = 0.05


async def wait_for_replies(journal: Journal, gateway: Gateway, impatient: threading.Event) -> None:
    """Returns when no gateway on any host is reading a reply for the run. Says so on the record if it has to wait.

    Setting `impatient`, or cancelling this, abandons the replies that are being read in this process.
    """
    try:
        with suppress(LeaseLostError):  # The calls in flight may be those of the run's next controller.
            is_announced = False
            while not impatient.is_set() and (count := await _calls_in_flight(journal, gateway)):
                with suppress(StoreError):
                    if not is_announced:
                        journal.append(Waiting(reason=_notice(count)))
                        is_announced = True
                await asyncio.sleep(POLL_SECONDS)
    finally:
        gateway.abandon_calls(journal.run)


def _notice(count: int) -> str:
    calls = count_of(count, "call")
    return f"It will stop after the replies to {calls} in flight, which are paid for. Ctrl-C abandons them."


async def _calls_in_flight(journal: Journal, gateway: Gateway) -> int:
    try:
        return await asyncio.to_thread(journal.store.ledger.calls_in_flight, journal.run)
    except StoreError:
        return gateway.calls_in_flight(journal.run)
