"""Telling which calls of a process's first item set the process up, such as those that build an index."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from upslope_evidence.blobs import Blobs
from upslope_workers.gateway import Call
from upslope_workers.gateway.transcript import readable

QUOTED_CHARACTERS = 40
# Shorter values turn up in any long text.
FEWEST_CHARACTERS = 8
FEWEST_DIGITS = 3


def split_off_startup(
    blobs: Blobs, item: dict[str, Any], first: Sequence[Call], again: Sequence[Call]
) -> tuple[list[Call], list[Call]]:
    """Returns the start-up's calls and the item's, from the calls of two runs of the item in one new process.

    The start-up's are those that come before any that was made again. A cache also spares calls the second time, so
    one that quotes the item stays the item's. If the cache spared all, the first such call ends the start-up. Nothing
    is split off if the second run made new calls.
    """
    repeated = {call.request for call in again}
    if not repeated <= {call.request for call in first}:
        return [], list(first)
    quotation = _quotation_of(item)

    def quotes(call: Call) -> bool:
        return quotation.search(readable(blobs, call)[0]) is not None

    ends = (place for place, call in enumerate(first) if (call.request in repeated if repeated else quotes(call)))
    count = next(ends, 0)
    startup: list[Call] = []
    own: list[Call] = []
    for call in first[:count]:
        (own if quotes(call) else startup).append(call)
    return startup, own + list(first[count:])


def _quotation_of(item: dict[str, Any]) -> re.Pattern[str]:
    """Matches the beginning of any of the item's values, or of its telling ones if it has such."""
    values = [text for value in _values(item) if (text := str(value).strip()[:QUOTED_CHARACTERS])]
    telling = [text for text in values if len(text) >= (FEWEST_DIGITS if text.isdigit() else FEWEST_CHARACTERS)]
    patterns = (re.escape(text) + (r"(?!\d)" if text.isdigit() else "") for text in telling or values)
    return re.compile(rf"(?<!\d)(?:{'|'.join(patterns) or '(?!)'})", re.IGNORECASE)


def _values(item: dict[str, Any]) -> Iterator[Any]:
    pending: list[Any] = [item]
    for value in pending:
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        else:
            yield value
