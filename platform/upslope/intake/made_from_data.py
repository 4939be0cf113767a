"""Finding a model or an index that was built from the data file, and so has learnt the held-out answers."""

import posixpath
import re
from collections.abc import Collection, Iterator
from itertools import islice

from upslope.intake.file_kinds import is_data, suffix_of
from upslope.intake.needs import FileIndex, script_files
from upslope_evidence.errors import InputError

# A smaller file is a list of classes or a few settings.
SMALLEST_MODEL_BYTES = 1000
MOST_SCRIPTS = 200
SAVES = re.compile(r"dump|save|write|persist|\.to_[a-z]|['\"][wax]b?['\"]")


def refuse_files_made_from(source: Collection[str], used: Collection[str], index: FileIndex) -> None:
    """Raises InputError if a script reads the `source` that is being split, and writes a file that the seed has `used`.

    No search can find the answers in such a file, and a candidate gains by trusting it more.
    """
    sizes = {path: index.sizes.get(path, 0) for path in used}
    models = {path for path, size in sizes.items() if size >= SMALLEST_MODEL_BYTES and is_data(index.repo, path, size)}
    if not (source and models):
        return
    for script, read, written in islice(_scripts(index, {*source, *models}), MOST_SCRIPTS):
        if (data := read.intersection(source)) and (made := written & models):
            raise InputError(
                f"{script} makes {min(made)} from {min(data)}, so the workflow has already seen the items that would "
                "be held out, and no gain on them could be trusted. Split the data yourself (data.train, dev and "
                f"test), and make {min(made)} from the train file alone. If it was made from other rows, name it in "
                "`include`.",
                key="data.path",
            )


def _scripts(index: FileIndex, paths: Collection[str]) -> Iterator[tuple[str, set[str], set[str]]]:
    """Each script or notebook that saves something, with the files that it reads and writes, top folder first."""
    for script in sorted(index.with_suffix(".py", ".ipynb"), key=lambda path: (path.count("/"), path)):
        text = index.text(script)
        if not SAVES.search(text):
            continue
        if suffix_of(script) == ".py":
            yield script, *script_files(index, script)
        else:
            saving = "\n".join(line for line in text.splitlines() if SAVES.search(line.replace("\\", "")))
            yield script, _named_in(text, paths), _named_in(saving, paths)


def _named_in(text: str, paths: Collection[str]) -> set[str]:
    words = set(re.findall(r"[\w.-]+", text))
    return {path for path in paths if posixpath.basename(path) in words}
