"""Time a fresh clone to the README's first answer, with empty package caches.

The models must already be in Hugging Face's cache: their download time is the same for any commit.
Only committed changes are cloned. The clone and its caches need up to 15 GB of temporary space.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.performance import timing
from benchmarks.reporting import print_row

FIRST_QUESTION = ("ask", "sample:coffee", "-q", "How many spoons are there?")


def measure_first_answer(commit, converted_directory, temp_directory):
    """Return the seconds to clone and install `commit`, and the seconds to its first answer."""
    clone = temp_directory / "clone"
    timing.set_empty_home(temp_directory / "home", converted_directory)
    os.environ["PIP_CACHE_DIR"] = str(temp_directory / "pip")
    os.environ["UV_CACHE_DIR"] = str(temp_directory / "uv")
    install_commands = [
        ["git", "clone", "--no-checkout", timing.REPOSITORY, clone],
        ["git", "-C", clone, "checkout", commit],
        [clone / "run", "cvr", "--version"],
    ]
    install_seconds = sum(timing.measure_command(*command).seconds for command in install_commands)
    return install_seconds, timing.measure_command(clone / "run", "cvr", *FIRST_QUESTION).seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", metavar="COMMIT", help="Also time this commit.")
    parser.add_argument("--converted", type=Path, help="Reuse this directory's converted models.")
    arguments = parser.parse_args()
    for name in ("PYTHONPATH", "PYTHONPYCACHEPREFIX"):  # The clone uses only its own files.
        os.environ.pop(name, None)
    print_row("Commit", "Clone and install, s", "First answer, s", "Total, s")
    for revision in filter(None, ["HEAD", arguments.baseline]):
        command = ["git", "rev-parse", "--short", revision]
        commit = subprocess.check_output(command, cwd=timing.REPOSITORY, text=True).strip()
        with tempfile.TemporaryDirectory() as temp_directory:
            seconds = measure_first_answer(commit, arguments.converted, Path(temp_directory))
        print_row(commit, *(f"{value:.1f}" for value in (*seconds, sum(seconds))))


if __name__ == "__main__":
    main()
