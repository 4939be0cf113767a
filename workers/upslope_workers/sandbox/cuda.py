"""Proves that CUDA starts inside a sandbox, and says what is missing when it does not.

Without this check, PyTorch and others would fall back to the CPU, and trials would be scored as if nothing were wrong.
"""

import asyncio
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from upslope_evidence.errors import InputError
from upslope_evidence.fleet import Gpu
from upslope_workers.sandbox.base import Launch, Sandbox
from upslope_workers.sandbox.command import run_command
from upslope_workers.sandbox.gpu_files import needed_devices
from upslope_workers.sandbox.layout import PROGRAMS
from upslope_workers.text import clip

CHECK_SECONDS = 120
NOT_FOUND_STATUS = 127
LOAD_UVM = ("nvidia-modprobe", "-u", "-c=0")
# By the driver's CUresult.
ADVICE = {
    34: "The library that was found is the toolkit's stub. Take its `stubs` folder out of LD_LIBRARY_PATH.",
    802: "This host's NVSwitch fabric is not ready. Start it: sudo systemctl start nvidia-fabricmanager",
    803: "The driver's library and its kernel module are of different versions. Reboot, or reinstall the driver.",
    804: "CUDA's compatibility package does not support this GPU. Take its `compat` folder out of LD_LIBRARY_PATH.",
}


class Report(BaseModel):
    """What programs/cuda_check.py prints."""

    library_error: str | None = None
    status: int = 0
    status_name: str = ""
    devices: int = 0


def check_kind(sandbox: Sandbox) -> None:
    """Raises InputError for a kind of sandbox that cannot be given a GPU."""
    if sandbox.kind == "process":
        advice = "Install bubblewrap (sudo apt-get install bubblewrap), or set environment.image."
        raise InputError(f"The process sandbox cannot be given a GPU. {advice}", key="resources.gpus")


async def check_cuda(
    sandbox: Sandbox, gpus: Sequence[Gpu], env: Mapping[str, str] | None = None, mounts: Sequence[Path] = ()
) -> bool:
    """Raises InputError unless CUDA finds all of `gpus` in the sandbox, given the workflow's variables and mounts.

    Returns False if the check could not be made, because an image has no Python.
    """
    check_kind(sandbox)
    if sandbox.kind != "docker":
        await asyncio.to_thread(_create_missing_devices, gpus)
    script = PROGRAMS / "cuda_check.py"
    launch = Launch(["python", "-I", "-S", str(script)], PROGRAMS, readable=[script, *mounts], env=env or {}, gpus=gpus)
    finished = await run_command(sandbox, launch, timeout_seconds=CHECK_SECONDS)
    if sandbox.kind == "docker" and finished.status == NOT_FOUND_STATUS:
        return False
    try:
        problem = _problem(Report.model_validate_json(finished.output.strip().rpartition("\n")[2]), sandbox.kind, gpus)
    except ValidationError:
        problem = f"The check {finished.problem or 'printed no result'}: {clip(finished.output.strip(), 500)}"
    if problem:
        names = ", ".join(f"{gpu.name} ({gpu.uuid})" for gpu in gpus)
        raise InputError(f"CUDA does not start on {names} in the sandbox. {problem}", key="resources.gpus")
    return True


def _create_missing_devices(gpus: Sequence[Gpu]) -> None:
    """CUDA runs this set-user-id helper by itself on first use after a boot, but in a sandbox it cannot."""
    if any(device.name == "nvidia-uvm" for device in _missing_devices(gpus)) and shutil.which(LOAD_UVM[0]):
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(LOAD_UVM, check=False, capture_output=True, timeout=CHECK_SECONDS)


def _missing_devices(gpus: Sequence[Gpu]) -> list[Path]:
    return [device for device in needed_devices(gpus) if not device.exists()]


def _problem(report: Report, kind: str, gpus: Sequence[Gpu]) -> str | None:
    if report.library_error and kind == "docker":
        return f"{report.library_error}. Install the NVIDIA Container Toolkit, which puts the driver in containers."
    if report.library_error:
        return (
            f"{report.library_error}. Install the CUDA library of NVIDIA's driver and run ldconfig, or name its folder "
            "in the LD_LIBRARY_PATH that Upslope starts with."
        )
    if report.status:
        return f"cuInit gave {report.status_name or 'error'} ({report.status}). {_advice(report.status, kind, gpus)}"
    if report.devices < len(gpus):
        is_mig = any(gpu.uuid.startswith("MIG-") for gpu in gpus)
        advice = "Most drivers give a process only one MIG instance, so set resources.gpus to 1." if is_mig else ""
        return f"It finds {report.devices} of the {len(gpus)} GPUs. {advice or _advice(0, kind, gpus)}"
    return None


def _advice(status: int, kind: str, gpus: Sequence[Gpu]) -> str:
    if status in ADVICE:
        return ADVICE[status]
    missing = [] if kind == "docker" else _missing_devices(gpus)
    if not missing:
        return "Check that a CUDA program runs on this host as this user, and look in dmesg for the driver's errors."
    commands = dict.fromkeys(" ".join(LOAD_UVM) if each.name == "nvidia-uvm" else "nvidia-smi" for each in missing)
    return (
        f"This host lacks {', '.join(map(str, missing))}. "
        f"Run this as root after each boot, or pass the same to Upslope's container: {'; '.join(commands)}"
    )
