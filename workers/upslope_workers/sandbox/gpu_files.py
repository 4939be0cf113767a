"""The device files and libraries that CUDA needs in a sandbox that is not a container."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from upslope_evidence.fleet import Gpu
from upslope_workers.sandbox.base import Launch

NEEDED_SHARED_DEVICES = ("nvidiactl", "nvidia-uvm")
OPTIONAL_SHARED_DEVICES = ("nvidia-uvm-tools",)
# The driver's and the toolkit's libraries. libcurl, libcurses and libcups only look like them.
NVIDIA_LIBRARY = re.compile(r"lib(cu(?!rl|rses|ps)|nv|nccl|npp|dxcore).*\.so(\.\d+)*")


def needed_devices(gpus: Sequence[Gpu]) -> list[Path]:
    """Lists the device files without which CUDA cannot use these GPUs. WSL's one device needs no others."""
    devices = []
    for gpu in gpus:
        devices += [gpu.device, *gpu.capabilities]
        if gpu.device.name.startswith("nvidia"):
            devices += map(gpu.device.with_name, NEEDED_SHARED_DEVICES)
    return list(dict.fromkeys(devices))


def device_places(gpus: Sequence[Gpu]) -> dict[Path, Path]:
    """Maps each device's path in the sandbox to its path on the host. Other GPUs' devices are left out."""
    if not gpus:
        return {}
    folder = gpus[0].device.parent
    devices = [*needed_devices(gpus), *(folder / name for name in OPTIONAL_SHARED_DEVICES)]
    return {Path("/dev") / device.relative_to(folder): device for device in devices if device.exists()}


def with_gpu_libraries(launch: Launch) -> Launch:
    """Gives a launch that has GPUs the NVIDIA libraries that the host finds through LD_LIBRARY_PATH.

    Only those files become readable, since the variable may name a folder that holds anything.
    """
    if not launch.gpus:
        return launch
    folders = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry.startswith("/")]
    files = (file for folder in folders for file in sorted(folder.glob("lib*")))
    libraries = [file for file in files if NVIDIA_LIBRARY.fullmatch(file.name) and file.is_file()]
    if not libraries:
        return launch
    search_path = [launch.env.get("LD_LIBRARY_PATH"), *dict.fromkeys(str(file.parent) for file in libraries)]
    env = {**launch.env, "LD_LIBRARY_PATH": ":".join(filter(None, search_path))}
    return replace(launch, readable=[*launch.readable, *libraries], env=env)
