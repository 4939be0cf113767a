"""Keep-or-revert edits the best so far, one at a time. Best-of-N edits the seed, in every slot."""

import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from harness import ITEMS, JOB, SEED_SOURCE, ask, evaluate, mean, post

SLOTS = 1 if JOB["climbs"] else JOB["slots"]


class Search:
    def __init__(self) -> None:
        self._best, self._score = SEED_SOURCE, mean(evaluate(SEED_SOURCE, ITEMS, SLOTS))
        self._lock = threading.Lock()

    def work(self) -> None:
        while True:
            parent = self._best if JOB["climbs"] else SEED_SOURCE
            reply = ask(f"{JOB['goal']}\n\n```python\n{parent}```\n\nReply with the whole improved program.")
            source = reply.partition("```python\n")[2].partition("```")[0]
            score = mean(evaluate(source, ITEMS, SLOTS))
            with self._lock:
                if score > self._score:
                    self._best, self._score = source, score
                    post("/best", source)


if __name__ == "__main__":
    post("/start")
    search, threads = Search(), ThreadPoolExecutor(SLOTS)
    failed, _ = wait([threads.submit(search.work) for _ in range(SLOTS)], return_when=FIRST_EXCEPTION)
    failed.pop().result()
