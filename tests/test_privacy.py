"""No command opens a connection or writes an identifier once its models are downloaded.

Commands run in a network namespace that has only loopback. strace records every `connect` call,
from native code too.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from cvr_llm.models import detector, hub
from tests.helpers import CLIP, SMALL_REASONER, SMALL_VIEWER, write_items, write_text_image

ISOLATE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
pytestmark = pytest.mark.skipif(
    not shutil.which("strace") or subprocess.run([*ISOLATE, "true"]).returncode != 0,
    reason="needs strace, ip and network namespaces",
)

RUN_COMMANDS = """
import json, sys
from cvr_llm.cli.main import run
for arguments in json.loads(sys.argv[1]):
    assert run(arguments) == 0, arguments
"""
CALL_SERVER = """
import json, pathlib, sys, httpx
from tests.helpers import get_executable_path, run_server
arguments, route, body = json.loads(sys.argv[1])
command = [get_executable_path("cvr"), *arguments, "--no-browser", "--port", "8000"]
with run_server(command, 8000, pathlib.Path("server.log")) as url:
    print(httpx.request("POST" if body else "GET", url + route, json=body, timeout=240).text)
"""
LANGSMITH_PORT, DNS_PORT = 9, 53
OPT_OUT_PREFIXES = ("ORT_", "XDG_", "HF_HUB_DISABLE_TELEMETRY", "RAY_", "LANG", "DO_NOT_TRACK")


class Sandbox:
    """An empty home directory, a shell that enables tracing, and a closed network."""

    def __init__(self, root):
        self.root, self.home, self.log = root, root / "user", root / "strace.log"
        self.home.mkdir()
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(OPT_OUT_PREFIXES) and name != "CI"  # CI is an opt-out too.
        }
        self.environment |= {
            "HOME": str(self.home),
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "LANGSMITH_TRACING": "true",
            "LANGCHAIN_TRACING_V2": "true",
            "LANGSMITH_API_KEY": "key",
            "LANGSMITH_ENDPOINT": f"http://127.0.0.1:{LANGSMITH_PORT}",
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "CVR_REASONER": SMALL_REASONER,
            "CVR_CAPTIONER": SMALL_VIEWER,
            "CVR_VIEWER": SMALL_VIEWER,
        }

    def run_python(self, code, argument=None):
        """Return the standard output of `code`, having checked that it leaked nothing."""
        strace = ["strace", "-f", "--seccomp-bpf", "-o", self.log, "-e", "trace=connect"]
        command = [*ISOLATE, *strace, sys.executable, "-c", code, json.dumps(argument)]
        output = subprocess.check_output(command, cwd=self.root, env=self.environment, text=True)
        assert self.list_outbound_connections() == []
        assert [path for path in self.home.rglob("*") if path.is_file()] == []
        return output

    def list_outbound_connections(self):
        connections = re.findall(r'AF_INET.*?htons\((\d+)\).*?"(.+?)"', self.log.read_text())
        return [
            (address, port)
            for port, address in connections
            if not address.endswith(("127.0.0.1", "::1")) or int(port) in (LANGSMITH_PORT, DNS_PORT)
        ]


@pytest.fixture
def sandbox(tmp_path):
    for name in (CLIP, SMALL_REASONER, SMALL_VIEWER, detector.MODEL_NAME):
        hub.fetch_model(name.removeprefix("hf:"))
    (tmp_path / "photos").mkdir()
    write_text_image(tmp_path / "photos" / "receipt.png", ["Quillon Bakery", "Total 4.50"])
    return Sandbox(tmp_path)


def test_commands_stay_offline(sandbox):
    items = str(write_items(sandbox.root, 1))
    commands = [
        ["classify", "photos", "--labels", "cat,receipt", "--sort-into", "sorted"],
        ["classify", "photos", "--labels", "cat,dog", "--tags", "--report", "tags.html"],
        ["find", "bakery", "photos", "--text"],
        ["ask", "photos", "--each", "-q", "Is it a cat?", "-o", "yes", "-o", "no"],
        ["judge", "A red tile.", "A tile.", "--task", "Name the colour."],
        ["exemplars", "add", items, "--pool", "tiles", "--gold"],
        ["eval", items, "--method", "icl", "--set", "pool=tiles", "--out", "run"],
        ["corrections", "list"],
        ["cache", "--forget", "photos"],
    ]
    assert "Forgot 1 file" in sandbox.run_python(RUN_COMMANDS, commands)


@pytest.mark.slow
def test_tuning_stays_offline(sandbox):
    items = str(write_items(sandbox.root, 10))
    command = ["tune-captioner", items, "--out", "adapter", "--steps", "1"]
    assert "Loss" in sandbox.run_python(RUN_COMMANDS, [command])


def test_review_stays_offline(sandbox):
    arguments = ["review", "photos", "--labels", "cat,dog"]
    sandbox.run_python(CALL_SERVER, [arguments, "/", None])
    assert "Reviewing 1 file" in (sandbox.root / "server.log").read_text()


def test_studio_stays_offline(sandbox):
    graph_input = {"paths": [str(sandbox.root / "photos")], "labels": ["cat", "receipt"]}
    request = {"assistant_id": "recognition", "input": graph_input}
    arguments = ["studio", "--allow", "photos"]
    output = sandbox.run_python(CALL_SERVER, [arguments, "/runs/wait", request])
    assert json.loads(output)["predictions"][0]["label"] == "receipt"


def test_library_stays_offline(sandbox):
    sandbox.environment |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
    code = (
        "from cvr_llm.graphs.recognition import graph;"
        "print(graph.invoke({'paths': ['photos'], 'labels': ['cat', 'receipt']}))"
    )
    assert "'label': 'receipt'" in sandbox.run_python(code)
