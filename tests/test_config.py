import pytest

from cvr_llm import config
from cvr_llm.errors import InputError


@pytest.mark.parametrize("variable", ["CVR_SERVER_MODE", "LANGSMITH_LANGGRAPH_API_VARIANT"])
def test_either_variable_enables_guards(tmp_path, monkeypatch, variable):
    monkeypatch.setenv("CVR_ALLOWED_DIRS", str(tmp_path / "allowed"))
    config.check_readable(tmp_path / "private.png")
    monkeypatch.setenv(variable, "1")
    config.check_readable(tmp_path / "allowed" / "a.png")
    with pytest.raises(InputError, match="may not read"):
        config.check_readable(tmp_path / "private.png")
    with pytest.raises(InputError, match="may not use"):
        config.check_model_allowed("hf:other")


@pytest.mark.parametrize("text", ["many", "-1", "inf", "nan"])
def test_invalid_number_variable(monkeypatch, text):
    monkeypatch.setenv("CVR_CONCURRENCY", text)
    with pytest.raises(InputError, match=f'CVR_CONCURRENCY is "{text}"'):
        config.get_concurrency()
