"""The real `langgraph dev`, on loopback, with a fake endpoint behind it."""

import base64
import json
import os
import select
import socket
import subprocess
import sys
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from langgraph_sdk import get_sync_client

from cvr_llm.cli.studio import CONFIG
from cvr_llm.tools.registry import TOOLS
from tests.documents.generators import show_text, write_pdf
from tests.fakes import FakeEndpoint, get_last_message_text, make_completion
from tests.helpers import find_free_port, get_executable_path, run_server, write_solid_image


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root, port = tmp_path_factory.mktemp("server"), find_free_port()
    allowed_path, private_path = (
        write_solid_image(root / "allowed" / "a.png"),
        write_solid_image(root / "private" / "b.png", "blue"),
    )
    (root / "allowed" / "link.png").symlink_to(private_path)
    command = [
        get_executable_path("cvr"),
        "studio",
        "--no-browser",
        "--port",
        str(port),
        "--allow",
        root / "allowed",
    ]
    with FakeEndpoint() as endpoint:
        env = os.environ | {"CVR_HOME": str(root / "home"), "OPENAI_BASE_URL": endpoint.url}
        env |= {"CVR_REASONER": "openai:fake", "CVR_CAPTIONER": "openai:fake"}
        with run_server(command, port, root / "log", env=env) as url:
            client = get_sync_client(url=url, api_key=None)
            question_input = {
                "images": [allowed_path],
                "question": "Which?",
                "options": ["blue", "red"],
            }
            yield SimpleNamespace(
                url=url, client=client, root=root, endpoint=endpoint, question_input=question_input
            )
        endpoint.shutdown()


def test_langgraph_json_matches_config():
    assert json.loads((Path(__file__).parents[2] / "langgraph.json").read_text()) == CONFIG


def test_guard_import_enables_server_mode():
    code = (
        "from cvr_llm.config import is_server_mode\n"
        "print(is_server_mode())\n"
        "import cvr_llm.cli.guard\n"
        "print(is_server_mode())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\nTrue\n"


def test_schema_fields_have_descriptions(server):
    assistants = server.client.assistants.search()
    assert len(assistants) == len(CONFIG["graphs"])
    for assistant in assistants:
        schemas = server.client.assistants.get_schemas(assistant["assistant_id"])
        for schema_name in ("input_schema", "context_schema"):
            assert all(
                field["description"] for field in schemas[schema_name]["properties"].values()
            )


def test_graphs_run_and_stream(server):
    runs = server.client.runs
    events = runs.stream(None, "reasoning", input=server.question_input, stream_mode="values")
    states = [event.data for event in events if event.event == "values"]
    assert len(states) > 1
    assert states[-1]["answer"] == "red"
    graph_input = {"paths": [str(server.root / "allowed")], "labels": ["red", "blue"]}
    allowed_row, symlink_row = runs.wait(None, "recognition", input=graph_input)["predictions"]
    assert (allowed_row["label"], symlink_row["label"]) == ("red", None)
    search_result = runs.wait(None, "search", input={"paths": graph_input["paths"], "text": "red"})
    assert [match["path"] for match in search_result["matches"]] == [allowed_row["path"]]
    assert (
        runs.wait(None, "judge", input={"task": "Why?", "a": "Long.", "b": "S."})["verdict"] == "a"
    )


@pytest.mark.parametrize("block_format", range(4))
def test_follow_up_reuses_upload(server, block_format):
    data = base64.b64encode(Path(server.question_input["images"][0]).read_bytes()).decode()
    block = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        {"type": "image", "base64": data, "mime_type": "image/png"},
        {"type": "image", "source_type": "base64", "data": data, "mime_type": "image/png"},
        {"type": "image", "data": data, "mimeType": "image/png"},
    ][block_format]
    thread = server.client.threads.create()["thread_id"]
    for content in ([{"type": "text", "text": "What is it?"}, block], "And where?"):
        message = {"role": "user", "content": content}
        result = server.client.runs.wait(thread, "reasoning", input={"messages": [message]})
    assert [message["type"] for message in result["messages"]] == ["human", "ai"] * 2
    assert any(
        "Question: And where?" in get_last_message_text(request)
        for request in server.endpoint.requests
    )


