"""Generated data sets in which it is known which rows are the same item. Every one has its label in `expected`."""

import itertools
import json
import random
import uuid
from collections import Counter, defaultdict

from upslope.intake.splitting.identity import Table
from upslope_evidence.records import Item

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
WORDS = ["".join(random.Random(n).choices(SYLLABLES, k=2 + n % 3)) for n in range(20_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
FEW_WORDS = WORDS[:40]
NAMES = [word.title() for word in WORDS[100:400]]
PRODUCTS = ["laptop", "phone", "router", "printer", "camera", "tablet", "monitor", "keyboard", "smart watch", "speaker"]
FAULTS = ["will not start", "arrived broken", "was charged twice", "never arrived", "is too slow", "makes a noise"]
WISHES = ["send a new one", "refund me", "call me back", "cancel the order", "repair it"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]


def prose(chance, words):
    return " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=words))


# Each of these writes a new text.
TEXTS = {
    "prose": lambda chance: prose(chance, chance.randint(8, 30)).capitalize() + ".",
    "short prose": lambda chance: " ".join(chance.choices(WORDS[:2000], k=chance.randint(4, 6))),
    "documents": lambda chance: prose(chance, 200),
    "a small vocabulary": lambda chance: " ".join(chance.choices(FEW_WORDS, k=chance.randint(12, 20))),
    "a form with a code": lambda chance: f"Please look at complaint {chance.getrandbits(48):x} when you have the time",
    "a form with a number": lambda chance: (
        f"My {chance.choice(PRODUCTS)} from order {chance.randrange(10**7)} {chance.choice(FAULTS)}, "
        f"so please {chance.choice(WISHES)}."
    ),
    "a form with a few words": lambda chance: (
        f"Hello, I have a problem with {' '.join(chance.choices(WORDS[:500], k=4))} and I need your help with it"
    ),
}


def _edited(edit):
    def change(text, chance):
        words = text.split()
        # A number or a code is not just a word.
        edit(words, chance.choice([n for n, word in enumerate(words) if word.isalpha()]), chance)
        return " ".join(words)

    return change


# Each of these writes a copy of a text.
COPIES = {
    "exact": lambda text, chance: text,
    "case and spacing": lambda text, chance: chance.choice([text.upper(), f" {text}!", text.replace(" ", "  \n")]),
    "a closing": lambda text, chance: f"{text} {chance.choice(['Thanks', 'Thank you!', 'Please advise.', 'Cheers'])}",
    "a greeting": lambda text, chance: f"{chance.choice(['Hi,', 'Hello team,', 'Fwd:', 'Urgent:'])} {text}",
    "both": lambda text, chance: COPIES["a closing"](COPIES["a greeting"](text, chance), chance),
    "a signature": lambda text, chance: f"{text} Regards, {chance.choice(NAMES)}",
    "a reference": lambda text, chance: f"Ticket {chance.randrange(10**5)}: {text}",
    "a word dropped": _edited(lambda words, at, chance: words.pop(at)),
    "a word added": _edited(lambda words, at, chance: words.insert(at, chance.choice(["really", "just", "still"]))),
    "a word replaced": _edited(lambda words, at, chance: words.__setitem__(at, chance.choice(WORDS[:200]))),
    "a typo": _edited(lambda words, at, chance: words.__setitem__(at, words[at] + words[at][-1])),
}

# Each of these writes the columns that file row number n.
FILING = {
    "none": lambda n, chance: {},
    "a code": lambda n, chance: {"ref": f"T{1000 + n}"},
    "a counter": lambda n, chance: {"Ticket #": str(n + 1)},
    "a random number": lambda n, chance: {"nummer": chance.randrange(10**9)},
    "a UUID": lambda n, chance: {"key": str(uuid.UUID(int=chance.getrandbits(128)))},
    "letters": lambda n, chance: {"slug": "".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=8))},
    "a spaced code": lambda n, chance: {"case": f"Support case no. {n}"},
    "an export's": lambda n, chance: {
        "ticket_id": f"T{n}",
        "created": f"2025-{1 + n % 12:02}-{1 + n % 28:02} {n % 24:02}:{chance.randrange(60):02}",
        "sender": f"{chance.choice(NAMES).lower()}@example.com",
        "channel": chance.choice(["mail", "chat", "phone"]),
    },
}

# Each of these gives the label of one row of an item, from a draw that all of the item's rows share.
LABELS = {
    "classes": lambda draw, chance: "ABCD"[int(4 * draw)],
    "noisy classes": lambda draw, chance: "ABCD"[int(4 * (draw if chance.random() < 0.6 else chance.random()))],
    "a rare class": lambda draw, chance: draw < 0.05,
    "free answers": lambda draw, chance: prose(chance, 10),
    "none": lambda draw, chance: None,
}


def with_copies(size, text="prose", copy="exact", filing="none", label="classes", seed=0, rows_per_item=3):
    """Returns the rows, and the number of the item that each is. An item's first row is the original."""
    chance = random.Random(seed)
    originals = list(dict.fromkeys(TEXTS[text](chance) for _ in range(int(size / rows_per_item))))
    draws = [chance.random() for _ in originals]
    texts = list(enumerate(originals))
    texts += [(item, COPIES[copy](each, chance)) for item, each in chance.choices(texts, k=size - len(texts))]
    chance.shuffle(texts)
    rows = [
        FILING[filing](n, chance) | {"text": each, "expected": LABELS[label](draws[item], chance)}
        for n, (item, each) in enumerate(texts)
    ]
    return rows, [item for item, _ in texts]


