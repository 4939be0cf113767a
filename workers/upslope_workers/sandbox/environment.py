"""Finds or builds the Python environment that sandboxes on this host use."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import uv

from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Environment
from upslope_workers.sandbox.requirements import Requirements, read_requirements
from upslope_workers.sandbox.variables import SYSTEM_PATH
from upslope_workers.sandbox.view import Access, View, system_view

_PREFIX_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")


@dataclass(frozen=True)
class Interpreter:
    """`masked` are folders of packages that belong to other environments."""

    executable: Path
    prefixes: tuple[Path, ...]
    masked: tuple[Path, ...] = ()

    def view(self, hidden: Sequence[Path], shown: Sequence[Path] = ()) -> View:
        # A prefix such as ~/.local, or a repository that is its own virtual environment, holds more than Python.
        private = [Path.home() / ".local", *(path.resolve() for path in hidden)]
        folders = [self.executable, *shown]
        for prefix in self.prefixes:
            shared = any(path.is_relative_to(prefix.resolve()) for path in private)
            folders += [prefix / part for part in _PREFIX_PARTS] if shared else [prefix]
        # These may hold the password of a package index.
        settings = [prefix / name for prefix in self.prefixes for name in ("pip.conf", ".condarc")]
        return system_view().adding(Access.READ, folders).adding(Access.HIDDEN, [*settings, *self.masked, *hidden])

    def search_path(self, shims: Path, *, seen_as: Path | None = None) -> str:
        """A PATH on which `python` and `python3` are this interpreter. Missing names are made in `shims`."""
        shims.mkdir(exist_ok=True)
        for name in ("python", "python3"):
            if self.executable.with_name(name).resolve() != self.executable.resolve():
                (shims / name).symlink_to(self.executable)
        return f"{seen_as or shims}:{self.executable.parent}:{SYSTEM_PATH}"


def find_interpreter(environment: Environment, *, project: Path, cache: Path) -> Interpreter:
    """Blocks while it builds. Raises InputError if the environment is missing or cannot be installed."""
    if environment.python is not None:
        return _existing(environment.python)
    if (requirements := read_requirements(environment, project)) is not None:
        return _built(requirements, cache.resolve() / "environments")
    return own_interpreter()


def own_interpreter() -> Interpreter:
    return Interpreter(Path(sys.executable), (Path(sys.prefix), Path(sys.base_prefix)))


def _existing(given: Path) -> Interpreter:
    program = given / "bin" / "python" if given.is_dir() else given
    # Without `site`, no code that was installed in the environment runs here on the host.
    question = [str(program), "-I", "-S", "-c", "import sys; print(sys.executable); print(sys.base_prefix)"]
    try:
        answer = subprocess.run(question, capture_output=True, text=True, check=True, timeout=60).stdout
        executable, base = map(Path, answer.splitlines())
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise InputError(
            f"{program} is not a working Python 3. Name an interpreter or the folder of a virtual environment.",
            key="environment.python",
        ) from error
    prefix = executable.parent.parent
    return Interpreter(executable, (prefix, base) if (prefix / "pyvenv.cfg").exists() else (base,))


def _built(requirements: Requirements, root: Path) -> Interpreter:
    base = Path(sys.base_prefix)
    content = json.dumps([str(base), sys.version, requirements.lines, requirements.constraints])
    folder = root / hashlib.sha256(content.encode()).hexdigest()[:16]
    root.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            _install(requirements, folder, lock.fileno())
            (folder / ".complete").touch()
    return Interpreter(folder / "bin" / "python", (folder, base), _package_folders(base))


def _install(requirements: Requirements, folder: Path, lock: int) -> None:
    def run_uv(*arguments: str | Path) -> None:
        # uv inherits the lock, so that one which outlives a killed host cannot race the next build.
        done = subprocess.run(
            [uv.find_uv_bin(), "--quiet", "--color=never", *arguments],
            cwd=folder.parent,
            env={"UV_CACHE_DIR": str(folder.with_name("uv"))} | os.environ | {"UV_PYTHON_DOWNLOADS": "never"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            pass_fds=[lock],
            check=False,
        )
        if done.returncode:
            raise InputError(
                f"The environment cannot be built. Correct its packages or the index settings. uv said:\n"
                f"{done.stderr.strip()[-2000:]}",
                key=requirements.key,
            )

    shutil.rmtree(folder, ignore_errors=True)
    run_uv("venv", "--no-project", "--offline", "--python", sys.executable, folder)
    if requirements.lines:
        wanted, bounds = folder / "requirements.txt", folder / "constraints.txt"
        wanted.write_text("\n".join(requirements.lines))
        bounds.write_text("\n".join(requirements.constraints))
        # Sandboxes cannot write bytecode, so without it every launch would compile its imports again.
        run_uv("pip", "install", "--python", folder, "--compile-bytecode", "--no-sources", "-r", wanted, "-c", bounds)
        # An index's address may carry a password, and sandboxes can read this folder.
        wanted.unlink()
        bounds.unlink()


def _package_folders(base: Path) -> tuple[Path, ...]:
    prefixes = {base, Path("/usr"), Path("/usr/local")}
    return tuple(folder for prefix in prefixes for folder in prefix.glob("lib*/python*/*-packages"))
