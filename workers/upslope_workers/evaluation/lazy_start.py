"""Telling which calls of a process's first item set the process up, such as those that build an index."""

from collections.abc import Sequence
from typing import Any

from upslope_evidence.blobs import Blobs
from upslope_workers.gateway import Call
from upslope_workers.gateway.transcript import readable

QUOTED_CHARACTERS = 40


def split_off_startup(
    blobs: Blobs, item: dict[str, Any], first: Sequence[Call], again: Sequence[Call]
) -> tuple[list[Call], list[Call]]:
    """Returns the start-up's calls and the item's, from the calls of two runs of the item in one new process.

    The start-up's are those that come before any that was made again. A cache also spares calls the second time, so
    one that quotes the item stays the item's. Nothing is split off if the second run made no calls, or new ones.
    """
    repeated = {call.request for call in again}
    if not repeated or not repeated <= {call.request for call in first}:
        return [], list(first)
    count = next(place for place, call in enumerate(first) if call.request in repeated)
    text = max((value for value in item.values() if isinstance(value, str)), key=len, default="")[:QUOTED_CHARACTERS]
    is_startup = [place < count and not (text and text in readable(blobs, call)[0]) for place, call in enumerate(first)]
    startup = [call for call, flag in zip(first, is_startup, strict=True) if flag]
    return startup, [call for call, flag in zip(first, is_startup, strict=True) if not flag]
