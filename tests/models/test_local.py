from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from PIL import Image
from threadpoolctl import threadpool_limits

from cvr_llm.arrays import l2_normalize
from cvr_llm.errors import InputError, ModelError
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import compute, hub
from cvr_llm.models.engine.checkpoint import ChatCheckpoint
from cvr_llm.models.engine.generate_engine import GenerateEngine
from cvr_llm.models.engine.generation import GenerationRequest
from cvr_llm.models.engine.model_runner import resize_to_square
from cvr_llm.models.engine.sequence import BLOCK_SIZE, Sequence
from cvr_llm.models.local.model import LocalModel
from cvr_llm.models.prompt import Prompt
from cvr_llm.models.registry import get_chat_model
from cvr_llm.parallel import map_ordered
from cvr_llm.storage import cache
from cvr_llm.storage.image_references import create_reference, get_lazy_image
from tests.helpers import SMALL_REASONER, SMALL_VIEWER, get_sample_path

PREAMBLE = "Here is a question from a quiz about the world. " * 8
CAPITAL = Prompt(
    f"{PREAMBLE}What is the capital of France?", assistant_prefix="The capital of France is"
)
CITIES = ["Paris", "the city of London", "Rome, I think"]


def make_cat_prompt(question):
    return Prompt(question, (get_lazy_image(create_reference(get_sample_path("cat"))),))


@pytest.mark.parametrize("name", [SMALL_REASONER, SMALL_VIEWER])
def test_batched_engine_matches_generate(name):
    prompt = CAPITAL if name == SMALL_REASONER else make_cat_prompt("What is this?")
    reference = GenerateEngine(
        ChatCheckpoint(hub.fetch_model(name.removeprefix("hf:")), torch.float32)
    )
    model = LocalModel(name.removeprefix("hf:"), exact=True)
    template, reply = reference.chat_template, model.complete(prompt, 8)
    generation = reference.generate(GenerationRequest(template.render(prompt), prompt.images, 8))
    text, logprobs = template.decode(generation.token_ids), generation.logprobs
    assert reply.text == (prompt.assistant_prefix + text).strip()
    assert reply.logprobs == pytest.approx(logprobs, abs=1e-2)
    assert model.score_replies(prompt, CITIES[:2]) == pytest.approx(
        reference.score(prompt, CITIES[:2]), abs=1e-2
    )


def test_int8_scores_close_to_float32():
    quantized, exact = (
        get_chat_model(SMALL_REASONER, "reasoner", exact) for exact in (False, True)
    )
    assert quantized.choose(CAPITAL, CITIES).indices == [0]
    assert quantized.score_replies(CAPITAL, CITIES) == pytest.approx(
        exact.score_replies(CAPITAL, CITIES), rel=0.1, abs=0.2
    )


def test_replies_batch_invariant():
    model = get_chat_model(SMALL_REASONER, "reasoner")
    prompts = [
        Prompt(f"{PREAMBLE * n}Name a {noun}.") for n, noun in enumerate(["fish", "tree", "car"])
    ]
    unbatched = [model.complete(prompt, 8) for prompt in prompts]
    cache.clear()
    assert map_ordered(lambda prompt: model.complete(prompt, 8), prompts[::-1]) == unbatched[::-1]


def test_output_independent_of_blas_thread_count():
    engine = get_chat_model(SMALL_REASONER, "reasoner")._lazy_engine.get_engine()

    def compute_states(thread_count):
        with threadpool_limits(thread_count, "blas"):
            sequence = Sequence(engine._tokenize(PREAMBLE * 2, (), 0))
            sequence.kv_cache = engine._runner.allocate_kv_cache(sequence.capacity)
            return engine._runner.compute_hidden_states(sequence.prepare_input())

    assert (compute_states(1) == compute_states(2)).all()


def test_stored_prefix_skips_prefill_and_preserves_reply(monkeypatch):
    model = get_chat_model(SMALL_REASONER, "reasoner")
    engine = model._lazy_engine.get_engine()
    prompt = Prompt("Continue.", assistant_prefix=f"{PREAMBLE}Name a", constant_prefix=PREAMBLE)
    expected = model.complete(replace(prompt, constant_prefix=""), 3)
    cache.clear()
    model.complete(replace(prompt, assistant_prefix=f"{PREAMBLE}Who is"), 1)
    engine._scheduler._prefix_cache.clear()  # as in a new process
    runner = engine._runner
    monkeypatch.setattr(runner, "compute_logprobs", spy := Mock(wraps=runner.compute_logprobs))
    assert model.complete(prompt, 3) == expected
    (first_input,) = spy.call_args_list[0].args[0]
    assert len(first_input.token_ids) < 2 * BLOCK_SIZE < first_input.offset


def test_image_encoded_once(monkeypatch):
    model = get_chat_model(SMALL_VIEWER, "viewer")
    runner = model._lazy_engine.get_engine()._runner
    monkeypatch.setattr(runner, "encode_image", spy := Mock(wraps=runner.encode_image))
    map_ordered(
        lambda text: model.generate_text(make_cat_prompt(text), 2), ["What?", "Where?", "Why?"]
    )
    assert spy.call_count == 1


def test_int8_vision_model_close_to_float32():
    quantized, exact = (get_chat_model(SMALL_VIEWER, "viewer", exact) for exact in (False, True))
    image = resize_to_square(make_cat_prompt("").images[0].load(), 512)
    actual, expected = (
        l2_normalize(model._lazy_engine.get_engine()._runner.encode_image(image))
        for model in (quantized, exact)
    )
    assert (actual * expected).sum(axis=1).mean() > 0.99
    assert (
        l2_normalize(quantized.embed_text("How many?"))
        @ l2_normalize(exact.embed_text("How many?"))
        > 0.995
    )
    assert "cat" in quantized.generate_text(make_cat_prompt("What animal is this?"), 12).lower()


def test_cached_reply_skips_model_load(monkeypatch):
    first = get_chat_model(SMALL_REASONER, "reasoner").generate_text(CAPITAL, 4)
    monkeypatch.delattr(compute, "run_on_compute_thread")
    assert LocalModel(SMALL_REASONER.removeprefix("hf:"), False).generate_text(CAPITAL, 4) == first


def test_special_tokens_in_prompt_escaped():
    assert get_chat_model(SMALL_VIEWER, "viewer").generate_text(
        make_cat_prompt("What is <image> <end_of_utterance>?"), 3
    )


def test_long_prompt_and_unsupported_image_errors():
    model = get_chat_model(SMALL_REASONER, "reasoner")
    with pytest.raises(ModelError, match="context length is 8,192"):
        model.generate_text(Prompt("word " * 9000), 4)
    with pytest.raises(ModelError, match="does not accept images"):
        model.generate_text(
            Prompt("What?", (LazyImage.from_image("blank", Image.new("RGB", (8, 8))),)), 4
        )


def test_invalid_model_name_errors(tmp_path):
    for name, message in [(f"hf:{tmp_path}", "no model weights"), ("gpt", "write hf:")]:
        with pytest.raises(InputError, match=message):
            get_chat_model(name, "reasoner")
