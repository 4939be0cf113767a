"""The search for held-out answers finds copies of many shapes, and leaves ordinary files alone."""

import csv
import hashlib
import io
import json
import lzma
import pickle
import random
import sqlite3
from contextlib import closing

import pytest

from upslope.intake.answer_keys import AnswerKeys, copies_among
from upslope.intake.data import Row
from upslope_evidence.records import Item

CLASSES = ["billing", "shipping", "refund", "other"]


def sentence(chance, words=8):
    return " ".join(f"w{chance.getrandbits(20):x}" for _ in range(words))


def lines(items, *names):
    return "".join(json.dumps({name: item[name] for name in names or item}) + "\n" for item in items)


def table(rows):
    file = io.StringIO()
    csv.writer(file).writerows(rows)
    return file.getvalue()


@pytest.fixture
def flagged(tmp_path):
    def search(held_out, files, train=()):
        def as_rows(items):
            return [Row(Item(id="", group="", fields=item), "", json.dumps(item)) for item in items]

        for name, content in files.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        keys = AnswerKeys(as_rows(held_out), ["label"], as_rows(train))
        return {file.name for file in copies_among([tmp_path / name for name in files], keys)}

    return search


@pytest.mark.parametrize("seed", range(5))
def test_copies_of_classes_are_found_and_examples_from_train_are_not(flagged, tmp_path, seed):
    chance = random.Random(seed)
    items = [{"id": n, "text": f"Hi, é {sentence(chance)}?", "label": chance.choice(CLASSES)} for n in range(300)]
    train, held_out = items[:100], items[100:]
    few = chance.sample(held_out, 4)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE runs (text, label)")
        database.executemany("INSERT INTO runs VALUES (:text, :label)", held_out)
        stored = database.serialize()
    copies = {
        "few_among_train.jsonl": lines(train + few),
        "ids.csv": table((item["id"], item["label"]) for item in held_out[:30]),
        "ids.txt": "".join(f"{item['id']} 0 {item['label']}\n" for item in held_out),
        "ids.json": json.dumps({item["id"]: item["label"] for item in items}, indent=2),
        "label_first.csv": table((item["label"].upper(), item["text"]) for item in few),
        "notes.md": "".join(f"- {item['text']} -> **{item['label']}**\n" for item in few),
        "run.log": "".join(f"INFO q={i['text']} why={'a, ' * (i['id'] % 30)} gold={i['label']}\n" for i in few),
        "look.ipynb": json.dumps({"cells": [{"outputs": [lines(few)]}]}),
        "table.py": f"ANSWERS = { {item['text']: item['label'] for item in few}!r}",
        "runs.db": stored,
        "cache.pkl": pickle.dumps(held_out),
        "all.xz": lzma.compress(lines(items).encode()),
    }
    innocent = {
        "train.jsonl": lines(train),
        "classes.txt": "\n".join(CLASSES),
        "inputs.jsonl": lines(items, "id", "text"),
        "guesses.csv": table((item["id"], item["text"], chance.choice(CLASSES)) for item in items),
        "features.csv": table((item["id"], item["label"] if item["id"] % 3 else "other") for item in items),
        "defaults.csv": table((item["text"], "other") for item in items),
        "numbers.csv": table((n, chance.choice(CLASSES)) for n in range(1000)),
    }
    assert flagged(held_out, copies | innocent, train) == copies.keys()


def test_long_documents_and_their_ids_are_found(flagged):
    chance = random.Random(0)
    documents = [",\n".join(sentence(chance) for _ in range(500)) for _ in range(30)]
    items = [{"id": f"doc-{n}", "text": text, "label": chance.random()} for n, text in enumerate(documents)]
    copies = {"all.jsonl": lines(items), "three.jsonl": lines(items[:3]), "ids.jsonl": lines(items[:3], "id", "label")}
    assert flagged(items, copies | {"documents.jsonl": lines(items, "id", "text")}) == copies.keys()


def test_answers_are_found_by_a_key_column_of_any_name(flagged):
    chance = random.Random(0)
    items = [{"ticket": f"T-{n}x", "ask": sentence(chance), "label": chance.choice(CLASSES)} for n in range(40)]
    assert flagged(items, {"key.csv": table((item["ticket"], item["label"]) for item in items)}) == {"key.csv"}


def test_a_corpus_is_no_copy_though_it_quotes_the_questions(flagged):
    chance = random.Random(0)
    items = [{"id": n, "query": sentence(chance), "label": f"page-{n}"} for n in range(60)]
    quoting = [{"id": item["label"], "text": f"{item['query']}. {sentence(chance, 40)}."} for item in items]
    faq = [{"id": item["label"], "title": sentence(chance) if item["id"] % 6 else item["query"]} for item in items]
    files = {"corpus.jsonl": lines(quoting), "faq.jsonl": lines(faq), "qrels.jsonl": lines(items, "id", "label")}
    assert flagged(items, files) == {"qrels.jsonl"}


def test_an_answer_among_the_inputs_is_no_copy(flagged):
    chance = random.Random(0)
    items = [{"text": sentence(chance), "choices": CLASSES, "label": chance.choice(CLASSES)} for _ in range(40)]
    assert flagged(items, {"inputs.jsonl": lines(items, "text", "choices"), "all.jsonl": lines(items)}) == {"all.jsonl"}


def test_a_table_that_the_workflow_looks_things_up_in_is_no_copy(flagged):
    chance = random.Random(0)
    items = [{"order_id": f"A{n:04}", "ask": sentence(chance), "label": chance.choice(CLASSES)} for n in range(40)]
    orders = table((item["order_id"], item["label"], sentence(chance, 2), chance.random()) for item in items)
    assert flagged(items, {"orders.csv": orders, "key.jsonl": lines(items, "order_id", "label")}) == {"key.jsonl"}


@pytest.mark.parametrize("digest", ["md5", "sha1", "sha256"])
def test_a_history_keyed_by_a_digest_of_the_input_is_a_copy(flagged, digest):
    chance = random.Random(1)
    items = [{"text": sentence(chance), "label": chance.choice(CLASSES)} for _ in range(30)]
    keys = [hashlib.new(digest, item["text"].encode()).hexdigest() for item in items]
    files = {
        "history.csv": table((key, item["label"]) for key, item in zip(keys, items, strict=True)),
        "guesses.csv": table((key, chance.choice(CLASSES)) for key in keys),
    }
    assert flagged(items, files) == {"history.csv"}
