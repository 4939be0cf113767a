"""Freezing an experiment's code, grader and data into the store, so that a run no longer needs the user's files."""

import codecs
import getpass
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from upslope.intake.answer_keys import TABLE_SUFFIXES, AnswerKeys, copies_among
from upslope.intake.data import Row, read_splits, store_split
from upslope.intake.files import gaps_among, survey, under
from upslope.intake.grader import words_of
from upslope.intake.import_path import import_path
from upslope.intake.installed import installed_copies
from upslope.intake.needs import environment_files
from upslope.intake.openevolve import check_task
from upslope.intake.quoted_items import QuotedItems
from upslope.intake.redaction import Redaction, masked_if_source
from upslope.intake.roles import MAX_STORED_MOUNT_BYTES, roles_of, shareable_train
from upslope.intake.rules_file import check_rules
from upslope.intake.visibility import MAX_SNAPSHOT_BYTES, decide
from upslope_evidence.blobs import Blobs
from upslope_evidence.errors import InputError
from upslope_evidence.events import RunStarted
from upslope_evidence.experiment import SPLITS, AgentConfig, Experiment, Split
from upslope_evidence.records import Hash, Locale, Revision, StoredMount
from upslope_evidence.settings import Settings
from upslope_workers.evaluation.hidden_tests import hidden_tests_of
from upslope_workers.sandbox.locales import own_locale
from upslope_workers.scratch import scratch
from upslope_workers.workspace.file_times import FileTimes, times_of
from upslope_workers.workspace.folders import files_under, fingerprint, store_folder
from upslope_workers.workspace.git import git
from upslope_workers.workspace.repository import Repository
from upslope_workers.workspace.scope import Scope
from upslope_workers.workspace.tree import Tree, folders_of
from upslope_workers.workspace.worktree import MAX_PATCH_BYTES, MisfitError, Worktree

OUTPUT_FOLDER = re.compile(r"\.?(logs?|te?mp|out|outputs?|results?|reports?|traces?|uploads?)", re.IGNORECASE)
OUTPUT_FOLDER_DEPTH = 3
MOST_OUTPUT_FOLDERS = 100


