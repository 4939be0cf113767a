"""Which failures are retried, which are excused, and that none spreads to other items."""

import asyncio
import functools
import time
from contextlib import nullcontext

import pytest

from support.scoring import ASK, SERVES, failing, score
from support.scripted import Reply
from upslope_evidence.errors import TrialError, UpstreamError
from upslope_workers.evaluation import retries
from upslope_workers.load import Load

ASKS = ASK + 'def answer(item):\n    ask("first " + item["note"])\n    return ask(str(item["n"]))\n'
MODERATED = Reply("Flagged.", status=400, error_code="content_filter")
HIDES = """
def answer(item):
    try:
        return ask(str(item["n"]), {timeout})
    except Exception:
        return None
"""
COMMAND = {"command": "python app/main.py"}


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES_SECONDS", (0.02, 0.1, 0.1))


def hides(timeout):
    """Code that swallows its call's errors."""
    return ASK + HIDES.format(timeout=timeout)


def outputs(scored):
    return {trace.output for trace in scored.traces.values()}


@pytest.mark.parametrize("code", [ASKS, hides(None)])
def test_a_passing_error_is_retried_without_paying_again_for_the_calls_before_it(project, code):
    scored = score(project, code, failing(2, "303"))
    assert (outputs(scored), scored.excused) == ({"ok"}, set())
    assert len(scored.sent) == len(set(scored.sent)) + 2


@pytest.mark.parametrize("times", [1, 99])
def test_a_call_that_a_cache_spares_in_a_second_attempt_still_counts(project, times):
    cached = ASKS + "import functools\nask = functools.cache(ask)\n"
    scored = score(project, cached, failing(times, "303"), objective={"metric": "tokens"})
    assert scored.calls[303] == ["first MARKER-test-303-input", "303"]


def test_an_error_that_one_input_keeps_getting_is_the_codes_own(project):
    scored = score(project, ASKS, failing(99, "303"))
    assert (scored.failed, scored.excused) == ({303}, set())


def test_errors_are_excused_while_the_model_answers_nothing(project):
    scored = score(project, hides(None), lambda _: Reply("No such model.", status=404), size=3)
    assert scored.excused == {300, 301, 302}


@pytest.mark.parametrize("refusal", [MODERATED, Reply(refuses=True)])
def test_a_refused_input_fails_even_if_the_code_hides_it_and_a_passing_refusal_does_not(project, refusal):
    once = failing(1, "304", refusal)
    scored = score(project, hides(None), lambda text: refusal if text == "303" else once(text))
    assert scored.failed == scored.excused == {303}
    assert "refused one of its calls" in scored.traces[303].error


def test_a_refusal_of_a_call_that_names_no_item_fails_only_its_own(project):
    anonymous = ASK + (
        "import contextvars, time\n"
        'def answer(item):\n    contextvars.Context().run(ask, str(item["n"]))\n    time.sleep(0.05)\n'
    )
    scored = score(project, anonymous, failing(99, "303", MODERATED))
    assert scored.failed == scored.excused == {303}


def test_an_outage_is_waited_out_though_the_client_gives_up_and_hides_it(project):
    scored = score(project, hides(0.5), failing(5, "301", Reply("Overloaded.", status=503)), size=2)
    assert (outputs(scored), scored.excused) == ({"ok"}, set())


def test_a_vendor_that_falls_silent_is_waited_for_though_the_client_gives_up(project, monkeypatch):
    monkeypatch.setattr("upslope_workers.evaluation.candidate.PATIENCE_SECONDS", 0.05)
    first_call = functools.cache(time.monotonic)

    def respond(_):
        return Reply("ok", delay_seconds=max(0, first_call() + 3 - time.monotonic()))

    scored = score(project, hides(1), respond, size=1)
    assert (outputs(scored), scored.excused) == ({"ok"}, set())


def test_a_time_out_that_is_too_short_for_a_reply_at_any_load_is_the_codes_own(project):
    scored = score(project, hides(0.5), lambda text: Reply("ok", delay_seconds=1.5 * (text == "301")), size=2)
    assert (scored.traces[300].output, scored.traces[301].output, scored.excused) == ("ok", None, set())