def _sum(chance, most):
    a, b = chance.randrange(most), chance.randrange(most)
    return {"question": f"What is {a} + {b}?", "expected": a + b}


def _story(chance):
    a, b, name = chance.randrange(2, 60), chance.randrange(2, 60), chance.choice(NAMES[:20])
    thing = chance.choice(PRODUCTS)
    question = f"{name} has {a} {thing}s in the shop and orders {b} more. How many {thing}s does {name} have now?"
    return {"question": question, "expected": a + b}


def _ticket(chance):
    fault = chance.choice(FAULTS)
    text = f"Since {chance.choice(DAYS)} my {chance.choice(PRODUCTS)} {fault}, so please {chance.choice(WISHES)}."
    return {"text": text, "expected": FAULTS.index(fault) % 3}


def _context(number):
    return prose(random.Random(number), 300) + "."


def _question(chance, number=0):
    return f"What does the text say of {chance.choice(_context(number).split())} and {chance.choice(WORDS)}?"


def _about_a_passage(chance):
    number = chance.randrange(30)
    return {"context": _context(number), "question": _question(chance, number), "expected": chance.random() < 0.5}


def _sorting(chance):
    words = chance.sample(FEW_WORDS, 6)
    return {"prompt": f"Sort these words: {', '.join(words)}", "expected": " ".join(sorted(words))}


def _exercise(chance):
    number = chance.randrange(100)
    return {"text": f"Solve exercise {number} of the {chance.choice(DAYS[:3])} sheet", "expected": number % 7}


def _order(chance):
    product, count = chance.choice(PRODUCTS), chance.randrange(1, 500)
    return {"request": f"Quote a price for this {product}", "count": count, "expected": count * len(product)}


# Each of these writes a row. Rows whose inputs differ at all are different items.
TEMPLATES = {
    "small sums": lambda chance: _sum(chance, 30),
    "large sums": lambda chance: _sum(chance, 10_000),
    "formulas": lambda chance: {"e": f"{chance.randrange(50)}{chance.choice('+-*')}{chance.randrange(50)}"},
    "primes": lambda chance: {"text": f"Tell me whether the number {chance.randrange(10**6)} is prime or not."},
    "word problems": _story,
    "numeric rows": lambda chance: {"a": chance.randrange(20), "b": chance.randrange(20), "c": chance.randrange(5)},
    "measurements": lambda chance: {name: round(chance.gauss(5, 1), 1) for name in ("length", "width", "depth")},
    "a number and a category": lambda chance: {"n": chance.randrange(10**6), "unit": chance.choice(PRODUCTS)},
    "a code and a category": lambda chance: {"iban": f"DE{chance.randrange(10**12)}", "bank": chance.choice(NAMES[:9])},
    "a date and a format": lambda chance: {
        "date": f"{chance.randrange(1990, 2030)}-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
        "task": f"Write the date as they do in {chance.choice(NAMES[:12])}",
    },
    "a text and a count": _order,
    "filled-in tickets": _ticket,
    "capitals": lambda chance: {"question": f"What is the capital of {chance.choice(WORDS).title()}?"},
    "facts": lambda chance: {"question": f"What is the {chance.choice(FEW_WORDS[:8])} of {chance.choice(NAMES)}?"},
    "numbered exercises": _exercise,
    "sorting": _sorting,
    "one context in a column": lambda chance: {"context": _context(0), "question": _question(chance)},
    "one context in the text": lambda chance: {"prompt": f"{_context(0)}\nQuestion: {_question(chance)}"},
    "one context and a request": lambda chance: {"prompt": f"{_context(0)} Define {chance.choice(WORDS)}."},
    "several contexts in a column": _about_a_passage,
    "several contexts in the text": lambda chance: {
        "prompt": "{context}\n{question}".format(**_about_a_passage(chance))
    },
    "chats": lambda chance: {
        "messages": [{"role": "system", "content": _context(0)}, {"role": "user", "content": prose(chance, 6)}]
    },
}


def templated(size, template, filing="none", seed=0):
    """Returns the rows, and the number of the item that each is. A template without a label gets one of two."""
    chance = random.Random(seed)
    rows, items, numbers = [], [], {}
    for n in range(size):
        row = TEMPLATES[template](chance)
        inputs = json.dumps({name: value for name, value in row.items() if name != "expected"})
        items.append(numbers.setdefault(inputs, len(numbers)))
        rows.append(FILING[filing](n, chance) | {"expected": random.Random(inputs).choice(["yes", "no"])} | row)
    return rows, items


def items_found(rows):
    """Returns the number that Upslope gives to the item of each row."""
    return Table([Item(id="", group="", fields=row) for row in rows], ["expected"]).identities


def mistakes(found, items):
    """Returns the share of copies that are not with their item, and the share of items that were merged away."""
    places = defaultdict(Counter)
    for group, item in zip(found, items, strict=True):
        places[item][group] += 1
    homes = [max(counts, key=counts.get) for counts in places.values()]
    missed = sum(counts.total() - max(counts.values()) for counts in places.values())
    return missed / max(1, len(items) - len(places)), 1 - len(set(homes)) / len(homes)
