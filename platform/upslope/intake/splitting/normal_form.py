"""Writing a value in the form in which items are compared: without its case, spacing, punctuation or file format."""

import json
import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?", re.ASCII)
# These scripts put no spaces between words, so each character counts as a word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(
    rf"""
    https?://\S*\w
    | \d+(?:[.,:]\d+)+
    | [^\W_{UNSPACED}]+
    | (?<=[\d)])\s?-(?=\s?[\d(]) | (?<!\w)-(?=\d)     # A minus sign, but not a hyphen or a dash.
    | [+*/<>=^%&|\\()\[\]{{}}]
    | [^\x00-\xbf\u2000-\u206f\u3000-\u303f]          # Emoji and other signs, but not typographic punctuation.
    """,
    re.VERBOSE,
)
TWO_LETTERS = re.compile(r"[^\W\d_]{2}")


def normal_form(value: Any) -> str:
    """Returns the value's words, joined by spaces. 7, 7.0 and "7" are equal, and so are a list and its JSON text."""
    if isinstance(value, str):
        return _normal_text(value)
    if isinstance(value, dict):
        return normal_form([[name, value[name]] for name in sorted(value)])
    if isinstance(value, list | tuple):
        return " ".join(["[", *filter(None, map(normal_form, value)), "]"])
    return "" if value is None else _normal_text(str(value))


def folded(value: Any) -> str:
    """Like `normal_form`, but keeps punctuation. It is for names, in which `A-1` and `A.1` may be different."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = " ".join(text.casefold().split())
    return _normal_number(text) if NUMBER.fullmatch(text) else text


def _normal_text(written: str) -> str:
    if written.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return normal_form(json.loads(written))
    text = unicodedata.normalize("NFKC", written).casefold().strip()
    if NUMBER.fullmatch(text):
        return _normal_number(text)
    if not TWO_LETTERS.search(text):
        # In a formula, a date or a smiley, every sign matters.
        return " ".join(text.split())
    text = text.replace("'", "").replace("\u2019", "")
    return " ".join(WORD.findall(text)).replace("  ", " ")


def _normal_number(text: str) -> str:
    if text.lstrip("+-").isdigit():
        return text.removeprefix("+")
    number = float(text)
    # Spreadsheets keep 15 digits.
    return f"{number:.15g}" if math.isfinite(number) else text
