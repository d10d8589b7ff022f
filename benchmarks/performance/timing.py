"""Measure the wall time and peak memory of whole processes."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.reporting import print_row
from cvr_llm import config

REPOSITORY = Path(__file__).resolve().parents[2]

# A child inherits its parent's peak RSS, so a small intermediate process starts the command.
_MEASURE_SCRIPT = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


@dataclass
class Measurement:
    seconds: float
    peak_megabytes: float
    accuracy: str = ""


def get_cvr_command(checkout=REPOSITORY):
    """Return the command that runs `cvr` from the source in `checkout`."""
    set_path = f"import sys; sys.path.insert(0, {str(checkout)!r})"
    return [sys.executable, "-c", f"{set_path}; from cvr_llm.cli.main import main; main()"]


def get_baseline_command(name):
    """Return the command that runs benchmarks/baselines/`name`.py."""
    return [sys.executable, REPOSITORY / "benchmarks" / "baselines" / f"{name}.py"]


def measure_command(*command):
    """Run `command` and return its `Measurement`. Raises `RuntimeError` if it fails."""
    arguments = list(map(str, command))
    process = subprocess.run(
        [sys.executable, "-c", _MEASURE_SCRIPT, *arguments], capture_output=True, text=True
    )
    if process.returncode != 0:
        raise RuntimeError(f"{arguments} failed:\n{process.stderr}")
    return Measurement(*map(float, process.stdout.split()))


def get_median(measurements):
    return sorted(measurements, key=lambda measurement: measurement.seconds)[len(measurements) // 2]


def set_empty_home(home_directory, converted_directory=None):
    """Set `CVR_HOME` to a new directory, optionally sharing converted models, and go offline."""
    (home_directory / "cache").mkdir(parents=True)
    if converted_directory:
        converted_directory.mkdir(parents=True, exist_ok=True)
        (home_directory / "cache" / "converted").symlink_to(converted_directory)
    os.environ |= {"CVR_HOME": str(home_directory), "HF_HUB_OFFLINE": "1"}


def clear_cached_results():
    """Delete the index and cached replies, but no converted model. Call `set_empty_home` first."""
    for path in config.get_cache_directory().glob("*.sqlite*"):
        path.unlink()


def format_agreement(predicted, expected):
    """Format the percentage of `predicted` that equal the corresponding `expected` value."""
    correct_count = sum(left == right for left, right in zip(predicted, expected, strict=False))
    return f"{100 * correct_count / len(expected):.1f}"


def print_comparison_header():
    print_row("Job", "Baseline, s", "cvr, s", "Ratio", "Accuracy, %", "Peak memory, MB")


def print_comparison(title, baseline, cvr):
    print_row(
        title,
        f"{baseline.seconds:.2f}",
        f"{cvr.seconds:.2f}",
        f"{baseline.seconds / cvr.seconds:.2f}x",
        f"{baseline.accuracy} / {cvr.accuracy}",
        f"{baseline.peak_megabytes:.0f} / {cvr.peak_megabytes:.0f}",
    )
