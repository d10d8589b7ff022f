"""The `cvr tune-captioner` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cvr_llm.cli import options
from cvr_llm.cli.console import print_stdout, show_progress
from cvr_llm.errors import InputError


def tune_captioner(
    target: Annotated[str, Argument(help="An items file with answers, or a benchmark.")],
    out: Annotated[Path, Option("--out", metavar="DIR", help="A new directory for the adapter.")],
    data: Annotated[Path | None, Option("--data", metavar="DIR", help="Benchmark files.")] = None,
    split: Annotated[str | None, Option("--split", help="The benchmark's split.")] = None,
    steps: Annotated[int, Option("--steps", min=1, help="Each trains on one example.")] = 200,
    learning_rate: Annotated[float, Option("--rate", min=0, help="The learning rate.")] = 2e-4,
    seed: options.Seed = 0,
    captioner: options.Captioner = None,
) -> None:
    """Fine-tune the captioner with LoRA.

    Training uses none of the items that `cvr eval --supervised` tests on.
    """
    from statistics import fmean

    from cvr_llm import config
    from cvr_llm.evals.datasets.base import QuestionDataset
    from cvr_llm.evals.datasets.registry import load_task
    from cvr_llm.evals.tuning import train_captioner

    image_directory = config.get_cache_directory() / "pictures" / f"{Path(target).name}-{split}"
    dataset = load_task(target, image_directory, data, split, seed).dataset
    if not isinstance(dataset, QuestionDataset):
        raise InputError(f"{target} has labels, not questions: expected an items file.")
    items = dataset.prepare_items()
    model = captioner or config.get_default_model("captioner")
    with show_progress() as update_progress:
        initial_losses, final_losses = train_captioner(
            items, model, out, steps, learning_rate, seed, update_progress
        )
    loss_change = f"{fmean(initial_losses):.3f} -> {fmean(final_losses):.3f}"
    print_stdout(f"Loss: {loss_change} on {len(final_losses)} validation examples.")
    print_stdout(f"Use it with --captioner hf:{out}")
