"""The ways in which each vendor's reply ends badly: cut off, refused, or with an error inside its stream."""

CHAT_REASONS = {"length": "length", "refusal": "content_filter"}
RESPONSES_REASONS = {"length": "max_output_tokens", "refusal": "content_filter"}
MESSAGES_REASONS = {"length": "max_tokens", "refusal": "refusal"}


def end_short(route, whole, events, why):
    """Changes a reply and its events in place, to say that it ended for this reason: "length" or "refusal"."""
    if route == "chat":
        choices = [choice for event in (whole, *events[:-1]) for choice in event["choices"]]
        for choice in choices:
            choice["finish_reason"] = choice["finish_reason"] and CHAT_REASONS[why]
    elif route == "responses":
        whole.update(status="incomplete", incomplete_details={"reason": RESPONSES_REASONS[why]})
        events[-1].update(type="response.incomplete", response=whole)
    else:
        whole["stop_reason"] = MESSAGES_REASONS[why]
        events[-2]["delta"]["stop_reason"] = MESSAGES_REASONS[why]


def end_in_error(route, events, reply):
    """The events of a stream that ends in the reply's `stream_error`."""
    message = "Scripted error in a stream."
    kept = events[:1] if reply.errs_early else events[: len(events) // 2]
    if route == "responses":
        counted = events[-1]["response"]
        usage = counted["usage"] if reply.errs_counted else None
        failed = {**counted, "status": "failed", "output": [], "usage": usage}
        failed["error"] = {"code": reply.stream_error, "message": message}
        return [*kept, {"type": "response.failed", "sequence_number": len(kept), "response": failed}]
    error = {"error": {"type": reply.stream_error, "message": message}}
    kept += [events[-2]] if reply.errs_counted else []
    return [*kept, {"type": "error", **error} if route == "messages" else error]
