"""The programs in examples/, with a scripted model behind a loopback server."""

import json
import runpy
from pathlib import Path

import pytest

from tests.fakes import make_completion


@pytest.fixture
def run_example(endpoint, monkeypatch, capsys):
    """A function that runs an example and returns its output. The model first calls `tool_name`."""
    monkeypatch.setenv("CVR_MODEL", "openai:fake")

    def run(name, tool_name=None):
        def call_tool_once(request):
            if not tool_name or request["messages"][-1]["role"] == "tool":
                return None
            function = {"name": tool_name, "arguments": json.dumps({"drink": "Espresso"})}
            calls = [{"id": "a", "type": "function", "function": function}]
            return 200, make_completion(None, "tool_calls", tool_calls=calls), {}

        endpoint.request_hook = call_tool_once
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
        return capsys.readouterr().out.strip()

    return run


def test_custom_tool(run_example, endpoint):
    assert run_example("custom_tool", "get_price") == "Seen: 2.40 euros"
    assert "You are a barista." in str(endpoint.requests[0]["messages"][0])


def test_typed_output(run_example, endpoint):
    endpoint.script = lambda _: '{"count": "1", "species": "cat"}'
    assert run_example("typed_output") == "Sighting(species='cat', count=1)"


def test_subgraph(run_example, endpoint):
    endpoint.script = lambda _: 'A "Falcon" rocket.'
    assert run_example("subgraph") == '<img alt="A &quot;Falcon&quot; rocket.">'
    assert "tools" not in endpoint.requests[0]


@pytest.mark.parametrize(("key", "expected"), [("y", "Ordered one Espresso."), ("", "rejected")])
def test_approve_tool_calls(run_example, monkeypatch, key, expected):
    monkeypatch.setattr("builtins.input", lambda _: key)
    assert expected in run_example("approve_tool_calls", "order_drink")
