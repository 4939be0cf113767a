"""Runs `upslope` on a host whose NVML reports two cards, with files in the current folder as their devices."""

from pathlib import Path
from types import SimpleNamespace

import pynvml

from upslope.cli import main
from upslope_workers import gpus

MEMORY_MIB = (81_559, 24_564)

if __name__ == "__main__":
    gpus.DEVICES = Path.cwd()
    for name in ("nvidia4", "nvidia5", "nvidiactl"):
        Path(name).touch()
    vars(pynvml).update(
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetUUID=lambda index: f"GPU-{index}",
        nvmlDeviceGetName=lambda _: "Simulated",
        nvmlDeviceGetMemoryInfo=lambda index: SimpleNamespace(total=MEMORY_MIB[index] * 2**20),
        nvmlDeviceGetMinorNumber=lambda index: 4 + index,
    )
    main()
