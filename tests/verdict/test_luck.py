"""Whole runs in real sandboxes: noise, asking again, identical repeats and a small dev split."""

import csv
import io
from collections import Counter

import pytest

import upslope
from support.in_process import command
from support.project import MAIN, rows, solver
from support.scripted import ScriptedServer
from upslope.search.looks import Looks, fingerprint_of
from upslope_evidence import events as ev

# A process is good or poor as a server says. The patch is right on train and dev, and is the seed on test.
ASKS_AT_START = """\
import os, urllib.request
IS_GOOD = urllib.request.urlopen(os.environ["UPSLOPE_SERVICE_COIN"] + "/{name}").read().count(b"good")
def answer(item):
    return 2 * item["n"] if IS_GOOD or item["n"] < {below} else 0
"""
SCRIPT = {"data": None, "grade": None, "run": {"script": "python app/main.py"}}


def script(expression):
    return f"import os, random\nSEED = int(os.environ['UPSLOPE_SEED'])\nprint('score:', {expression})\n"


def items_run(run, trial, split):
    events = run.journal.store.find(ev.ItemsScored, run.id, trial)
    return sum(len(event.items) for event in events if event.split == split and not event.copied)


@pytest.fixture
def expensive(monkeypatch):
    """Makes any test split worth a first look at dev."""
    monkeypatch.setattr("upslope.search.comparison.QUICK_TEST_SECONDS", 0)


def test_one_lucky_process_is_no_gain(project, expensive):
    """The patch's process for the whole test split is good and the seed's is poor. After that they take turns."""
    project.write({MAIN: ASKS_AT_START.format(name="seed", below=0)})
    project.write_split("test", rows("test", 12))
    starts, is_testing = Counter(), []

    def toss(request):
        starts[request.path] += bool(is_testing)
        is_lucky = request.path.endswith("patch") and starts[request.path] == 2
        return "good" if is_lucky or (starts[request.path] > 2 and starts[request.path] % 2) else "poor"

    with ScriptedServer(toss) as server:
        run = upslope.improve(
            project.file,
            {"services": {"coin": {"url": server.url}}},
            patches=[project.patch(ASKS_AT_START.format(name="patch", below=300))],
            on_event=lambda record: isinstance(record.event, ev.FinalistsChosen) and is_testing.append(True),
        )
    assert run.journal.scores.of_repeat("t1", "test", 0).mean() == 1
    assert run.journal.scores.of_repeat("seed", "test", 0).mean() == 0
    assert (run.verdict, run.gain.mean, run.journal.state.blocks.count) == ("no_gain_shown", 0, 12)


def test_a_noisy_gain_is_shown_and_its_runner_up_takes_the_same_blocks(project, expensive):
    noisy = "import random\ndef answer(item):\n    return {} + random.random() / 10\n"
    project.write({MAIN: noisy.format(0), "grader.py": "def score(item, output):\n    return output\n"})
    project.write_split("test", rows("test", 8))
    run = project.attempt(noisy.format(2), noisy.format(1))
    assert (run.verdict, run.gain.mean) == ("improved", pytest.approx(2, abs=0.1))
    assert run.journal.state.is_improved(run.trial("t2"))
    tested = [event for event in run.journal.store.find(ev.ItemsScored, run.id) if event.split == "test"]
    assert [event.items for event in tested] == [(item,) for item in range(8) for _ in range(3)]


def test_a_deterministic_workflow_is_tested_in_one_process(project):
    project.write_split("test", rows("test", 200))
    run = project.attempt(solver(4))
    assert (run.verdict, run.journal.state.blocks) == ("improved", None)
    assert (items_run(run, "t1", "dev"), items_run(run, "t1", "test")) == (12, 200 + 6)


def test_asking_again_for_a_change_cannot_win_by_luck(project):
    """Six test items gain, which is just enough at the first try. So the first try here is made to fail."""
    gains_on = 'def answer(item):\n    return 2 * item["n"] if item["n"] % 4 < 1 or item["n"] < 308 else 0\n'
    project.write({"grader.py": 'def score(item, out):\n    return out == item["expected"] and item["n"] != 301\n'})
    assert project.attempt(gains_on).verdict == "no_gain_shown"
    project.write({"grader.py": 'def score(item, out):\n    return out == item["expected"]\n', "notes.txt": "New.\n"})
    again = project.attempt(gains_on + "# Once more.\n")
    assert (again.verdict, again.gain.mean, again.journal.state.verdict.retries) == ("no_gain_shown", 0.25, 1)
    assert "1 earlier test of this same change" in " ".join(command("show", again.id).stdout.split())


def test_all_tries_of_a_change_together_win_by_luck_under_3_percent_of_the_time():
    assert sum(0.025 / Looks(retries=retries).strictness for retries in range(10_000)) < 0.03


