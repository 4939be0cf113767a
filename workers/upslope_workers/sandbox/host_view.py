"""A sandbox that shows the host's files, for the user's own code alone. It still changes none, and has no network."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from upslope_evidence.errors import OutageError
from upslope_workers.sandbox import layout
from upslope_workers.sandbox.base import Launch, Process
from upslope_workers.sandbox.bubblewrap import Bubblewrap
from upslope_workers.sandbox.view import Access, View

_PRIVATE = tuple(Path("/", name) for name in ("proc", "dev", "sys", "run", "tmp"))
_SEARCH_PATHS = ("PATH", "PYTHONPATH")


def home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 - Path raises if there is no home.


def host_folders() -> list[Path]:
    """The user's home, and then the top folders of the host, less those of which a sandbox has its own."""
    folders = [path for path in (home(), *sorted(Path("/").iterdir())) if os.access(path, os.R_OK | os.X_OK)]
    return [path for path in dict.fromkeys(folders) if path.resolve() not in (Path("/"), *_PRIVATE)]


@dataclass(frozen=True)
class HostView:
    """Shows more than `ordinary` does: the `shown` paths, less the `hidden` ones. Never give it a candidate.

    With a `folder`, a program starts there and not in its tree. `overrides` replace a launch's variables, and
    `defaults` add to them.
    """

    ordinary: Bubblewrap
    shown: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    folder: Path | None = None
    overrides: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)
    kind: str = "bubblewrap"

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Process]:
        """Writes to the home or the folder vanish with the sandbox, or fail where the host has no overlays."""
        launch = self._moved(launch)
        writable = [path for path in (self.folder, home()) if path in (self.folder, *self.shown) and path]
        async with AsyncExitStack() as stack:
            while True:
                try:
                    sandbox = replace(self.ordinary, view=self._view(writable))
                    process = await stack.enter_async_context(sandbox.start(launch))
                    break
                except OutageError:
                    if not writable:
                        raise
                    writable.pop()
            yield process

    def _moved(self, launch: Launch) -> Launch:
        env = {**self.defaults, **launch.env, **self.overrides}
        ours = {"PATH": f"{layout.SHIMS}:{self.ordinary.interpreter.executable.parent}", **launch.env}
        env |= {name: f"{ours[name]}:{self.defaults[name]}" for name in _SEARCH_PATHS if name in self.defaults}
        if self.folder:
            env = {name: value.replace(str(launch.cwd), str(self.folder)) for name, value in env.items()}
        return replace(launch, cwd=self.folder or launch.cwd, env=env)

    def _view(self, writable: Sequence[Path]) -> View:
        usual = self.ordinary.view
        view = View({}, usual.links).adding(Access.READ, [*self.shown, *filter(None, [self.folder])])
        view = view.adding(Access.THROWAWAY, writable).adding(Access.HIDDEN, [*self.hidden, *_sockets()])
        kept = [path for path, access in usual.rules.items() if access is Access.READ]
        return view.adding(Access.READ, kept)


def _sockets() -> list[Path]:
    """A read-only mount does not stop a connection to one, through which a database could be changed."""
    sockets = []
    for line in os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines():
        path = Path(line.split(maxsplit=7)[-1])
        with suppress(OSError):
            if path.is_absolute() and path.is_socket():
                sockets.append(path)
    return sockets
