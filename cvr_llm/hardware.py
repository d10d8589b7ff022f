"""Detects a usable GPU and the CPU count, without importing torch, which takes seconds."""

import ctypes
import math
import os
import re
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_MIN_COMPUTE_CAPABILITY = (7, 5)  # torch's CUDA 13 builds have no kernels for older cards.
_COMPUTE_CAPABILITY_ATTRIBUTES = (75, 76)  # The major and minor version, in `CUdevice_attribute`.
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


@cache
def is_cuda_usable() -> bool:
    """Return whether torch's CUDA build supports the driver and the first visible GPU."""
    required_major_version = _read_torch_cuda_major_version()
    if required_major_version is None:
        return False
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    value = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(value))  # 1000 * major + 10 * minor
    # cuInit returns an error code if no GPU is visible.
    if value.value // 1000 < required_major_version or driver.cuInit(0) != 0:
        return False
    capability = []
    for attribute in _COMPUTE_CAPABILITY_ATTRIBUTES:
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
        capability.append(value.value)
    return tuple(capability) >= _MIN_COMPUTE_CAPABILITY


def count_cpus() -> int:
    """Count the logical CPUs that this process may use, by its affinity and its cgroup's quota."""
    return min([os.process_cpu_count() or 1, *_read_cpu_quotas()])


def _read_torch_cuda_major_version() -> int | None:
    """Return the CUDA major version in torch/version.py, or None for a CPU-only build."""
    spec = find_spec("torch")
    if not (spec and spec.origin):
        return None
    source = Path(spec.origin).with_name("version.py").read_text()
    match = re.search(r"""^cuda\b.*= ['"](\d+)""", source, re.MULTILINE)
    return int(match[1]) if match else None


@cache
def _read_cpu_quotas() -> list[int]:
    """Return the quota, in whole CPUs, of this process's cgroup and each ancestor that has one."""
    if not _CGROUP_MEMBERSHIP.exists():
        return []
    quotas = []
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)  # Version 2 lists no controllers.
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        # The parents of the placeholder child "_" are the cgroup itself and its ancestors.
        for path in Path(group.lstrip("/"), "_").parents:
            directory = _CGROUP_ROOT / controllers / path
            with suppress(OSError, ValueError):  # No quota is written "max", or -1.
                text = " ".join((directory / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas
