"""The CPUs and memory that this process may use, which in a container or a systemd unit are less than the host's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROCESS = Path("/proc/self")


def usable_cpus() -> float:
    """Returns the smaller of the CPUs in this process's affinity and its cgroups' quotas, which may be a fraction."""
    quotas = (_cpu_quota(folder) for folder in _cgroup_folders("cpu"))
    return min([len(os.sched_getaffinity(0)), *quotas])


def usable_memory_bytes() -> int:
    """Returns the smaller of the host's memory and its cgroups' limits."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroup_folders("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # Version 2 writes "max" for no limit.
                limits.append(int((folder / name).read_text()))
    return min(limits)


def _cpu_quota(folder: Path) -> float:
    """No limit is written as "max" in version 2, and as -1 in version 1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
            if quota > 0:
                return quota / period
    return math.inf


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yields the folder of this process's cgroup and of each visible ancestor, whose limits bind it too."""
    for root, mount_point, group in _hierarchies(controller):
        # A container may have only its own part of the hierarchy mounted, while its cgroup is named from the top.
        below = group.relative_to(root) if group.is_relative_to(root) and ".." not in group.parts else Path()
        for folder in (below, *below.parents):
            yield mount_point / folder


def _hierarchies(controller: str) -> Iterator[tuple[Path, Path, Path]]:
    """Yields the root, the mount point and this process's cgroup, for each mount that may hold `controller`."""
    try:
        memberships = [line.split(":", 2) for line in (PROCESS / "cgroup").read_text().splitlines()]
        mounts = (PROCESS / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return
    # Version 2 has a single hierarchy, which is listed with no controller's name.
    groups = {name: Path(path) for _, names, path in memberships for name in names.split(",")}
    for line in mounts:
        place, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split()
        root, mount_point = map(Path, place.split()[3:5])
        if kind == "cgroup2" and "" in groups:
            yield root, mount_point, groups[""]
        elif kind == "cgroup" and controller in options.split(",") and controller in groups:
            yield root, mount_point, groups[controller]
