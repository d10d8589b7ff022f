"""Fixtures for every test: an isolated CVR_HOME, a fake endpoint and the command line."""

import copy
import hashlib
import os
import pickle
from types import SimpleNamespace

import pytest
from hypothesis import settings

from cvr_llm.cli.main import run
from cvr_llm.models import hub
from cvr_llm.models.clip.onnx_towers import OnnxTowers
from tests.fakes import FakeEndpoint
from tests.helpers import CLIP

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
hub.limit_metadata_timeout()  # Some tests download through other libraries.


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """The directory of converted models. TEST_CONVERTED_DIRECTORY keeps it between test runs."""
    return os.environ.get("TEST_CONVERTED_DIRECTORY") or tmp_path_factory.mktemp("converted")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch, converted):
    """Every test gets its own empty CVR_HOME. They share only converted models."""
    for name in [name for name in os.environ if name.startswith(("CVR_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    directory = tmp_path_factory.mktemp("home")
    (directory / "cache").mkdir()
    (directory / "cache" / "converted").symlink_to(converted)
    monkeypatch.setenv("CVR_HOME", str(directory))
    monkeypatch.setenv("CVR_DEVICE", "cpu")  # A GPU would bypass the ONNX Runtime code.
    monkeypatch.setenv("CVR_CONCURRENCY", "16")
    monkeypatch.setenv("CVR_CLIP", CLIP)  # A quarter of the default model's compute.
    return directory


@pytest.fixture(scope="session")
def encoder_outputs():
    """The real encoder's outputs, by tower object and batch."""
    return {}


@pytest.fixture(autouse=True)
def _memoize_encoder(request, monkeypatch, encoder_outputs):
    """Run the encoder once per distinct batch, since many tests embed the same images and labels.

    The memo is below the package's own caches, which still start empty in each test.
    """
    if request.path.parent.name == "models":  # These test the encoder itself.
        return

    def memoize(embed):
        def embed_once(towers, batch):
            key = towers, embed, hashlib.sha256(pickle.dumps(list(batch))).digest()
            if key not in encoder_outputs:
                encoder_outputs[key] = embed(towers, batch)
            return copy.deepcopy(encoder_outputs[key])

        return embed_once

    for name in ("embed_images", "embed_texts"):
        monkeypatch.setattr(OnnxTowers, name, memoize(getattr(OnnxTowers, name)))


@pytest.fixture
def endpoint(monkeypatch):
    """A running `FakeEndpoint`, which serves every "openai:" model."""
    with FakeEndpoint() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server
        server.shutdown()


@pytest.fixture
def cvr(capsys):
    """A function that runs `cvr` in this process, and returns its `status`, `out` and `err`."""

    def run_command(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_command
