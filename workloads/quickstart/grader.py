"""NDCG@10 for a query that has one right answer."""

import json
import math
import os
from functools import cache
from pathlib import Path

CUTOFF = 10
EXCERPT_CHARACTERS = 120


@cache
def documents():
    with Path(os.environ["UPSLOPE_MOUNT_CORPUS"], "corpus.jsonl").open() as lines:
        return {document["id"]: document for document in map(json.loads, lines)}


def score(item, output):
    if not isinstance(output, list) or not output:
        return {"score": 0.0, "feedback": f"The output must be a list of document ids, not {json.dumps(output):.60}."}
    top = output[:CUTOFF]  # Repeats and unknown ids keep their places, so padding never lifts the answer.
    rank = top.index(item["expected"]) + 1 if item["expected"] in top else None
    return {"score": 1 / math.log2(rank + 1) if rank else 0.0, "feedback": feedback(item["expected"], rank, top[0])}


def feedback(expected_id, rank, first):
    expected = documents()[expected_id]
    if rank == 1:
        return f"Expected {expected['name']}: ranked first."
    place = f"ranked {rank}" if rank else f"not in the top {CUTOFF}"
    known = isinstance(first, str) and first in documents()
    winner = documents()[first]["name"] if known else f"{json.dumps(first):.60}, which is not a document id"
    excerpt = " ".join(expected["code"].split())[:EXCERPT_CHARACTERS]
    return f"Expected {expected['name']}: {place}. First was {winner}. The expected code starts: {excerpt}"
