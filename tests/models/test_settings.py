"""The `model` setting: which model and which endpoint each role gets."""

import json
import pickle

import pytest

from cvr_llm import config
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.agent.run_identity import describe_settings
from cvr_llm.errors import InputError
from tests.fakes import ScriptedChatModel


def get_roles(settings):
    return [settings.reasoner, settings.captioner, settings.viewer]


def get_endpoint(settings, role="viewer"):
    endpoint = config.get_endpoint_config(role, getattr(settings, role))
    return endpoint.url, endpoint.api_key


def test_role_precedence(monkeypatch):
    monkeypatch.setenv("CVR_MODEL", "openai:variable")
    monkeypatch.setenv("CVR_VIEWER", "openai:viewer")
    assert get_roles(ReasoningSettings()) == ["openai:variable", "openai:variable", "openai:viewer"]
    default = config.DEFAULT_MODELS["captioner"]
    settings = ReasoningSettings(model="openai:shared", captioner=default)
    assert get_roles(settings) == ["openai:shared", default, "openai:shared"]
    assert settings.model_fields_set == {"model", "captioner"}
    assert settings.clip == ReasoningSettings().clip


def test_model_object_sets_every_role():
    model = ScriptedChatModel(script=str)
    assert all(role is model for role in get_roles(ReasoningSettings(model=model)))


@pytest.mark.parametrize("blank", [None, ""])
def test_schema_defaults_do_not_hide_model(blank):
    properties = ReasoningSettings.model_json_schema()["properties"]
    form = {name: field.get("default", blank) for name, field in properties.items()}
    del form["clip"]
    assert get_roles(ReasoningSettings(**form)) == get_roles(ReasoningSettings())
    assert get_roles(ReasoningSettings(**form | {"model": "openai:a"})) == ["openai:a"] * 3


def test_model_copy_updates_unnamed_roles():
    settings = ReasoningSettings(model="openai:a", viewer="openai:v")
    copy = settings.model_copy(update={"model": "openai:b"})
    assert get_roles(copy) == ["openai:b", "openai:b", "openai:v"]
    assert settings.reasoner == "openai:a"
    assert copy.model_copy(update={"model": None}).reasoner == config.DEFAULT_MODELS["reasoner"]


def test_copies_keep_endpoint_and_identity(monkeypatch):
    monkeypatch.setenv("CVR_MODEL_BASE_URL", "http://127.0.0.1:1/v1")
    settings = ReasoningSettings(model="openai:a")
    identity = describe_settings(settings)
    assert (identity["viewer"], identity["viewer host"]) == ("openai:a", "127.0.0.1:1")
    for copy in (
        pickle.loads(pickle.dumps(settings)),
        settings.model_copy(deep=True),
        ReasoningSettings(**json.loads(settings.model_dump_json())),
    ):
        assert describe_settings(copy) == identity


@pytest.mark.parametrize(
    ("variables", "values", "expected"),
    [
        ("CVR_MODEL_BASE_URL=M", {"model": "openai:a"}, ("M", "")),
        ("CVR_MODEL=openai:a CVR_MODEL_BASE_URL=M CVR_MODEL_API_KEY=m", {}, ("M", "m")),
        ("CVR_MODEL_BASE_URL=M CVR_MODEL_API_KEY=m", {"viewer": "openai:v"}, ("O", "o")),
        ("CVR_MODEL_API_KEY=m CVR_VIEWER_BASE_URL=V", {"model": "openai:a"}, ("V", "")),
        (
            "CVR_VIEWER=openai:v CVR_VIEWER_BASE_URL=V CVR_VIEWER_API_KEY=v CVR_MODEL_BASE_URL=M",
            {"model": "openai:a"},
            ("M", ""),
        ),
        ("CVR_MODEL=anthropic:a CVR_MODEL_API_KEY=m", {"model": "openai:a"}, ("O", "o")),
        ("CVR_VIEWER_API_KEY=v", {"model": "groq:a"}, ("", "")),
        ("CVR_MODEL_API_KEY=m", {"model": "groq:a"}, ("", "m")),
        ("CVR_MODEL_API_KEY=m CVR_SERVER_MODE=1", {"model": "groq:a"}, ("", "")),
    ],
)
def test_key_stays_with_its_url(monkeypatch, variables, values, expected):
    monkeypatch.delenv("GROQ_API_KEY", raising=False)
    for assignment in f"OPENAI_BASE_URL=O OPENAI_API_KEY=o {variables}".split():
        monkeypatch.setenv(*assignment.split("="))
    assert get_endpoint(ReasoningSettings(**values)) == expected


def test_server_guard_applies_to_model(endpoint, monkeypatch):
    monkeypatch.setenv("CVR_SERVER_MODE", "1")
    monkeypatch.setenv("CVR_MODEL", "openai:allowed")
    ReasoningSettings(model="openai:allowed").validate_models()
    for name in ("openai:other", "groq:other", "hf:other"):
        with pytest.raises(InputError, match="may not use"):
            ReasoningSettings(model=name).validate_models()


def test_judge_and_eval_model_option(cvr, endpoint, monkeypatch, tmp_path):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("CVR_MODEL_BASE_URL", endpoint.url)
    assert cvr("judge", "A long one", "B", "-q", "Why?", "--model", "openai:a").status == 0
    item = {"question": "Which?", "descriptions": ["Red."], "options": ["red", "blue"]}
    (items := tmp_path / "items.jsonl").write_text(json.dumps(item | {"answer": 0}))
    options = ["--method", "base", "--model", "openai:b", "--out", tmp_path / "run"]
    result = cvr("eval", items, *options)
    assert result.status == 0, result.err
    assert {request["model"] for request in endpoint.requests} == {"a", "b"}
    header = json.loads((tmp_path / "run" / "run.json").read_text())
    assert header["settings"]["base"]["viewer"] == "openai:b"
