"""The engine for Llama-like models: tokenizes prompts and runs them through the scheduler."""

import collections.abc
from functools import partial
from itertools import batched

import numpy as np

from cvr_llm.arrays import FloatArray, l2_normalize
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import compute
from cvr_llm.models.engine.generation import Generation, GenerationRequest
from cvr_llm.models.engine.image_splitting import expand_images
from cvr_llm.models.engine.model_runner import ModelRunner, check_no_nan, resize_to_square
from cvr_llm.models.engine.onnx_runner import OnnxModelRunner
from cvr_llm.models.engine.scheduler import Scheduler
from cvr_llm.models.engine.sequence import (
    BLOCK_SIZE,
    GenerationSequence,
    ScoringSequence,
    Sequence,
    TokenizedPrompt,
)
from cvr_llm.models.prompt import Prompt, record_token_usage
from cvr_llm.storage import cache

_MAX_COMPLETIONS_PER_PASS = 64


class BatchedEngine:
    """An `Engine` that batches concurrent calls. `model_key` is part of its cache keys."""

    def __init__(self, runner: ModelRunner, model_key: str) -> None:
        self._runner, self._model_key = runner, model_key
        self.chat_template, self._config = runner.chat_template, runner.config
        self.eos_token_ids = runner.config.eos_token_ids
        self._scheduler = Scheduler(runner)

    def generate(self, request: GenerationRequest) -> Generation:
        """Decode greedily."""
        tokenized = self._tokenize(
            request.text, request.images, request.max_tokens, request.high_detail
        )
        sequence = GenerationSequence(tokenized, request, self.eos_token_ids)
        if isinstance(self._runner, OnnxModelRunner):  # On a GPU, a prefill is faster than a read.
            # The prefix's last token may differ in the whole text.
            count = len(self.chat_template.encode(request.constant_prefix)) - 1
            if count >= BLOCK_SIZE:
                prefix_ids = tokenized.token_ids[: count - count % BLOCK_SIZE]
                sequence.prefix_kv_cache = self._get_kv_cache(prefix_ids)
        generation: Generation = self._scheduler.run(sequence)
        record_token_usage(sequence.prompt_length, len(generation.token_ids))
        return generation

    def score(self, prompt: Prompt, replies: collections.abc.Sequence[str]) -> list[float]:
        """Return, for each of `replies`, the log-probability that the output starts with it."""
        text = self.chat_template.render(prompt)
        completions = [self.chat_template.encode_completion(text, reply) for reply in replies]
        tokenized = self._tokenize(
            text, prompt.images, max(map(len, completions)), prompt.high_detail
        )
        record_token_usage(len(tokenized.token_ids) + sum(map(len, completions)), 0)
        scores = []
        for batch in batched(completions, _MAX_COMPLETIONS_PER_PASS, strict=False):
            scores += self._scheduler.run(ScoringSequence(tokenized, list(batch)))
        return scores

    def embed_text(self, text: str) -> list[float]:
        """Embed `text` as the mean of its L2-normalized hidden states at a middle layer."""
        sequence = Sequence(self._tokenize(self.chat_template.render(Prompt(text)), (), 0))
        sequence.kv_cache = self._runner.allocate_kv_cache(sequence.capacity)
        forward = partial(self._runner.compute_hidden_states, sequence.prepare_input())
        hidden_states = check_no_nan(compute.run_on_compute_thread(forward))
        return list(l2_normalize(hidden_states).mean(axis=0).tolist())

    def _tokenize(
        self,
        text: str,
        images: collections.abc.Sequence[LazyImage],
        max_tokens: int,
        high_detail: bool = False,
    ) -> TokenizedPrompt:
        """Encode `text` and `images`, checking that `max_tokens` more fit in the context."""
        if images:
            text, images = expand_images(text, images, self._config, high_detail)
        token_ids = self.chat_template.encode(text)
        self.chat_template.check_length(len(token_ids) + max_tokens)
        if not images:
            return TokenizedPrompt(token_ids, np.empty(0, np.float32), list(token_ids))
        features = [self._get_image_features(image) for image in images]
        image_keys = (image.key for image in images for _ in features[0])  # One per image token.
        prefix_keys = [
            next(image_keys) if token_id == self._config.image_token_id else token_id
            for token_id in token_ids
        ]
        return TokenizedPrompt(token_ids, np.concatenate(features), prefix_keys)

    def _get_image_features(self, image: LazyImage) -> FloatArray:
        """Return the vision tower's output [image tokens, hidden_size], cached on disk."""

        def encode_image() -> FloatArray:
            square = resize_to_square(image.load(), self._config.image_size)
            return compute.run_on_compute_thread(partial(self._runner.encode_image, square))

        key = cache.make_key("features", self._model_key, image.key)
        token_count = self._config.image_prompt.count(self._config.image_token)
        return _get_or_compute_array(key, encode_image).reshape(token_count, -1)

    def _get_kv_cache(self, token_ids: list[int]) -> FloatArray:
        """Return the keys and values of a prompt's first blocks, cached on disk."""

        def prefill_prefix() -> FloatArray:
            prompt = TokenizedPrompt(token_ids, np.empty(0, np.float32), list(token_ids))
            self._scheduler.run(sequence := Sequence(prompt))
            return np.asarray(sequence.kv_cache)

        key = cache.make_key("kv_cache", self._model_key, token_ids)
        shape = self._config.get_kv_cache_shape(len(token_ids))
        return _get_or_compute_array(key, prefill_prefix).reshape(shape)


def _get_or_compute_array(
    key: str, function: collections.abc.Callable[[], FloatArray]
) -> FloatArray:
    """Return the flattened float32 array under `key`, computing it once for concurrent callers."""
    with cache.get_key_lock(key):
        serialized = cache.get_many([key]).get(key)
        if not serialized:
            serialized = check_no_nan(function()).tobytes()
            cache.set_many({key: serialized})
    return np.frombuffer(serialized, np.float32)
