"""Stand-ins for a host with NVIDIA GPUs: NVML's answers, plain files as devices, and a small libcuda.

As a program, it runs `upslope` on a host with two cards, whose files are in the current folder.
"""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pynvml

from upslope.cli import main
from upslope_workers import gpus

# As the driver does, it opens the devices, and counts only the GPUs that it can open. A device whose file holds a
# number fails with that CUresult.
LIBCUDA = r"""
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>
static int count;
static int opens(const char *path) { return open(path, O_RDWR) >= 0; }
int cuInit(unsigned flags) {
    glob_t cards;
    int status = 0;
    if (opens("/dev/dxg")) return count = 1, 0;
    if (!opens("/dev/nvidiactl") || glob("/dev/nvidia[0-9]*", 0, 0, &cards)) return 100;
    if (!opens("/dev/nvidia-uvm")) return 999;
    count = cards.gl_pathc;
    return fscanf(fopen(cards.gl_pathv[0], "r"), "%d", &status) == 1 ? status : 0;
}
int cuDeviceGetCount(int *found) { *found = count; return 0; }
int cuGetErrorName(int status, const char **name) { *name = status == 999 ? "CUDA_ERROR_UNKNOWN" : 0; return 0; }
"""


@dataclass(frozen=True)
class Card:
    """A field that is None is one that NVML does not support. `instances` are a MIG card's."""

    uuid: str
    minor: int | None = 0
    memory_mib: int | None = 81_559
    instances: tuple["Card", ...] | None = None
    is_lost: bool = False


TWO_CARDS = (Card("GPU-0", 4, 81_559), Card("GPU-1", 5, 24_564))


def _supported(value):
    if value is None:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return value


def nvml(cards):
    """The functions to put in pynvml. A MIG instance's `minor` stands for its GPU instance's id."""

    def card_at(index):
        if cards[index].is_lost:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return cards[index]

    def instance_at(card, index):
        if index >= len(card.instances):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return card.instances[index]

    return {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": card_at,
        "nvmlDeviceGetUUID": lambda card: card.uuid,
        "nvmlDeviceGetName": lambda _: "Simulated",
        "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(total=_supported(card.memory_mib) * 2**20),
        "nvmlDeviceGetMinorNumber": lambda card: _supported(card.minor),
        "nvmlDeviceGetMigMode": lambda card: _supported(None if card.instances is None else [1, 1]),
        "nvmlDeviceGetMaxMigDeviceCount": lambda _: 7,
        "nvmlDeviceGetMigDeviceHandleByIndex": instance_at,
        "nvmlDeviceGetGpuInstanceId": lambda instance: instance.minor,
        "nvmlDeviceGetComputeInstanceId": lambda _: 0,
    }


def build_libcuda(folder):
    """Lays it out as the driver's installer does, with a link to a versioned file. Returns the folder."""
    folder.mkdir(exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-o", folder / "libcuda.so.580.65", "-"]
    subprocess.run(command, input=LIBCUDA.encode(), check=True)
    (folder / "libcuda.so.1").symlink_to("libcuda.so.580.65")
    return folder


if __name__ == "__main__":
    gpus.DEVICES = Path.cwd()
    for name in ("nvidia4", "nvidia5", "nvidiactl", "nvidia-uvm"):
        Path(name).touch()
    os.environ["LD_LIBRARY_PATH"] = str(build_libcuda(Path.cwd() / "driver"))
    vars(pynvml).update(nvml(TWO_CARDS))
    main()
