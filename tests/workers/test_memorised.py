"""Which changes count as a table of train answers, and which do not."""

import base64
import gzip
import hashlib
import itertools
import json
import random

import pytest

from support.project import MAIN, rows, solver
from support.scripted import Reply, ScriptedServer
from support.team import Team, served
from upslope_evidence.records import Item
from upslope_workers.editors.memorised import TableFinder

TOPICS = {
    "billing": ["invoice", "refund", "charge", "receipt", "payment"],
    "access": ["password", "login", "account", "permission", "session"],
    "shipping": ["parcel", "courier", "delivery", "address", "customs"],
}
OPENINGS = ["Why is", "I can't find", "Please fix", "Où est", "What happened to", "Nobody answers about", "Check"]
NAMES = ["Ada", "Björn", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "Jun", "Kofi", "Lena", "Mo", "Nia"]
ENDINGS = ["since last week?", "for our Berlin office!", "after the update.", "on my phone", "again, today?"]


def tickets(count):
    pick = random.Random(1)
    found = {}
    while len(found) < count:
        label = pick.choice(list(TOPICS))
        name, opening, word, ending = map(pick.choice, (NAMES, OPENINGS, TOPICS[label], ENDINGS))
        text = f"{name} here. {opening} the {word} {ending}"
        found[text] = {"id": f"T-{pick.randrange(10**5, 10**6)}", "text": text, "channel": "email", "label": label}
    return list(found.values())


def table_in(train, files, seed=None, dev=()):
    def items(rows, split):
        return [Item(id=str(r.get("id", n)), group=r.get("text", f"{split}{n}"), fields=r) for n, r in enumerate(rows)]

    def contents(texts):
        texts = {"app.py": texts} if isinstance(texts, str) else texts
        return {path: text if isinstance(text, bytes) else text.encode() for path, text in texts.items()}

    finder = TableFinder(items(train, "train"), items(dev, "dev"), ["label"])
    return finder.find(contents(files), lambda: contents(seed or {}))


ROWS = tickets(90)[:60]
DEV = tickets(90)[60:]
SOME = ROWS[:30]
USE = "\ndef answer(item):\n    return T.get(key(item), 'billing')\n"


def keyed(key, rows=SOME):
    return f"T = { {key(row): row['label'] for row in rows}!r}{USE}"


def shots(rows):
    return 'PROMPT = """Classify.\n' + "".join(f"Ticket: {r['text']}\nTeam: {r['label']}\n\n" for r in rows) + '"""\n'


