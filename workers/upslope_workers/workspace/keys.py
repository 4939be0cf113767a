"""Recognising keys in text: vendors' formats, private keys, passwords in URLs, and random values named as keys."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

OPENAI = "an OpenAI key"
ANTHROPIC = "an Anthropic key"
# Each is a fixed beginning and a pattern for the rest. Searching for fixed text first keeps large repositories fast.
FORMATS = (
    (ANTHROPIC, "sk-ant-", r"[\w-]{20,}"),
    ("an OpenRouter key", "sk-or-", r"[\w-]{20,}"),
    ("a Langfuse key", "sk-lf-", r"[\w-]{20,}"),
    (OPENAI, "sk-", r"[\w-]{20,}"),
    ("a Stripe key", "sk_", r"(?:live|test)_[A-Za-z0-9]{16,}"),
    ("a Stripe key", "rk_live_", r"[A-Za-z0-9]{16,}"),
    ("a webhook secret", "whsec_", r"[A-Za-z0-9+/=]{24,}"),
    ("an AWS key", "AKIA", r"[A-Z0-9]{16}"),
    ("an AWS key", "ASIA", r"[A-Z2-7]{16}"),
    ("an Azure key", "AccountKey=", r"[A-Za-z0-9+/]{40,}=*"),
    ("a Google key", "AIza", r"[\w-]{35}"),
    ("a Google key", "GOCSPX-", r"[\w-]{24,}"),
    ("a Google token", "ya29.", r"[\w-]{30,}"),
    ("a GitHub token", "gh", r"[pousr]_[A-Za-z0-9]{30,}"),
    ("a GitHub token", "github_pat_", r"\w{30,}"),
    ("a GitLab token", "glpat-", r"[\w-]{20,}"),
    ("a Hugging Face token", "hf_", r"[A-Za-z0-9]{30,}"),
    ("a Slack token", "xox", r"[abeprs]-[A-Za-z0-9-]{20,}"),
    ("a Slack token", "xapp-", r"[A-Za-z0-9-]{20,}"),
    ("a webhook", "hooks.slack.com/", r"[\w/]{30,}"),
    ("a webhook", "discord.com/api/webhooks/", r"\d+/[\w-]{30,}"),
    ("a Groq key", "gsk_", r"[A-Za-z0-9]{30,}"),
    ("an xAI key", "xai-", r"[A-Za-z0-9]{30,}"),
    ("a Perplexity key", "pplx-", r"[A-Za-z0-9]{30,}"),
    ("a Replicate token", "r8_", r"[A-Za-z0-9]{30,}"),
    ("an NVIDIA key", "nvapi-", r"[\w-]{30,}"),
    ("a Pinecone key", "pcsk_", r"\w{30,}"),
    ("a LangSmith key", "lsv2_", r"\w{30,}"),
    ("a Tavily key", "tvly-", r"[\w-]{24,}"),
    ("a Databricks token", "dapi", r"[0-9a-f]{32}"),
    ("a SendGrid key", "SG.", r"[\w-]{20,}\.[\w-]{30,}"),
    ("an npm token", "npm_", r"[A-Za-z0-9]{36}"),
    ("a PyPI token", "pypi-", r"AgE[\w-]{40,}"),
    ("a signed token", "eyJ", r"[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{20,}"),
)
_FORMATS = [(kind, re.compile(f"{re.escape(start)}({rest})(?![A-Za-z0-9])".encode())) for kind, start, rest in FORMATS]
_ASSIGNED = rb"""\\?["']?\]?(?: ?: ?str)?[ \t]{0,20}[:=,][ \t]{0,20}\\?["']?([\w+/-]{16,}=*)(?![\w(.])"""
_NAMED = [
    *(re.compile(name + _ASSIGNED) for name in (rb"key", rb"token", rb"secret", rb"passw(?:or)?d")),
    re.compile(rb"bearer ([\w+/.-]{20,}=*)"),
]
# Most things that are called a key unlock nothing, so the name must say what it is the key to.
_KIND_OF_KEY = re.compile(
    rb"(api|secret|access|private|auth|account|subscription|service|master|licen[cs]e|signing|encryption|client|app"
    rb"|ai|azure|anthropic|claude|gemini|google|cohere|mistral|pinecone|aws)[_-]?\Z"
)
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----((?:(?!-----).){40,20000})-----END", re.DOTALL
)
_PRIVATE_KEY_PART = re.compile(
    rb"\\+[nr]|((?:[A-Za-z0-9+/]|\\/){16,}=*|[A-Za-z0-9+/]{2,}=+|^[A-Za-z0-9+/]+(?=\r?$))", re.M
)
_URL_PASSWORD = re.compile(rb"""://([^\s/:@"'`\\]{0,200}):([^\s/"'`\\,]{3,500})@[\w\[{$]""")
_TEMPLATE = re.compile(r"[{}<>\[\]]|^\$|%[s(]|\.\.\.|^\*+$|^#+$")
_PLACEHOLDER = re.compile(
    r"(?:^|[^a-z0-9])(?:your|here|insert|replace|dummy|todo)(?:$|[^a-z0-9])"
    r"|example|placeholder|redacted|change.?me|upslope-masked|x{6}|^x+$",
    re.IGNORECASE,
)
_WORD_FOR_PASSWORD = re.compile(r"(?:my|your|db)?[_-]?(?:pass(?:word|wd)?|pwd|secret|token|key)", re.IGNORECASE)
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Key(NamedTuple):
    """Where a key stands in a text, and what it is in words, such as "an OpenAI key"."""

    start: int
    end: int
    kind: str


