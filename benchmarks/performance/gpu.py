"""Time encoding and chat on a GPU, against open_clip with a DataLoader and batched `generate`.

The models have the default models' architectures and seeded random weights, so only their config
and tokenizer files are downloaded. Both sides run in bfloat16 in this process, with loaded models,
after a warm-up run. Every run has new inputs, so that no cache of replies or embeddings is hit.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import open_clip
import skimage.data
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from safetensors.torch import save_file
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.baselines.clip import ImageDataset
from cvr_llm import config
from cvr_llm.indexing.file_index import FileIndex
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import compute
from cvr_llm.models.local.model import LocalModel
from cvr_llm.models.prompt import Prompt
from cvr_llm.parallel import map_ordered
from cvr_llm.storage import embedding_store

JOBS = ("encoder", "reasoner", "viewer")
PHOTOGRAPH_COUNTS = {(640, 480): 4096, (4032, 3024): 1024}
REQUEST_COUNTS = (1, 16, 64)
OUTPUT_TOKENS = 64
WORDS = "the small red house by a river has two windows and one old door near some trees"


def save_random_model(name, directory):
    """Save a model with the config files of `name`, a Hub ID or a directory, to `directory`."""
    source = name
    if not Path(name).is_dir():
        source = snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.jinja"])
    shutil.copytree(source, directory, ignore=shutil.ignore_patterns("*.safetensors"))
    torch.manual_seed(0)
    if (directory / "open_clip_config.json").exists():
        model = open_clip.create_model(f"local-dir:{directory}", load_weights=False)
        save_file(model.state_dict(), directory / "open_clip_model.safetensors")
    else:
        model_config = transformers.AutoConfig.from_pretrained(directory)
        with compute.get_device():
            model = get_model_class(model_config).from_config(model_config, dtype=torch.bfloat16)
        model.save_pretrained(directory)
    return directory


def get_model_class(model_config):
    if hasattr(model_config, "vision_config"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def create_photograph(size, seed):
    """Return a sample photograph with seeded noise, which gives it a camera's JPEG size."""
    pixels = np.asarray(Image.fromarray(skimage.data.astronaut()).resize(size), np.int16)
    pixels += np.random.default_rng(seed).integers(-8, 9, pixels.shape, np.int16)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_photographs(directory, size, count):
    """Write `count` JPEG files of 16 images. Trailing bytes make each file's hash distinct."""
    directory.mkdir()
    paths = [directory / f"{index}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        if index < 16:
            create_photograph(size, index).save(path, quality=90)
        else:
            path.write_bytes(paths[index % 16].read_bytes() + b"%d" % index)
    return list(map(str, paths))


def compare(title, run_baseline, run_cvr, create_input, repeat_count):
    """Time both functions alternately, and print medians with the range of the paired ratios."""
    baseline_seconds, cvr_seconds = [], []
    for seed in range(repeat_count + 1):
        run_input = create_input(seed)
        for function, seconds in (run_baseline, baseline_seconds), (run_cvr, cvr_seconds):
            start = time.perf_counter()
            function(run_input)  # Each returns its results on the CPU, and so synchronizes.
            seconds.append(time.perf_counter() - start)
    ratios = np.divide(baseline_seconds, cvr_seconds)
    print(
        f"| {title} | {statistics.median(baseline_seconds[1:]):.2f}"
        f" | {statistics.median(cvr_seconds[1:]):.2f}"
        f" | {np.median(ratios[1:]):.2f}x ({min(ratios[1:]):.2f} to {max(ratios[1:]):.2f})"
        f" | {baseline_seconds[0]:.2f} / {cvr_seconds[0]:.2f} |",
        flush=True,
    )


def benchmark_encoder(directory, repeat_count):
    model, transform = open_clip.create_model_from_pretrained(f"local-dir:{directory}")
    model.to(compute.get_device(), torch.bfloat16).eval()
    index = FileIndex(str(directory), exact=False, frame_sampler=FrameSampler(1))
    index.clip.embed_texts(["Load the model."])

    for size, count in PHOTOGRAPH_COUNTS.items():
        paths = write_photographs(directory.with_name(f"photographs-{size[0]}"), size, count)
        loader = torch.utils.data.DataLoader(
            ImageDataset(paths, transform),
            batch_size=32,  # Every worker gets several batches.
            num_workers=config.get_cpu_count(),
            pin_memory=True,
            persistent_workers=True,  # Started in the warm-up run.
        )

        @torch.inference_mode()
        def run_baseline(_, loader=loader):
            batches = (batch.to(compute.get_device(), non_blocking=True) for batch in loader)
            return torch.cat([model.encode_image(batch.bfloat16()) for batch in batches]).cpu()

        def reset_index(_, paths=paths):
            embedding_store.clear()
            for path in paths:
                os.utime(path)  # The file is then hashed again.
            return paths

        title = f"{count:,} photographs of {size[0]} x {size[1]}"
        compare(title, run_baseline, index.add_files, reset_index, repeat_count)


def benchmark_chat(directory, repeat_count):
    model_config = transformers.AutoConfig.from_pretrained(directory)
    has_vision = hasattr(model_config, "vision_config")
    reference = get_model_class(model_config).from_pretrained(directory, dtype=torch.bfloat16)
    reference.to(compute.get_device())
    processor = transformers.AutoProcessor.from_pretrained(directory, padding_side="left")
    if has_vision:  # One tile, as in cvr.
        processor.image_processor.do_image_splitting = False
        processor.image_processor.size = processor.image_processor.max_image_size
    model = LocalModel(str(directory), exact=False)
    model.generate_text(Prompt("Load the model."), 1)

    # The attention backends of our decoder. cuDNN would build a plan for each new length.
    @sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
    def run_baseline(prompts):
        image_parts = [{"type": "image"}] * has_vision
        contents = [
            [*image_parts, {"type": "text", "text": prompt.text}] if has_vision else prompt.text
            for prompt in prompts
        ]
        chats = [[{"role": "user", "content": content}] for content in contents]
        texts = processor.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        images = {"images": [[p.images[0].load()] for p in prompts]} if has_vision else {}
        inputs = processor(text=texts, **images, padding=True, return_tensors="pt")
        lengths = {"min_new_tokens": OUTPUT_TOKENS, "max_new_tokens": OUTPUT_TOKENS}
        return reference.generate(**inputs.to(reference.device), **lengths, do_sample=False).cpu()

    def run_cvr(prompts):
        replies = map_ordered(lambda p: model.complete(p, OUTPUT_TOKENS), prompts, len(prompts))
        if any(len(reply.logprobs) < OUTPUT_TOKENS for reply in replies):
            print("A reply ended at an EOS token, so the next row overstates the ratio.")

    for count in REQUEST_COUNTS:

        def create_prompts(seed, count=count):
            seeds = [(seed, count, index) for index in range(count)]
            with ThreadPoolExecutor() as executor:
                return list(executor.map(lambda seed: create_prompt(seed, has_vision), seeds))

        title = f"{count} x {OUTPUT_TOKENS} tokens from the {directory.name}"
        compare(title, run_baseline, run_cvr, create_prompts, repeat_count)


def create_prompt(seed, has_image):
    """Return 20 to 200 random words, and optionally a photograph."""
    rng = np.random.default_rng(seed)
    text = " ".join(rng.choice(WORDS.split(), rng.integers(20, 200)))
    if not has_image:
        return Prompt(text)
    return Prompt(text, (LazyImage.from_image(str(seed), create_photograph((640, 480), seed)),))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--repeats", type=int, default=5, help="timed runs of each side")
    for job, role in zip(JOBS, ("clip", "reasoner", "viewer"), strict=True):
        default = config.DEFAULT_MODELS[role].removeprefix("hf:")
        parser.add_argument(f"--{job}", default=default, help="Hub ID or directory of the configs")
    args = parser.parse_args()
    if compute.get_device().type != "cuda":
        parser.error(f'the device is "{compute.get_device()}": expected a CUDA GPU')
    versions = [f"{lib.__name__} {lib.__version__}" for lib in (torch, transformers, open_clip)]
    print(torch.cuda.get_device_name(), f"{config.get_cpu_count()} CPUs", *versions, sep=", ")
    print("| Job | Baseline, s | cvr, s | Ratio (range) | Warm-up run, s |")
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["CVR_HOME"] = str(Path(temp_directory, "home"))
        for job in args.jobs:
            directory = save_random_model(getattr(args, job), Path(temp_directory, job))
            benchmark = benchmark_encoder if job == "encoder" else benchmark_chat
            benchmark(directory, args.repeats)


if __name__ == "__main__":
    main()
