"""Reading a split's traces without holding all of their outputs, each of which may be megabytes long."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from upslope_evidence.blobs import Blobs
from upslope_evidence.events import ItemsScored
from upslope_evidence.records import Trace

SORTED_IN_MEMORY_BYTES = 4_000_000
KEPT_OUTPUT_CHARACTERS = 20_000


def stored_traces(blobs: Blobs, events: Iterable[ItemsScored]) -> Iterator[Trace]:
    """In the order in which they were scored, one batch in memory at a time."""
    for event in events:
        yield from map(Trace.model_validate, blobs.get_json(event.traces))


def sorted_traces(traces: Iterable[Trace], key: Callable[[Trace], Any] = lambda trace: trace.item) -> Iterator[Trace]:
    """Like `sorted`, but long traces wait in a temporary file."""
    with tempfile.SpooledTemporaryFile(SORTED_IN_MEMORY_BYTES) as spool:
        places = []
        for trace in traces:
            places.append((key(trace), spool.tell()))
            spool.write(json.dumps(trace.model_dump()).encode() + b"\n")
        for _, offset in sorted(places):
            spool.seek(offset)
            yield Trace.model_validate(json.loads(spool.readline()))


def shortened(trace: Trace) -> Trace:
    """For a trace that is kept to be quoted. A long output becomes the two ends of its text."""
    text = trace.output if isinstance(trace.output, str) else json.dumps(trace.output, ensure_ascii=False)
    if len(text) <= KEPT_OUTPUT_CHARACTERS:
        return trace
    half = KEPT_OUTPUT_CHARACTERS // 2
    output = f"{text[:half]} [{len(text) - 2 * half} characters left out] {text[-half:]}"
    return trace.model_copy(update={"output": output})
