"""Each peer, and matplotlib, gets an environment of its own under the user's cache."""

import os
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path
from uv import find_uv_bin

CACHE = user_cache_path("upslope-benchmark")
PINS = {"openevolve": "0.4.1", "gepa": "0.1.4", "matplotlib": "3.10.7"}
KEPT_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR")


def python_with(package: str) -> Path:
    """Installs it the first time."""
    folder = CACHE / f"{package}-{PINS[package]}"
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        uv = [find_uv_bin(), "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        pin = f"{package}=={PINS[package]}"
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python, pin], check=True)
        done.touch()
    return python


def forget_variables() -> None:
    """No system may see a real key, a proxy or the user's own store."""
    for name in os.environ.keys() - KEPT_VARIABLES:
        del os.environ[name]
    os.environ.update(OPENBLAS_NUM_THREADS="1", UPSLOPE_CACHE=str(CACHE / "upslope"))
