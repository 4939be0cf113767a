"""The sentences that tell which items a run leaves out of its held-out splits."""

from upslope_evidence.events import RunStarted


def left_out_in_words(start: RunStarted) -> list[str]:
    sentences = []
    for split, dataset in start.splits.items():
        left_out = dataset.left_out
        opening = "Left out of the verdict" if split == "test" else "Left out of dev"
        if left_out.duplicates:
            earlier = "train or dev" if split == "test" else "train"
            grouped = ", or in the same group" if start.experiment.data and start.experiment.data.group else ""
            items = _items(left_out.duplicates, split)
            sentences.append(f"{opening}: {items} with the same or nearly the same input as a {earlier} item{grouped}.")
        if left_out.seen:
            runs = ", ".join(left_out.seen_by[:3]) + (" and others" if len(left_out.seen_by) > 3 else "")
            items = _items(left_out.seen, split)
            sentences.append(f"{opening}: {items} seen by an earlier run that this change may come from ({runs}).")
    return sentences


def _items(count: int, split: str) -> str:
    return f"{count:,} {split} item{'' if count == 1 else 's'}"
