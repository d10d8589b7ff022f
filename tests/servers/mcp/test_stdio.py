"""`cvr mcp` as a child process, called by the SDK's own client."""

import base64
import io
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from PIL import Image

from tests.documents.generators import draw_rows, show_text, write_pdf
from tests.helpers import (
    CLIP,
    SMALL_VIEWER,
    get_executable_path,
    get_sample_path,
    write_solid_image,
)
from tests.media.video.synthetic import write_scene_video

SMALL_MODELS = {"CVR_CLIP": CLIP, "CVR_MODEL": SMALL_VIEWER}
PAGE_COUNT = 14


def write_files(root):
    for name in ("photos", "documents", "scans", "links", "private"):
        (root / name).mkdir()
    for name in ("cat", "rocket"):
        Image.open(get_sample_path(name)).save(root / "photos" / f"{name}.jpg")
    write_scene_video(root / "photos" / "video.mp4", [(0, 1)])
    receipt = ["Garden Supply", "Compost 18.40", "Shears 24.95", "Tax 4.95", "Total 48.30"]
    write_pdf(root / "documents" / "receipt.pdf", [show_text(receipt)])
    pages = [show_text(["Terms and conditions apply to this order."] * 15)] * 40
    pages[30] = show_text(["The fuse rating is 32 amps."])
    write_pdf(root / "documents" / "manual.pdf", pages)
    for number in range(PAGE_COUNT):
        draw_rows([f"Invoice {number + 100}"], width=240).save(root / "scans" / f"{number}.png")

    shutil.copy(root / "photos" / "cat.jpg", root / "private")
    shutil.copy(root / "photos" / "video.mp4", root / "private")
    write_solid_image(root / "links" / "red.png")
    (root / "links" / "file.jpg").symlink_to(root / "private" / "cat.jpg")
    (root / "links" / "directory").symlink_to(root / "private")
    (root / "links" / "playlist.mp4").write_text("ffconcat version 1.0\nfile directory/video.mp4\n")


def snapshot_files(root):
    paths = [path for path in root.rglob("*") if root / "home" not in (path, *path.parents)]
    return {path: path.lstat().st_ctime_ns for path in paths}


@contextmanager
def start_server(root, converted, models):
    """Yield the client of a server for the files under `root`, and check that it wrote none."""
    write_files(root)
    (root / "home" / "cache").mkdir(parents=True)
    (root / "home" / "cache" / "converted").symlink_to(converted)
    environment = {name: value for name, value in os.environ.items() if "CVR_" not in name}
    environment |= models | {"CVR_HOME": str(root / "home"), "CVR_DEVICE": "cpu"}
    environment["CVR_ALLOWED_DIRS"] = str(root / "private")  # Only --allow counts.
    arguments = ["mcp", "--allow", "photos", "documents", "scans", "--allow", "links"]
    parameters = StdioServerParameters(
        command=get_executable_path("cvr"), args=arguments, env=environment, cwd=root
    )
    expected_files = snapshot_files(root)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(parameters)) as client,
    ):

        def call_tool(name, progress_callback=None, **arguments):
            call = partial(client.call_tool, name, arguments, progress_callback=progress_callback)
            return portal.call(call)

        yield SimpleNamespace(root=root, portal=portal, client=client, call_tool=call_tool)
    assert snapshot_files(root) == expected_files


@pytest.fixture(scope="module")
def server(tmp_path_factory, converted):
    with start_server(tmp_path_factory.mktemp("mcp"), converted, SMALL_MODELS) as running:
        yield running


def get_values(result):
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


def decode_images(result):
    blocks = [block for block in result.content if block.type == "image"]
    return [Image.open(io.BytesIO(base64.b64decode(block.data))) for block in blocks]


def check_every_tool(server):
    photos, documents = str(server.root / "photos"), str(server.root / "documents")
    cat, manual = f"{photos}/cat.jpg", f"{documents}/manual.pdf"
    called = set()

    def call_tool(name, **arguments):
        called.add(name)
        return server.call_tool(name, **arguments)

    assert get_values(call_tool("list_media", path=photos))["paths"][0] == cat
    search = call_tool("find_media", text="a tabby cat", path=photos, previews=3)
    assert get_values(search)["matches"][0]["path"] == cat
    assert len(decode_images(search)) == 3
    labels = get_values(call_tool("classify_media", path=photos, labels=["cat", "rocket"]))
    assert [row["label"] for row in labels["rows"][:2]] == ["cat", "rocket"]
    answer = call_tool("ask_media", paths=[cat], question="What is it?", options=["a bus", "a cat"])
    assert get_values(answer)["answer"] == "a cat"
    fields = call_tool("extract_media", path=f"{documents}/receipt.pdf", fields=["total:number"])
    assert get_values(fields)["rows"][0]["fields"] == {"total": 48.3}
    assert "page 31" in get_values(call_tool("search_text", path=manual, query="fuse"))["text"]
    assert "32 amps" in get_values(call_tool("read", path=manual, pages="31"))["text"]
    (crop,) = decode_images(call_tool("view_region", path=cat, region=[0, 0, 0.5, 1]))
    assert crop.width == Image.open(cat).width // 2
    assert called == {tool.name for tool in server.portal.call(server.client.list_tools).tools}


