"""Writing the patch of a file whose keys were masked, so that it applies to the real file and quotes no key."""

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from itertools import groupby

from upslope_evidence.records import Revision
from upslope_workers.workspace.masking import MASK, lines_of, masked_changes, masked_places
from upslope_workers.workspace.repository import Repository

CONTEXT_LINES = 3
# This stands for the line above a key on both sides, so that the two are always matched and end the hunk.
_LAST_LINE = b""
_MASKED_LINE = re.compile(rb"(?m)^[-+ ].*" + re.escape(MASK.encode()))


def quotes_a_mask(patch: bytes) -> bool:
    """Whether a patch has a masked line, and so would not apply to the user's own files."""
    return MASK.encode() in patch and bool(_MASKED_LINE.search(patch))


def without_masked_lines(repository: Repository, revision: Revision, patch: bytes) -> bytes:
    """Git's patch from the seed, with hunks that stop short of each masked line wherever that is possible."""
    assert repository.seed
    if not quotes_a_mask(patch):
        return patch
    files = {path: (old, new) for path, old, new in masked_changes(repository, revision) if can_avoid_keys(old, new)}
    return with_new_hunks(patch, repository.changes(repository.seed, revision), files)


def can_avoid_keys(old: bytes, new: bytes) -> bool:
    """Git wants a line of context after each change, so each masked line and the one above it must be unchanged."""
    before = lines_of(old)
    after = lines_of(new)

    def protected(lines: list[bytes]) -> list[list[bytes]]:
        return [lines[max(0, place - 1) : place + 1] for place in masked_places(lines)]

    # Git would read an addition after the only line as the start of the file.
    return len(before) > 1 and protected(before) == protected(after)


def with_new_hunks(patch: bytes, paths: Iterable[str], files: Mapping[str, tuple[bytes, bytes]]) -> bytes:
    """Compares some of a patch's files anew, from their old and new content. `paths` are all its files, in order."""
    sections = re.split(rb"(?m)^(?=diff --git )", patch)[1:]
    # A file that replaces a link has two sections, with the same first line.
    by_file = [list(group) for _, group in groupby(sections, lambda each: each.partition(b"\n")[0])]
    for path, own in zip(paths, by_file, strict=True):
        header, has_hunks, _ = own[-1].partition(b"\n@@ ")
        if path in files and has_hunks:
            # The index line names the masked file's blob, which the user's repository does not have.
            kept = [line for line in lines_of(header + b"\n") if not line.startswith(b"index ")]
            own[-1] = b"".join([*kept, *_hunks(*files[path])])
    return b"".join(section for own in by_file for section in own)


def _hunks(old: bytes, new: bytes) -> Iterator[bytes]:
    """Compares the stretches between the masked lines one by one, so that no hunk reaches across a key."""
    before = lines_of(old)
    after = lines_of(new)
    ends = zip([*masked_places(before), len(before)], [*masked_places(after), len(after)], strict=True)
    old_start = 0
    new_start = 0
    for old_end, new_end in ends:
        left = before[old_start:old_end]
        right = after[new_start:new_end]
        if left != right:
            yield from _hunks_of_stretch(left, right, old_start, new_start, ends_at_key=old_end < len(before))
        old_start = old_end + 1
        new_start = new_end + 1


def _hunks_of_stretch(
    left: list[bytes], right: list[bytes], old_start: int, new_start: int, *, ends_at_key: bool
) -> Iterator[bytes]:
    old, new = ([*side[:-1], _LAST_LINE] if ends_at_key else side for side in (left, right))
    steps = SequenceMatcher(None, old, new)
    # `patch` takes a hunk with less context after it than before it to belong at the end of the file.
    _, first, last, _, _ = steps.get_opcodes()[-1]
    for group in steps.get_grouped_opcodes(min(CONTEXT_LINES, last - first) if ends_at_key else CONTEXT_LINES):
        old_range = _range(old_start + group[0][1], old_start + group[-1][2])
        new_range = _range(new_start + group[0][3], new_start + group[-1][4])
        yield b"@@ -%b +%b @@\n" % (old_range, new_range)
        for tag, first, last, new_first, new_last in group:
            yield from _signed(b" " if tag == "equal" else b"-", left[first:last])
            yield from _signed(b"+", [] if tag == "equal" else right[new_first:new_last])


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _signed(sign: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield sign + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")
