"""Loads a chat model's checkpoint with transformers, without running any remote code."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from PIL import Image

from cvr_llm.errors import require_extra
from cvr_llm.models import compute, hub
from cvr_llm.models.engine.chat_template import ChatTemplate
from cvr_llm.models.engine.model_runner import ModelConfig, resize_to_square

_SMOLVLM_TYPES = {"idefics3", "smolvlm"}
_LLAMA_TYPES = {"llama", "qwen2", "qwen3"}
# Qwen-VL and similar models use one token per 28 x 28 pixels, so this is about 1,024 tokens.
_MAX_PIXELS = 1024 * 28 * 28


def load_config(directory: Path) -> Any:
    """Return the transformers config of the model in `directory`, or of an adapter's base."""
    return transformers.AutoConfig.from_pretrained(
        hub.fetch_base_model(directory), trust_remote_code=False
    )


def supports_batching(config: Any) -> bool:
    """Return whether a `ModelRunner` can run the model with this transformers config."""
    text_config = config.get_text_config()
    return (
        config.model_type in _SMOLVLM_TYPES | _LLAMA_TYPES
        and text_config.model_type in _LLAMA_TYPES
        # The runners implement full causal attention only.
        and "sliding_attention" not in getattr(text_config, "layer_types", ())
        # These RoPE variants depend on the longest sequence in the batch.
        and text_config.rope_parameters["rope_type"] not in ("dynamic", "longrope")
    )


class ChatCheckpoint:
    """A transformers model with its processor and chat template.

    Args:
        directory: Holds a model, or a PEFT adapter, which is merged into its base model.
        dtype: The torch dtype of the weights.
        keep_stored_dtype: Leave the weights memory-mapped in their stored dtype, for export.
            Only layers that an adapter changes are then cast to `dtype`.
    """

    def __init__(self, directory: Path, dtype: Any, keep_stored_dtype: bool = False) -> None:
        base_directory = hub.fetch_base_model(directory)
        self.config = load_config(directory)
        vision_models = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        self.supports_images = type(self.config) in vision_models
        processor_class: Any = transformers.AutoTokenizer
        model_class: Any = transformers.AutoModelForCausalLM
        if self.supports_images:
            processor_class = transformers.AutoProcessor
            model_class = transformers.AutoModelForImageTextToText
        elif self.config.is_encoder_decoder:
            model_class = transformers.AutoModelForSeq2SeqLM

        self.processor = processor_class.from_pretrained(base_directory, trust_remote_code=False)
        self.tokenizer = self.processor.tokenizer if self.supports_images else self.processor
        self._resize_image = _limit_pixels
        if self.config.model_type in _SMOLVLM_TYPES:
            image_processor = self.processor.image_processor
            image_processor.do_image_splitting = False
            size = image_processor.size = image_processor.max_image_size
            self._resize_image = partial(resize_to_square, size=size["longest_edge"])

        self.model = model_class.from_pretrained(
            base_directory, dtype="auto" if keep_stored_dtype else dtype, trust_remote_code=False
        )
        if base_directory != directory:
            self.model = _merge_adapter(self.model, directory, dtype)
        self.model.to(compute.get_device()).eval()

        source = self.processor.chat_template
        self.chat_template = ChatTemplate(
            self.tokenizer,
            apply_template=partial(self.processor.apply_chat_template, tokenize=False),
            source=source["default"] if isinstance(source, dict) else source,
            added_tokens=list(self.tokenizer.get_added_vocab()),
            supports_images=self.supports_images,
            context_length=getattr(self.config.get_text_config(), "max_position_embeddings", None),
        )

    @property
    def decoder(self) -> Any:
        """The text decoder without its LM head. Requires `supports_batching`."""
        return self.model.model.text_model if self.supports_images else self.model.model

    @property
    def eos_token_ids(self) -> list[int]:
        """The tokens that end a reply. Qwen3.5 names its end of turn in the tokenizer only."""
        eos = self.model.generation_config.eos_token_id
        return [*(eos if isinstance(eos, list) else [eos]), self.tokenizer.eos_token_id]

    def get_model_config(self) -> ModelConfig:
        """Return what a `ModelRunner` needs to know. Requires `supports_batching`."""
        image_fields = {}
        if self.supports_images:
            delimiter, token = self.processor.fake_image_token, self.processor.image_token
            tokens = token * self.processor.image_seq_len
            image_fields = {
                "image_size": self.processor.image_processor.size["longest_edge"],
                "image_token_id": self.config.image_token_id,
                "image_token": token,
                "image_prompt": f"{delimiter}<global-img>{tokens}{delimiter}",
            }
        return ModelConfig(
            layer_count=len(self.decoder.layers),
            head_count=self.decoder.config.num_attention_heads,
            kv_head_count=self.decoder.config.num_key_value_heads,
            head_dim=self.decoder.layers[0].self_attn.head_dim,
            eos_token_ids=self.eos_token_ids,
            **image_fields,
        )

    def prepare_inputs(self, text: str, images: list[Image.Image]) -> Any:
        """Return the model's keyword arguments for a rendered prompt, on the model's device."""
        options: dict[str, Any] = {"add_special_tokens": not self.processor.chat_template}
        if images:
            options["images"] = list(map(self._resize_image, images))
        inputs = self.processor(text=text, return_tensors="pt", **options).to(self.model.device)
        return inputs.to(self.model.dtype) if self.supports_images else inputs


def _merge_adapter(model: Any, adapter_directory: Path, dtype: Any) -> Any:
    require_extra("peft", "tune")
    from peft import PeftModel
    from peft.tuners.tuners_utils import BaseTunerLayer

    peft_model = PeftModel.from_pretrained(model, adapter_directory)
    for module in peft_model.modules():
        if isinstance(module, BaseTunerLayer):
            module.get_base_layer().to(dtype)  # Small updates would vanish in 16 bits.
    return peft_model.merge_and_unload()


def _limit_pixels(image: Image.Image) -> Image.Image:
    scale = math.sqrt(_MAX_PIXELS / (image.width * image.height))
    size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
    return image.resize(size) if scale < 1 else image