def test_comments_spacing_and_context_make_no_new_change():
    patch = b"--- a/x\n+++ b/x\n@@ -1 +1 @@\n a\n-K = 3\n+K = 5\n"
    again = b"--- a/x\n+++ b/x\n@@ -7 +7 @@\n b\n-K = 3\n-f()\n+K=5  # more\n+f()  // the same\n+\n"
    assert fingerprint_of(patch) == fingerprint_of(again) != fingerprint_of(patch.replace(b"5", b"6"))


@pytest.mark.usefixtures("unconfined")
@pytest.mark.parametrize(("size", "candidates"), [(12, 1), (48, 20)])
def test_a_test_split_that_was_used_for_months_still_shows_a_large_gain(project, size, candidates):
    project.write_split("test", rows("test", size))
    first = project.attempt(solver(2))
    for number in range(500):
        opening = {"commits": (f"commit {number}",), "changes": {}}
        first.journal.store.append(f"old-{number}", first.journal.state.finalists.model_copy(update=opening))
    run = project.attempt(solver(3))
    assert (run.verdict, run.journal.state.verdict.candidates) == ("improved", candidates)


@pytest.mark.usefixtures("unconfined")
def test_fresh_samples_carry_no_penalty_for_other_changes(project):
    project.write({MAIN: script("SEED / 100")})
    first = project.attempt(script("2 + SEED / 100"), **SCRIPT)
    opening = {"commits": tuple(f"commit {number}" for number in range(100)), "changes": {}}
    first.journal.store.append("old", first.journal.state.finalists.model_copy(update=opening))
    run = project.attempt(script("3 + SEED / 100"), **SCRIPT)
    assert (run.verdict, run.journal.state.verdict.candidates) == ("improved", 1)


@pytest.mark.usefixtures("unconfined")
@pytest.mark.parametrize(
    ("seed", "change", "repeats", "runs"),
    [
        ("0.4", "0.5", None, [3, 3]),
        ("0.4", "0.5", 1, [3, 3]),
        ("0.4", "0.5", 50, [3, 3]),
        ("0.4 + SEED / 1000", "0.5", None, [6, 6]),
        ("0", "1", None, [16, 16]),
    ],
)
def test_identical_repeats_are_one_observation(project, seed, change, repeats, runs):
    project.write({MAIN: script(seed)})
    run = project.attempt(script(change), **SCRIPT, repeats=repeats)
    assert (run.verdict, run.gain.low, run.gain.high) == ("in_sample", None, None) and run.gain.mean > 0.09
    assert [sum(items_run(run, name, split) for split in ("train", "dev", "test")) for name in ("seed", "t1")] == runs
    assert "one observation" in " ".join(command("show", run.id).stdout.split())


@pytest.mark.usefixtures("unconfined")
@pytest.mark.parametrize(("mean", "verdict"), [(0.45, "no_gain_shown"), (0.9, "improved")])
def test_a_seed_that_never_varies_may_be_one_unlucky_draw(project, mean, verdict):
    project.write({MAIN: script("0.4")})
    assert project.attempt(script(f"{mean} + (SEED % 3 - 1) * 0.04"), **SCRIPT).verdict == verdict


@pytest.mark.usefixtures("unconfined")
@pytest.mark.parametrize(
    ("dev_items", "status", "verdict"), [(6, "promoted", "improved"), (96, "scored", "no_gain_shown")]
)
def test_a_tie_on_dev_bars_a_clear_gain_only_if_dev_is_large_enough_to_tell(project, dev_items, status, verdict):
    project.write_split("train", rows("train", 96))
    project.write_split("dev", [row for row in rows("dev", 100) if row["n"] % 4 != 1][:dev_items])
    run = project.attempt(solver(2))
    assert run.trial("t1").scores["dev"] == run.seed.scores["dev"]
    assert (run.trials[0].status, run.verdict) == (status, verdict)


@pytest.mark.usefixtures("unconfined")
def test_one_loss_on_a_small_dev_split_does_not_bar_a_clear_gain_from_the_test(project):
    project.write_split("train", rows("train", 96))
    project.write_split("dev", [row for row in rows("dev", 12) if row["n"] % 4 != 1])
    run = project.attempt(solver(2).replace("< 2", '< 2 and item["n"] != 200'))
    assert (run.trials[0].status, run.best.trial, run.verdict) == ("scored", "t1", "improved")


@pytest.mark.usefixtures("unconfined")
def test_every_view_counts_the_same_failures(project):
    fails = 'def answer(item):\n    assert item["n"] not in {}\n    return 2 * item["n"] * (item["n"] % 4 < {})\n'
    project.write({MAIN: fails.format((300, 301, 302), 1)})
    run = project.attempt(fails.format((303,), 4), repeats=2)
    assert (run.seed.failed_items["test"], run.best.failed_items["test"]) == (3, 1)
    assert [row["test_failed_items"] for row in csv.DictReader(io.StringIO(run.report("csv")))] == ["3", "1"]
    for view in (command("show", run.id).stdout, run.report("md"), run.report("html")):
        assert "The seed failed on 3 test items, and t1 on 1." in " ".join(view.replace("\\", "").split())
