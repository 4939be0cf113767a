"""Finding this host's NVIDIA GPUs, and giving each to one job at a time."""

import asyncio
import fcntl
import os
import struct
import zlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from upslope_evidence.errors import InputError
from upslope_evidence.fleet import Gpu
from upslope_workers.capacity import usable_memory_bytes

T = TypeVar("T")

DEVICES = Path("/dev")
MIG_MINORS = Path("/proc/driver/nvidia-caps/mig-minors")
WSL_DEVICE = "dxg"
POLL_SECONDS = 0.2


def discover() -> tuple[Gpu, ...]:
    """Lists the GPUs, with each instance of a MIG card as one. Empty without a driver.

    CUDA_VISIBLE_DEVICES, if set, picks by UUID or by the index that nvidia-smi shows.
    """
    import pynvml

    found: list[Gpu] = []
    with suppress(pynvml.NVMLError), ExitStack() as stack:
        pynvml.nvmlInit()
        stack.callback(pynvml.nvmlShutdown)
        for index in range(pynvml.nvmlDeviceGetCount()):
            # A card that has fallen off the bus, or that a cgroup withholds, must not hide the others.
            with suppress(pynvml.NVMLError):
                found += _gpus_of_card(index)
    return tuple(found)


def why_none() -> str:
    """Says what is missing on a host where `discover` finds no GPU."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError_LibraryNotFound:
        return "NVIDIA's driver is not installed, or its libnvidia-ml.so.1 is not on the library path"
    except pynvml.NVMLError as error:
        return f"NVIDIA's driver does not answer ({error}), so see what nvidia-smi says"
    pynvml.nvmlShutdown()
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return f"CUDA_VISIBLE_DEVICES ({os.environ['CUDA_VISIBLE_DEVICES']!r}) names none of this host's GPUs"
    return "the driver shows this user no card, or only MIG cards that have no instances"


def _gpus_of_card(index: int) -> Iterator[Gpu]:
    import pynvml

    card = pynvml.nvmlDeviceGetHandleByIndex(index)
    card_uuid = pynvml.nvmlDeviceGetUUID(card)
    minor = _if_supported(pynvml.nvmlDeviceGetMinorNumber, card)
    # WSL 2 has no minor numbers, because all of its cards are behind one device.
    device = DEVICES / (WSL_DEVICE if minor is None else f"nvidia{minor}")
    mig_modes = _if_supported(pynvml.nvmlDeviceGetMigMode, card)
    if not mig_modes or mig_modes[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        if _is_visible(index, card_uuid):
            yield _gpu(card, device)
        return
    for instance in _mig_instances(card):
        gpu_instance = pynvml.nvmlDeviceGetGpuInstanceId(instance)
        compute_instance = pynvml.nvmlDeviceGetComputeInstanceId(instance)
        gpu = _gpu(instance, device, _capabilities(f"gpu{minor}/gi{gpu_instance}", compute_instance))
        if _is_visible(index, card_uuid, gpu.uuid, f"MIG-{card_uuid}/{gpu_instance}/{compute_instance}"):
            yield gpu


def _gpu(handle: Any, device: Path, capabilities: tuple[Path, ...] = ()) -> Gpu:
    import pynvml

    # A GPU that shares the host's memory, as in a DGX Spark, reports none of its own.
    memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    memory_bytes = memory.total if memory else usable_memory_bytes()
    return Gpu(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=_if_supported(pynvml.nvmlDeviceGetName, handle) or "NVIDIA GPU",
        # In decimal gigabytes, so that a card sold as "80 GB" (81,559 MiB) meets a request for 80.
        memory_gb=round(memory_bytes / 1e9, 1),
        device=device,
        capabilities=capabilities,
    )


def _if_supported(query: Callable[[Any], T], handle: Any) -> T | None:
    import pynvml

    with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return query(handle)
    return None


def _mig_instances(card: Any) -> list[Any]:
    import pynvml

    instances = []
    for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
            instances.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, place))
    return instances


def _capabilities(gpu_instance: str, compute_instance: int) -> tuple[Path, ...]:
    """Returns the two device files that give access to one MIG instance, going by the driver's table of them."""
    names = (f"{gpu_instance}/access", f"{gpu_instance}/ci{compute_instance}/access")
    try:
        rows = [line.partition(" ") for line in MIG_MINORS.read_text().splitlines()]
    except OSError:
        return ()
    return tuple(DEVICES / "nvidia-caps" / f"nvidia-cap{minor.strip()}" for name, _, minor in rows if name in names)


def _is_visible(index: int, *uuids: str) -> bool:
    """A UUID may be cut short, as CUDA allows."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return True
    names = tuple(name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name.strip())
    return str(index) in names or any(uuid.startswith(names) for uuid in uuids)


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
    """Each GPU locks a byte of its own, because MIG instances and WSL's cards share one device file."""
    try:
        descriptor = os.open(gpu.device, os.O_RDWR)
    except OSError as error:
        raise InputError(
            f"{gpu.name} cannot be used, because {gpu.device} cannot be opened ({error.strerror}). Run nvidia-smi "
            "once to create it, and give this user read and write access to it.",
            key="resources.gpus",
        ) from None
    locks.callback(os.close, descriptor)
    flock = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, zlib.crc32(gpu.uuid.encode()), 1, 0)
    with suppress(BlockingIOError):
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, flock)
        return True
    return False
