"""A small multilingual sentence encoder: a BERT with mean pooling, run in int8 without torch."""

import json
import threading
from collections.abc import Callable, Sequence
from functools import cache
from itertools import batched, groupby
from pathlib import Path

import numpy as np
from safetensors import safe_open
from tokenizers import Tokenizer

from cvr_llm.arrays import FloatArray, l2_normalize
from cvr_llm.models import hub
from cvr_llm.models.engine.export.graph_builder import OnnxGraphBuilder, export_graph
from cvr_llm.models.engine.export.quantization import Quantizer
from cvr_llm.models.engine.onnx_session import load_session
from cvr_llm.parallel import map_ordered
from cvr_llm.storage.cache import get_many, make_key, set_many
from cvr_llm.storage.versions import get_version_key

MODEL_NAME = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_EMBEDDING_DIM = 384
_MAX_TOKENS = 48
_BATCH_SIZE = 32
_ROTATION_BLOCK_SIZE = 16
_WORD_EMBEDDINGS = "embeddings.word_embeddings.weight"
_LOAD_LOCK = threading.Lock()  # Each concurrent load would take 400 MB for its tokenizer.


class TextEncoder:
    """Embeds short texts. A text's embedding does not depend on the others in its batch."""

    def __init__(self, directory: Path) -> None:
        self._config = json.loads((directory / "config.json").read_bytes())
        self._weights = safe_open(directory / "model.safetensors", "np")
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        self._session = load_session(_get_model_key(directory), self._export)

    def embed_texts(self, texts: Sequence[str]) -> FloatArray:
        """Return unit-length embeddings [texts, dim] of the first 48 tokens of each text."""
        token_ids = [self._tokenizer.encode(text).ids for text in texts]
        order = sorted(range(len(texts)), key=lambda index: len(token_ids[index]))
        batches = [  # Texts of equal length need no padding.
            list(batch)
            for _, indices in groupby(order, key=lambda index: len(token_ids[index]))
            for batch in batched(indices, _BATCH_SIZE, strict=False)
        ]
        outputs = map_ordered(
            lambda batch: self._embed_batch([token_ids[i] for i in batch]), batches
        )
        embeddings = np.zeros((len(texts), _EMBEDDING_DIM), np.float32)
        for batch, output in zip(batches, outputs, strict=True):
            embeddings[batch] = output
        return l2_normalize(embeddings)

    def _embed_batch(self, token_ids: list[list[int]]) -> FloatArray:
        # The table is most of the model, so it stays in the memory-mapped checkpoint.
        table = self._weights.get_slice(_WORD_EMBEDDINGS)
        tokens = np.array([[table[token : token + 1][0] for token in ids] for ids in token_ids])
        return np.asarray(self._session.run(None, {"input": tokens})[0].mean(axis=1))

    def _export(self, directory: Path) -> None:
        export_graph(directory, self._add_nodes, {"input": (np.float32, 3)})

    def _add_nodes(self, graph: OnnxGraphBuilder) -> str:
        """Add the encoder: word embeddings [batch, tokens, width] -> hidden states."""
        op = graph.add_node
        get_weight: Callable[[str], FloatArray] = self._weights.get_tensor
        quantizer = Quantizer(graph, _ROTATION_BLOCK_SIZE, reduce_range=True)

        def add_linear(x: str, name: str) -> str:
            weight, bias = get_weight(f"{name}.weight"), get_weight(f"{name}.bias")
            return quantizer.add_linear(x, [weight], bias)

        def add_sum_and_norm(x: str, y: str, name: str) -> str:
            weight, bias = (get_weight(f"{name}.LayerNorm.{key}") for key in ("weight", "bias"))
            epsilon = self._config["layer_norm_eps"]
            return op("LayerNormalization", op("Add", x, y), weight, bias, epsilon=epsilon)

        positions = get_weight("embeddings.position_embeddings.weight")[:_MAX_TOKENS]
        positions = positions + get_weight("embeddings.token_type_embeddings.weight")[0]
        token_count = op("Shape", "input", start=1, end=2)
        offsets = op("Slice", positions, np.array([0]), token_count)
        x = add_sum_and_norm("input", offsets, "embeddings")
        for index in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            inputs = [
                add_linear(x, f"{layer}.attention.self.{n}") for n in ("query", "key", "value")
            ]
            y = op("MultiHeadAttention", *inputs, num_heads=self._config["num_attention_heads"])
            y = add_linear(y, f"{layer}.attention.output.dense")
            x = add_sum_and_norm(x, y, f"{layer}.attention.output")
            y = op("FastGelu", add_linear(x, f"{layer}.intermediate.dense"))
            x = add_sum_and_norm(x, add_linear(y, f"{layer}.output.dense"), f"{layer}.output")
        return x


def embed_texts(texts: Sequence[str]) -> FloatArray:
    """Return `TextEncoder.embed_texts(texts)`, cached by text. Only a miss loads the encoder."""
    model_key = _get_model_key(hub.fetch_model(MODEL_NAME))
    keys = {text: make_key(model_key, text) for text in texts}
    serialized = get_many(list(keys.values()))
    if missing := [text for text, key in keys.items() if key not in serialized]:
        pairs = zip(missing, get_text_encoder().embed_texts(missing), strict=True)
        entries = {keys[text]: embedding.tobytes() for text, embedding in pairs}
        set_many(entries)
        serialized |= entries
    buffer = b"".join(serialized[keys[text]] for text in texts)
    return np.frombuffer(buffer, np.float32).reshape(len(texts), _EMBEDDING_DIM)


def get_text_encoder() -> TextEncoder:
    """Return the shared encoder. The first use downloads and exports it."""
    with _LOAD_LOCK:
        return _load_text_encoder()


@cache
def _load_text_encoder() -> TextEncoder:
    return TextEncoder(hub.fetch_model(MODEL_NAME))


def _get_model_key(directory: Path) -> str:
    return f"text-{hub.compute_fingerprint(directory)[:16]}-{get_version_key('text_encoder')}"
