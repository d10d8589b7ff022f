"""The int8 ONNX engine against transformers in float32, on tiny random models."""

import os
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cvr_llm import config
from cvr_llm.models import compute, registry
from cvr_llm.models.engine.batched_engine import BatchedEngine
from cvr_llm.models.engine.checkpoint import ChatCheckpoint
from cvr_llm.models.engine.export.quantization import quantize_weights
from cvr_llm.models.engine.onnx_runner import OnnxModelRunner
from cvr_llm.models.engine.torch_runner import TorchModelRunner
from cvr_llm.models.local.model import LocalModel
from cvr_llm.models.prompt import Prompt
from cvr_llm.parallel import map_ordered
from cvr_llm.storage import cache
from cvr_llm.storage.versions import VERSIONS
from tests.models import tiny

PROMPT = Prompt("What is it? " * 8, history=(("One?", "Two."),))
REPLIES = ["a small red bird", "cat", "a dog on a hill"]
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}


def randomize_biases_and_norms(model, _tokenizer):
    """Initial biases (0) and norm weights (1) would hide an exporter that omits them."""
    for weight in model.parameters():
        if weight.ndim == 1:
            weight += 0.3 * torch.randn_like(weight)


def compute_scores(directory, exact=False):
    model = LocalModel(str(directory), exact)
    assert isinstance(model._lazy_engine.get_engine()._runner, OnnxModelRunner) != exact
    return model.score_replies(PROMPT, REPLIES)


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("llama", {"dtype": torch.bfloat16, "tie_word_embeddings": True}),
        ("llama", {"dtype": torch.float16, "rope_parameters": YARN, "mlp_bias": True}),
        ("qwen2", {"num_key_value_heads": 1, "intermediate_size": 80}),
        ("qwen3", {"head_dim": 48}),
    ],
)
def test_int8_scores_close_to_float32(tmp_path, model_type, config):
    directory = tiny.save_language_model(
        tmp_path, model_type, edit=randomize_biases_and_norms, **config
    )
    assert compute_scores(directory) == pytest.approx(
        compute_scores(directory, exact=True), rel=0.02
    )


def test_adapter_merged_before_quantization(tmp_path):
    directory = tiny.save_language_model(tmp_path / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(directory)
    config = peft.LoraConfig(lora_alpha=64, init_lora_weights=False)
    peft.get_peft_model(base, config).save_pretrained(tmp_path / "lora")
    adapted = compute_scores(tmp_path / "lora")
    assert adapted == pytest.approx(compute_scores(tmp_path / "lora", exact=True), rel=0.02)
    assert adapted != pytest.approx(compute_scores(directory), rel=0.02)


def test_scores_independent_of_batch_and_prefix_cache(tmp_path):
    directory = tiny.save_language_model(tmp_path)
    prompts = [Prompt("The same start. " * 6 + "And so on. " * n) for n in (0, 1, 3, 70)]
    unbatched = [LocalModel(directory, False).score_replies(prompt, REPLIES) for prompt in prompts]
    cache.clear()
    model = LocalModel(directory, False)
    assert map_ordered(lambda prompt: model.score_replies(prompt, REPLIES), prompts) == unbatched


def test_prefix_cache_evicts_oldest_prompt(tmp_path, monkeypatch):
    monkeypatch.setattr("cvr_llm.models.engine.scheduler._MAX_PREFIX_CACHE_SEQUENCES", 2)
    model = LocalModel(tiny.save_language_model(tmp_path), False)
    for word, count in [("Oldest ", 150), ("Short ", 60), ("Newest ", 100)]:
        model.score_replies(Prompt("The same start. " * 4 + word * count), REPLIES)
    short, newest = model._lazy_engine.get_engine()._scheduler._prefix_cache
    assert short.prompt_length < newest.prompt_length


def test_chat_template_matches_transformers(tmp_path):
    def set_template(_, tokenizer):
        tokenizer.chat_template = (
            "{{ bos_token }}{{ strftime_now('%Y') }}{% if tools is not none %}tools{% endif %}\n"
            "  {% for message in messages %}\n{% generation %}{{ message.content }}"
            "{%- endgeneration %}{% if loop.index == 3 %}{% break %}{% endif %}\n{% endfor %}"
            "{% if add_generation_prompt and not enable_thinking %}Reply:{% endif %}"
        )

    directory = tiny.save_language_model(tmp_path, edit=set_template)
    exported, reference = (
        LocalModel(directory, exact)._lazy_engine.get_engine().chat_template
        for exact in (False, True)
    )
    assert exported.render(PROMPT) == reference.render(PROMPT)
    text = "<|im_start|>Total:  1,234.50 € \n\n é 漢字 🙂 ."
    assert exported.encode(text) == reference.encode(text)
    assert exported.decode(exported.encode(text)) == reference.decode(reference.encode(text))


def test_preload_is_silent_and_needs_export(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(config, "get_converted_models_directory", lambda: tmp_path / "converted")
    directory = tiny.save_language_model(tmp_path / "model")

    def is_preloaded(exact):
        registry.preload_chat_model(f"hf:{directory}", exact)
        return compute.run_on_compute_thread(
            lambda: registry.get_chat_model(f"hf:{directory}", "viewer", exact)._lazy_engine.engine
        )

    assert not is_preloaded(exact=False)
    compute_scores(directory)
    caplog.clear()
    with caplog.at_level("INFO", "cvr_llm"):
        assert is_preloaded(exact=False)
    assert not caplog.messages
    assert not is_preloaded(exact=True)


def test_bfloat16_scores_close_to_float32(tmp_path):
    directory = Path(tiny.save_language_model(tmp_path))
    runner = TorchModelRunner(ChatCheckpoint(directory, torch.bfloat16))
    scores = BatchedEngine(runner, "bfloat16").score(PROMPT, REPLIES)
    assert scores == pytest.approx(compute_scores(directory, exact=True), rel=0.02)


def test_corrupt_export_rebuilt_and_outdated_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "get_converted_models_directory", lambda: tmp_path / "converted")
    directory = tiny.save_language_model(tmp_path / "model")
    first = compute_scores(directory)
    (weights,) = tmp_path.glob("converted/*/weights.bin")
    size = weights.stat().st_size
    weights.unlink()
    weights.write_bytes(bytes(size))
    cache.clear()
    assert compute_scores(directory) == first
    monkeypatch.setitem(VERSIONS, "chat_conversion", 1000)
    compute_scores(directory)
    assert [path.name[-5:] for path in tmp_path.glob("converted/*")] == ["v1000"]


def test_hard_linked_export_loads_without_reexport(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(config, "get_converted_models_directory", lambda: tmp_path / "converted")
    directory = tiny.save_language_model(tmp_path / "model")
    expected = compute_scores(directory)
    shutil.copytree(tmp_path / "converted", tmp_path / "backup", copy_function=os.link)
    cache.clear()
    caplog.clear()
    with caplog.at_level("INFO", "cvr_llm"):
        assert compute_scores(directory) == expected
    assert "Quantizing" not in caplog.text
    (weights,) = tmp_path.glob("converted/*/weights.bin")
    (backup,) = tmp_path.glob("backup/*/weights.bin")
    assert backup.read_bytes() == weights.read_bytes()


@given(arrays(np.float32, (3, 8), elements=st.floats(-1024, 1024, width=32)))
def test_quantize_weights_error_bound_and_no_saturation(matrix):
    quantized, scales = quantize_weights(matrix, reduce_range=True)
    assert (np.abs(quantized * scales - matrix.T) <= 0.501 * scales).all()
    assert np.abs(255 * (quantized[0::2].astype(int) + quantized[1::2])).max() < 2**15