def freeze(
    experiment: Experiment,
    sources: Sequence[Path],
    patches: Sequence[Path],
    blobs: Blobs,
    settings: Settings,
    splits: dict[Split, list[Row]] | None = None,
) -> RunStarted:
    """The experiment's own `sources` are left out of the snapshot, since a command in them may be the grader."""
    repo = experiment.repo
    if not repo.is_dir():
        raise InputError(f"There is no folder {repo}. Correct the path.", key="repo")
    splits = read_splits(experiment, blobs) if splits is None else splits
    rows = [row for each in splits.values() for row in each]
    data = _data_paths(experiment, rows)
    keys = _answer_keys(experiment, splits)
    quoted = QuotedItems(splits)
    listed, origin = survey(repo)
    roles = roles_of(experiment, listed, data, [*sources, settings.home, settings.cache])
    paths = sorted(roles.facts.keys() - roles.ignored)
    if tests := hidden_tests_of(experiment):
        tests.check((row.place, row.item.fields) for row in rows)
    private = [*data, *(repo / path for path in roles.grader)]
    _check_scope(experiment, paths, roles.grader | roles.data)

    redaction = Redaction(experiment, paths, origin.prefix)
    files = decide(redaction.with_every_setting(experiment), roles, rows, keys, quoted)
    withheld = {*files.hidden.unread, *files.hidden.grader_only, *files.copies}
    experiment = _without_in_scope(experiment, withheld | (roles.included - set(listed)))
    public = files.seed
    gaps = _inspect(repo, {path: roles.facts[path] for path in public})
    check_rules(experiment, roles.ordinary)
    check_task(experiment, public)
    top = _top_of(repo, origin.prefix)
    installed = installed_copies(experiment, top, public, set(listed) - set(public))

    with scratch(settings.cache) as folder:
        repository = Repository(folder / "git", blobs)
        seed = redaction.snapshot(repository, public)
        unmountable = [path for path in (repo, *private) if path != shareable_train(experiment)]
        mounts = {
            name: _freeze_mount(experiment, name, unmountable, keys, quoted, blobs) for name in experiment.all_mounts
        }
        left_out = set(listed) - set(public) - (set(files.grader) - roles.data - set(files.copies))
        in_image = experiment.environment.image or experiment.environment.dockerfile
        return RunStarted(
            experiment=_portable(redaction.applied_to(experiment), public + sorted(roles.grader), private),
            owner=getpass.getuser(),
            seed=seed,
            grader=redaction.snapshot(repository, files.grader, seed),
            splits={split: store_split(quoted.remaining(split), blobs) for split in splits},
            mounts=mounts,
            origin=origin.model_copy(
                update={
                    "uncommitted": tuple(path for path in origin.uncommitted if path not in left_out),
                    "withheld": tuple(files.copies),
                    "hidden": files.hidden,
                    "sources": tuple(sorted(under(repo, paths, sources) - roles.grader)),
                    "gaps": origin.gaps + gaps + files.in_words(roles) + quoted.in_words(),
                    "import_path": import_path(experiment, public),
                    "output_folders": _output_folders(repo, listed, [*private, settings.home, settings.cache]),
                    "locale": Locale() if in_image else own_locale(),
                    "times": _store_times(experiment, [*public, *files.grader], mounts, blobs),
                    **redaction.record(),
                }
            ),
            private=_outermost([top, *_git_folder(repo, origin.head), *private]) + tuple(installed),
            patches=_freeze_patches(patches, repository, seed, experiment, redaction, origin.prefix, folder, blobs),
        )


def _answer_keys(experiment: Experiment, splits: Mapping[Split, list[Row]]) -> AnswerKeys:
    held_out = [row for split in SPLITS[1:] for row in splits.get(split, [])]
    return AnswerKeys(held_out, experiment.data.labels if experiment.data else (), splits.get("train", []))


def _without_in_scope(experiment: Experiment, unpatchable: Iterable[str]) -> Experiment:
    """A trial may not write where the repository has a withheld or an ignored file, as its patch would not apply."""
    scope = Scope(experiment.scope)
    patterns = ["!/" + re.sub(r"([\\*?[ ])", r"\\\1", path) for path in sorted(unpatchable) if path in scope]
    return experiment.model_copy(update={"scope": (*experiment.scope, *patterns)}) if patterns else experiment


def _data_paths(experiment: Experiment, rows: Iterable[Row]) -> list[Path]:
    files = experiment.data.on_disk if experiment.data else []
    return files + [path for row in rows for path in row.paths]


def _check_scope(experiment: Experiment, paths: Sequence[str], private: set[str]) -> None:
    scope = Scope(experiment.scope)
    matched = [path for path in paths if path in scope]
    if not matched:
        top = ", ".join(sorted({path.split("/")[0] for path in paths})[:8])
        raise InputError(
            f"The scope {list(experiment.scope)} matches no file in {experiment.repo} (files that git ignores do not "
            f"count). Write paths from that folder, which has {top}.",
            key="scope",
        )
    if covered := [path for path in matched if path in private]:
        raise InputError(
            f"The scope covers {covered[0]}, which is part of the grader or the data, so a candidate could change how "
            f'it is scored. Narrow the scope, or add "!{covered[0]}" to it.',
            key="scope",
        )


def _inspect(repo: Path, facts: dict[str, os.stat_result]) -> tuple[str, ...]:
    """Returns the gaps. Raises InputError if the files cannot be stored."""
    try:
        if sum(info.st_size for info in facts.values()) > MAX_SNAPSHOT_BYTES:
            raise InputError(
                f"The repository's files pass {MAX_SNAPSHOT_BYTES // 10**6} MB; the largest is "
                f"{max(facts, key=lambda path: facts[path].st_size)}. Name large files in `exclude`, or under "
                "`mounts` if the workflow reads them.",
                key="repo",
            )
        return tuple(gaps_among(repo, facts))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}. Name it in `exclude`.") from None


