"""Downloads with the real huggingface_hub client, from a fake Hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants, hf_hub_download

from cvr_llm.errors import FatalError, InputError
from cvr_llm.models import hub
from cvr_llm.storage import cache

COMMIT = "c0" * 20
SHARDS = [f"model-{n}-of-2.safetensors" for n in (1, 2)]
TOKENIZER = {"tokenizer.json": {}, "tokenizer_config.json": {}}
IMAGE_PROCESSOR = {"preprocessor_config.json": {}}
# Each layout's required files with their content, and other files that must not be downloaded.
MODELS = {
    "open_clip": (
        TOKENIZER | {"open_clip_config.json": {}, "open_clip_model.safetensors": {}},
        ["open_clip_pytorch_model.bin", "pytorch_model.bin", "model.safetensors"],
    ),
    "transformers' clip": (
        TOKENIZER
        | IMAGE_PROCESSOR
        | {"config.json": {"model_type": "clip", "vision_config": {}}, "pytorch_model.bin": {}},
        ["tf_model.h5", "flax_model.msgpack", "training_args.bin"],
    ),
    "sharded viewer": (
        TOKENIZER
        | IMAGE_PROCESSOR
        | {"config.json": {"vision_config": {}}, "chat_template.jinja": {}}
        | {"model.safetensors.index.json": {"weight_map": dict(enumerate(SHARDS))}}
        | {shard: {} for shard in SHARDS},
        ["consolidated.safetensors", "model-1-of-9.safetensors", "own.py", "onnx/config.json"],
    ),
    "detector": (
        IMAGE_PROCESSOR | {"config.json": {"backbone": "resnet50"}, "model.safetensors": {}},
        ["pytorch_model.bin"],
    ),
    "adapter": (
        {"adapter_config.json": {}, "adapter_model.safetensors": {}},
        ["adapter_model.bin"],
    ),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path
        file = path.partition("/resolve/")[2].partition("/")[2]
        server.requests.append(path)
        body, status, headers = b"", 200, {"X-Repo-Commit": COMMIT}
        if server.status != 200:
            status = server.status
        elif file == server.failing_file and self.command == "GET":
            status = 400
        elif server.gated and (file or path.endswith("auth-check")):
            status, headers["X-Error-Code"] = 401, "GatedRepo"
        elif file:
            body = json.dumps(server.files[file]).encode().ljust(1_000_000 if file in SHARDS else 0)
            headers["ETag"] = hashlib.sha1(file.encode()).hexdigest()
        else:
            files = [{"rfilename": name} for name in server.files]
            body = json.dumps({"id": "a/b", "gated": server.gated, "siblings": files}).encode()
        self.send_response(status)
        for header in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def fake_hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(files={}, requests=[], status=200, gated=False, failing_file=None)
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def publish_model(fake_hub, layout):
    required, extra_files = MODELS[layout]
    fake_hub.files = required | {name: {} for name in extra_files}
    return set(required)


def prepopulate_hub_cache(files):
    for file in files:
        hf_hub_download("a/b", file)


def list_file_names(directory):
    return {path.name for path in directory.iterdir() if path.exists()}


@pytest.mark.parametrize("layout", MODELS)
def test_fetch_downloads_one_weight_format_then_stays_offline(fake_hub, layout):
    required = publish_model(fake_hub, layout)
    directory = hub.fetch_model("a/b")
    assert (list_file_names(directory), hub.compute_fingerprint(directory)) == (required, COMMIT)
    fake_hub.requests.clear()
    for _ in ("with the cached file list", "without it"):
        hub.check_available("a/b")
        assert (hub.fetch_model("a/b"), fake_hub.requests) == (directory, [])
        cache.clear()


@pytest.mark.parametrize("has_file_list", [True, False])
@pytest.mark.parametrize("layout", MODELS)
def test_fetch_restores_missing_file(fake_hub, layout, has_file_list):
    required = publish_model(fake_hub, layout)
    directory = hub.fetch_model("a/b")
    for file in required:
        (directory / file).resolve().unlink()
        if not has_file_list:
            cache.clear()
        assert list_file_names(hub.fetch_model("a/b")) == required


@pytest.mark.parametrize("weights", ["open_clip_model.safetensors", "open_clip_pytorch_model.bin"])
def test_fetch_completes_partial_open_clip_cache(fake_hub, weights):
    publish_model(fake_hub, "open_clip")
    prepopulate_hub_cache([weights])
    fake_hub.requests.clear()
    assert list_file_names(hub.fetch_model("a/b")) == {*TOKENIZER, "open_clip_config.json", weights}
    assert not any(path.endswith((".bin", ".safetensors")) for path in fake_hub.requests)


def test_fetch_resumes_interrupted_download(fake_hub, caplog):
    required, fake_hub.failing_file = publish_model(fake_hub, "sharded viewer"), SHARDS[1]
    with pytest.raises(FatalError, match="run the command again"):
        hub.fetch_model("a/b")
    fake_hub.failing_file = None
    assert list_file_names(hub.fetch_model("a/b")) == required
    assert caplog.messages == [f"Downloading a/b ({size} MB, first use only)" for size in (2, 1)]


def test_fetch_uses_minimal_snapshot_when_hub_is_down(fake_hub):
    fake_hub.files = {"config.json": {}, "vocab.json": {}, "model.safetensors": {}}
    prepopulate_hub_cache(fake_hub.files)
    fake_hub.status = 500
    hub.check_available("a/b")
    assert list_file_names(hub.fetch_model("a/b")) == set(fake_hub.files)


@pytest.mark.parametrize("function", [hub.check_available, hub.fetch_model])
@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        ({"gated": "manual"}, InputError, "gated: accept its terms.*HF_TOKEN"),
        ({"status": 404}, InputError, "check the spelling"),
        ({"status": 500}, FatalError, "cannot be reached"),
        ({"files": {"config.json": {}, "model.gguf": {}}}, InputError, "has no weights"),
    ],
)
def test_unavailable_model_errors(fake_hub, function, state, error, message):
    publish_model(fake_hub, "adapter")
    vars(fake_hub).update(state)
    with pytest.raises(error, match=message):
        function("a/b")


def test_fetch_with_huge_metadata_timeout(fake_hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    required = publish_model(fake_hub, "detector")
    assert list_file_names(hub.fetch_model("a/b")) == required