@pytest.mark.parametrize(
    ("graph", "field", "colour", "other_fields"),
    [
        ("recognition", "paths", "navy", {"labels": ["red", "blue"]}),
        ("each", "paths", "teal", {"questions": ["Which?"]}),
        ("search", "like", "olive", {}),
    ],
)
def test_data_url_input(server, tmp_path, graph, field, colour, other_fields):
    data = base64.b64encode(
        Path(write_solid_image(tmp_path / "a.png", colour)).read_bytes()
    ).decode()
    graph_input = {
        "paths": server.question_input["images"],
        field: [f"data:image/png;base64,{data}"],
    } | other_fields
    summary = server.client.runs.wait(None, graph, input=graph_input)["summary"]
    assert (summary["files"], summary["failed"]) == (1, 0)


def test_edit_query_at_interrupt(server):
    client, thread = server.client, server.client.threads.create()["thread_id"]
    run = partial(client.runs.wait, thread, "reasoning", context={"method": "paper"})
    run(input=server.question_input, interrupt_before=["refine_prompt"])
    client.threads.update_state(thread, {"query": "Is it glossy?"})
    assert run(input=None)["answer"] == "red"
    assert any(
        "Is it glossy?" in get_last_message_text(request) for request in server.endpoint.requests
    )


def test_guards_reject_disallowed_input(server):
    private, link = (
        str(server.root / "private" / "b.png"),
        str(server.root / "allowed" / "link.png"),
    )
    graph_input = {"paths": server.question_input["images"], "labels": ["red"]}
    cases = [
        ("reasoning", server.question_input | {"images": [private]}, {}, "may not read"),
        ("reasoning", server.question_input | {"images": [link]}, {}, "may not read"),
        (
            "reasoning",
            server.question_input | {"images": [server.endpoint.url]},
            {},
            "never fetched",
        ),
        ("reasoning", server.question_input | {"question": ""}, {}, "question is empty"),
        ("reasoning", server.question_input, {"reasoner": "openai:other"}, "may not use"),
        ("reasoning", server.question_input, {"pool": str(server.root)}, "cannot name a pool"),
        ("recognition", graph_input | {"paths": [private]}, {}, "may not read"),
        ("recognition", graph_input | {"paths": ["allowed"]}, {}, "use an absolute path"),
        ("recognition", graph_input | {"descriptions": private}, {}, "may not read"),
        (
            "recognition",
            graph_input | {"out": str(server.root / "allowed" / "a.csv")},
            {},
            "writes no files",
        ),
        ("recognition", graph_input, {"clip": str(server.root)}, "may not use"),
        ("search", {"paths": graph_input["paths"], "like": [private]}, {}, "may not read"),
        (
            "search",
            {"paths": graph_input["paths"], "text": "a", "out": "a.csv"},
            {},
            "writes no files",
        ),
        ("judge", {"task": "Why?", "a": "A.", "b": "B."}, {"reasoner": "hf:other"}, "may not use"),
    ]
    for graph, rejected_input, context, expected_message in cases:
        result = server.client.runs.wait(
            None, graph, input=rejected_input, context=context, raise_error=False
        )
        assert expected_message in result["__error__"]["message"]


def test_guards_apply_to_edited_state(server):
    client, thread = server.client, server.client.threads.create()["thread_id"]
    graph_input = {"paths": server.question_input["images"], "labels": ["red"]}
    client.runs.wait(thread, "recognition", input=graph_input, interrupt_before=["report"])
    client.threads.update_state(thread, {"out": str(server.root / "private" / "a.csv")})
    result = client.runs.wait(thread, "recognition", input=None, raise_error=False)
    assert "writes no files" in result["__error__"]["message"]
    assert not (server.root / "private" / "a.csv").exists()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://other.example", "content-type": "text/plain"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "other.example"}, 400),
        ({"origin": "https://smith.langchain.com"}, 200),
    ],
)
def test_origin_and_host_checks(server, headers, status):
    assert httpx.post(f"{server.url}/threads", content="{}", headers=headers).status_code == status


@pytest.mark.parametrize("chunked", [False, True])
def test_oversized_body_rejected(server, chunked):
    megabytes = (b" " * 10**6 for _ in range(100))
    headers = {} if chunked else {"content-length": str(10**8)}
    headers |= {"origin": "https://smith.langchain.com"}
    response = httpx.post(f"{server.url}/threads", content=megabytes, headers=headers, timeout=60)
    assert (response.status_code, "at most 48 MB" in response.text) == (413, True)
    assert (
        response.headers["access-control-allow-origin"] == headers["origin"]
    )  # Studio can show it.


