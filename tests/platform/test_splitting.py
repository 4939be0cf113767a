"""Copies stay out of the verdict, items keep their splits, and no test item was seen by an ancestor of the change."""

import csv
import json
import random
import re
from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from support.data_sets import templated, with_copies
from support.in_process import command
from support.project import MAIN, rows, solver
from upslope.intake.ancestors import Ancestors
from upslope.intake.data import read_splits, store_split
from upslope.intake.freeze import freeze
from upslope.intake.history import fit_to_store, freeze_in_store
from upslope.intake.loading import load, read_layers
from upslope.launch import open_new
from upslope_evidence.errors import InputError
from upslope_evidence.events import LessonsRecalled
from upslope_evidence.experiment import SPLITS
from upslope_evidence.journal import load_items
from upslope_evidence.records import LeftOut, Lesson
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store


class Desk:
    """A project with one data file, and a store in which runs are started but not driven."""

    def __init__(self, project, store):
        self.project = project
        self.store = store
        self.settings = Settings.load()

    def save(self, table, separator=","):
        with (self.project.root / "all.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([table[0], *(row.values() for row in table)])

    def experiment(self, **data):
        overlay = {"data": {"path": self.project.root / "all.csv"} | data}
        return load(read_layers([self.project.file, overlay], []))

    def freeze(self, patches=(), **data):
        return freeze_in_store(self.experiment(**data), [self.project.file], patches, self.store, self.settings)

    def freeze_alone(self, patches=(), splits=None, **data):
        return freeze(self.experiment(**data), [self.project.file], patches, self.store.blobs, self.settings, splits)

    def open(self, start):
        return open_new(start, self.store, self.settings).run.id

    def open_dealt_at_random(self):
        """As the first release stored a run: by another rule, and with none of the newer fields."""
        every = [row for each in read_splits(self.experiment(), self.store.blobs).values() for row in each]
        random.Random(0).shuffle(every)
        start = self.freeze_alone(splits={split: every[n::3] for n, split in enumerate(SPLITS)})
        old = {split: each.model_copy(update={"text_sketch": ()}) for split, each in start.splits.items()}
        self.open(start := start.model_copy(update={"splits": old}))
        return start

    def homes(self, start, column="expected"):
        items = {split: load_items(self.store, dataset.items) for split, dataset in start.splits.items()}
        return {item.fields[column]: split for split in items for item in items[split]}


@pytest.fixture
def desk(project):
    with closing(Store.open(Settings.load())) as store:
        yield Desk(project, store)


def numbered(table):
    """The label is made unique, so that a test can follow each row through any edit."""
    return [row | {"expected": f"answer {n}"} for n, row in enumerate(table)]


TABLES = {
    "texts": numbered(with_copies(90, "prose", filing="a code", rows_per_item=1)[0]),
    "sums": numbered(templated(90, "large sums")[0]),
    "numbers": numbered([{"a": n % 5 / 2, "b": n // 5 % 6, "c": n // 30 + 0.25, "expected": 0} for n in range(90)]),
}


def corrected(table):
    name = [name for name in table[0] if name != "expected"][-1]
    return [
        row | {name: f"{n}.75" if name == "c" else f"Rewritten {n}"} if n % 9 == 0 else row
        for n, row in enumerate(table)
    ]


def with_numbers(table, write):
    return [{name: write(value) if isinstance(value, float) else value for name, value in row.items()} for row in table]


EDITS = {
    "a column of categories": lambda table: [{"source": "abc"[n % 3]} | row for n, row in enumerate(table)],
    "a column of ids": lambda table: [{"Nr.": 5000 - n} | row for n, row in enumerate(table)],
    "reordered rows": lambda table: table[::-1],
    "another number format": lambda table: with_numbers(table, lambda number: f"{number:.2f}".replace(".", ",")),
    "reordered columns": lambda table: [dict(reversed(row.items())) for row in table],
    "a column of notes": lambda table: [
        row | {"notes": f"Read by reviewer {n * n} today"} for n, row in enumerate(table)
    ],
    "renamed columns": lambda table: [{k if k == "expected" else f"{k}2": v for k, v in row.items()} for row in table],
    "corrected cells": corrected,
    "corrected cells, reordered": lambda table: corrected(table)[::-1],
}


@pytest.mark.parametrize("kind", TABLES)
def test_an_item_keeps_the_split_that_an_earlier_release_gave_it_through_every_edit(desk, kind):
    desk.save(TABLES[kind])
    first = desk.open_dealt_at_random()
    for name, edit in EDITS.items():
        desk.save(edit(TABLES[kind]), ";")
        start = desk.freeze()
        assert desk.homes(start) == desk.homes(first), name
        assert start.splits["test"].overlaps(first.splits["test"]), name
        assert not start.splits["test"].overlaps(first.splits["train"]), name


@pytest.mark.parametrize("kind", TABLES)
def test_even_in_an_empty_store_an_item_keeps_its_split_when_a_column_is_added_or_the_file_is_saved_again(desk, kind):
    def homes(table, separator):
        desk.save(table, separator)
        splits = read_splits(desk.experiment(), desk.store.blobs)
        return {row.item.fields["expected"]: split for split in splits for row in splits[split]}

    before = homes(TABLES[kind], ",")
    for name in ("a column of ids", "reordered rows", "another number format"):
        assert homes(EDITS[name](TABLES[kind]), ";") == before, name
    assert homes([row | {"source": "abc"[n % 3]} for n, row in enumerate(TABLES[kind])], "\t") == before


def test_a_file_with_one_input_is_dealt_as_the_first_release_dealt_it(desk):
    desk.save([{"id": n, "question": f"What is {n} + {n * n}?", "expected": n} for n in range(12)])
    homes = desk.homes(desk.freeze())
    assert " ".join(homes[str(n)] for n in range(12)) == "train dev train test dev test dev test test train test dev"


def test_a_server_gives_a_run_that_was_split_elsewhere_the_same_splits(desk):
    desk.save(TABLES["texts"])
    first = desk.open_dealt_at_random()
    desk.save(corrected(TABLES["texts"]))
    sent = desk.freeze_alone()
    assert desk.homes(sent) != desk.homes(first)
    assert fit_to_store(sent, desk.store, desk.settings).splits == desk.freeze().splits


def test_copies_are_dealt_together_and_count_once(desk):
    table, items = with_copies(300, "a form with a code", "a closing", "a code")
    desk.save(table)
    start = desk.freeze()
    homes = desk.homes(start, "ref")
    splits_of_items = defaultdict(set)
    for row, item in zip(table, items, strict=True):
        splits_of_items[item].add(homes[row["ref"]])
    assert [len(splits) for splits in splits_of_items.values()] == [1] * 100
    assert sum(dataset.groups for dataset in start.splits.values()) == 100


def test_copies_that_an_earlier_release_dealt_apart_go_to_the_split_that_the_search_saw(desk):
    table, items = with_copies(150, "prose", "exact", "a code", rows_per_item=1.5)
    desk.save(table)
    before = desk.homes(desk.open_dealt_at_random(), "ref")
    after = desk.homes(desk.freeze(), "ref")
    for row, item in zip(table, items, strict=True):
        splits = [before[other["ref"]] for other, same in zip(table, items, strict=True) if same == item]
        assert after[row["ref"]] == min(splits, key=SPLITS.index)


def test_after_a_new_deal_a_patch_is_tested_only_on_items_that_no_earlier_run_saw(desk):
    desk.save(TABLES["texts"])
    first = desk.freeze()
    run = desk.open(first)
    desk.save(EDITS["a column of notes"](TABLES["texts"]))
    search = desk.freeze(split={"seed": 1})
    patched = desk.freeze([desk.project.patch(solver(4))], split={"seed": 1})
    before, drawn, kept = (
        {k for k, split in desk.homes(each).items() if split == "test"} for each in (first, search, patched)
    )
    assert kept == drawn & before != drawn
    assert patched.splits["test"].left_out == LeftOut(seen=len(drawn - before), seen_by=(run,))
    assert search.splits["test"].left_out == LeftOut(), "A new search from the same code owes that run nothing."


@pytest.mark.usefixtures("unconfined")
def test_a_search_from_code_that_has_an_earlier_runs_change_is_not_tested_on_what_that_run_saw(desk, project):
    def freeze_again():
        return freeze_in_store(load(read_layers([project.file], [])), [project.file], (), desk.store, desk.settings)

    run = project.attempt(solver(4))
    project.write_split("train", rows("test")[:12])
    project.write_split("test", rows("train") + rows("test")[12:])
    project.write({MAIN: f"{solver(1)}# An unrelated change.\n"})
    assert freeze_again().splits["test"].size == 24
    project.write({MAIN: solver(4).replace('"', "'")})
    test = freeze_again().splits["test"]
    assert (test.size, test.left_out) == (12, LeftOut(seen=12, seen_by=(run.id,)))
    project.write_split("test", rows("train"))
    with pytest.raises(InputError, match=f"Every test item was in the train or dev split .*{run.id}"):
        freeze_again()


@pytest.mark.usefixtures("unconfined")
def test_copies_between_given_splits_are_left_out_of_the_verdict_and_counted(project):
    table = with_copies(60, "prose", filing="a code", rows_per_item=1)[0]
    copies = [row | {"ref": f"T{1060 + n}", "text": f"Hi, {row['text'].upper()}"} for n, row in enumerate(table[:20])]
    for split, items in (("train", table[:20]), ("dev", table[20:40] + copies[:8]), ("test", table[40:] + copies)):
        project.write_split(split, items)
    project.write({MAIN: "def answer(item):\n    return ''\n"})
    run = project.attempt("def answer(item):\n    return 'A'\n")
    assert [run.journal.state.start.splits[split].size for split in SPLITS] == [20, 20, 20]
    summary = json.loads(command("show", run.id, "--json").stdout)
    assert [summary["left_out"][split]["duplicates"] for split in ("dev", "test")] == [8, 20]
    for shown in (command("show", run.id).stdout, run.report("md"), command("doctor", project.file).stdout):
        assert "Left out of the verdict: 20 test items with the same" in re.sub(r"\s+", " ", shown)


def test_a_row_of_a_train_group_is_left_out_of_a_given_test_split(project, desk):
    for split in SPLITS:
        project.write_split(split, [row | {"user": "Ann" if row["n"] % 100 < 2 else row["id"]} for row in rows(split)])
    splits = read_splits(load(read_layers([project.file, {"data": {"group": "user"}}], [])), desk.store.blobs)
    stored = [store_split(splits[split], desk.store.blobs) for split in SPLITS]
    assert [(dataset.size, dataset.left_out.duplicates) for dataset in stored] == [(12, 0), (10, 2), (22, 2)]


def test_a_run_of_another_project_is_an_ancestor_only_if_one_of_ours_learnt_from_it(desk):
    def ancestors():
        found = Ancestors(ours, starts, desk.store, desk.settings.cache)
        return {run for run in starts if run in found}

    desk.save(TABLES["texts"])
    ours = desk.freeze([desk.project.patch(solver(4))])
    elsewhere = ours.experiment.model_copy(update={"goal": "Another.", "repo": Path("/elsewhere"), "data": None})
    foreign = ours.model_copy(update={"experiment": elsewhere, "seed": ours.seed.model_copy(update={"commit": "0"})})
    teacher, stranger, parent = desk.open(foreign), desk.open(foreign), desk.open(ours)
    starts = {teacher: foreign, stranger: foreign, parent: ours}
    assert ancestors() == {parent}
    texts = dict.fromkeys(("id", "cue", "title", "text", "owner", "domain", "trial"), "a")
    lesson = Lesson(run=teacher, outcome="worked", left_at=datetime.now(UTC), **texts)
    desk.store.append(parent, LessonsRecalled(lessons=(lesson,)))
    assert ancestors() == {parent, teacher}
