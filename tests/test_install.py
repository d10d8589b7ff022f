"""Install the package into new environments, and run it from there."""

import json
import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import anyio
import httpx
import pytest
from mcp import Client, StdioServerParameters

from cvr_llm import errors
from tests.documents.generators import show_text, write_pdf
from tests.helpers import (
    REMOTE_MODEL_FLAGS,
    SMALL_REASONER,
    SMALL_VIEWER,
    find_free_port,
    get_executable_path,
    get_sample_path,
    run_server,
)

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_outside_checkout(tmp_path, endpoint, source):
    env = os.environ | {"PYTHONPATH": str(tmp_path)}

    def run_command(*command):
        process = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    for name in ("agent", "tools"):  # A user's packages must not shadow our subpackages.
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    venv.create(tmp_path / "env", symlinks=True)
    pip, target = (sys.executable, "-m", "pip"), f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_command(*pip, "wheel", "--no-deps", ROOT)
        target = next(tmp_path.glob("*.whl"))
    run_command(*pip, "--python", "env/bin/python", "install", "--no-deps", target)
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    # Reuse this environment's dependencies, because installing torch takes minutes.
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    assert "env/lib" in run_command(
        "env/bin/python", "-c", "import cvr_llm; print(cvr_llm.__file__)"
    )
    flags = ("-q", "Hue?", "-o", "tan", "-o", "red", *REMOTE_MODEL_FLAGS)
    assert "Answer: red" in run_command("env/bin/cvr", "ask", "sample:cat", *flags)
    run_command(
        "env/bin/cvr", "classify", "sample:cat", "--labels", "bus,cat", "--report", "a.html"
    )
    assert '"label":"cat"' in (tmp_path / "a.html").read_text()
    receipt = tmp_path / "receipt.pdf"
    write_pdf(receipt, [show_text(["Garden Supply", "Compost 18.40", "Tax 1.84", "Total 20.24"])])
    output = run_command("env/bin/cvr", "extract", receipt, "--field", "total:number", "--json")
    assert json.loads(output)["fields"] == {"total": 20.24}

    async def read_over_mcp():
        command, arguments = str(tmp_path / "env/bin/cvr"), ["mcp", "--allow", "."]
        server = StdioServerParameters(command=command, args=arguments, env=env, cwd=tmp_path)
        async with Client(server) as client:
            return await client.call_tool("read", {"path": str(receipt)})

    assert "Total 20.24" in anyio.run(read_over_mcp).structured_content["text"]


@pytest.mark.slow
@pytest.mark.parametrize("resolution", ["lowest-direct", "highest"])
def test_clean_install_runs_commands(tmp_path, resolution):
    venv.create(tmp_path / "env", symlinks=True)
    install = [get_executable_path("uv"), "pip", "install", "--python", tmp_path / "env"]
    subprocess.run([*install, "--resolution", resolution, "-e", f"{ROOT}[studio]"], check=True)
    check_ask_classify_and_studio(tmp_path / "env" / "bin" / "cvr", tmp_path)


def check_ask_classify_and_studio(cvr, directory):
    """Run each command with real weights, to exercise the installed dependencies."""
    env = os.environ | {"PYTHONPATH": "", "CVR_HOME": str(directory / "home")}
    env |= {"CVR_REASONER": SMALL_REASONER, "CVR_CAPTIONER": SMALL_VIEWER}

    def run_command(*arguments):
        return subprocess.check_output([cvr, *arguments], cwd=directory, env=env, text=True)

    assert "--question" in run_command("ask", "--help")
    question = ["-q", "What animal is this?", "-o", "a cat", "-o", "a whale"]
    assert "Answer: a cat" in run_command("ask", "sample:cat", *question, "--method", "base")
    run_command("classify", "sample:cat", "--labels", "bus,cat", "--out", "rows.csv")
    assert ",cat," in (directory / "rows.csv").read_text()
    port, rocket = find_free_port(), get_sample_path("rocket")
    command = [cvr, "studio", "--no-browser", "--port", str(port), "--allow", Path(rocket).parent]
    with run_server(command, port, directory / "log", env=env) as url:
        graph_input = {"paths": [rocket], "labels": ["cat", "rocket"]}
        request = {"assistant_id": "recognition", "input": graph_input}
        response = httpx.post(f"{url}/runs/wait", json=request, timeout=240).json()
    assert response["predictions"][0]["label"] == "rocket"


def test_missing_extra_error(cvr, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    assert '"studio" extra' in cvr("studio").err
    assert '"ray" extra' in cvr("classify", "sample:cat", "--labels", "a", "--ray", "auto").err