def find_keys(text: bytes) -> list[Key]:
    """The keys in a text, in order. None overlaps another or spans lines, so a private key gives one for each line."""
    found = [*_private_keys(text), *_vendor_keys(text), *_url_passwords(text), *_named_keys(text)]
    keys: list[Key] = []
    for key in sorted(found, key=lambda each: (each.start, -each.end)):
        if not keys or key.start >= keys[-1].end:
            keys.append(key)
    return keys


def is_placeholder(value: str) -> bool:
    """Whether a value only shows where a key would go, as "your-key-here" and "${PASSWORD}" do."""
    return bool(_PLACEHOLDER.search(value) or _TEMPLATE.search(value))


def looks_random(value: str) -> bool:
    """Whether some part of a value seems to be generated, rather than made of words, versions and ordinary numbers."""
    return bool(_UUID.search(value)) or any(map(_is_random_run, re.findall(r"[A-Za-z0-9]{8,}", value)))


def _is_random_run(run: str) -> bool:
    if run.isdigit():
        return len(run) >= 16
    pieces = _PIECE.findall(run)
    changes = sum(left.isdigit() != right.isdigit() for left, right in pairwise(pieces))
    if len(run) >= 16 and (changes >= 3 or re.fullmatch("[0-9a-fA-F]+", run)):
        return True
    is_choppy = len(pieces) >= 4 and len(run) < 3 * len(pieces)
    is_unpronounceable = len(run) >= 16 and len(re.findall("[aeiouAEIOU]", run)) < 0.22 * len(run)
    return is_choppy or is_unpronounceable


def _vendor_keys(text: bytes) -> Iterator[Key]:
    for (_, start, _), (kind, pattern) in zip(FORMATS, _FORMATS, strict=True):
        if start.encode() not in text:
            continue
        for match in pattern.finditer(text):
            before = text[max(0, match.start() - 2) : match.start()]
            begins_a_word = not before[-1:].isalnum() or before in (b"\\n", b"\\t")
            if begins_a_word and _is_generated(match[1].decode()):
                yield Key(match.start(), match.end(), kind)


def _is_generated(body: str) -> bool:
    """Tells the rest of a key from a placeholder, and from a long name that happens to begin as keys do."""
    is_unbroken = re.search("[A-Za-z0-9]{16}", body) and not re.fullmatch(r"[_-]?(?:[A-Z]?[a-z]{2,}[_-]?)++", body)
    return len(set(body)) > 2 and not is_placeholder(body) and bool(is_unbroken or looks_random(body))


def _private_keys(text: bytes) -> Iterator[Key]:
    for block in _PRIVATE_KEY.finditer(text):
        if re.search(rb"[A-Za-z0-9+/]{32}", block[1]):
            parts = _PRIVATE_KEY_PART.finditer(text, *block.span(1))
            yield from (Key(*part.span(1), "a private key") for part in parts if part[1])


def _url_passwords(text: bytes) -> Iterator[Key]:
    for match in _URL_PASSWORD.finditer(text):
        password = match[2].decode(errors="replace")
        is_port = re.match(r"\d+[?#]", password)
        if not (match[1] == match[2] or is_port or is_placeholder(password) or _WORD_FOR_PASSWORD.fullmatch(password)):
            yield Key(*match.span(2), "a password in a URL")


def _named_keys(text: bytes) -> Iterator[Key]:
    lowered = text.lower()
    for pattern in _NAMED:
        for match in pattern.finditer(lowered):
            value = text[match.start(1) : match.end(1)].decode()
            if match[0].startswith(b"key") and not _KIND_OF_KEY.search(
                lowered, max(0, match.start() - 16), match.start()
            ):
                continue
            if re.search(r"\d", value) and not value.isdigit() and looks_random(value) and not is_placeholder(value):
                yield Key(*match.span(1), "a key")
