"""Taking the secrets out of a user's patch, in such a way that it applies to the masked seed."""

import codecs
import os
import re
from pathlib import Path

from upslope.intake.env_classes import Class, classify
from upslope.intake.env_files import assignments_in
from upslope.intake.env_settings import EnvSettings
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Experiment
from upslope_workers.workspace.masking import lines_of, mask
from upslope_workers.workspace.scope import SECRETS


def redact_patch(name: Path, patch: bytes, experiment: Experiment, prefix: str, env: EnvSettings) -> bytes:
    """Leaves out the files of secrets, since `git diff` takes in a tracked .env with the rest, and masks other keys.

    Raises InputError if the patch changes a setting in .env, because its score would be that of another change.
    """
    start = rb"^(?=diff --git )" if re.search(rb"(?m)^diff --git ", patch) else rb"^(?=--- .*\n\+\+\+ .*\n@@ )"
    kept = []
    for section in re.split(start, patch, flags=re.MULTILINE):
        path = _path_of(section)
        path = path if os.path.lexists(experiment.repo / path) else path.removeprefix(prefix)
        if not _names_a_secret(section):
            kept.append(_masked(experiment.repo, path, section))
        elif path in env.in_use and (setting := _changed_setting(experiment, path, section)):
            raise InputError(
                f"{name} changes {setting} in {path}, and a trial cannot change that file. Take that part out of the "
                "patch. To compare two values, set them in the code."
            )
    return b"".join(kept)


def _path_of(section: bytes) -> str:
    """Git quotes a path that has unusual characters, with escapes as in C."""
    names = re.findall(rb'(?m)^(?:---|\+\+\+) ("?)[^/\n]*/([^\t\n]*)', section.partition(b"\n@@ ")[0])
    paths = (codecs.escape_decode(name[:-1], "replace")[0] if quote else name for quote, name in names)
    return next((os.fsdecode(path) for path in paths if path != b"dev/null"), "")


def _names_a_secret(section: bytes) -> bool:
    header = os.fsdecode(section.partition(b"\n@@ ")[0])
    names = re.findall(r"(?m)^(?:---|\+\+\+|(?:rename|copy) (?:from|to)|diff --git) ([^\t\n]*)", header)
    return any(SECRETS.search(name.strip('"')) for name in names)


def _changed_setting(experiment: Experiment, path: str, section: bytes) -> str | None:
    """The name of a setting that the patch gives another value than it has on disk."""
    lines = section.decode(errors="replace").splitlines()
    added = assignments_in("\n".join(line[1:] for line in lines if line.startswith("+") and line[:4] != "+++ "))
    now = {each.name: each.value for each in assignments_in((experiment.repo / path).read_text(errors="replace"))}
    for each in (each for each in added if now.get(each.name) != each.value):
        is_setting = each.name in experiment.dotenv.settings or classify(each.name, each.value) is Class.SETTING
        if is_setting and each.name not in experiment.dotenv.secrets:
            return each.name
    return None


def _masked(repo: Path, path: str, section: bytes) -> bytes:
    if b"\nGIT binary patch\n" in section:
        return section
    # A hunk may hold some lines of a private key without the line that announces it, so the file is looked at too.
    real = (repo / path).read_bytes() if os.path.isfile(repo / path) else b""  # noqa: PTH113 - never raises
    pairs = zip(lines_of(real), lines_of(mask(path, real).content), strict=True)
    known = {old.rstrip(b"\n"): new.rstrip(b"\n") for old, new in pairs if old != new}
    if known:
        # After a hunk's range git quotes the beginning of an earlier line, which may be part of a key.
        section = re.sub(rb"(?m)^(@@ [-+0-9, ]+@@).*", rb"\1", section)
    # The sign before each line is set aside, since a plus sign would pass for part of a private key.
    lines = section.split(b"\n")
    signs = [line[:1] if line[:1] in b"+- " else b"" for line in lines]
    texts = [line[len(sign) :] for sign, line in zip(signs, lines, strict=True)]
    masked = mask(path, b"\n".join(known.get(text, text) for text in texts)).content.split(b"\n")
    return b"\n".join(sign + text for sign, text in zip(signs, masked, strict=True))
