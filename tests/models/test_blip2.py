"""BLIP-2 is too large for tests, so these use a tiny, randomly initialized one."""

import json

import numpy as np
import pytest
import transformers

from cvr_llm.errors import FatalError, InputError
from cvr_llm.models import hub, registry
from cvr_llm.models.prompt import Prompt
from cvr_llm.storage.image_references import create_reference, get_lazy_image
from tests.helpers import CLIP, REMOTE_MODEL_FLAGS, SMALL_REASONER, get_sample_path, write_items

TINY_CONFIG = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LANGUAGE_CONFIGS = {
    "opt": TINY_CONFIG | {"model_type": "opt", "ffn_dim": 16, "word_embed_proj_dim": 16},
    "t5": {
        "model_type": "t5",
        "d_model": 16,
        "d_ff": 16,
        "num_layers": 1,
        "decoder_start_token_id": 0,
    },
}


def save_tiny_blip2(directory, model_class, language="opt"):
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        hub.fetch_model(SMALL_REASONER.removeprefix("hf:"))
    )
    tokenizer.chat_template = None
    image_processor = transformers.BlipImageProcessor(size={"height": 32, "width": 32})
    processor = transformers.Blip2Processor(image_processor, tokenizer, num_query_tokens=4)
    vocabulary = {"vocab_size": len(tokenizer)}
    config = transformers.Blip2Config(
        vision_config=TINY_CONFIG | {"image_size": 32, "patch_size": 16, "initializer_range": 0.5},
        qformer_config=TINY_CONFIG
        | vocabulary
        | {"use_qformer_text_input": model_class is transformers.Blip2ForImageTextRetrieval},
        text_config=LANGUAGE_CONFIGS[language] | vocabulary,
        num_query_tokens=4,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        initializer_range=0.5,
    )
    model_class(config).save_pretrained(directory)
    processor.save_pretrained(directory)
    return str(directory)


def load_sample_image(name):
    return get_lazy_image(create_reference(get_sample_path(name)))


@pytest.mark.parametrize("language", LANGUAGE_CONFIGS)
def test_captioning_and_scores_depend_on_image(tmp_path, language):
    directory = save_tiny_blip2(tmp_path, transformers.Blip2ForConditionalGeneration, language)
    model = registry.get_chat_model(f"hf:{directory}", "captioner", exact=True)
    cat, rocket = (Prompt("Describe it.", (load_sample_image(name),)) for name in ("cat", "rocket"))
    assert "Describe" not in model.generate_text(cat, 3)
    vision_calls = []
    vision_encoder = model._lazy_engine.get_engine()._checkpoint.model.vision_model.encoder
    vision_encoder.register_forward_hook(lambda *_: vision_calls.append(1))
    assert model.score_replies(cat, ["a cat", "a dog"]) != model.score_replies(
        rocket, ["a cat", "a dog"]
    )
    assert len(vision_calls) == 1  # The cat's features are cached.


def test_q_former_embedding_depends_on_task_and_image(tmp_path):
    encoder = registry.get_exemplar_encoder(
        save_tiny_blip2(tmp_path, transformers.Blip2ForImageTextRetrieval), CLIP
    )
    cases = [("Who?", "cat"), ("Why so?", "cat"), ("Who?", "rocket")]
    embeddings = np.array(
        [encoder.encode(task, [load_sample_image(name)], []) for task, name in cases]
    )
    assert np.linalg.norm(embeddings, axis=1) == pytest.approx(1, abs=1e-5)
    assert len(np.unique(embeddings.round(5), axis=0)) == 3


def test_pool_add_uses_stored_q_former(cvr, endpoint, tmp_path):
    directory = save_tiny_blip2(tmp_path, transformers.Blip2ForImageTextRetrieval)
    for count, flags in [(1, ("--encoder", directory)), (2, ())]:
        add_command = (
            "exemplars",
            "add",
            write_items(tmp_path / "items", count),
            "--pool",
            "p",
            *REMOTE_MODEL_FLAGS,
        )
        assert f"holds {count}" in cvr(*add_command, *flags).out
    assert (
        "-> red" in cvr("ask", "sample:cat", "-q", "Why?", "--pool", "p", *REMOTE_MODEL_FLAGS).err
    )
    assert "was encoded by" in cvr(*add_command, "--clip", CLIP).err


def test_captioning_checkpoint_is_rejected_as_encoder(tmp_path):
    encoder = registry.get_exemplar_encoder(
        save_tiny_blip2(tmp_path, transformers.Blip2ForConditionalGeneration), CLIP
    )
    with pytest.raises((InputError, FatalError)):
        encoder.encode("Who?", [load_sample_image("cat")], [])


def test_remote_code_is_not_executed(tmp_path):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(FatalError, match="Cannot load"):
        registry.get_chat_model(f"hf:{tmp_path}", "reasoner").generate_text(Prompt("Hello"), 1)
    assert not (tmp_path / "ran").exists()
