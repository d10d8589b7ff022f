"""Fine-tune the captioner with LoRA: the supervised setting of CVR-LLM's appendix A.3.

The paper gives no training target. Here the prompt is the question with its images, and the target
is the text of the gold answer, so training needs no reference descriptions.
"""

import random
from collections.abc import Iterable, Sequence
from pathlib import Path

from cvr_llm.agent.reasoning.exemplars import validate_gold_answer
from cvr_llm.errors import InputError, require_extra
from cvr_llm.evals.datasets.splitting import split_by_image
from cvr_llm.models.prompt import Prompt
from cvr_llm.progress import TaskProgressCallback
from cvr_llm.storage.atomic import check_writable
from cvr_llm.storage.image_references import create_reference, get_lazy_image
from cvr_llm.storage.items import Item

_MAX_VALIDATION_EXAMPLES = 32


def train_captioner(
    items: Sequence[Item],
    captioner: str,
    output_directory: Path,
    steps: int,
    learning_rate: float,
    seed: int,
    progress: TaskProgressCallback,
) -> tuple[list[float], list[float]]:
    """Train a LoRA adapter on the training partition of `items`, and save it.

    Args:
        items: Questions with gold answers.
        captioner: A local model, as "hf:NAME".
        output_directory: A new or empty directory for the adapter.
        steps: The number of optimizer steps, each on one example.
        learning_rate: The learning rate of AdamW.
        seed: Seeds the split, the order of examples and the adapter's initial weights.
        progress: Called after each step.

    Returns:
        The mean token loss of each validation example, before and after training.
    """
    require_extra("peft", "tune")
    if not captioner.startswith("hf:"):
        raise InputError(f'Cannot tune "{captioner}": expected a local model, as hf:NAME.')
    is_unused = output_directory.is_dir() and not any(output_directory.iterdir())
    if output_directory.exists() and not is_unused:
        raise InputError(f"{output_directory} is not empty: choose a new directory for --out.")
    check_writable(output_directory / "adapter_config.json", ".json")
    for item in items:
        validate_gold_answer(item)
    partitions, rng = split_by_image(items, seed), random.Random(seed)
    training = _create_examples(partitions["train"])
    validation = _create_examples(partitions["val"])
    if not (training and validation):
        raise InputError("Tuning needs items with at least ten distinct images.")
    validation = rng.sample(validation, min(len(validation), _MAX_VALIDATION_EXAMPLES))
    from cvr_llm.models.engine.lora import LoraTrainer

    trainer = LoraTrainer(captioner.removeprefix("hf:"), learning_rate, seed)
    initial_losses = [trainer.evaluate_loss(example) for example in validation]
    for step in range(steps):
        if step % len(training) == 0:
            rng.shuffle(training)
        trainer.train_step(training[step % len(training)])
        progress("Tuning", step + 1, steps)
    trainer.save(output_directory)
    return initial_losses, [trainer.evaluate_loss(example) for example in validation]


def _create_examples(items: Iterable[Item]) -> list[tuple[Prompt, str]]:
    """Return (prompt, target reply) pairs. An item that picks images gives one for each image."""
    examples = []
    for item in items:
        images = tuple(get_lazy_image(create_reference(image)) for image in item.images)
        if item.pick:
            for index, image in enumerate(images):
                reply = "It fits." if index in (item.answer or []) else "It does not fit."
                examples.append((Prompt(item.question, (image,)), reply))
        elif images:
            reply = item.options[item.answer[0]] if item.answer else item.references[0]
            examples.append((Prompt(item.question, images), reply))
    return examples
