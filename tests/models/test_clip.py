import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cvr_llm.arrays import l2_normalize
from cvr_llm.errors import InputError
from cvr_llm.media.image.reader import read_image
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import hub, registry
from cvr_llm.models.clip import checkpoint
from cvr_llm.models.clip.encoder import Clip
from cvr_llm.models.clip.torch_towers import OpenClipTowers
from cvr_llm.storage import cache, embedding_store
from cvr_llm.storage.image_references import create_reference, get_lazy_image
from tests.helpers import CLIP, SIGLIP, get_sample_path

TEXTS = ["a cat", "Crème brûlée &amp; 2 CAFÉS, isn\u2019t it?!", "猫", "a long sentence " * 40]
SAMPLE_NAMES = ("cat", "rocket", "astronaut")


def load_sample_views():
    return [get_lazy_image(create_reference(get_sample_path(name))) for name in SAMPLE_NAMES]


def symlink_model(directory, name=CLIP):
    directory.mkdir()
    for file in hub.fetch_model(name).iterdir():
        (directory / file.name).symlink_to(file)
    return directory


@pytest.mark.parametrize("name", [CLIP, SIGLIP])
def test_exact_embeddings_match_open_clip(name):
    encoder, reference = Clip(name, exact=True), OpenClipTowers(hub.fetch_model(name), exact=True)
    pixels = [reference.preprocess(image.load()) for image in load_sample_views()]
    texts, truncated_count = reference.embed_texts(TEXTS)
    assert encoder.embed_images(load_sample_views()) == pytest.approx(
        l2_normalize(reference.embed_images(pixels)), abs=1e-4
    )
    assert encoder.embed_texts(TEXTS) == pytest.approx(l2_normalize(texts), abs=1e-4)
    assert (encoder.logit_scale, truncated_count) == (pytest.approx(reference.get_logit_scale()), 1)


@pytest.mark.parametrize(("name", "min_similarity"), [(CLIP, 0.995), (SIGLIP, 0.985)])
def test_int8_embeddings_close_and_batch_invariant(name, min_similarity):
    quantized, exact = registry.get_clip_model(name), Clip(name, exact=True)
    images, texts = quantized.embed_images(load_sample_views()), quantized.embed_texts(TEXTS)
    assert (images * exact.embed_images(load_sample_views())).sum(axis=1).min() > min_similarity
    assert (texts * exact.embed_texts(TEXTS)).sum(axis=1).min() > 0.995
    cache.clear()
    embedding_store.clear()
    assert quantized.embed_images(load_sample_views()[1:2])[0] == pytest.approx(images[1], abs=1e-6)
    assert quantized.embed_texts(TEXTS[:1])[0] == pytest.approx(texts[0], abs=1e-6)


def test_draft_embeddings_close_and_batch_invariant():
    clip = registry.get_clip_model(SIGLIP)
    drafts = clip.embed_texts(TEXTS, draft=True)
    *short, unpadded = (drafts * clip.embed_texts(TEXTS)).sum(axis=1)
    assert 0.97 < min(short) <= max(short) < 0.9999
    assert unpadded > 0.999
    batched = clip.embed_texts(["a dog", "a car", "a cup", "a hat"], draft=True)
    cache.clear()
    assert clip.embed_texts(["a dog"], draft=True)[0] == pytest.approx(batched[0], abs=1e-6)


def test_pad_token_from_tokenizer_config(tmp_path):
    directory = symlink_model(tmp_path / "siglip", SIGLIP)
    (directory / "tokenizer_config.json").unlink()
    (directory / "tokenizer_config.json").write_text('{"pad_token": "<eos>"}')  # as in SigLIP 1
    towers = checkpoint.ClipCheckpoint(str(directory), exact=False).get_towers()
    token_ids, _ = towers._tokenize("a cat")
    assert token_ids[-2:] == [1, 1]  # EOS, then padding.


@pytest.mark.parametrize(
    ("name", "length", "row_count"), [(SIGLIP, 400, 1), (SIGLIP, 500, 4), (CLIP, 400, 4)]
)
def test_tile_count_by_size_and_cropping(name, length, row_count):
    view = LazyImage.from_image("long", Image.new("RGB", (length, 180), "red"))
    assert len(registry.get_clip_model(name).embed_images_with_tiles([view])[0]) == row_count


def test_local_directory_matches_hub_model(tmp_path):
    local_encoder = registry.get_clip_model(str(symlink_model(tmp_path / "clip")))
    assert np.array_equal(
        local_encoder.embed_texts(TEXTS), registry.get_clip_model(CLIP).embed_texts(TEXTS)
    )