def _freeze_mount(
    experiment: Experiment, name: str, private: list[Path], keys: AnswerKeys, quoted: QuotedItems, blobs: Blobs
) -> StoredMount:
    mount = experiment.all_mounts[name]
    key = f"mounts.{name}" if mount is experiment.mounts.get(name) else f"data.mounts.{name}"
    advice = "Mount a folder that holds only what the workflow may read."
    if not mount.path.exists():
        if mount.fingerprint:
            return StoredMount(path=mount.path, fingerprint=mount.fingerprint)
        advice = (
            "Correct the path or, if only the workers have it, add the `fingerprint` that `upslope fingerprint` gives."
        )
        raise InputError(f"There is no {mount.path}. {advice}", key=key)
    files = files_under(mount.path)
    targets = {file.resolve() for file in files if file.is_symlink()}
    if exposed := [path for path in private if path.is_relative_to(mount.path) or path in targets]:
        raise InputError(f"The mount {name} would show {exposed[0]} to candidates. {advice}", key=key)
    is_small = sum(file.stat().st_size for file in files) <= MAX_STORED_MOUNT_BYTES
    searched = [file for file in files if is_small or file.suffix.lower() in TABLE_SUFFIXES]
    found = {} if mount.allow_answers else copies_among(searched, keys)
    if copy := next((file for file in sorted(found) if not quoted.give_up(file.name, found[file])), None):
        raise InputError(
            f"{copy} seems to hold dev or test items with their labels. Take them out or, if the workflow is meant to "
            f"read this, write {name}: {{path: ..., allow_answers: true}}",
            key=key,
        )
    if is_small and not (mount.in_place or mount.fingerprint):
        return StoredMount(manifest=store_folder(blobs, mount.path, mount.path.name, masked_if_source))
    return StoredMount(path=mount.path, fingerprint=mount.fingerprint or fingerprint(mount.path))


def _output_folders(repo: Path, listed: Sequence[str], private: Sequence[Path]) -> tuple[str, ...]:
    """The folders that git does not list, and that are empty or named for output.

    Others are left out, because code may take the presence of an index's folder to mean that the index is built.
    """
    known, hidden = folders_of(listed), set(private)
    found = []
    for parent in sorted(folder for folder in known if folder.count("/") < OUTPUT_FOLDER_DEPTH):
        with suppress(OSError), os.scandir(repo / parent) as entries:
            for entry in (each for each in entries if each.is_dir(follow_symlinks=False)):
                name, path = parent + entry.name, Path(entry)
                is_free = f"{name}/" not in known and hidden.isdisjoint([path, *path.parents])
                if is_free and Scope(["*"]).objection(name) is None:
                    found += [name] if OUTPUT_FOLDER.fullmatch(entry.name) or not any(path.iterdir()) else []
    return tuple(sorted(found)[:MOST_OUTPUT_FOLDERS])


def _store_times(experiment: Experiment, paths: list[str], mounts: Mapping[str, StoredMount], blobs: Blobs) -> Hash:
    times = FileTimes(
        repository=times_of(experiment.repo, paths),
        mounts={
            name: times_of(experiment.all_mounts[name].path.parent, blobs.get_json(mount.manifest)["files"])
            for name, mount in mounts.items()
            if mount.manifest
        },
    )
    return blobs.put_json(times.model_dump())


