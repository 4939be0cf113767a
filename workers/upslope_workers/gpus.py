"""Finding this host's NVIDIA GPUs, and giving each to one job at a time."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from upslope_evidence.fleet import Gpu

DEVICES = Path("/dev")
POLL_SECONDS = 0.2


def discover() -> tuple[Gpu, ...]:
    """Empty without a driver. CUDA_VISIBLE_DEVICES, if set, picks by UUID or by the index that nvidia-smi shows."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return ()
    try:
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        gpus = [
            Gpu(
                uuid=pynvml.nvmlDeviceGetUUID(handle),
                name=pynvml.nvmlDeviceGetName(handle),
                # In decimal gigabytes, so that a card sold as "80 GB" (81,559 MiB) meets a request for 80.
                memory_gb=round(pynvml.nvmlDeviceGetMemoryInfo(handle).total / 1e9, 1),
                device=DEVICES / f"nvidia{pynvml.nvmlDeviceGetMinorNumber(handle)}",
            )
            for handle in handles
        ]
    finally:
        pynvml.nvmlShutdown()
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return tuple(gpus)
    names = [name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name.strip()]
    return tuple(gpu for index, gpu in enumerate(gpus) if str(index) in names or gpu.uuid.startswith(tuple(names)))


@asynccontextmanager
async def hold(choices: Sequence[Gpu], count: int) -> AsyncIterator[tuple[Gpu, ...]]:
    """Waits for `count` of them. The lock is on the device file, so it binds every Upslope process on the host."""
    while True:
        with ExitStack() as locks:
            held: list[Gpu] = []
            for gpu in choices:
                if len(held) < count and _lock(gpu, locks):
                    held.append(gpu)
            if len(held) == count:
                yield tuple(held)
                return
        await asyncio.sleep(POLL_SECONDS)


def _lock(gpu: Gpu, locks: ExitStack) -> bool:
    descriptor = os.open(gpu.device, os.O_RDONLY)
    locks.callback(os.close, descriptor)
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
