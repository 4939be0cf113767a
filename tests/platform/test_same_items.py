"""Copies of an item are found whatever files them, and rows that truly differ are kept apart."""

import random
from itertools import cycle

import pytest

from support.data_sets import COPIES, FILING, TEMPLATES, TEXTS, items_found, mistakes, templated, with_copies
from upslope.intake.splitting import near_duplicates
from upslope.intake.splitting.word_edits import edits_between


@pytest.mark.parametrize("filing", FILING)
@pytest.mark.parametrize("label", ["classes", "noisy classes", "free answers", "none"])
def test_no_id_column_hides_that_rows_have_the_same_input(filing, label):
    rows, items = with_copies(300, "a form with a code", "exact", filing, label)
    assert mistakes(items_found(rows), items) == (0, 0)


@pytest.mark.parametrize("text", TEXTS)
def test_copies_that_differ_in_case_spacing_or_a_few_words_are_one_item(text):
    for seed, (copy, filing) in enumerate(zip(COPIES, cycle(FILING))):
        rows, items = with_copies(30 if text == "documents" else 150, text, copy, filing, seed=seed)
        missed, merged = mistakes(items_found(rows), items)
        assert missed < 0.05 and merged < 0.05, copy


@pytest.mark.parametrize("copy", ["a signature", "a reference", "both"])
def test_dozens_of_versions_of_a_text_are_one_item(copy):
    rows, items = with_copies(500, "prose", copy, "a code", rows_per_item=25)
    assert mistakes(items_found(rows), items) == (0, 0)


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_rows_of_a_template_stay_different_items(template):
    # In a few rows, a slot's value is as rare as a customer's name, so more of them pass for near-duplicates.
    for size, filing, most_merged in ((40, "none", 0.15), (200, "a code", 0.05)):
        rows, items = templated(size, template, filing)
        missed, merged = mistakes(items_found(rows), items)
        assert missed == 0 and merged < most_merged, size


def test_a_counter_is_an_input_when_the_answer_depends_on_it():
    tasks = {f"Multiply the number by {word}": factor for factor, word in enumerate("abcdefghijklmnopqrstuvwxy", 2)}
    rows = [{"n": n, "task": task, "expected": n * tasks[task]} for n, task in zip(range(500), cycle(tasks))]
    assert len(set(items_found(rows))) == 500
    assert len(set(items_found([row | {"expected": tasks[row["task"]]} for row in rows]))) == 25


def test_an_added_word_makes_another_item_if_it_changes_a_specific_answer():
    texts = [row["text"] for row in with_copies(60, "prose", rows_per_item=1)[0]]
    rows = [{"text": f"{word}{text}", "expected": n} for n, text in enumerate(texts) for word in ("", "Normalized ")]
    assert len(set(items_found(rows))) == 60
    assert len(set(items_found([row | {"expected": n} for n, row in enumerate(rows)]))) == 120


def test_a_column_of_remarks_does_not_hide_copies():
    rows, items = with_copies(150, "prose")
    remarks = (
        row | {"remark": f"Checked again by {TEXTS['short prose'](random.Random(n))}"} for n, row in enumerate(rows)
    )
    assert mistakes(items_found(list(remarks)), items) == (0, 0)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_rows_does_not_matter(seed):
    rows, _ = with_copies(200, "a form with a few words", "a word replaced", "an export's", "noisy classes", seed)
    order = random.Random(seed).sample(range(200), 200)
    found = items_found(rows)
    assert mistakes(items_found([rows[n] for n in order]), [found[n] for n in order]) == (0, 0)


def test_the_number_of_comparisons_grows_no_faster_than_the_rows(monkeypatch):
    compared = []
    monkeypatch.setattr(near_duplicates, "edits_between", lambda *texts: compared.append(1))
    frame = TEXTS["documents"](random.Random(0))[:150]
    for size in (300, 3000):
        compared.clear()
        items_found([{"text": f"{frame} w{n % (size // 20)} {'abc'[n % 3] * (n // 3 % 9 + 1)}"} for n in range(size)])
        assert 0 < len(compared) <= 25 * size


@pytest.mark.parametrize("seed", range(5))
def test_the_edits_found_turn_one_text_into_the_other(seed):
    chance = random.Random(seed)
    for _ in range(100):
        one = TEXTS["a small vocabulary"](chance).split()
        other = COPIES[chance.choice(["both", "a word dropped", "a word replaced"])](" ".join(one), chance).split()
        edited = list(one)
        for removed, added in reversed(edits_between(one, other)):
            edited[removed.start : removed.stop] = other[added.start : added.stop]
        assert edited == other
