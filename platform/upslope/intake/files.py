"""Listing the user's files, without changing their repository."""

import os
import tempfile
from pathlib import Path

from pathspec import GitIgnoreSpec

from upslope_evidence.records import Origin
from upslope_workers.workspace.git import GitError, git, split_paths
from upslope_workers.workspace.repository import ISOLATED
from upslope_workers.workspace.scope import LITTER

SECRETS = GitIgnoreSpec.from_lines(
    [".env", ".env.*", "*.env", ".envrc", ".netrc", ".pypirc", ".npmrc", ".git-credentials", ".ssh/", ".aws/", "id_rsa"]
)


def survey(repo: Path) -> tuple[list[str], Origin]:
    """The files as they are on disk, less what git ignores, and how they differ from the last commit."""
    try:
        head = git("rev-parse", "--verify", "HEAD", cwd=repo).decode().strip()
        is_tracked = bool(git("ls-files", cwd=repo))
    except GitError:
        is_tracked = False
    if not is_tracked:
        return _usable(repo, _list_folder(repo)), Origin(head=None)
    untracked = split_paths(git("ls-files", "-z", "--others", "--exclude-standard", cwd=repo))
    paths = _usable(repo, split_paths(git("ls-files", "-z", cwd=repo)) + untracked)
    prefix = os.fsdecode(git("rev-parse", "--show-prefix", cwd=repo)).removesuffix("\n")
    status = split_paths(git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no", ".", cwd=repo))
    changed = {line[3:].removeprefix(prefix) for line in status} | (set(untracked) & set(paths))
    return paths, Origin(head=head, prefix=prefix, uncommitted=tuple(sorted(changed)))


def _list_folder(folder: Path) -> list[str]:
    """An empty repository elsewhere lets git apply the folder's .gitignore files."""
    with tempfile.TemporaryDirectory() as empty:
        git("init", "--quiet", "--bare", "--template=", cwd=Path(empty), env=ISOLATED)
        env = ISOLATED | {"GIT_DIR": empty, "GIT_WORK_TREE": str(folder)}
        return split_paths(git("ls-files", "-z", "--others", "--exclude-standard", cwd=folder, env=env))


def _usable(repo: Path, listed: list[str]) -> list[str]:
    """Opens submodules and nested repositories, and leaves out virtual environments and deleted files."""
    environments = tuple(path.removesuffix("pyvenv.cfg") for path in listed if path.endswith("/pyvenv.cfg"))
    paths = set()
    for path in listed:
        file = repo / path
        if path.startswith(environments) or LITTER.match_file(path):
            continue
        if file.is_symlink() or file.is_file():
            paths.add(path)
        elif (file / ".git").exists():
            paths |= {f"{path.rstrip('/')}/{inner}" for inner in survey(file)[0]}
    return sorted(paths)
