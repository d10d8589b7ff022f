"""Which installer `./run` calls, with pip's real configuration and recording installers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def record_install(clone, pip_config, uv_status=0, **variables):
    """Run `./run true` twice in `clone`, and return the installers' command lines."""
    for name in ("run", "pyproject.toml", ".python-version"):
        shutil.copy(ROOT / name, clone)
    (bin_directory := clone / ".venv" / "bin").mkdir(parents=True)
    scripts = {
        f"pip{(ROOT / '.python-version').read_text().strip()}": "",
        "python": f'[ "$3" != config ] || exec "{sys.executable}" "$@"; echo "$@" >> log',
        "uv": f'echo uv "$@" >> log; exit {uv_status}',
    }
    for name, script in scripts.items():
        (bin_directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (bin_directory / name).chmod(0o755)
    env = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull, **variables}
    env |= {f"PIP_{name}": value for name, value in pip_config.items()}
    for _ in range(2):
        subprocess.run(["./run", "true"], cwd=clone, env=env, check=True, capture_output=True)
    return (clone / "log").read_text().splitlines()


def test_uv_receives_additional_sources(tmp_path):
    config = {"EXTRA_INDEX_URL": "file:///a\nfile:///b", "FIND_LINKS": "/c", "TIMEOUT": "9"}
    _, command = record_install(tmp_path, config, PYTHONDONTWRITEBYTECODE="1")
    assert command.startswith("uv pip install")
    assert command.endswith(
        f"--compile-bytecode --editable {tmp_path}[dev]"
        " --extra-index-url=file:///a --extra-index-url=file:///b --find-links=/c"
    )


@pytest.mark.parametrize("name", ["INDEX_URL", "CLIENT_CERT"])
def test_pip_installs_if_uv_would_ignore_setting(tmp_path, name):
    commands = record_install(tmp_path, {name: "file:///mirror"})
    assert commands == [f"-m pip install --editable {tmp_path}[dev]"]


def test_pip_installs_if_uv_fails(tmp_path):
    _, uv_command, pip_command = record_install(tmp_path, {}, uv_status=2)
    assert "--compile-bytecode" not in uv_command
    assert pip_command == f"-m pip install --editable {tmp_path}[dev]"
