"""Waiting for the replies that a stopping run has already paid for."""

import asyncio
import threading
from contextlib import suppress

from upslope.review.words import count_of, dollars
from upslope_evidence.errors import LeaseLostError, StoreError
from upslope_evidence.events import Waiting
from upslope_evidence.journal import Journal
from upslope_workers.gateway import Gateway

POLL_SECONDS = 0.05


async def wait_for_replies(journal: Journal, gateway: Gateway, impatient: threading.Event | None) -> None:
    """Returns when no gateway on any host is reading a reply for the run. Says so on the record if it has to wait.

    `impatient` is given where a person can press Ctrl-C. Setting it, or cancelling this, abandons the replies that
    are being read in this process.
    """
    is_announced = False
    try:
        while not (impatient and impatient.is_set()):
            try:
                reserved_usd = await asyncio.to_thread(journal.store.ledger.usd_in_flight, journal.run)
            except StoreError:
                reserved_usd = []
            if not reserved_usd and not gateway.calls_in_flight(journal.run):
                return
            if reserved_usd and not is_announced:
                with suppress(StoreError):
                    journal.append(Waiting(reason=_notice(reserved_usd, can_abandon=impatient is not None)))
                    is_announced = True
            await asyncio.sleep(POLL_SECONDS)
    except LeaseLostError:  # The calls in flight may be those of the run's next controller.
        return
    finally:
        gateway.abandon_calls(journal.run)


def _notice(reserved_usd: list[float], *, can_abandon: bool) -> str:
    notice = f"The run stops when the replies to {count_of(len(reserved_usd), 'call')} in flight are on record."
    if not can_abandon:
        return notice
    cost = f", which takes up to {dollars(sum(reserved_usd))} from the budget" if any(reserved_usd) else ""
    return f"{notice} Press Ctrl-C again to abandon them{cost}."
