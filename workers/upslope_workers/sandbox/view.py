"""Which of the host's files a sandboxed program may see. Each kind of sandbox enforces the same view."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Self

from upslope_evidence.errors import OutageError
from upslope_workers.sandbox.base import Launch

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "sys/devices/system/cpu")
_NOT_SYSTEM = ("/usr/src", "/usr/local/etc")
# The rest of /etc stays out: it holds password hashes, host keys and the tokens of package indexes.
_ETC = "alternatives ld.so.cache passwd group localtime ssl/certs ssl/openssl.cnf mime.types fonts java-*"


class Access(enum.IntEnum):
    """What is written to a THROWAWAY folder vanishes with the sandbox. Only bubblewrap has those."""

    HIDDEN = enum.auto()
    READ = enum.auto()
    THROWAWAY = enum.auto()
    WRITE = enum.auto()


@dataclass(frozen=True)
class View:
    """Rules on real paths, of which the deepest wins, and the symbolic links by which those paths were named."""

    rules: Mapping[Path, Access]
    links: Mapping[Path, Path]

    def adding(self, access: Access, paths: Iterable[Path]) -> Self:
        """For one and the same path, the later rule wins."""
        rules, links = dict(self.rules), dict(self.links)
        for path in paths:
            real = path.resolve()
            rules[real] = access
            if real != path and access is not Access.HIDDEN:
                links |= _links_on(path)
        return type(self)(rules, links)

    def of(self, launch: Launch) -> Self:
        for path in (*launch.readable, *launch.writable, *filter(None, [launch.gateway])):
            if not path.exists():
                raise OutageError(f"A sandbox cannot start, because {path} is missing.")
        return self.adding(Access.READ, launch.readable).adding(Access.WRITE, launch.writable)

    def access(self, real: Path) -> Access:
        return next((self.rules[path] for path in _upwards(real) if path in self.rules), Access.HIDDEN)

    def changes(self) -> list[tuple[Path, Access]]:
        """The rules that differ from what surrounds them, outermost first."""
        return [
            (path, access)
            for path, access in sorted(self.rules.items())
            if access is not self.access(path.parent) and path.exists()
        ]


@cache
def system_view() -> View:
    """What ordinary programs need."""
    paths = [Path("/", name) for name in _SYSTEM] + [path for name in _ETC.split() for path in Path("/etc").glob(name)]
    return View({}, {}).adding(Access.READ, filter(Path.exists, paths)).adding(Access.HIDDEN, map(Path, _NOT_SYSTEM))


@lru_cache(maxsize=1024)
def _upwards(path: Path) -> tuple[Path, ...]:
    return path, *path.parents


def _links_on(path: Path) -> dict[Path, Path]:
    links = {}
    for step in (path, *path.parents):
        if step.is_symlink():
            link = step.parent.resolve() / step.name
            links[link] = link.readlink()
            links |= _links_on(link.parent / links[link])
    return links