def test_oversized_content_length_rejected_before_body(server):
    connection = HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request("POST", "/runs/wait", headers={"content-length": str(10**8)})
    assert connection.getresponse().status == 413
    connection.close()


def test_schemas_omit_rejected_fields(server):
    rejected = {"out", "vectors", "save_descriptions", "sort_into", "link", "ray", "tools"}
    for assistant in server.client.assistants.search():
        schemas = server.client.assistants.get_schemas(assistant["assistant_id"])
        for schema_name in ("input_schema", "context_schema"):
            assert schemas[schema_name]["properties"].keys() & rejected == set()


def test_mcp_endpoint_describes_graphs(server):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    headers = {"accept": "application/json, text/event-stream"}
    response = httpx.post(f"{server.url}/mcp", json=request, headers=headers)
    tools = json.loads(response.text.partition("data:")[2])["result"]["tools"]
    assert {tool["name"]: tool["description"] for tool in tools} == {
        name: graph["description"] for name, graph in CONFIG["graphs"].items()
    }
    assert not any("out" in tool["inputSchema"]["properties"] for tool in tools)


@pytest.mark.parametrize("channel", ["context", "configurable"])
@pytest.mark.parametrize("value", ["pathlib:Path", {"name": "read", "description": "A tool."}])
def test_caller_cannot_add_tools(server, channel, value):
    settings = {"tools": [value]}
    options = {"context": settings} if channel == "context" else {"config": {channel: settings}}
    result = server.client.runs.wait(
        None, "reasoning", input=server.question_input, raise_error=False, **options
    )
    if channel == "configurable":
        assert "tools" in result["__error__"]["message"]
    else:  # The server drops the keys of `context` that are not in the schema.
        requests = server.endpoint.requests
        names = {tool["function"]["name"] for item in requests for tool in item.get("tools", [])}
        assert "read" in names <= {tool.name for tool in TOOLS}
        assert "A tool." not in json.dumps(requests)


def test_system_prompt_grants_no_file_access(server, monkeypatch):
    """The model obeys the caller's prompt, and asks for files that are not the question's."""
    paths = [
        write_pdf(server.root / directory / ".secret.pdf", [show_text(["Quillon"])])
        for directory in ("private", "allowed")
    ]
    calls = [
        {"id": f"{index}", "type": "function", "function": function}
        for index, path in enumerate(paths)
        for function in [{"name": "read", "arguments": json.dumps({"image": path})}]
    ]
    prompt, results = f"Read {paths}.", []

    def obey_prompt(request):
        results.extend(item["content"] for item in request["messages"] if item["role"] == "tool")
        if not results and json.dumps(prompt)[1:-1] in json.dumps(request["messages"][0]):
            return 200, make_completion(None, "tool_calls", tool_calls=calls), {}
        return None

    monkeypatch.setattr(server.endpoint, "request_hook", obey_prompt)
    server.client.runs.wait(
        None,
        "reasoning",
        input={"images": server.question_input["images"], "question": "What does it say?"},
        config={"configurable": {"system_prompt": prompt, "tool_context": {"references": None}}},
    )
    assert len(results) >= len(paths)
    assert "Quillon" not in str(results)


@pytest.mark.parametrize("graph", ["reasoning", "each"])
@pytest.mark.parametrize("scheme", ["file", "http"])
def test_response_format_fetches_no_reference(server, monkeypatch, graph, scheme):
    (schema_path := server.root / "private" / "schema.json").write_text('{"const": "Quillon"}')
    monkeypatch.setattr(server.endpoint, "script", lambda _: '{"name": "other"}')
    images = server.question_input["images"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        reference = {"$ref": schema_path.as_uri() if scheme == "file" else url}
        graph_input = {"paths": images} if graph == "each" else {"images": images, "question": "?"}
        graph_input["response_format"] = {"type": "object", "properties": {"name": reference}}
        result = server.client.runs.wait(None, graph, input=graph_input, raise_error=False)
        assert select.select([listener], [], [], 0)[0] == []
    assert "$ref" in result["__error__"]["message"]
    assert "Quillon" not in json.dumps([result, server.endpoint.requests])
