"""Linux's limits on memory and CPU time, as containers, Slurm and systemd set them.

A process is bound by its own control group and by every group above it, in version 1 or 2.
"""

import math
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")

# For each version: the files of the limit and of the usage, and the prefix in memory.stat of the
# counts that include the groups below.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def free_memory() -> float:
    """Return the bytes left under the tightest limit, or infinity if there is none."""
    free = math.inf
    for group in _groups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            if limit := _numbers(group / limit_file):
                words = _read(group / "memory.stat").split()
                stat = dict(zip(words[::2], words[1::2], strict=False))
                # The usage counts other processes, and cached files that the kernel can drop.
                cached = sum(int(stat.get(f"{prefix}{x}_file", 0)) for x in ("active", "inactive"))
                used = sum(_numbers(group / usage_file)) - cached
                free = min(free, limit[0] - max(used, 0))
    return max(free, 0)


def cpu_quota() -> float:
    """Return the cores' worth of time under the tightest quota, or infinity if there is none."""
    cores = math.inf
    for group in _groups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match [number for name in files for number in _numbers(group / name)]:
                case [quota, period] if quota and period:
                    cores = min(cores, quota / period)
    return cores


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's group and of those above it.

    In a container only the upper ones may exist: the mount then starts at the container's group.
    """
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = MOUNT / controller if controllers else MOUNT, Path(path.lstrip("/"))
            yield from (root / group for group in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    """Return the numbers in a file, without the "max" or -1 that stands for no limit."""
    return [int(word) for word in _read(path).split() if word.isdecimal()]


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "surrogateescape")
    except OSError:
        return ""
