"""A tree that is lent again holds its commit, and nothing of the job before."""

import asyncio
import os
import random
import shutil
import stat
from contextlib import closing, suppress

import pytest

from upslope_evidence.store import Store
from upslope_workers.workspace.repository import Repository
from upslope_workers.workspace.scope import Scope
from upslope_workers.workspace.trees import Trees
from upslope_workers.workspace.worktree import Worktree

MARKED = "fixed\n# EVOLVE-BLOCK-START\nfree\n# EVOLVE-BLOCK-END\nfixed too\n"
COMMITS = [
    {"a/b/c.txt": "one", "a/d.txt": "two", "e": "three", "f g/é.txt": "four", ".gitignore": "*.o\n!\n", "m.py": MARKED},
    {"a/b": "now a file", "a/d.txt": "2", "e/x": "now a folder", "f g/é.txt": "four"},
]


@pytest.fixture
def rig(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/evidence.db")) as store:
        repository, revisions = Repository(tmp_path / "git", store.blobs), []
        for number, files in enumerate(COMMITS):
            write(tmp_path / str(number), files)
            revisions.append(repository.snapshot(tmp_path / str(number), list(files)))
        yield Trees(repository, tmp_path), repository, revisions


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def facts(folder):
    def of(path):
        info = path.lstat()
        content = (path.read_text(), info.st_nlink) if stat.S_ISREG(info.st_mode) else None
        return info.st_mode, info.st_mtime > 1000, content, os.listxattr(path, follow_symlinks=False)

    return {str(path.relative_to(folder)): of(path) for path in [folder, *folder.rglob("*")]}


def forge(path, _):
    """The same size and times, and other content."""
    before = path.stat()
    path.write_text("X" * before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_by_link(path, outside):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    path.symlink_to(outside)


MISCHIEF = [
    forge,
    replace_by_link,
    lambda path, _: path.chmod(0o700),
    lambda path, _: os.utime(path, (7, 7)),
    lambda path, _: os.setxattr(path, "user.note", b"hello"),
    lambda path, _: path.rename(path.with_name("moved")),
    lambda path, _: path.with_name("twin").hardlink_to(path),
    lambda path, _: (path / "empty/folders").mkdir(parents=True),
    lambda path, _: write(path, {".git/config": "", "__pycache__/x.pyc": ""}),
    lambda path, _: os.mkfifo(path / "pipe"),
    lambda path, _: path.unlink(),
]


def test_nothing_that_a_job_does_reaches_the_next_one_or_leaves_the_tree(rig, tmp_path):
    (trees, _, revisions), chance, paths = rig, random.Random(1), set()
    outside = shutil.copytree(tmp_path / "0" / "a", tmp_path / "outside")
    untouched = facts(outside)

    async def work():
        for _ in range(60):
            number = chance.choice([0, 0, 1])
            async with trees.lend(revisions[number], writable=True) as tree:
                assert facts(tree.path) == facts(tmp_path / str(number))
                paths.add(tree.path)
                for act in chance.sample(MISCHIEF, 3):
                    path = chance.choice(
                        sorted(each for each in tree.path.rglob("*") if not each.is_symlink()) or [None]
                    )
                    with suppress(OSError):
                        path and not path.is_fifo() and act(path, outside)
                if chance.random() < 0.2:
                    os.setxattr(tree.path, "user.note", b"hello")

    asyncio.run(work())
    assert (len(paths), facts(outside)) == (1, untouched)


def test_trees_that_are_out_together_share_no_file_and_one_beyond_tidying_is_replaced(rig, tmp_path):
    trees, _, [seed, _] = rig

    async def work():
        await trees.stock(seed, 2)
        async with trees.lend(seed, writable=True) as first, trees.lend(seed, writable=True) as second:
            (first.path / "e").write_text("changed in place")
            assert facts(second.path) == facts(tmp_path / "0")
            first.path.joinpath(*["x" * 200] * 6).mkdir(parents=True)
        async with trees.lend(seed), trees.lend(seed) as third:
            assert (facts(third.path), first.path.exists()) == (facts(tmp_path / "0"), False)

    asyncio.run(work())


def test_a_built_tree_comes_back_as_it_was_built_and_leaves_nothing_in_the_next_commit(rig, tmp_path):
    (trees, _, [seed, other]), chance = rig, random.Random(2)
    outside = tmp_path / "outside"
    outside.mkdir()

    async def work():
        async with trees.lend(seed, to_build=True) as tree:
            write(tree.path, {"out/index": "built", "e": "rewritten", "dep/.git/HEAD": "main"})
            (tree.path / "a/d.txt").unlink()
            (tree.path / "empty").mkdir()
            tree.keep_build(seed.commit)
            built = facts(tree.path)
        for _ in range(25):
            async with trees.lend(seed, writable=True, to_build=True) as tree:
                assert (tree.built, facts(tree.path)) == (seed.commit, built)
                for act in chance.sample(MISCHIEF, 3):
                    path = chance.choice(sorted(each for each in tree.path.rglob("*") if not each.is_symlink()))
                    with suppress(OSError):
                        path.is_fifo() or act(path, outside)
        tree.move_to(other)
        assert facts(tree.path) == facts(tmp_path / "1")

    asyncio.run(work())


def captured(rig, *edits):
    """The files that differ from the seed after each edit has been captured, and the flags."""
    trees, repository, [seed, _] = rig

    async def work():
        async with trees.lend(seed, writable=True) as tree:
            worktree = Worktree(tree, seed, Scope(["a/", "m.py"]))
            for edit in edits:
                edit(tree.path) if callable(edit) else write(tree.path, edit)
                revision = worktree.capture()
            changes = repository.changes(seed, revision)
            texts = {path: mode and repository.read(revision, path).decode() for path, mode in changes.items()}
            assert texts == {path: mode and (tree.path / path).read_text() for path, mode in changes.items()}
            return texts, [(flag.kind, flag.path) for flag in worktree.flags]

    return asyncio.run(work())


def test_a_capture_keeps_only_real_changes(rig):
    assert captured(rig, {"e": "three", "a/built.o": "", "main.o": ""}) == ({}, [])
    assert captured(rig, lambda tree: forge(tree / "a/d.txt", None)) == ({"a/d.txt": "XXX"}, [])
    assert captured(
        rig, {"a/new": "1", "a/d.txt": "2"}, lambda tree: (tree / "a/new").unlink(), {"a/d.txt": "two"}
    ) == ({}, [])
    assert captured(rig, {"a/.env": "KEY=1", "a/new": "1"}) == ({"a/new": "1"}, [("unsafe_file", "a/.env")])


def test_only_marked_blocks_may_change(rig):
    freed, flagged = MARKED.replace("free", "better\nlonger"), [("out_of_scope", "m.py")]
    assert captured(rig, {"m.py": freed + "\n"}) == ({"m.py": freed}, [])
    assert captured(rig, {"m.py": freed.replace("fixed too", "cheat")}) == ({"m.py": freed}, flagged)
    assert captured(rig, {"m.py": freed}, {"m.py": "no markers"}) == ({"m.py": freed}, flagged)
    assert captured(rig, {"m.py": MARKED + MARKED}) == ({}, flagged)
    assert captured(rig, lambda tree: (tree / "m.py").unlink()) == ({}, flagged)
    assert captured(rig, {"a/d.txt": MARKED}, {"a/d.txt": "free again"}) == ({"a/d.txt": "free again"}, [])