def _portable(experiment: Experiment, snapshot: Sequence[str], private: Sequence[Path]) -> Experiment:
    """Environment files are read from the snapshot, and an editor's program and script are shown to its sandbox."""
    files = {name: Path(path) for name, path in environment_files(experiment).items()}
    for name, file in files.items():
        if str(file) not in snapshot:
            path = getattr(experiment.environment, name)
            message = f"{path} is missing, ignored by git or outside {experiment.repo}. Put it in the repository."
            raise InputError(message, key=f"environment.{name}")
    agents = {key: _with_mounts(experiment, key, private) for key in ("proposer", "editor")}
    return experiment.model_copy(update={"environment": experiment.environment.model_copy(update=files), **agents})


def _with_mounts(experiment: Experiment, key: str, private: Sequence[Path]) -> AgentConfig:
    config: AgentConfig = getattr(experiment, key)
    words = words_of(config.command or "")
    named = [Path(word) for word in words[:2] if word.startswith("/") and Path(word).is_file()]
    if words and "/" not in words[0] and not words[0].startswith("python") and (program := shutil.which(words[0])):
        named.append(Path(program))
    mounts = tuple(dict.fromkeys([*config.mounts, *named]))
    for mount in mounts:
        if not mount.exists() or any(path.is_relative_to(mount.resolve()) for path in (experiment.repo, *private)):
            raise InputError(f"{mount} is missing, or holds the repository, grader or data. Name another.", key=key)
    return config.model_copy(update={"mounts": mounts})


def _freeze_patches(
    patches: Sequence[Path],
    repository: Repository,
    seed: Revision,
    experiment: Experiment,
    redaction: Redaction,
    prefix: str,
    folder: Path,
    blobs: Blobs,
) -> tuple[tuple[str, Hash], ...]:
    """One patch that does not fit is a failed trial. If none does, there is nothing to run."""
    if not patches:
        return ()
    frozen = []
    misfits: list[str] = []
    # Only files in scope are patched. A patch that does not fit leaves them as they were.
    tree, scope = Tree(repository, folder / "tree"), Scope(experiment.scope)
    repository.write({path: file for path, file in repository.files(seed).items() if path in scope}, tree.path)
    worktree = Worktree(tree, seed, scope)
    for number, path in enumerate(patches):
        if not path.is_file() or path.stat().st_size > MAX_PATCH_BYTES:
            raise InputError(f"{path} is missing or over {MAX_PATCH_BYTES // 10**6} MB. Make a patch: git diff > FILE")
        patch = redaction.patch(path, _as_git_wrote_it(path.read_bytes()))
        frozen.append((path.name, blobs.put(patch)))
        if len(misfits) == number:
            try:
                worktree.apply(patch, prefix)
            except MisfitError as error:
                misfits.append(f"{path}: {error}")
    if patches and len(misfits) == len(patches):
        advice = "Make it with `git diff`. The seed is the files as they are now, so undo the change in them first."
        raise InputError(f"{misfits[0]}\n{advice}")
    return tuple(frozen)


def _as_git_wrote_it(patch: bytes) -> bytes:
    """Undoes what an editor does on saving. Git ends a hunk's header with a bare newline, whatever the file's style."""
    patch = patch.removeprefix(codecs.BOM_UTF8)
    if re.search(rb"^@@ [-+0-9, ]+@@.*\r$", patch, re.MULTILINE):
        patch = patch.replace(b"\r\n", b"\n")
    return patch if patch.endswith(b"\n") else patch + b"\n"


def _top_of(repo: Path, prefix: str) -> Path:
    return repo.parents[prefix.count("/") - 1] if prefix else repo


def _git_folder(repo: Path, head: str | None) -> list[Path]:
    """A linked work tree keeps its history elsewhere."""
    return [(repo / os.fsdecode(git("rev-parse", "--git-common-dir", cwd=repo)).strip()).resolve()] if head else []


def _outermost(paths: Sequence[Path]) -> tuple[Path, ...]:
    """Hiding a folder hides all in it."""
    every = set(paths)
    return tuple(sorted(path for path in every if every.isdisjoint(path.parents)))
