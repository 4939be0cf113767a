"""Whose each call is: an item's, a start-up's or nobody's."""

import pytest

from support.project import MAIN
from support.scoring import ASK, SERVES, score
from support.scripted import Reply

NUMBERS = range(300, 306)
OWN = {n: [f"item {n}"] for n in NUMBERS}
QUERY = "    return ask(f\"item {item['n']}\")\n"
EAGER = ASK + 'ask("index one"), ask("index two")\ndef answer(item):\n' + QUERY
LAZY = ASK + (
    'import functools\nindex = functools.cache(lambda: (ask("index one"), ask("index two")))\n'
    "def answer(item):\n    index()\n" + QUERY
)
NODE = """
const http = require("http");
const url = process.env.OPENAI_BASE_URL + "/chat/completions";
const options = { method: "POST", headers: { authorization: "Bearer " + process.env.OPENAI_API_KEY } };
const body = (content) => JSON.stringify({ model: "worker", max_tokens: 20, messages: [{ role: "user", content }] });
const fetched = (text) => fetch(url, { ...options, body: body(text) }).then((reply) => reply.text());
const posted = (text) => new Promise((done) => http.request(url, options, (r) => done(r.resume())).end(body(text)));
const queue = [];
async function work() {
  const { id, item } = queue.shift();
  await (item.n % 2 ? fetched : posted)(`item ${item.n}`);
  console.log(JSON.stringify({ id, output: 1 }));
}
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  queue.push(JSON.parse(line));
  START;
});
"""


def slowly(_):
    """So that the items overlap."""
    return Reply("ok", delay_seconds=0.05)


@pytest.mark.parametrize(
    ("code", "run"),
    [(EAGER, {}), (LAZY, {}), (EAGER + SERVES, {"command": "python app/main.py"})],
    ids=["at import", "on the first item", "in a command"],
)
@pytest.mark.parametrize("metric", ["score", "tokens"])
def test_start_up_calls_are_kept_apart_from_the_items(project, code, run, metric):
    scored = score(project, code, run=run, objective={"metric": metric})
    [startup] = scored.startups
    assert (scored.calls, startup[:2]) == (OWN, ["index one", "index two"])
    assert [text[:6] for text in startup[2:]] == (["item 1"] if metric == "tokens" else []), "it warms up on train"
    assert len({trace.metrics["tokens"] for trace in scored.traces.values()}) == 1
    assert len(scored.sent) == len(set(scored.sent))


@pytest.mark.parametrize("metric", ["score", "tokens"])
def test_a_call_that_a_cache_would_spare_the_second_time_is_still_the_items(project, metric):
    cached = """
import functools
cached = functools.cache(ask)
def answer(item):
    cached(item["note"].lower()), cached(f"n = {item['n']}")
"""
    scored = score(project, ASK + cached + QUERY, objective={"metric": metric})
    assert scored.calls == {n: [f"marker-test-{n}-input", f"n = {n}", f"item {n}"] for n in NUMBERS}


def test_a_lazy_start_up_is_found_though_a_cache_spares_every_call_the_second_time(project):
    scored = score(project, LAZY + "ask = functools.cache(ask)\n")
    assert (scored.calls, scored.startups) == (OWN, [["index one", "index two"]])


def test_an_item_with_a_process_of_its_own_files_the_calls_of_any_program(project):
    code = ASK + "item = json.loads(input())\n" + QUERY.strip().removeprefix("return ")
    assert score(project, code, slowly, run={"script": "python app/main.py", "concurrency": 6}).calls == OWN


@pytest.mark.parametrize(
    "start", ["work()", "if (queue.length === 1) setTimeout(async () => { while (queue.length) await work() }, 20)"]
)
def test_a_node_command_with_several_items_files_each_call_under_its_own(project, start):
    files = {"app/main.cjs": NODE.replace("START", start)}
    scored = score(project, files, slowly, run={"command": "node app/main.cjs", "concurrency": 6})
    assert (scored.calls, scored.unattributed) == (OWN, [])


def test_calls_from_an_items_own_threads_and_tasks_are_its_own(project):
    code = """
import asyncio, concurrent.futures, threading
pool = concurrent.futures.ThreadPoolExecutor(3)
def answer(item):
    text = f"item {item['n']}"
    thread = threading.Thread(target=ask, args=[text])
    thread.start(), thread.join()
    pool.submit(ask, text).result()
    asyncio.run(asyncio.to_thread(ask, text))
"""
    assert score(project, {MAIN: ASK + code}, slowly).calls == {n: texts * 3 for n, texts in OWN.items()}


def test_the_calls_of_a_worker_that_serves_many_items_are_under_none_and_still_cost(project):
    code = """
import queue, threading, time
jobs, started = queue.Queue(), threading.Lock()
def work():
    for text, done in iter(jobs.get, None):
        ask(text), done.set()
def answer(item):
    if item["n"] < 300:
        return
    done = threading.Event()
    jobs.put((f"item {item['n']}", done))
    if started.acquire(blocking=False):
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
    done.wait()
"""
    scored = score(project, ASK + code, objective={"metric": "tokens"})
    assert scored.calls == {n: [] for n in NUMBERS}
    assert sorted(scored.unattributed) == [f"item {n}" for n in NUMBERS]
    assert sum(trace.metrics["tokens"] for trace in scored.traces.values()) == pytest.approx(scored.billed_tokens)


def test_streams_differ_in_the_draws_of_seeded_generators_but_not_in_what_loading_drew(project):
    code = """
        import random, numpy
        random.seed(0), numpy.random.seed(0)
        own, modern, shots = random.Random(0), numpy.random.default_rng(0), random.random()
        def answer(item):
            return [shots, random.random(), own.random(), numpy.random.rand(), modern.random(), hash("text")]
    """
    first, second, repeated = (
        score(project, code, size=1, job={"offset": offset}, models={}).traces[300].output for offset in (1, 2, 2)
    )
    assert [a == b for a, b in zip(first, second, strict=True)] == [True] + [False] * 5
    assert second == repeated
