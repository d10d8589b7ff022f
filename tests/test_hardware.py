import ctypes
import os
from types import SimpleNamespace

import pytest

from cvr_llm import hardware

CUDA_ERROR_NO_DEVICE = 100


@pytest.mark.parametrize(
    ("torch_cuda_version", "driver_version", "init_status", "capability", "expected"),
    [
        ("'13.0'", 13010, 0, (9, 0), True),
        ("'12.8'", 12020, 0, (7, 5), True),
        ("'13.0'", 13010, 0, (6, 1), False),
        ("None", 13010, 0, (9, 0), False),  # PyPI's torch for Windows
        ("'13.0'", 12080, 0, (9, 0), False),
        ("'13.0'", 13010, CUDA_ERROR_NO_DEVICE, None, False),
        ("'13.0'", None, None, None, False),
    ],
)
def test_cuda_requires_compatible_build_driver_and_card(
    tmp_path, monkeypatch, torch_cuda_version, driver_version, init_status, capability, expected
):
    def load_library(name):
        if driver_version is None:
            raise OSError(name)
        return SimpleNamespace(
            cuDriverGetVersion=lambda version: setattr(version._obj, "value", driver_version),
            cuInit=lambda _: init_status,
            cuDeviceGetAttribute=lambda output, attribute, _: setattr(
                output._obj, "value", capability[attribute - 75]
            ),
        )

    (tmp_path / "version.py").write_text(f"cuda: Optional[str] = {torch_cuda_version}\n")
    torch = SimpleNamespace(origin=tmp_path / "__init__.py")
    monkeypatch.setattr(hardware, "find_spec", lambda _: torch)
    monkeypatch.setattr(ctypes, "CDLL", load_library)
    assert hardware.is_cuda_usable.__wrapped__() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ("2:cpu:/docker/1", {"cpu/cpu.cfs_quota_us": "2000", "cpu/cpu.cfs_period_us": "1000"}, 2),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 64),
        (None, {}, 64),
    ],
)
def test_cpu_count_respects_cgroup_quota(tmp_path, monkeypatch, membership, files, expected):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(hardware, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(hardware, "_read_cpu_quotas", hardware._read_cpu_quotas.__wrapped__)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert hardware.count_cpus() == expected
