"""What a starting worker offers the cluster."""

import logging
import secrets
import socket
from pathlib import Path

from upslope_evidence.errors import InputError, OutageError
from upslope_evidence.experiment import Environment, SandboxConfig
from upslope_evidence.fleet import Gpu, Worker
from upslope_workers import gpus
from upslope_workers.capacity import usable_cpus, usable_memory_bytes
from upslope_workers.sandbox import open_sandbox
from upslope_workers.sandbox.cuda import check_cuda
from upslope_workers.scratch import scratch

LEAST_DEFAULT_SLOTS = 4
log = logging.getLogger(__name__)


def describe_worker(slots: int | None, cpus: float | None, memory_gb: float | None) -> Worker:
    """The arguments can only lower what the host and this process's cgroup allow."""
    allowed_cpus = usable_cpus()
    allowed_memory_gb = usable_memory_bytes() // 10**7 / 100
    cpus = min(cpus or allowed_cpus, allowed_cpus)
    return Worker(
        name=f"{socket.gethostname()}-{secrets.token_hex(3)}",
        slots=slots or max(LEAST_DEFAULT_SLOTS, int(cpus)),
        cpus=cpus,
        memory_gb=min(memory_gb or allowed_memory_gb, allowed_memory_gb),
        gpus=gpus.discover(),
    )


async def working_gpus(found: tuple[Gpu, ...], cache: Path) -> tuple[Gpu, ...]:
    """Leaves out each GPU on which CUDA does not start in a sandbox, and logs what is missing."""
    if not found:
        return found
    with scratch(cache) as folder:
        try:
            config = SandboxConfig(kind="bubblewrap")
            sandbox = await open_sandbox(config, Environment(), project=folder, hidden=[], cache=cache)
        except InputError as error:
            # Each job checks CUDA in its own sandbox too, and is refused with the reason if that fails.
            log.warning("only runs with an image can use this worker's GPUs", extra={"error": str(error)})
            return found
    working = []
    for gpu in found:
        try:
            await check_cuda(sandbox, [gpu])
        except (InputError, OutageError) as error:
            log.error("GPU not offered", extra={"gpu": gpu.uuid, "error": str(error)})
        else:
            working.append(gpu)
    return tuple(working)
