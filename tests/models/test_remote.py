import base64
import io
import time
from dataclasses import fields, replace

import pytest
from PIL import Image

from cvr_llm.errors import FatalError, InputError, ModelError, OutageError, UnparsedError
from cvr_llm.graphs.reasoning import graph
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.prompt import Prompt
from cvr_llm.models.registry import get_chat_model
from cvr_llm.parallel import map_ordered
from cvr_llm.storage.cache import make_key
from cvr_llm.storage.image_references import create_reference, get_lazy_image
from tests.fakes import FakeEndpoint, make_completion
from tests.helpers import (
    SMALL_VIEWER,
    find_free_port,
    get_executable_path,
    get_sample_path,
    run_server,
    write_solid_image,
)

API_KEY = "sk-very-secret"


def error_response(status, **error):
    return status, {"error": {"message": f"Trouble with {API_KEY}", **error}}, {}


def decode_image_part(part):
    return Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2])))


@pytest.fixture
def generate(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("CVR_TIMEOUT", "2")
    monkeypatch.setenv("CVR_RETRIES", "1")
    return lambda text="Hello": get_chat_model("openai:fake", "reasoner").generate_text(
        Prompt(text), 10
    )


@pytest.mark.parametrize(
    "response",
    [
        error_response(429, code="rate_limit_exceeded"),
        error_response(500),
        "hang",
        (200, b"<html>Bad gateway</html>", {}),
        (200, b'{"id": "1", "choi', {"content-length": "900"}),
        (200, {"error": {"code": 503, "message": "Overloaded"}}, {}),
        (200, {"choices": None}, {}),
        (200, make_completion("It is a", "error"), {}),
        (200, make_completion("It \ufffd\ufffd\0"), {}),
    ],
)
def test_transient_error_is_retried(endpoint, generate, response):
    endpoint.queued_responses = [response]
    assert generate() == "Seen: Hello"
    assert len(endpoint.requests) == 2


def test_retry_after_delays_retry(endpoint, generate):
    endpoint.queued_responses = [(429, {}, {"retry-after": "1.5"})]
    start = time.monotonic()
    generate()
    assert time.monotonic() - start >= 1.5


@pytest.mark.parametrize(
    ("response", "error_type", "pattern"),
    [
        (error_response(401), FatalError, "check OPENAI_API_KEY"),
        (error_response(429, type="insufficient_quota"), FatalError, "out of credit"),
        (error_response(404), FatalError, '"fake" not found'),
        (error_response(400), ModelError, "rejected"),
        (
            error_response(403, message="Your input was flagged"),
            ModelError,
            "item .Your input was flag",
        ),
        (error_response(403, message="Not in your region"), FatalError, "Not in your region"),
        (
            (400, [{"error": {"message": "API key not valid."}}], {}),
            FatalError,
            "rejected the API key",
        ),
        ((400, [{"error": {"message": "Too wide"}}], {}), ModelError, r"\(Too wide\)"),
        ((413, b"Too large", {}), ModelError, r"\(Too large\)"),
        ((200, {"error": {"code": 402, "message": "Pay"}}, {}), FatalError, "out of credit"),
        ((200, {"error": {"code": 400, "message": "No PNG"}}, {}), ModelError, r"\(No PNG\)"),
        ((200, make_completion(None, refusal="No."), {}), ModelError, "refused"),
        ((200, make_completion(""), {}), ModelError, "empty: reword"),
    ],
)
def test_permanent_error_not_retried_or_cached(endpoint, generate, response, error_type, pattern):
    endpoint.queued_responses = [response]
    with pytest.raises(error_type, match=pattern) as raised:
        generate()
    assert len(endpoint.requests) == 1
    assert API_KEY not in str(raised.value)
    assert generate() == "Seen: Hello"


@pytest.mark.parametrize(
    "body",
    [
        {"error": "Out of memory"},
        [{"error": {"message": "Out of memory"}}],
        {"choices": [{"finish_reason": "error", "error": {"message": "Out of memory"}}]},
    ],
)
def test_error_in_200_body_is_reported(endpoint, generate, monkeypatch, body):
    monkeypatch.setenv("CVR_RETRIES", "0")
    endpoint.queued_responses = [(200, body, {})]
    with pytest.raises(OutageError, match=r"\(Out of memory\)"):
        get_chat_model("openai:fake", "reasoner").choose(Prompt("Which?"), "AB")


@pytest.mark.parametrize(
    "unclear_reply", ["Hard to say.", '{"answer": ["2"]}', '{"answer": ["2", ']
)
def test_unparsed_choice_is_not_cached(endpoint, unclear_reply):
    endpoint.queued_responses, endpoint.script = (
        [(200, make_completion(unclear_reply), {})],
        lambda _: "3, 1",
    )
    model, prompt = get_chat_model("openai:fake", "reasoner"), Prompt("Which two?", min_choices=2)
    with pytest.raises(UnparsedError):
        model.choose(prompt, "123", 2)
    assert [model.choose(prompt, "123", 2).indices for _ in range(2)] == [[2, 0], [2, 0]]
    assert len(endpoint.requests) == 2


@pytest.mark.parametrize(
    ("variable", "value", "requests"),
    [("CVR_MAX_TOKENS", "99", 2), ("CVR_EFFORT", "low", 2), ("CVR_TIMEOUT", "99", 1)],
)
def test_cache_key_depends_on_generation_options(
    endpoint, generate, monkeypatch, variable, value, requests
):
    generate()
    monkeypatch.setenv(variable, value)
    generate()
    assert len(endpoint.requests) == requests


def test_prompt_key_covers_all_fields():
    prompt = Prompt("Hello")
    for field in fields(prompt):
        if field.name == "constant_prefix":  # It does not affect the reply.
            continue
        other = (LazyImage.from_image("hash", None),) if field.name == "images" else "other"
        assert make_key(replace(prompt, **{field.name: other}).get_cache_key_fields()) != make_key(
            prompt.get_cache_key_fields()
        )


def test_image_numbers_survive_dropped_images(endpoint, tmp_path):
    def drop_leading_images(request):
        *pairs, _ = request["messages"][0]["content"][-7:]
        for label, part in zip(pairs[::2], pairs[1::2], strict=True):
            if decode_image_part(part).getpixel((0, 0))[0] > 200:
                return 200, make_completion(label["text"].strip(":")), {}
        return None

    endpoint.request_hook = drop_leading_images
    images = [
        write_solid_image(tmp_path / f"{n}.png", "red" if n == 5 else "blue", n) for n in range(7)
    ]
    inputs = {"images": images, "question": "Which is red?", "pick": 1}
    assert graph.invoke(inputs, context={"method": "viewer", "viewer": "openai:x"})["choice"] == [5]


def test_duplicate_requests_are_sent_once(endpoint, generate):
    endpoint.delay = 0.1
    map_ordered(generate, ["one", "two", "one", "two"])
    generate("one")
    assert len(endpoint.requests) == 2


def test_missing_key_and_closed_port_errors(monkeypatch):
    with pytest.raises(InputError, match="set OPENAI_API_KEY"):
        get_chat_model("openai:fake", "reasoner")
    monkeypatch.setenv("CVR_RETRIES", "0")
    monkeypatch.setenv("CVR_REASONER_BASE_URL", f"http://127.0.0.1:{find_free_port()}")
    with pytest.raises(FatalError, match="Cannot reach"):
        get_chat_model("openai:fake", "reasoner").generate_text(Prompt("Hello"), 10)


def test_role_endpoint_does_not_get_shared_key(generate, monkeypatch):
    with FakeEndpoint() as other:
        monkeypatch.setenv("CVR_VIEWER_BASE_URL", other.url)
        get_chat_model("openai:fake", "viewer").generate_text(Prompt("Hello"), 10)
        other.shutdown()
    assert other.keys == ["Bearer none"]


def test_image_is_upright_without_exif(endpoint, tmp_path):
    exif = Image.Exif()
    exif.update({274: 6, 270: "a private note"})
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    prompt = Prompt("What?", (get_lazy_image(create_reference(tmp_path / "a.jpg")),))
    get_chat_model("openai:fake", "viewer").generate_text(prompt, 10)
    sent_image = decode_image_part(endpoint.requests[0]["messages"][0]["content"][0])
    assert sent_image.size == (20, 40)
    assert not sent_image.getexif()


@pytest.mark.slow
def test_transformers_serve_answers_image_question(tmp_path, monkeypatch):
    name, port = SMALL_VIEWER.removeprefix("hf:"), find_free_port()
    command = [
        get_executable_path("transformers"),
        "serve",
        name,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    command += ["--dtype", "float32"]  # Most CPUs only emulate bfloat16, and slowly.
    monkeypatch.setenv("CVR_TIMEOUT", "500")
    with run_server(command, port, tmp_path / "log") as url:
        monkeypatch.setenv("CVR_MODEL_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("CVR_MAX_TOKENS", "20")
        inputs = {
            "images": [get_sample_path("cat")],
            "question": "Which animal is this?",
        }
        context = {"model": f"openai:{name}"}
        *events, (_, result) = graph.stream(
            inputs, context=context, stream_mode=["messages", "values"]
        )
    assert "cat" in result["answer"].lower()
    assert "cat" in "".join(event[0].text for mode, event in events if mode == "messages").lower()
    assert result["usage"]["requests"] == 1
