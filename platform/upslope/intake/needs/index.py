"""Looking up paths and patterns among a repository's files, without walking all of them each time."""

import os
import posixpath
import re
import stat
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from upslope.intake.file_kinds import head_of, suffix_of

MAX_SOURCE_BYTES = 2_000_000


class FileIndex:
    """Paths start at the repository's folder, whose own path is empty. Links inside the repository are followed."""

    def __init__(self, repo: Path, facts: Mapping[str, os.stat_result]) -> None:
        self.repo = repo
        self.sizes = {path: info.st_size for path, info in facts.items() if not stat.S_ISLNK(info.st_mode)}
        self._links = {
            path: os.path.relpath(os.path.realpath(repo / path), os.path.realpath(repo))
            for path in facts.keys() - self.sizes.keys()
        }
        self._children: dict[str, dict[str, str]] = defaultdict(dict)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        self.match = cache(self._match)
        for path in facts:
            self._add(path)
        for path in self.sizes:
            self._by_suffix[suffix_of(path)].append(path)

    def _add(self, path: str) -> None:
        while path:
            folder, _, name = path.rpartition("/")
            name = unicodedata.normalize("NFC", name)
            if name in self._children[folder]:
                return
            self._children[folder][name] = path
            self._by_name[name].append(path)
            path = folder

    def _match(self, pattern: str, base: str = "") -> list[str]:
        """The files and folders that fit a pattern, in which `*` and `**` are the only special characters."""
        pattern = posixpath.normpath(posixpath.join("/root", base, unicodedata.normalize("NFC", pattern)))
        if not f"{pattern}/".startswith("/root/"):
            return []
        found = [""]
        for part in pattern.split("/")[2:]:
            found = list(dict.fromkeys(each for folder in found for each in self._step(folder, part)))
        return [path for path in found if path in self.sizes or path in self._children]

    def _step(self, folder: str, part: str) -> Iterator[str]:
        children = self._children.get(folder, {})
        if part == "**":
            yield from self._folders_under(folder)
        elif "*" in part:
            pattern = re.sub(r"[\[?]", r"[\g<0>]", part)
            yield from (self._links.get(path, path) for name, path in children.items() if fnmatchcase(name, pattern))
        elif path := children.get(part):
            yield self._links.get(path, path)

    def may_match(self, pattern: str) -> bool:
        """Quickly rules out most of a program's strings: the last part must be a file's or folder's name."""
        name = pattern.rstrip("/").rpartition("/")[2]
        return name in ("", ".", "..") or "*" in name or unicodedata.normalize("NFC", name) in self._by_name

    def match_anywhere(self, pattern: str) -> list[str]:
        """Like `match`, from whichever folder holds the pattern's first part."""
        starts = self._by_name.get(pattern.partition("/")[0], [])
        return [path for start in starts for path in self.match(pattern, posixpath.dirname(start))]

    def files_in(self, folder: str) -> list[str]:
        paths = (self._links.get(path, path) for path in self._children.get(folder, {}).values())
        return [path for path in paths if path in self.sizes]

    def files_under(self, folder: str) -> list[str]:
        return [path for each in self._folders_under(folder) for path in self.files_in(each)]

    def _folders_under(self, folder: str) -> list[str]:
        folders = [folder] if folder in self._children else []
        seen = {"", folder}
        for each in folders:
            for child in self._children[each].values():
                path = self._links.get(child, child)
                if path in self._children and path not in seen:
                    seen.add(path)
                    folders.append(path)
        return folders

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [path for suffix in suffixes for path in self._by_suffix.get(suffix, [])]

    def source(self, path: str) -> bytes:
        return head_of(self.repo, path, MAX_SOURCE_BYTES)

    def text(self, path: str) -> str:
        return self.source(path).decode("utf-8-sig", errors="replace")