def test_every_tool_on_small_models(server):
    check_every_tool(server)


@pytest.mark.slow
def test_every_tool_on_default_models(tmp_path, converted):
    with start_server(tmp_path, converted, {}) as running:
        check_every_tool(running)


def test_tools_are_described_and_read_only(server):
    for tool in server.portal.call(server.client.list_tools).tools:
        assert tool.description
        assert tool.annotations.read_only_hint
        assert "notices" in tool.output_schema["properties"]
        assert all(field["description"] for field in tool.input_schema["properties"].values())


@pytest.mark.parametrize(("mode", "column"), [("tags", "tags"), ("moments", "start")])
def test_classify_modes(server, mode, column):
    arguments = {"path": str(server.root / "photos" / "video.mp4"), "labels": ["noise", "a lake"]}
    (row,) = get_values(server.call_tool("classify_media", mode=mode, **arguments))["rows"]
    assert row[column] is not None


def test_long_text_names_omitted_pages(server):
    manual = str(server.root / "documents" / "manual.pdf")
    text = get_values(server.call_tool("read", path=manual))["text"]
    assert len(text) < 21_000
    assert re.search(r"Omitted.*pages \d+-40", text)


@pytest.mark.parametrize(
    "template",
    [
        "{}/private/cat.jpg",
        "{}/private/missing.jpg",
        "{}/photos/../private/cat.jpg",
        "{}/links/file.jpg",
        "{}/links/directory/cat.jpg",
        "{}/links/directory/../private",
        "{}/photos2",
        "photos/cat.jpg",
        "{}/photos/\0",
    ],
)
def test_paths_outside_allowed_directories_are_refused(server, template):
    path = template.format(server.root)
    for name, arguments in [
        ("list_media", {"path": path}),
        ("find_media", {"path": path, "text": "a cat"}),
        ("find_media", {"like": path}),
        ("classify_media", {"path": path, "labels": ["cat"]}),
        ("ask_media", {"paths": [path], "question": "What is it?"}),
        ("extract_media", {"path": path, "fields": ["total"]}),
        ("read", {"path": path}),
        ("search_text", {"path": path, "query": "cat"}),
        ("view_region", {"path": path}),
    ]:
        result = server.call_tool(name, **arguments)
        assert (result.is_error, "may not read" in result.content[0].text) == (True, True)


def test_links_and_playlists_are_not_followed(server):
    links = server.root / "links"
    listing = get_values(server.call_tool("list_media", path=str(links)))
    assert [Path(path).name for path in listing["paths"]] == ["playlist.mp4", "red.png"]
    search = get_values(server.call_tool("find_media", text="a cat", path=str(links), previews=2))
    assert [Path(match["path"]).name for match in search["matches"]] == ["red.png"]
    assert "Files that failed: 2" in search["notices"][-1]
    assert server.call_tool("view_region", path=str(links / "playlist.mp4"), time=0).is_error


def test_search_reports_progress_cancels_and_resumes(server):
    arguments = {"text": "Invoice 107", "path": str(server.root / "scans"), "read_text": True}
    events = []  # the number of files that were read, and that were missing

    async def record_progress(progress, total, message):
        if match := re.fullmatch(r"Reading: (\d+) of (\d+)", message):
            events.append((int(match[1]), int(match[2])))

    async def search_until_first_page():
        with anyio.CancelScope() as scope:

            async def cancel_after_first_page(*progress):
                await record_progress(*progress)
                if any(done for done, _ in events):
                    scope.cancel()

            call_tool = server.client.call_tool
            await call_tool("find_media", arguments, progress_callback=cancel_after_first_page)

    def count_transcripts_after_other_ocr(name):
        get_values(server.call_tool("read", path=str(server.root / name)))
        path = server.root / "home" / "cache" / "transcripts-1.sqlite"
        with closing(sqlite3.connect(path)) as database:
            (table,) = database.execute("SELECT name FROM sqlite_master").fetchone()
            return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

    server.portal.call(search_until_first_page)
    stored_count = count_transcripts_after_other_ocr("scans/0.png")
    assert 0 < stored_count == count_transcripts_after_other_ocr("scans/1.png") < PAGE_COUNT
    events.clear()
    result = get_values(server.call_tool("find_media", record_progress, **arguments))
    assert Path(result["matches"][0]["path"]).name == "7.png"
    assert events[0] == (0, PAGE_COUNT - stored_count)


def test_server_starts_without_graphs_or_models():
    code = (
        "import sys\n"
        "from cvr_llm.servers.mcp.server import MediaServer\n"
        "MediaServer()\n"
        "print({'numpy', 'langgraph', 'langchain_core', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("name", [None, "missing", f"a{os.pathsep}b"])
def test_invalid_allow_is_a_usage_error(cvr, tmp_path, name):
    (tmp_path / f"a{os.pathsep}b").mkdir()
    result = cvr("mcp", *(["--allow", tmp_path / name] if name else []))
    assert (result.status, "--allow" in result.err) == (2, True)
