"""The engine for architectures that cannot be batched, such as BLIP-2 and Qwen-VL.

It calls transformers' `generate`, one request at a time.
"""

import copy
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from itertools import count
from typing import Any

import torch

from cvr_llm.errors import ModelError
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import compute
from cvr_llm.models.engine.checkpoint import ChatCheckpoint
from cvr_llm.models.engine.generation import Generation, GenerationRequest
from cvr_llm.models.engine.model_runner import check_no_nan
from cvr_llm.models.prompt import Prompt, record_token_usage

_MAX_CACHED_IMAGES = 64


class GenerateEngine:
    """An `Engine` for any model that has a `generate` method."""

    def __init__(self, checkpoint: ChatCheckpoint) -> None:
        self._checkpoint, self.chat_template = checkpoint, checkpoint.chat_template
        self.eos_token_ids = checkpoint.eos_token_ids
        config, model = checkpoint.config, checkpoint.model
        is_decoder_only = not getattr(config, "text_config", config).is_encoder_decoder
        # BLIP-2's `generate` delegates to that of its language model, so take the innermost.
        generator = [module for module in model.modules() if hasattr(module, "generate")][-1]
        self._prefill_module = generator if is_decoder_only else generator.get_encoder()
        if checkpoint.supports_images and model.get_encoder("image") is not model:
            _memoize_vision_tower(model.get_encoder("image"))

    def generate(self, request: GenerationRequest) -> Generation:
        """Decode greedily."""
        inputs = self._prepare_inputs(request.text, request.images, request.max_tokens)
        token_ids: list[int] = []

        def should_stop(input_ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            token_ids.append(int(input_ids[0, -1]))
            is_finished = token_ids[-1] in self.eos_token_ids or request.should_stop(token_ids)
            return torch.tensor([is_finished], device=input_ids.device)

        generate = partial(
            self._generate,
            inputs,
            request.max_tokens,
            stopping_criteria=[should_stop],
            suppress_tokens=list(request.suppressed_token_ids) or None,
        )
        logprobs = compute.run_inference(generate)
        record_token_usage(inputs["input_ids"].shape[1], len(token_ids))
        return Generation(token_ids, logprobs[range(len(token_ids)), token_ids].tolist())

    def score(self, prompt: Prompt, replies: Sequence[str]) -> list[float]:
        """Return, for each of `replies`, the log-probability that the output starts with it."""
        text = self.chat_template.render(prompt)
        completions = [self.chat_template.encode_completion(text, reply) for reply in replies]
        inputs = self._prepare_inputs(text, prompt.images, max(map(len, completions)))
        record_token_usage(inputs["input_ids"].shape[1] + sum(map(len, completions)), 0)
        score_completion = partial(self._score_completion, inputs, prefill_cache=[])
        return compute.run_inference(lambda: list(map(score_completion, completions)))

    def embed_text(self, text: str) -> list[float]:
        raise ModelError("This architecture has no text embeddings: use the default viewer.")

    def _score_completion(self, inputs: Any, token_ids: list[int], prefill_cache: Any) -> float:
        """Force `generate` to decode `token_ids`. Unlike `forward`, it suits every architecture."""
        forced_ids = iter(token_ids)
        with _cache_first_forward(self._prefill_module, prefill_cache):
            logprobs = self._generate(
                inputs, len(token_ids), prefix_allowed_tokens_fn=lambda *_: [next(forced_ids)]
            )
        return float(logprobs[range(len(logprobs)), token_ids[: len(logprobs)]].sum())

    def _generate(self, inputs: Any, max_tokens: int, **options: Any) -> torch.Tensor:
        """Return each step's log-probabilities [steps, vocab_size]."""
        output = self._checkpoint.model.generate(
            **inputs,
            **options,
            do_sample=False,
            num_beams=1,
            use_cache=True,
            max_new_tokens=max_tokens,
            output_logits=True,
            return_dict_in_generate=True,
        )
        logprobs = torch.cat(output.logits).float().log_softmax(-1)
        check_no_nan(logprobs.cpu().numpy())
        return logprobs

    def _prepare_inputs(self, text: str, images: Sequence[LazyImage], max_tokens: int) -> Any:
        inputs = self._checkpoint.prepare_inputs(text, [image.load() for image in images])
        self.chat_template.check_length(inputs["input_ids"].shape[1] + max_tokens)
        return inputs


@contextmanager
def _cache_first_forward(module: Any, cache: list[Any]) -> Iterator[None]:
    """Serve the block's first `module.forward` call, the prefill, from `cache` (0 or 1 items)."""
    forward, call_counter = module.forward, count()

    @wraps(forward)  # `generate` inspects the signature.
    def cached_forward(*args: Any, **kwargs: Any) -> Any:
        if next(call_counter) > 0:
            return forward(*args, **kwargs)
        if not cache:
            cache.append(forward(*args, **kwargs))
        return copy.deepcopy(cache[0])  # Decoding appends to its KV cache.

    module.forward = cached_forward
    try:
        yield
    finally:
        module.forward = forward


def _memoize_vision_tower(tower: Any) -> None:
    """Cache `tower.forward` by its input tensors. Every `generate` call would run it again."""
    forward = tower.forward
    outputs: dict[bytes, Any] = {}

    @wraps(forward)
    def memoized_forward(*args: Any, **kwargs: Any) -> Any:
        tensors = [value for value in (*args, *kwargs.values()) if torch.is_tensor(value)]
        content = b"".join(tensor.float().cpu().numpy().tobytes() for tensor in tensors)
        key = hashlib.sha256(content).digest()
        if key not in outputs:
            if len(outputs) == _MAX_CACHED_IMAGES:
                del outputs[next(iter(outputs))]  # The oldest entry.
            outputs[key] = forward(*args, **kwargs)
        return copy.copy(outputs[key])  # Callers set attributes on it.

    tower.forward = memoized_forward
