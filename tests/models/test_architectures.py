"""Architectures whose checkpoints are too large for tests, run as tiny random models."""

from pathlib import Path

import pytest
import torch
from PIL import Image

from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.engine.checkpoint import ChatCheckpoint
from cvr_llm.models.local.model import LocalModel
from cvr_llm.models.prompt import Prompt, track_token_usage
from tests.models import tiny

REPLIES = ["a small red bird", "cat", "a dog on a hill"]


def compute_reference_score(directory, prompt, reply):
    """Return the log-probability of `reply` from one uncached, unbatched forward pass."""
    checkpoint = ChatCheckpoint(Path(directory), torch.float32)
    text = checkpoint.chat_template.render(prompt)
    tokens = checkpoint.chat_template.encode_completion(text, reply)
    images = [image.load() for image in prompt.images]
    text += checkpoint.chat_template.format_completion(text, reply)
    inputs = checkpoint.prepare_inputs(text, images)
    with torch.no_grad():
        logits = checkpoint.model(**inputs).logits[0, -len(tokens) - 1 : -1]
    return float(logits.log_softmax(-1)[range(len(tokens)), tokens].sum())


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("qwen2", {}),
        ("qwen3", {}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}),
        ("qwen3", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 0}),
        ("mistral", {"sliding_window": 8}),
        ("gemma3_text", {"sliding_window": 8}),
    ],
)
def test_scores_match_reference_forward_pass(tmp_path, model_type, config):
    directory, prompt = (
        tiny.save_language_model(tmp_path, model_type, **config),
        Prompt("What is it? " * 5),
    )
    expected = [compute_reference_score(directory, prompt, reply) for reply in REPLIES]
    assert LocalModel(directory, True).score_replies(prompt, REPLIES) == pytest.approx(
        expected, abs=1e-3
    )


def test_qwen_vl_prefills_once_for_all_replies(tmp_path):
    directory, lengths = tiny.save_qwen_vl(tmp_path), []
    prompt = Prompt(
        "What?", (LazyImage.from_image("noise", Image.effect_noise((140, 84), 64).convert("RGB")),)
    )
    model = LocalModel(directory, True)
    layer = model._lazy_engine.get_engine()._checkpoint.model.model.language_model.norm
    layer.register_forward_hook(lambda _, args, __: lengths.append(args[0].shape[1]))
    expected = [compute_reference_score(directory, prompt, reply) for reply in REPLIES]
    assert model.score_replies(prompt, REPLIES) == pytest.approx(expected, abs=1e-3)
    assert sum(length > 1 for length in lengths) == 1


def test_qwen_vl_limits_image_tokens(tmp_path):
    prompt = Prompt("What?", (LazyImage.from_image("large", Image.new("RGB", (4000, 3000))),))
    with track_token_usage() as tokens:
        LocalModel(tiny.save_qwen_vl(tmp_path), True).generate_text(prompt, 1)
    assert 900 < tokens["input"] < 1100


@pytest.mark.parametrize(
    ("template_suffix", "expected_suffix"),
    [
        ("Reply:<think>\n", "<think>\n\n</think>\n\n"),
        ("Reply:<think>", "<think>\n\n</think>\n\n"),
        ("Reply:<seed:think>", "<seed:think>\n\n</seed:think>\n\n"),
        ("Reply:{# Removes earlier turns up to </think> #}", " "),
        ("Reply:{{ '<think>' if enable_thinking else '<think></think>\n' }}", "<think></think>\n"),
        ("Reply: ", " "),
    ],
)
def test_template_appends_empty_think_block(tmp_path, template_suffix, expected_suffix):
    def set_template(_, tokenizer):
        tokenizer.chat_template = "{{ messages[0].content }} " + template_suffix + "{{ '' }}"

    tiny.save_language_model(tmp_path, edit=set_template)
    text = ChatCheckpoint(tmp_path, torch.float32).chat_template.render(
        Prompt("Why?", assistant_prefix="As")
    )
    assert text == f"Why? Reply:{expected_suffix}As"