def test_an_item_that_runs_alone_waits_for_other_jobs_and_abandoned_calls_and_holds_new_items_back():
    load, log = Load(), []

    async def call():
        await asyncio.sleep(0.02)
        log.append("abandoned call")

    async def item(name):
        async with load.shared(nullcontext):
            await asyncio.sleep(0)
            load.note_abandoned([asyncio.create_task(call())] if name == "before" else [])
            log.append(name)

    async def alone():
        async with load.alone(nullcontext, 60) as is_quiet:
            await asyncio.sleep(0.01)
            log.append(is_quiet and "alone")

    async def work():
        await asyncio.gather(item("before"), alone(), item("after"))

    asyncio.run(work())
    assert log == ["before", "abandoned call", "alone", "after"]


def test_an_outage_that_lasts_is_no_score(project, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_MULTIPLE", 0.001)
    with pytest.raises(UpstreamError):
        score(project, hides(1), lambda _: Reply("Overloaded.", status=503), size=2)


def test_a_call_that_the_gateway_blocks_is_excused_and_explained(project):
    code = ASK + 'def answer(item):\n    return ask("x", model="other" if item["n"] == 301 else "worker")\n'
    scored = score(project, code)
    assert scored.failed == scored.excused == {301}
    assert "The gateway blocked a call: The model other may not be called" in scored.traces[301].error


@pytest.mark.parametrize(
    ("start", "run"),
    [
        ('READY = ask("load")', {}),
        ('try:\n    READY = ask("load")\nexcept Exception:\n    READY = None', {}),
        ('READY = ask("load")', COMMAND),
        ('READY = ask("load")', {"isolate": True}),
    ],
)
def test_a_start_up_that_meets_an_error_is_tried_again(project, start, run):
    code = f"{ASK}{start}\ndef answer(item):\n    return READY\n" + (SERVES if run is COMMAND else "")
    scored = score(project, code, failing(2, "load"), size=2, run=run)
    assert (outputs(scored), scored.excused) == ({"ok"}, set())


def test_a_lazy_start_up_that_fails_half_way_gets_a_new_process(project):
    code = ASK + (
        "index = None\ndef answer(item):\n    global index\n    if index is None:\n        index = []\n"
        '        index.append(ask("load"))\n    return len(index)\n'
    )
    assert outputs(score(project, code, failing(1, "load"))) == {1}


@pytest.mark.parametrize("run", [{}, COMMAND])
def test_a_program_that_never_starts_gets_no_score(project, run):
    with pytest.raises(TrialError, match="no index"):
        score(project, "raise RuntimeError('no index')\n", run=run)


def test_a_seed_that_hides_a_failed_call_on_every_item_is_refused_with_the_reason(project):
    code = hides(None).replace('"n"]), None', '"n"]), model="other"')
    with pytest.raises(TrialError, match=r"it hid a failed call .*The model other may not be called"):
        score(project, code, job={"split": "train", "items": range(12)})


def test_a_command_that_its_first_item_kills_fails_only_that_item(project):
    code = "import json\ndef answer(item):\n    assert item['n'] != 300\n    return 1\n" + SERVES
    scored = score(project, code, run=COMMAND | {"concurrency": 4}, models={})
    assert (scored.failed, scored.excused) == ({300}, set())


def test_what_the_sandbox_denies_is_excused_and_the_codes_own_mistakes_are_not(project):
    outside = project.root.parent / "outside.txt"
    outside.write_text("Here, but not in the sandbox.\n")
    code = """
        def answer(item):
            attempts = {300: lambda: open(OUTSIDE, "w"), 301: lambda: open(OUTSIDE)}
            attempts |= {302: lambda: open("nowhere.txt"), 303: lambda: 1 / 0}
            attempts.get(item["n"], int)()
    """
    scored = score(project, code.replace("OUTSIDE", repr(str(outside))), sandbox={}, models={})
    assert (scored.failed, scored.excused) == ({300, 301, 302, 303}, {300, 301})


@pytest.mark.parametrize("run", [{}, COMMAND])
def test_an_output_that_is_nested_too_deeply_fails_at_once_and_names_the_limit(project, run):
    levels = "LEVELS = {300: 200, 301: 201, 302: 900, 303: 100_000}"
    function = """
def answer(item):
    value = 1
    for _ in range(LEVELS[item["n"]]):
        value = [value]
    return value
"""
    command = """
import json, sys
for asked in map(json.loads, sys.stdin):
    count = LEVELS[asked["item"]["n"]]
    print('{"id": "%s", "output": %s1%s}' % (asked["id"], "[" * count, "]" * count))
"""
    scored = score(project, levels + (command if run else function), size=4, run=run, models={})
    assert scored.failed == {301, 302, 303}
    assert all("nested more than 200 levels" in scored.traces[n].error for n in scored.failed)
