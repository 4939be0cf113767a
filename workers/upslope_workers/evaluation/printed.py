"""Finding the named numbers in what a program prints, and the one that a metric's name means."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from upslope_workers.text import clip

NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d*)?(?:e[-+]?\d+)?|\.\d+(?:e[-+]?\d+)?|nan\b|inf(?:inity)?\b)"
# A unit may follow. A time of day, a version, a fraction or a decimal comma is no number.
_NAMED = re.compile(
    rf"""(?<![\w./@^-])([^\W\d][\w./@^-]*)[\s"'()\]%]{{0,6}}[:=]\s*((?>{NUMBER}))(?![.,:/]\d)""", re.IGNORECASE
)
_TOKEN = re.compile(r"\w(?:[\w./@^-]|(?<=\d):(?=\d))*")
_SEPARATOR = re.compile(r"[,;|\t]|\s-\s|\s\s")
_HEADING = re.compile(r"[-=#*\[].*|.*:")
# Lines that differ only in such a count report the progress of one metric.
_COUNTER = re.compile(
    r"(?:global_)?(?:epoch|ep|step|iter|iteration|it|batch(?:e)?|round|episode|gen|generation|update|trial)s?", re.I
)
MOST_HEADING_WORDS = 4
MOST_LISTED_NAMES = 4

Words = tuple[str, ...]


@dataclass(frozen=True)
class Printed:
    """`name` stands right before the number. `label` ends with it, and may begin with words from earlier in its line.

    `note` is the rest of the line, and `heading` the last title above it.
    """

    name: Words
    label: Words
    value: float
    note: Words = ()
    heading: Words = ()


def printed_numbers(lines: Sequence[str]) -> list[Printed]:
    found: list[Printed] = []
    heading: Words = ()
    for line in lines:
        numbers = list(_in_json(line) if line.startswith("{") else ()) or list(_in_text(line))
        found += [replace(number, heading=heading) for number in numbers]
        if not numbers and _HEADING.fullmatch(line) and 0 < len(words := words_of(line)) <= MOST_HEADING_WORDS:
            heading = words
    return found


def value_of(metric: str, numbers: Sequence[Printed]) -> float | None:
    """The last value of the one line that the name means. Raises ValueError if it could mean different lines.

    The end of a name is enough while no other name has it. A whole name wins over longer ones, unless it is progress
    that a longer one follows, which may be the final result.
    """
    wanted = words_of(metric)
    matches = [number for number in numbers if _is_part(wanted, (*number.heading, *number.label))]
    whole = [number for number in matches if number.label == wanted]
    if len(whole) == 1 or (whole and whole[-1] is matches[-1]):
        matches = whole
    has_sections = len({number.heading for number in matches} - {()}) > 1
    kinds = dict.fromkeys((*(each.heading if has_sections else ()), *each.label, *each.note) for each in matches)
    if len(kinds) > 1:
        listed = ", ".join(f"`{clip(' '.join(kind), 80)}`" for kind in list(kinds)[-MOST_LISTED_NAMES:])
        raise ValueError(
            f"the name `{metric}` is ambiguous, since different lines match it: {listed}. Give the whole name "
            "that stands before the number in objective.metric, or print the result under a name of its own"
        )
    return matches[-1].value if matches else None


def words_of(text: str) -> Words:
    """Without counts of progress, times and other numbers, except a small one that follows a word, as in `top 5`."""
    tokens = [token.rstrip("./-") for token in _TOKEN.findall(text)]
    words = []
    for before, token, after in zip(["0", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if not token[0].isdigit():
            words += [] if _COUNTER.fullmatch(token) and after[:1].isdigit() else [token]
        elif f"{before} {token} {after}" in text and _is_part_of_name(before, token, after):
            words.append(token)
    return tuple(words)


def as_number(text: str) -> float:
    return float(text.replace(",", ""))


def _is_part_of_name(before: str, number: str, after: str) -> bool:
    return number.isdigit() and all(word[:1].isalpha() and not _COUNTER.fullmatch(word) for word in (before, after))


def _is_part(wanted: Words, label: Words) -> bool:
    """Whether the two end in the same word, and the label has the other wanted words in their order."""
    remaining = iter(label)
    return wanted[-1:] == label[-1:] and all(word in remaining for word in wanted)


def _in_json(line: str) -> Iterator[Printed]:
    """A field that is one word, such as a split's name, tells records apart."""
    with suppress(ValueError, RecursionError):
        fields = json.loads(line, parse_int=float)
        context = tuple(value for value in fields.values() if isinstance(value, str) and value.isalpha())
        for name, value in fields.items():
            if isinstance(value, float):
                yield Printed((name,), (*context, *words_of(name)), value)


def _in_text(line: str) -> Iterator[Printed]:
    """In `val loss: 1, accuracy: 2`, the bare second name takes the first as its context."""
    matches = list(_NAMED.finditer(line))
    context: Words = ()
    for place, match in enumerate(matches):
        before = line[matches[place - 1].end() if place else 0 : match.end(1)]
        name = words_of(_SEPARATOR.split(before)[-1])
        label = words_of(before) if not place else name if len(name) > 1 else (*context, *name)
        if not context or len(name) > 1:
            context = label[:-1] if _COUNTER.fullmatch(match[1]) else label
        note = words_of(line[match.end() :]) if match is matches[-1] else ()
        yield Printed(name, label, as_number(match[2]), note)
