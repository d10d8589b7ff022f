import pytest
from PIL import Image

from cvr_llm.errors import ModelError
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.prompt import Prompt
from cvr_llm.models.registry import get_chat_model
from tests.fakes import make_completion

IMAGES = (LazyImage.from_image("black", Image.new("RGB", (8, 8))),)


@pytest.fixture
def choose(endpoint):
    endpoint.script = lambda _: "B"
    model = get_chat_model("openai:any-name", "viewer")
    return lambda text="Which?": model.choose(Prompt(text, IMAGES), "AB").indices


def reject_parameters(errors_by_parameter):
    def respond(request):
        image = request["messages"][0]["content"][0]["image_url"]
        for name, error in errors_by_parameter.items():
            if name in request or name in image:
                return 400, error if isinstance(error, dict) else {"error": {"message": error}}, {}
        return None

    return respond


def simulate_reasoning(required_tokens, truncated_response):
    def respond(request):
        if request.get("reasoning_effort") != "none" and request["max_tokens"] < required_tokens:
            return 200, truncated_response, {}
        return None

    return respond


@pytest.mark.parametrize("name", ["gpt-5", "gpt-6-luna", "o3", "llama"])
def test_first_request_ignores_model_name(endpoint, name):
    endpoint.script = lambda _: '{"answer": "B"}'
    assert get_chat_model(f"openai:{name}", "reasoner").choose(Prompt("Which?"), "AB").indices == [
        1
    ]
    (request,) = endpoint.requests
    assert (request["temperature"], request["max_tokens"]) == (0, 1500)
    answer = request["response_format"]["json_schema"]["schema"]["properties"]["answer"]
    assert answer["enum"] == ["A", "B"]


@pytest.mark.parametrize(
    "errors_by_parameter",
    [
        {"temperature": "`temperature` is deprecated for this model."},
        {"temperature": {"error": {"message": "Unsupported value", "param": "temperature"}}},
        {"temperature": {"error": {"message": "Oops", "metadata": {"raw": "No temperature"}}}},
        {"temperature": {"detail": [{"loc": ["body", "temperature"], "msg": "Not permitted"}]}},
        {"response_format": "Grammars are not supported."},
        {"detail": "Unknown field: detail"},
        {
            "max_tokens": "Unsupported: 'max_tokens'. Use 'max_completion_tokens' instead.",
            "temperature": "Temperature needs a reasoning_effort of none.",
        },
    ],
)
def test_rejected_parameters_stay_omitted(endpoint, choose, errors_by_parameter):
    endpoint.request_hook = reject_parameters(errors_by_parameter)
    assert choose("First?") == choose("Second?") == [1]
    assert len(endpoint.requests) == len(errors_by_parameter) + 2
    last_request = endpoint.requests[-1]
    assert {
        "temperature",
        "max_tokens",
        "response_format",
    } - errors_by_parameter.keys() <= last_request.keys()
    assert last_request.get("max_tokens", last_request.get("max_completion_tokens")) == 1500


def test_failed_adjustment_is_discarded(endpoint, choose):
    endpoint.request_hook = reject_parameters({"messages": "Too long: 'What temperature is it?'"})
    with pytest.raises(ModelError, match="Too long"):
        choose()
    endpoint.request_hook = reject_parameters({})
    choose()
    assert endpoint.requests[-1] == endpoint.requests[0]


@pytest.mark.parametrize(
    "truncated_response",
    [
        make_completion("", "length", reasoning="Let me see"),
        make_completion("<think>The answer is A. Or", "length"),
        make_completion('{"ans', "length")
        | {"usage": {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 1507}},
    ],
)
def test_truncated_reasoning_raises_token_limit(endpoint, choose, truncated_response):
    endpoint.request_hook = simulate_reasoning(4000, truncated_response)
    assert choose("First?") == choose("Second?") == [1]
    assert [request["max_tokens"] for request in endpoint.requests] == [1500, 16_000, 16_000]


def test_explicit_token_limit_disables_reasoning(endpoint, choose, monkeypatch):
    monkeypatch.setenv("CVR_MAX_TOKENS", "100")
    endpoint.request_hook = simulate_reasoning(4000, make_completion("", "length"))
    assert choose() == [1]
    assert [request["max_tokens"] for request in endpoint.requests] == [100, 100]


def test_explicit_effort_is_not_lowered(endpoint, choose, monkeypatch):
    monkeypatch.setenv("CVR_EFFORT", "high")
    endpoint.request_hook = simulate_reasoning(10**6, make_completion("", "length"))
    with pytest.raises(ModelError, match="lower CVR_EFFORT"):
        choose()
    assert [request["reasoning_effort"] for request in endpoint.requests] == ["high", "high"]


def test_rejected_effort_logs_warning(endpoint, choose, monkeypatch, caplog):
    monkeypatch.setenv("CVR_EFFORT", "low")
    endpoint.request_hook = reject_parameters(
        {"reasoning_effort": '"llama" does not support thinking'}
    )
    assert choose() == [1]
    assert "rejects CVR_EFFORT=low" in caplog.text


@pytest.mark.parametrize(
    "reply", ["<think>Answer: A</think>B", "A?</think>\nB", "[THINK]A[/THINK]B"]
)
def test_reasoning_tags_are_stripped(endpoint, choose, reply):
    endpoint.script = lambda _: reply
    assert choose() == [1]
