"""Supervised fine-tuning of a vision-language model with LoRA."""

from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model

from cvr_llm.errors import FatalError, InputError
from cvr_llm.models import compute, hub
from cvr_llm.models.engine.checkpoint import ChatCheckpoint
from cvr_llm.models.prompt import Prompt
from cvr_llm.paths import expand_user

# The language model's attention projections. The vision tower stays frozen.
_TARGET_MODULES = r".*(text_model|language_model).*\.(q|v|q_proj|k_proj|v_proj|o_proj)"
_IGNORE_INDEX = -100  # transformers computes no loss for this label.


class LoraTrainer:
    """Trains a LoRA adapter for the model `name`, on (prompt, target reply) examples."""

    def __init__(self, name: str, learning_rate: float, seed: int) -> None:
        directory = hub.fetch_model(name)
        if (directory / "adapter_config.json").exists():
            raise InputError(f"{name} is already an adapter: tune its base model instead.")
        self._base_model = str(directory.resolve()) if Path(expand_user(name)).is_dir() else name
        torch.manual_seed(seed)
        with compute.report_transformers_load(name):
            self._checkpoint = ChatCheckpoint(directory, compute.get_dtype(exact=False))
            config = LoraConfig(r=8, lora_alpha=16, target_modules=_TARGET_MODULES)
            self._model = get_peft_model(self._checkpoint.model, config)
        trainable = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(trainable, learning_rate)

    def train_step(self, example: tuple[Prompt, str]) -> None:
        """Take one optimizer step on `example`."""
        self._compute_loss(*example).backward()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()

    @torch.no_grad()
    def evaluate_loss(self, example: tuple[Prompt, str]) -> float:
        """Return the mean cross-entropy of the target reply's tokens."""
        return float(self._compute_loss(*example))

    def save(self, directory: Path) -> None:
        """Write the adapter to `directory`, in PEFT's format."""
        self._model.peft_config["default"].base_model_name_or_path = self._base_model
        try:
            self._model.save_pretrained(str(directory), save_embedding_layers=False)
        except OSError as error:
            raise FatalError(f"Cannot write {directory}: {error.strerror}.") from error

    def _compute_loss(self, prompt: Prompt, reply: str) -> torch.Tensor:
        checkpoint, template = self._checkpoint, self._checkpoint.chat_template
        text = template.render(prompt)
        inputs = dict(checkpoint.prepare_inputs(text, [image.load() for image in prompt.images]))
        prompt_ids = inputs["input_ids"]
        # No EOS token: a captioner would learn to stop describing after the short target reply.
        labels = prompt_ids.new_tensor([template.encode_completion(text, reply)])
        if not checkpoint.config.text_config.is_encoder_decoder:
            input_ids = torch.cat([prompt_ids, labels], dim=1)
            labels = torch.cat([torch.full_like(prompt_ids, _IGNORE_INDEX), labels], dim=1)
            inputs |= {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
            for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids"}:  # 0 is text.
                padding = (0, input_ids.shape[1] - prompt_ids.shape[1])
                inputs[name] = torch.nn.functional.pad(inputs[name], padding)
        loss: torch.Tensor = self._model(**inputs, labels=labels, use_cache=False).loss
        return loss
