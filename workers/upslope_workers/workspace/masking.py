"""Masking the keys in source files, and putting them back.

Masking keeps every line in its place. A change that leaves the masked lines alone therefore fits the real file too.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from upslope_evidence.errors import UpslopeError
from upslope_evidence.records import Revision
from upslope_workers.workspace.keys import ANTHROPIC, OPENAI, Key, find_keys
from upslope_workers.workspace.repository import LINK, Repository

MASK = "upslope-masked-key"
GATEWAY_VARIABLES = {OPENAI: "OPENAI_API_KEY", ANTHROPIC: "ANTHROPIC_API_KEY"}
JAVASCRIPT = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx")
# Git takes a file to be binary if there is a zero byte among this many.
BINARY_PROBE_BYTES = 8000
_OPENING_QUOTE = re.compile(rb"""(?<![\w"'\\])[fr]?(["'`])(Bearer )?\Z""")


class MissingKeyError(UpslopeError):
    """A masked line has no counterpart in the user's file."""


class Replacement(NamedTuple):
    """On this line, `masked` took the place of `original`, which held a key of this `kind`."""

    line: int
    kind: str
    original: bytes
    masked: bytes

    @property
    def is_unusable_model_key(self) -> bool:
        """Whether it was a model's key, and stood where the gateway's key cannot be put."""
        return self.kind in GATEWAY_VARIABLES and self.masked == MASK.encode()


class Masked(NamedTuple):
    content: bytes
    replacements: list[Replacement]


def mask(path: str, content: bytes) -> Masked:
    """Replaces each key. Where the language allows it, a model's key becomes code that reads the gateway's key."""
    parts: list[bytes] = []
    replacements: list[Replacement] = []
    done = 0
    line = 1
    for key in [] if b"\0" in content[:BINARY_PROBE_BYTES] else find_keys(content):
        line += content.count(b"\n", done, key.start)
        start, end, text = _rerouted(path, content, key) or (key.start, key.end, MASK)
        replacements.append(Replacement(line, key.kind, content[start:end], text.encode()))
        parts += [content[done:start], text.encode()]
        done = end
    return Masked(b"".join([*parts, content[done:]]), replacements)


def _rerouted(path: str, content: bytes, key: Key) -> tuple[int, int, str] | None:
    """The span of a model key's literal, and an expression to put there that gives the gateway's key."""
    if (variable := GATEWAY_VARIABLES.get(key.kind)) is None:
        return None
    if path.endswith(".sh"):
        is_quoted = content[key.end : key.end + 1] == b"'"
        expansion = f"${{{variable}:-{MASK}}}"
        return key.start, key.end, f"'\"{expansion}\"'" if is_quoted else expansion
    opening = _OPENING_QUOTE.search(content, max(0, key.start - 10), key.start)
    if opening is None or content[key.end : key.end + 1] != opening[1]:
        return None
    quote = opening[1].decode()
    if path.endswith(".py"):
        expression = f'__import__("os").getenv("{variable}", "{MASK}")'
    elif path.endswith(JAVASCRIPT):
        expression = f'(process.env.{variable} || "{MASK}")'
    else:
        return None
    expression = f'("Bearer " + {expression})' if opening[2] else expression
    return opening.start(), key.end + 1, expression.replace('"', quote)


def mask_text(text: str) -> str:
    """Masks the keys in a text that is no file, such as the goal."""
    return mask("", text.encode(errors="surrogatepass")).content.decode(errors="surrogatepass")


def lines_of(content: bytes) -> list[bytes]:
    """Splits as git does: only a line feed ends a line, and it stays with its line."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def masked_places(lines: list[bytes]) -> list[int]:
    return [place for place, line in enumerate(lines) if MASK.encode() in line]


def unmask(path: str, content: bytes, real: bytes) -> bytes:
    """Puts the keys of `real`, the user's own file, into a masked and perhaps edited version of it.

    Unchanged lines are matched by their text, and the others by their order. Raises MissingKeyError if that fails.
    """
    masked = mask(path, real)
    real_lines = lines_of(masked.content)
    by_line = {line: list(group) for line, group in groupby(masked.replacements, lambda each: each.line)}
    unused: dict[bytes, list[int]] = {}
    for line in by_line:
        unused.setdefault(_text_of(real_lines[line - 1]), []).append(line)
    lines = lines_of(content)
    sources = {}
    for place in masked_places(lines):
        if same := unused.get(_text_of(lines[place])):
            sources[place] = same.pop(0)
    # A line that has the mask's text in the user's own file was never masked.
    own = set(map(_text_of, lines_of(real)))
    edited = [place for place in masked_places(lines) if place not in sources and _text_of(lines[place]) not in own]
    left = sorted(line for same in unused.values() for line in same)
    sources |= zip(edited, left, strict=True) if len(edited) == len(left) else ()
    for place in {*sources, *edited}:
        restored = _restored(lines[place], by_line[sources[place]]) if place in sources else None
        if restored is None:
            raise MissingKeyError(
                f"{path}:{place + 1} needs a key, and that version of the file has none for that line."
            )
        lines[place] = restored
    return b"".join(lines)


def _restored(line: bytes, replacements: Sequence[Replacement]) -> bytes | None:
    parts = []
    for each in replacements:
        before, found, line = line.partition(each.masked)
        if not found:
            return None
        parts += [before, each.original]
    restored = b"".join([*parts, line])
    return None if MASK.encode() in restored else restored


def _text_of(line: bytes) -> bytes:
    """A line without its ending, which git may convert."""
    return line.rstrip(b"\r\n")


def changed_key_line(old: bytes, new: bytes) -> int | None:
    """The number of the first masked line that `new` changes, removes or adds."""
    before = lines_of(old)
    after = lines_of(new)
    for was, now in zip_longest(masked_places(before), masked_places(after)):
        if was is None or now is None or _text_of(before[was]) != _text_of(after[now]):
            return 1 + (now if was is None else was)
    return None


def masked_changes(repository: Repository, revision: Revision) -> Iterator[tuple[str, bytes, bytes]]:
    """Each changed file that has a masked line, with its content in the seed and in `revision`."""
    seed = repository.seed
    assert seed
    if not (changes := repository.changes(seed, revision)):
        return
    in_seed = repository.files(seed)
    for path, mode in changes.items():
        old = repository.read(seed, path) if path in in_seed and in_seed[path].mode != LINK else b""
        new = repository.read(revision, path) if mode else b""
        if MASK.encode() in old or MASK.encode() in new:
            yield path, old, new
