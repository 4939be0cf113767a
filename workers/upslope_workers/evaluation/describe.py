"""Train traces as text, for models to read."""

from typing import Any

from upslope_evidence.records import Trace
from upslope_workers.gateway import Call
from upslope_workers.gateway.transcript import readable
from upslope_workers.site import Site
from upslope_workers.text import as_text, clip


def describe(site: Site, trace: Trace, characters: int, *, with_calls: bool = False) -> str:
    """`trace` must be of the train split. Each of its parts is cut to `characters`."""
    experiment, item = site.experiment, site.items("train")[trace.item]
    labels = experiment.data.labels if experiment.data else ()
    metric = experiment.objective.metric
    result = "failed" if trace.error is not None else f"{metric} {trace.metrics[metric]:.4g}"
    parts: list[tuple[str, Any]] = [
        ("input", {k: v for k, v in item.fields.items() if k not in labels and k != "id"}),
        ("labels", {k: v for k, v in item.fields.items() if k in labels} or None),
    ]
    for fields in trace.calls if with_calls else ():
        if not fields["judge"]:
            call = Call(**{k: v for k, v in fields.items() if k != "judge"})
            prompt, reply = readable(site.store.blobs, call)
            parts += [(f"sent to {call.model}", prompt), (f"reply from {call.model}", reply)]
    parts += [("printed", trace.log or None), ("output", trace.output)]
    parts += [("error", trace.error), ("feedback", trace.feedback or None)]
    lines = (f"{name}: {clip(as_text(value), characters)}" for name, value in parts if value is not None)
    return "\n".join([f"Item {item.id}: {result}", *lines])
