"""The arguments and variables that a sandboxed program starts with."""

import os
from pathlib import Path

from upslope_workers.sandbox.base import GATEWAY_URL, Launch
from upslope_workers.sandbox.model_caches import ModelCaches

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
USER = "sandbox"
_MAX_ARGUMENT_BYTES = 128 * 1024 - 1


def arguments(launch: Launch) -> list[str]:
    """A model may write a command that Linux cannot start. That is the program's failure, not the sandbox's."""
    words = [os.fspath(word) for word in launch.argv]
    if any("\0" in word or len(word.encode(errors="replace")) > _MAX_ARGUMENT_BYTES for word in words):
        return ["/bin/sh", "-c", "echo 'An argument holds a zero byte or is longer than 128 kB.' >&2; exit 126"]
    return words


def variables(launch: Launch, caches: ModelCaches, *, home: Path, search_path: str, port: int) -> dict[str, str]:
    # bubblewrap reads its options split at zero bytes, so a value that held one could add options.
    if any("\0" in name + value for name, value in launch.env.items()):
        raise ValueError("a variable holds a zero byte")
    gpus = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in launch.gpus)} if launch.gpus else {}
    return (
        gpus
        | caches.variables
        | {
            "PATH": search_path,
            "HOME": str(home),
            "TMPDIR": str(home),
            # PyTorch and others name their cache folders after the user.
            "USER": USER,
            "LOGNAME": USER,
            "LANG": "C.UTF-8",
            # git gives up if the system's settings exist and cannot be read.
            "GIT_CONFIG_NOSYSTEM": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONHASHSEED": "0",
            "PYTHONNOUSERSITE": "1",
        }
        | {name: value.replace(GATEWAY_URL, f"http://127.0.0.1:{port}") for name, value in launch.env.items()}
    )
