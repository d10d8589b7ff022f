import subprocess
import sys

import peft
import pytest
import torch
import transformers
from PIL import Image

from cvr_llm import config
from cvr_llm.errors import FatalError, ModelError
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import compute
from cvr_llm.models.local.model import LocalModel
from cvr_llm.models.prompt import Prompt, track_token_usage
from cvr_llm.parallel import map_ordered
from cvr_llm.storage import cache, versions
from tests.models import tiny

HELLO = Prompt("Hello")


def test_apple_gpu_dtype_has_float32_range():
    assert torch.tensor(1e30).to(compute.get_dtype(False, torch.device("mps"))).isfinite()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_unavailable_device_error(monkeypatch):
    monkeypatch.setenv("CVR_DEVICE", "cuda")
    with pytest.raises(FatalError, match="CVR_DEVICE"):
        compute.get_device.__wrapped__()


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("model_type", ["llama", "mistral"])
def test_nan_fails_one_prompt_and_is_not_cached(tmp_path, model_type, exact):
    def inject_nan(model, tokenizer):
        model.get_input_embeddings().weight[tokenizer.encode(" bad")] = torch.nan

    def choose_or_get_error(text):
        try:
            return model.choose(Prompt(text), ["A", "B"]).probabilities
        except ModelError as error:
            return str(error)

    model = LocalModel(tiny.save_language_model(tmp_path, model_type, edit=inject_nan), exact)
    bad, good = map_ordered(choose_or_get_error, ["So bad", "So good"])
    assert "NaN" in bad
    assert sum(good) == pytest.approx(1)
    entry_count = cache.get_usage()[0]
    with pytest.raises(ModelError, match="NaN"):
        model.generate_text(Prompt("So bad"), 2)
    assert (choose_or_get_error("So bad"), cache.get_usage()[0]) == (bad, entry_count)


def is_cached(directory):
    with track_token_usage() as tokens:
        LocalModel(str(directory), False).generate_text(HELLO, 1)
    return not tokens["input"]


def test_cache_key_includes_adapter_base(tmp_path):
    base = transformers.AutoModelForCausalLM.from_pretrained(
        tiny.save_language_model(tmp_path / "base")
    )
    peft.get_peft_model(base, peft.LoraConfig()).save_pretrained(tmp_path / "lora")
    assert [is_cached(tmp_path / "lora") for _ in range(2)] == [False, True]
    tiny.save_language_model(tmp_path / "base", seed=1)
    assert not is_cached(tmp_path / "lora")


def test_cache_key_includes_platform_and_version(tmp_path, monkeypatch):
    directory = tiny.save_language_model(tmp_path / "model")
    assert [is_cached(directory) for _ in range(2)] == [False, True]
    monkeypatch.setattr(compute, "_describe_platform", lambda: ["avx512_vnni"])
    assert not is_cached(directory)
    monkeypatch.setattr(config, "get_device_name", lambda: "cpu:1")
    assert not is_cached(directory)
    monkeypatch.setitem(versions.VERSIONS, "local_replies", 1000)
    assert not is_cached(directory)


def test_cache_key_uses_decoded_pixels(tmp_path, monkeypatch):
    model = LocalModel(tiny.save_qwen_vl(tmp_path), True)

    def count_input_tokens(version, colour):
        monkeypatch.setitem(versions.VERSIONS, "pixel_hashes", version)
        image = LazyImage.from_image("one file", Image.new("RGB", (56, 56), colour))
        with track_token_usage() as tokens:
            model.generate_text(Prompt("What?", (image,)), 1)
        return tokens["input"]

    assert count_input_tokens(1001, "red")
    assert not count_input_tokens(1002, "red")
    assert count_input_tokens(1003, "blue")


def test_exported_model_skips_torch_import(tmp_path):
    assert not is_cached(tiny.save_language_model(tmp_path))
    script = f"""
import sys
from cvr_llm.models.prompt import Prompt
from cvr_llm.models.local.model import LocalModel
assert LocalModel({str(tmp_path)!r}, False).generate_text(Prompt("Something new"), 2)
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