def test_invalid_activation_and_missing_weights(tmp_path):
    directory = symlink_model(tmp_path / "clip.openai")
    config = json.loads((path := directory / "open_clip_config.json").read_text())
    del config["model_cfg"]["quick_gelu"]
    path.unlink()
    path.write_text(json.dumps(config))
    with pytest.raises(InputError, match="QuickGELU"):
        registry.get_clip_model(str(directory))
    (directory / "open_clip_model.safetensors").unlink()
    with pytest.raises(InputError, match="no model weights"):
        registry.get_clip_model(str(directory))


def test_extreme_aspect_ratio(tmp_path):
    Image.new("RGB", (60_000, 1), "red").save(tmp_path / "line.png")
    line = LazyImage.from_image("line", read_image(tmp_path / "line.png"))
    assert registry.get_clip_model(CLIP).embed_images([line]).shape == (1, 512)


def test_stored_embeddings_keyed_by_weight_bits(monkeypatch):
    for bits in (7, 8):
        monkeypatch.setattr(checkpoint, "detect_weight_bits", lambda bits=bits: bits)
        clip = Clip(CLIP, exact=False)
        assert not clip.find_stored_keys(["a view"])
        clip.save_embeddings({"a view": np.ones((1, 1))})
        assert clip.find_stored_keys(["a view"])


def test_corrupt_export_is_rebuilt(home, converted):
    expected = Clip(CLIP, exact=False).embed_images(load_sample_views()[:1])
    (home / "cache" / "converted").unlink()
    for directory in Path(converted).glob(
        f"{hub.compute_fingerprint(hub.fetch_model(CLIP))[:16]}-vision-[78]-*"
    ):
        copy = shutil.copytree(directory, home / "cache" / "converted" / directory.name)
    with (copy / "weights.bin").open("r+b") as weights:
        weights.seek(20_000_000)
        weights.write(bytes(8_000_000))
    embedding_store.clear()
    assert np.array_equal(Clip(CLIP, exact=False).embed_images(load_sample_views()[:1]), expected)


def test_default_encoder_multilingual_without_torch(monkeypatch):
    monkeypatch.delenv("CVR_CLIP")
    graph_input = {
        "paths": [get_sample_path("cat"), get_sample_path("rocket")],
        "labels": ["火箭", "咖啡", "猫"],
    }
    code = (
        "import sys; from cvr_llm.graphs.recognition import graph\n"
        f"rows = graph.invoke({graph_input!a})['predictions']\n"
        "print([row['top'][0]['index'] for row in rows], 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[2, 0] False\n"


def test_transformers_layout_matches_open_clip(tmp_path):
    import transformers
    from safetensors.torch import load_file

    model = transformers.CLIPModel(transformers.CLIPConfig())
    model.load_state_dict(
        rename_to_transformers(load_file(hub.fetch_model(CLIP) / "open_clip_model.safetensors"))
    )
    model.save_pretrained(tmp_path)
    tokenizer = transformers.CLIPTokenizer.from_pretrained(hub.fetch_model(CLIP))
    transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer).save_pretrained(
        tmp_path
    )
    reference, encoder = Clip(str(tmp_path), exact=True), Clip(CLIP, exact=True)
    products = reference.embed_images(load_sample_views()) * encoder.embed_images(
        load_sample_views()
    )
    assert products.sum(axis=1).min() > 0.99  # Its center crop is offset by one pixel.
    assert reference.embed_texts(["A cat."]) == pytest.approx(
        encoder.embed_texts(["A cat."]), abs=1e-4
    )


def rename_to_transformers(weights):
    """Rename a state dict from open_clip's scheme to that of transformers."""
    renames = {
        r"^visual\.": "vision_model.",
        r"^(?=transformer|token|positional|ln_final)": "text_model.",
        "transformer.resblocks": "encoder.layers",
        "conv1": "embeddings.patch_embedding",
        "(class|token)_embedding": r"embeddings.\1_embedding",
        "positional_embedding": "embeddings.position_embedding.weight",
        r"ln_(\d)": r"layer_norm\1",
        "ln_pre": "pre_layrnorm",
        "ln_post": "post_layernorm",
        "ln_final": "final_layer_norm",
        "c_fc": "fc1",
        "c_proj": "fc2",
        "attn": "self_attn",
    }
    state_dict = {
        "visual_projection.weight": weights.pop("visual.proj").T,
        "text_projection.weight": weights.pop("text_projection").T,
    }
    for name, tensor in weights.items():
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)
        if "in_proj_" in name:
            parts = zip("qkv", tensor.chunk(3), strict=True)
            state_dict |= {
                name.replace("in_proj_", f"{letter}_proj."): part for letter, part in parts
            }
        else:
            state_dict[name] = tensor
    return state_dict