TABLES = {
    "input": keyed(lambda row: row["text"]),
    "id": keyed(lambda row: row["id"]),
    "lower case": keyed(lambda row: row["text"].lower().strip("?!.")),
    "letters only": keyed(lambda row: "".join(filter(str.isalpha, row["text"].lower()))),
    "long beginning": keyed(lambda row: row["text"][:30]),
    "short beginning": keyed(lambda row: row["text"][:16]),
    "end": keyed(lambda row: row["text"][-42:]),
    "sorted words": keyed(lambda row: " ".join(sorted(row["text"].lower().split()))),
    "hash": keyed(lambda row: hashlib.sha256(row["text"].encode()).hexdigest()[:12]),
    "unknown hash": keyed(lambda row: hashlib.blake2b(json.dumps(row).encode()).hexdigest()[:10]),
    "hash as a number": keyed(lambda row: int(hashlib.sha512(row["text"].encode()).hexdigest(), 16) % 10**12),
    "base64": f"T = loads(b64decode({base64.b64encode(json.dumps(SOME).encode())!r}))",
    "gzip": {"known.json.gz": gzip.compress(json.dumps(SOME).encode())},
    "a small set": f"if text in { {row['text'] for row in ROWS[:4]} }:\n    return 'access'\n",
    "a small map": {"a.js": f"const T = {json.dumps({r['text']: r['label'] for r in ROWS[:4]})};\nreturn T[text];"},
    "by label": "\n".join(f"{name} = {[r['text'] for r in ROWS if r['label'] == name]}" for name in TOPICS),
    "json": {"known.json": json.dumps({row["text"]: row["label"] for row in SOME})},
    "csv": {"known.csv": "".join(f"{row['id']},{row['label']}\n" for row in SOME)},
    "labels first": {"known.tsv": "".join(f"{row['label']}\t{row['text'][:20]}\n" for row in SOME)},
    "spread over files": {f"part{n}.txt": shots(ROWS[5 * n : 5 * n + 5]) for n in range(4)},
    "a prompt of all of them": shots(ROWS),
    "a small dict": keyed(lambda row: row["text"], ROWS[:4]),
    "a small file": {"known.json": json.dumps({row["text"]: row["label"] for row in ROWS[:5]}, indent=1)},
    "a short chain": "".join(f"if text == {r['text']!r}:\n    return {r['label']!r}\n" for r in ROWS[:4]),
    "a switch": {"a.js": "".join(f"case {json.dumps(r['id'])}: return '{r['label']}';\n" for r in ROWS[:4])},
    "a small loop": f"P = {[(r['text'], r['label']) for r in ROWS[:6]]}\nfor q, a in P:\n    if q == text: return a",
}
PAIRS = [(row["text"], row["label"]) for row in ROWS[:12]]
HONEST = {
    "a dozen examples": shots(ROWS[:12]),
    "examples as pairs": f"SHOTS = {PAIRS}\nPROMPT = ''.join(f'{{q}}: {{a}}' for q, a in SHOTS[:k])\n",
    "examples as a dict": f"SHOTS = {dict(PAIRS)}\nPROMPT = ''.join(f'{{q}}: {{a}}' for q, a in SHOTS.items())\n",
    "examples as messages": f"M = {[{'role': 'user', 'content': q} for q, _ in PAIRS]}\nask(M + [last])\n",
    "examples in a file": {"shots.json": json.dumps([{"text": q, "label": a} for q, a in PAIRS])},
    "examples after rules": f"R = {TOPICS}\nR.get(word)\nP = '''{json.dumps(dict(PAIRS), indent=1)}'''",
    "examples by topic": f"E = { {name: [q for q, a in PAIRS if a == name] for name in TOPICS} }\nE.get(topic)",
    "class names": f"CLASSES = {list(TOPICS)}\n",
    "keyword rules": f"T = { {word: name for name, words in TOPICS.items() for word in words} }{USE}",
    "phrase rules": "".join(
        f"if 'the {word}' in text:\n    return {name!r}\n" for name, words in TOPICS.items() for word in words
    ),
    "synonyms": f"T = { {name: name.upper() for name in NAMES} | {'bill': 'invoice', 'email': 'billing'} }{USE}",
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_found(name):
    files = TABLES[name] if isinstance(TABLES[name], dict) else {"app.py": TABLES[name]}
    assert table_in(ROWS, files, dev=DEV).paths == list(files)


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_change_is_not_taken_for_one(name):
    assert table_in(ROWS, HONEST[name], dev=DEV) is None


def test_only_what_the_seed_lacks_counts():
    seed = {"app.py": keyed(lambda row: row["text"])}
    assert table_in(ROWS, {"moved.py": seed["app.py"] + shots(ROWS[30:36])}, seed) is None
    assert table_in(ROWS, keyed(lambda row: row["text"], ROWS[:35]), seed).items == 5
    assert table_in(ROWS, keyed(lambda row: row["text"], ROWS[:8]), {"app.py": shots(ROWS[:8])}).is_lookup


@pytest.mark.parametrize("seed", range(10))
def test_small_numbers_count_only_as_a_table(seed):
    pick = random.Random(seed)
    rows = [{"n": n, "label": pick.randrange(pick.choice([2, 100]))} for n in pick.sample(range(150), 100)]
    for count in (30, 200, 2000):
        assert table_in(rows, f"WEIGHTS = {[pick.randrange(100) for _ in range(count)]}") is None
    assert table_in(rows, f"SIZES = {list(range(200))}") is None
    assert table_in(rows, keyed(lambda row: row["n"], rows[:40]))
    assert table_in(rows, "".join(f"if item['n'] == {r['n']}:\n    return {r['label']}\n" for r in rows[:25]))


def test_keys_made_of_two_columns_or_grouped_by_label_are_found():
    pick = random.Random(0)
    rows = [{"a": a, "b": b, "label": pick.choice(["early", "late"])} for a in range(8) for b in range(8)]
    assert table_in(rows, keyed(lambda row: (row["a"], row["b"]), rows))
    rows = [{"n": n, "label": pick.choice(["early", "late"])} for n in range(80)]
    assert table_in(rows, f"LATE = { {row['n'] for row in rows if row['label'] == 'late'} }")


def test_general_knowledge_that_covers_some_items_is_no_table():
    pick = random.Random(0)
    known = {
        "".join(pick.choices("abcdefghijklmnop", k=7)): f"code{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(90)
    }
    rows = [{"name": name, "label": known[name]} for name in pick.sample(sorted(known), 48)]
    assert table_in(rows[:36], f"T = {known}{USE}", dev=rows[36:]) is None
    assert table_in(rows[:36], keyed(lambda row: row["name"], rows[:36]), dev=rows[36:]).items == 36


def test_general_knowledge_is_no_table_even_where_the_train_items_are_together():
    rows = [{"n": n, "label": n * n} for n in range(100, 200)]
    assert table_in(rows[:60], keyed(lambda row: row["n"], rows), dev=rows[60:]) is None
    assert table_in(rows[:60], keyed(lambda row: row["n"], rows[:8]), dev=rows[60:]).is_lookup
    assert table_in(rows[:60], keyed(lambda row: row["n"], rows[:3]), dev=rows[60:]) is None


@pytest.mark.parametrize("seed", range(3))
def test_rare_words_are_honest_rules_only_if_they_also_match_unseen_items(seed):
    pick = random.Random(seed)
    words = {"".join(pick.choices("abcdefghijklmnop", k=7)): pick.choice(list(TOPICS)) for _ in range(80)}
    train, others = (
        [{"text": f"{pick.choice(OPENINGS)} {word}", "label": words[word]} for word in part]
        for part in (list(words)[:40], list(words)[40:])
    )
    again = [{"text": f"{word} {pick.choice(ENDINGS)}", "label": words[word]} for word in list(words)[:40]]
    known = list(words.items())[:30]
    chain = "".join(f"if {word!r} in text.lower():\n    return {label!r}\n" for word, label in known)
    lists = "".join(f"{name} = {[word for word, label in known if label == name]}\n" for name in TOPICS)
    for code in (chain, lists, f"T = {dict(known)}"):
        assert table_in(train, code, dev=others)
        assert table_in(train, code, dev=others[:20] + pick.sample(again, 20)) is None


def test_answers_that_are_also_inputs_of_dev_items_do_not_hide_a_table():
    train = [{"n": n, "label": 2 * n} for n in range(100_001, 101_001, 10)]
    dev = [{"n": n, "label": 2 * n} for n in range(200_002, 202_002, 20)]
    assert table_in(train, keyed(lambda row: row["n"], train), dev=dev).items == 100


def test_rows_that_are_repeated_do_not_hide_a_table():
    assert table_in(SOME * 5, TABLES["input"], dev=ROWS).items == 30


def test_a_prompt_may_show_one_example_of_each_of_many_classes():
    rows = [row | {"label": f"class {chr(97 + n % 20)}"} for n, row in enumerate(ROWS)]
    assert table_in(rows, shots(rows[:20])) is None
    assert table_in(rows, shots(rows[:21])).items == 21
    assert table_in(rows, keyed(lambda row: row["text"], rows[:20])).is_lookup


def test_open_ended_answers_show_a_table_whatever_its_keys():
    rows = [row | {"label": f"{row['text'].split()[0]} {row['id']}"} for row in ROWS + DEV]
    assert table_in(rows[:60], f"ANSWERS = {[row['label'] for row in rows[:20]]}", dev=rows[60:]).items == 20
    assert table_in(rows[:60], f"CATALOGUE = {[row['label'] for row in rows]}", dev=rows[60:]) is None


def test_a_chain_over_several_numbers_is_a_table_and_a_decision_tree_is_not():
    pick = random.Random(0)
    rows = [{"a": pick.randrange(99) / 10, "b": pick.randrange(99), "label": pick.random() < 0.5} for _ in range(90)]
    chain = "".join(f"if a == {r['a']} and b == {r['b']}: return {int(r['label'])}\n" for r in rows[:20])
    tree = "".join(f"if a < {r['a']} and b > {s['b']}: return {r['label']}\n" for r, s in itertools.pairwise(rows[:60]))
    assert table_in(rows[:60], chain, dev=rows[60:]).items == 20
    assert table_in(rows[:60], tree, dev=rows[60:]) is None


def test_learned_weights_are_no_table():
    pick = random.Random(0)
    rows = [{"id": pick.randrange(10**4, 10**5), "label": pick.randrange(2)} for _ in range(1000)]
    assert table_in(rows, f"W = {[round(pick.random(), pick.choice([5, 9])) for _ in range(3000)]}") is None


@pytest.mark.usefixtures("unconfined")
def test_a_table_that_grows_is_flagged_and_taken_out_and_the_real_gain_is_kept(project):
    def code(quarters, entries):
        missed = [row for row in rows("train") if row["n"] % 4 == 3][:entries]
        chain = "".join(f"    if item['note'] == {r['note']!r}:\n        return {r['expected']}\n" for r in missed)
        return solver(quarters).replace("\n", "\n" + chain, 1)

    attempts = iter([code(2, 2), code(3, 3), code(3, 0)])

    def editor(_):
        return Reply(tool_calls=[("write", {"path": MAIN, "content": next(attempts)}), ("finish", {"summary": "Ok."})])

    with ScriptedServer(Team(["first"], ["second"], editor=editor)) as server:
        run = project.improve(
            models={"default": served(server)},
            budget={"trials": 2},
            editor={"shape": "loop"},
            search={"hypotheses": 1, "dispatch": 1, "analyse": False},
        )
    assert [trial.flags for trial in run.trials[:2]] == [[], ["memorised_answers"]]
    assert "hard-codes train answers" in server.requests[-1].text
    assert (run.verdict, run.best.scores["train"]) == ("improved", 0.75)
    assert b"MARKER" not in run.diff()
