"""The review server's authentication, request validation and image route."""

import io
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from PIL import Image

from cvr_llm.storage import corrections
from tests.helpers import write_solid_image
from tests.media.video.synthetic import write_scene_video


def send_request(url, body=None, **headers):
    """Return the status and the body. The path is sent verbatim, with any ".." segments."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc)
    path = url.partition(parts.netloc)[2]
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    return response.status, response.read()


def fetch_cards(url):
    files = json.loads(send_request(url + "files?limit=50")[1])["files"]
    return {os.path.basename(card["name"]): card for card in files}  # noqa: PTH119


def test_token_origin_and_host_required(start_review):
    url = start_review()
    card = fetch_cards(url)["red-0.png"]
    decision = json.dumps({"answers": {card["id"]: ["blue"]}})
    root = url.rsplit("/", 2)[0]
    for invalid_url in (f"{root}/", f"{root}/{'x' * 32}/", f"{url[:-2]}/"):
        assert {
            send_request(invalid_url + path)[0] for path in ("", "revision", card["picture"])
        } == {403}
        assert send_request(invalid_url + "decide", decision)[0] == 403
    for origin in ("https://example.com", "null", "https://smith.langchain.com"):
        assert send_request(url + "decide", decision, origin=origin)[0] == 403
    assert send_request(url + "decide", decision, host="example.com")[0] == 400
    assert send_request(url + "undo")[0] == 405
    assert corrections.read_corrections() == []
    assert send_request(url + "decide", decision, origin=root)[0] == 200
    assert [correction.labels for correction in corrections.read_corrections()] == [("blue",)]


def test_image_route_rejects_other_files(start_review, image_directory, tmp_path):
    url = start_review()
    card, private_path = (
        fetch_cards(url)["red-0.png"],
        write_solid_image(tmp_path / "private.png", "black"),
    )
    assert (
        Image.open(io.BytesIO(send_request(url + card["largePicture"])[1])).getpixel((9, 9))[0]
        > 200
    )
    (image_directory / "red" / "red-0.png").unlink()
    (image_directory / "red" / "red-0.png").symlink_to(private_path)
    for name in (card["id"], "0" * 64, private_path, "../../private.png", "..%2Fprivate.png"):
        assert send_request(f"{url}pictures/large/{name}")[0] in (400, 404)


def test_invalid_request_writes_nothing(start_review, tmp_path):
    url = start_review()
    outside_path = str(tmp_path / "elsewhere")
    invalid_requests = [
        *(("decide", body) for body in ("", "[]", "7", '{"answers": {"a": ["red"]}}', "{}")),
        ("table", json.dumps({"suffix": f"csv/../../{outside_path}.csv"})),
        ("tree", json.dumps({"output_directory": outside_path})),
        ("add-label", '{"name": "RED"}'),
        *((f"files?{query}", None) for query in ("limit=-1", "limit=1&label=x", "limit=1&order=x")),
    ]
    assert {send_request(url + path, body)[0] for path, body in invalid_requests} == {400}
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]


def test_concurrent_decisions_are_all_stored(start_review):
    url = start_review()
    bodies = [json.dumps({"answers": {card["id"]: ["blue"]}}) for card in fetch_cards(url).values()]
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda body: send_request(url + "decide", body), bodies))
    assert [status for status, _ in responses] == [200] * 9
    assert json.loads(send_request(url + "state", '{"hashes": []}')[1])["counts"]["decided"] == 9


def test_video_contact_sheet_and_non_utf8_name(start_review, image_directory):
    write_scene_video(image_directory / "film.mp4", [(0, 2)])
    write_solid_image(image_directory / os.fsdecode(b"caf\xe9.png"), "yellow")
    cards = fetch_cards(url := start_review(frames=4))
    small, large = (
        Image.open(io.BytesIO(send_request(url + cards["film.mp4"][size])[1]))
        for size in ("picture", "largePicture")
    )
    assert large.width / large.height == pytest.approx(small.width / small.height, rel=0.01)
    assert large.width > 2 * small.width
    assert os.fsdecode(b"caf\xe9.png") in cards


def test_invalid_port_or_destination_exits_early(cvr, image_directory):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        result = cvr(
            "review", image_directory, "--labels", "a,b", "--port", occupied_socket.getsockname()[1]
        )
    assert (result.status, "is not free" in result.err) == (2, True)
    result = cvr(
        "review", image_directory, "--labels", "a,b", "--sort-into", image_directory.parent
    )
    assert (result.status, "sort into another" in result.err) == (2, True)
