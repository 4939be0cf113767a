"""The variables that a sandboxed program starts with."""

from pathlib import Path

from upslope_workers.sandbox.base import GATEWAY_URL, Launch

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Below the kernel's range of automatic ports, and not one that development servers favour.
GATEWAY_PORT = 28417


def variables(launch: Launch, *, home: Path, search_path: str, port: int = GATEWAY_PORT) -> dict[str, str]:
    return {
        "PATH": search_path,
        "HOME": str(home),
        "TMPDIR": str(home),
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONNOUSERSITE": "1",
    } | {name: value.replace(GATEWAY_URL, f"http://127.0.0.1:{port}") for name, value in launch.env.items()}
