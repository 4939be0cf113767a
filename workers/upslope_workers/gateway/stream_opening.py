"""Holds back the events that open a stream, so that an error before its first content can be retried unseen."""

from upslope_workers.gateway.streams import data_of
from upslope_workers.gateway.wire import as_list, as_object, decode

OPENING_TYPES = ("message_start", "ping", "response.created", "response.queued", "response.in_progress")


class Opening:
    """An event of an unknown kind counts as content, so no format is held back by mistake."""

    def __init__(self) -> None:
        self.is_over = False
        self._held = bytearray()

    def release(self, event: bytes) -> bytes:
        """What may be passed on now that `event` has come."""
        self._held += event
        self.is_over = self.is_over or not _is_opening(event)
        return self.rest() if self.is_over else b""

    def rest(self) -> bytes:
        held = bytes(self._held)
        self._held.clear()
        return held


def _is_opening(event: bytes) -> bool:
    fields = decode(data_of(event))
    if "choices" in fields:
        choices = [as_object(choice) for choice in as_list(fields["choices"])]
        deltas = [as_object(choice.get("delta")) for choice in choices]
        return not any(value for delta in deltas for name, value in delta.items() if name != "role")
    if "messageStart" in fields:
        return True
    return fields.get("type") in OPENING_TYPES or (event.startswith(b":") and not fields)
