import numpy as np
import pytest

from cvr_llm.models import hub
from cvr_llm.models.text_encoder import MODEL_NAME, embed_texts, get_text_encoder
from cvr_llm.storage.versions import VERSIONS

TEXTS = ["due date", "date d'échéance", "sales tax", "", "long " * 500]


def test_text_encoder_golden():
    """The tolerance covers the differences between CPUs' int8 kernels."""
    embeddings = get_text_encoder().embed_texts(TEXTS)
    assert VERSIONS["text_encoder"] == 1
    assert embeddings[1:3] @ embeddings[0] == pytest.approx([0.858, 0.138], abs=0.03)
    assert get_text_encoder().embed_texts(TEXTS[2:3])[0] == pytest.approx(embeddings[2], abs=1e-3)


@pytest.mark.parametrize("texts", [[], TEXTS[:1], [*TEXTS, TEXTS[0]]])
def test_partly_cached_embeddings_match_encoder(texts):
    embed_texts(texts[1:3])
    assert embed_texts(texts) == pytest.approx(get_text_encoder().embed_texts(texts), abs=1e-3)


@pytest.mark.slow
def test_text_encoder_matches_transformers():
    from transformers import AutoModel, AutoTokenizer

    directory = hub.fetch_model(MODEL_NAME)
    tokenizer, model = (
        AutoTokenizer.from_pretrained(directory),
        AutoModel.from_pretrained(directory),
    )
    for text, embedding in zip(TEXTS[:3], get_text_encoder().embed_texts(TEXTS), strict=False):
        states = model(**tokenizer(text, return_tensors="pt")).last_hidden_state
        expected = states[0].mean(0).detach().numpy()
        assert embedding @ expected / np.linalg.norm(expected) > 0.995
