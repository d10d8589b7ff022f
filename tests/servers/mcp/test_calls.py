"""Pagination, notices and download progress, with the server in this process."""

import asyncio
import json
import logging
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client

from cvr_llm.models import hub
from cvr_llm.servers.mcp.calls import MAX_RESULT_CHARACTERS, CallLogHandler, paginate_rows
from cvr_llm.servers.mcp.server import MediaServer
from tests.helpers import write_solid_image
from tests.models.test_hub import fake_hub, publish_model  # noqa: F401


@pytest.fixture
def call_tool(tmp_path, monkeypatch):
    monkeypatch.setenv("CVR_SERVER_MODE", "1")
    monkeypatch.setenv("CVR_ALLOWED_DIRS", str(tmp_path))

    async def call_in_session(name, arguments):
        async with Client(MediaServer()) as client:
            return (await client.call_tool(name, arguments)).structured_content

    return lambda name, **arguments: asyncio.run(call_in_session(name, arguments))


@given(st.lists(st.integers(0, 2 * MAX_RESULT_CHARACTERS), max_size=12), st.integers(1, 5))
def test_pages_are_bounded_and_hold_every_row_once(lengths, batch_size):
    rows = [f"{index}{'x' * length}" for index, length in enumerate(lengths)]
    received, offset = [], 0
    while offset is not None:
        page, offset = paginate_rows(rows[offset : offset + batch_size], offset, len(rows))
        assert len(page) <= 1 or sum(len(json.dumps(row)) for row in page) <= MAX_RESULT_CHARACTERS
        received += page
    assert received == rows


def test_list_pages_through_many_files(call_tool, tmp_path):
    paths = [tmp_path / f"{index:0200}.png" for index in range(100)]
    for path in paths:
        path.touch()
    first = call_tool("list_media")
    second = call_tool("list_media", offset=first["next_offset"])
    assert (first["paths"] + second["paths"], second["next_offset"]) == (
        list(map(str, paths)),
        None,
    )


def test_file_name_that_is_not_utf8(call_tool, tmp_path):
    write_solid_image(tmp_path / os.fsdecode(b"caf\xe9.png"))
    assert call_tool("list_media")["paths"] == [str(tmp_path / "caf?.png")]


def test_notices_belong_to_their_call():
    with CallLogHandler(print).activate() as other, CallLogHandler(print).activate() as current:
        logging.getLogger("cvr_llm.media").warning("Skipped a file.")
    assert (other.notices, current.notices) == ([], ["Skipped a file."])


def test_download_sets_status(fake_hub):  # noqa: F811
    publish_model(fake_hub, "sharded viewer")
    statuses = []
    with CallLogHandler(statuses.append).activate() as call:
        hub.fetch_model("a/b")
    assert (statuses[0], call.notices) == ("Downloading a/b (2 MB, first use only)", [])
    assert re.fullmatch(r"Downloading a/b: \d+% of 1 MB", statuses[1])
