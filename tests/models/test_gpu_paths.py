"""Batching and out-of-memory recovery of the torch code that GPUs use.

Only the tests marked `requires_cuda` need a GPU.
"""

import threading
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from cvr_llm import config
from cvr_llm.errors import MediaError
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import compute, ocr
from cvr_llm.models.clip.encoder import Clip
from cvr_llm.models.engine import padded_attention
from cvr_llm.models.engine.checkpoint import ChatCheckpoint
from cvr_llm.models.engine.generate_engine import GenerateEngine
from cvr_llm.models.engine.generation import GenerationRequest
from cvr_llm.models.engine.scheduler import Scheduler
from cvr_llm.models.engine.sequence import GenerationSequence, TokenizedPrompt
from cvr_llm.models.engine.torch_runner import TorchModelRunner
from tests.models import tiny

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB."
# Prompts of several lengths, some with a common prefix, whose replies end at different steps.
REQUESTS = [
    GenerationRequest(f"{index % 5} " + "a b c " * index * 2, (), 2 + index % 7)
    for index in range(16)
]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    tokenizer = tiny.create_byte_tokenizer("<eos>", eos_token="<eos>")
    dimensions = tiny.DIMENSIONS | {"num_attention_heads": 4, "eos_token_id": None}
    transformers.set_seed(0)
    model_config = transformers.LlamaConfig(vocab_size=len(tokenizer) - 1, **dimensions)
    transformers.LlamaForCausalLM(model_config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def expected_generations(model_directory):
    return list(
        map(GenerateEngine(ChatCheckpoint(model_directory, torch.float32)).generate, REQUESTS)
    )


@pytest.fixture
def runner(model_directory):
    return TorchModelRunner(ChatCheckpoint(model_directory, torch.float32))


@pytest.fixture
def move_to_cpu(monkeypatch):
    """Stands for a model that is on a GPU until its first move."""
    monkeypatch.setattr(compute, "move_to_cpu", mock := Mock(side_effect=[True, False]))
    return mock


def run_together(runner, requests, scheduler=None):
    """Queue all `requests` before the first step, and return their generations."""
    scheduler, sequences = scheduler or Scheduler(runner), []
    for request in requests:
        token_ids = runner.chat_template.encode(request.text)
        prompt = TokenizedPrompt(token_ids, np.empty(0, np.float32), token_ids)
        sequences.append(GenerationSequence(prompt, request, []))
    compute.run_on_compute_thread(lambda: list(map(scheduler._add, sequences)))
    return [sequence.result.result() for sequence in sequences]


def assert_same_generations(actual, expected):
    for generation, reference in zip(actual, expected, strict=True):
        assert generation.token_ids == reference.token_ids
        assert generation.logprobs == pytest.approx(reference.logprobs, abs=1e-3)


def inject_out_of_memory(monkeypatch, runner, should_fail):
    compute_logprobs = runner.compute_logprobs

    def compute_or_fail(inputs):
        if should_fail(inputs):
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)
        return compute_logprobs(inputs)

    monkeypatch.setattr(runner, "compute_logprobs", compute_or_fail)


def test_continuous_batching_matches_generate(runner, expected_generations):
    assert_same_generations(run_together(runner, REQUESTS), expected_generations)


def test_one_attention_call_per_layer_and_step(runner, monkeypatch):
    spy = Mock(wraps=padded_attention.scaled_dot_product_attention)
    monkeypatch.setattr(padded_attention, "scaled_dot_product_attention", spy)
    runner.max_prefill_tokens = 8192
    run_together(runner, [GenerationRequest(f"{index} " * 40, (), 5) for index in range(16)])
    assert [len(call.args[0]) for call in spy.call_args_list] == [
        16
    ] * 5 * runner.config.layer_count


def test_out_of_memory_halves_batch(runner, monkeypatch, caplog, expected_generations):
    def should_fail(inputs):
        return len(inputs) > 3 and not inputs[0].is_prefill

    inject_out_of_memory(monkeypatch, runner, should_fail)
    assert_same_generations(run_together(runner, REQUESTS), expected_generations)
    assert "requests at a time" in caplog.text
    assert "on the CPU" not in caplog.text


def test_batch_size_recovers_after_out_of_memory(runner, monkeypatch, caplog):
    batch_sizes = []

    def should_fail(inputs):
        batch_sizes.append(len(inputs))
        return len(batch_sizes) <= 2

    inject_out_of_memory(monkeypatch, runner, should_fail)
    scheduler = Scheduler(runner)
    for _ in range(10):
        run_together(runner, [GenerationRequest("a", (), 1)] * 4, scheduler)
    assert batch_sizes[:4] == [4, 2, 1, 1]
    assert batch_sizes[-1] == 4
    assert caplog.text.count("out of memory") == 1


def test_out_of_memory_moves_to_cpu(runner, monkeypatch, move_to_cpu, expected_generations):
    inject_out_of_memory(monkeypatch, runner, lambda _: not move_to_cpu.called)
    assert_same_generations(run_together(runner, REQUESTS), expected_generations)


def test_out_of_memory_on_cpu_raises(runner, monkeypatch):
    inject_out_of_memory(monkeypatch, runner, lambda _: True)
    with pytest.raises(torch.OutOfMemoryError):
        run_together(runner, REQUESTS[:2])


def test_generate_engine_resumes_on_cpu(model_directory, move_to_cpu, expected_generations):
    checkpoint, call_count = ChatCheckpoint(model_directory, torch.float32), iter(range(99))

    def fail_third_step(*_):
        if next(call_count) == 2:
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)

    checkpoint.model.lm_head.register_forward_hook(fail_third_step)
    generation = GenerateEngine(checkpoint).generate(REQUESTS[4])
    assert_same_generations([generation], [expected_generations[4]])
    assert move_to_cpu.call_count == 1


def test_model_too_large_for_gpu_stays_on_cpu(monkeypatch, caplog):
    model = torch.nn.Linear(1, 1)
    monkeypatch.setattr(model, "to", Mock(side_effect=torch.OutOfMemoryError(OUT_OF_MEMORY)))
    assert compute.move_to_device(model) is model
    assert "running Linear on the CPU" in caplog.text


@pytest.mark.parametrize(
    ("capability", "expected"), [((7, 5), torch.float32), ((8, 0), torch.bfloat16)]
)
def test_bfloat16_requires_native_support(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert compute.get_dtype(False, torch.device("cuda")) == expected


def test_float32_convolutions_do_not_use_tf32():
    compute.get_device()
    assert not torch.backends.cudnn.allow_tf32


@pytest.fixture
def gpu_encoder(tmp_path, monkeypatch):
    """A tiny CLIP and its towers, which batch as on a GPU."""
    tokenizer = tiny.create_byte_tokenizer("<eos>", pad_token="<eos>")
    image_processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    transformers.CLIPProcessor(image_processor, tokenizer).save_pretrained(tmp_path)
    model_config = transformers.CLIPConfig(
        text_config=tiny.DIMENSIONS | {"vocab_size": len(tokenizer)},
        vision_config=tiny.DIMENSIONS | {"image_size": 32, "patch_size": 16},
    )
    transformers.CLIPModel(model_config).save_pretrained(tmp_path)
    monkeypatch.setattr(config, "get_cpu_count", lambda: 16)
    clip = Clip(str(tmp_path), exact=True)
    towers = clip._checkpoint.get_towers()
    towers.is_on_gpu, towers.batch_size = True, 128
    return clip, towers


def create_views(count, prefix=""):
    images = [Image.new("RGB", (32, 32), (index, 0, 0)) for index in range(count)]
    return [LazyImage.from_image(f"{prefix}{index}", image) for index, image in enumerate(images)]


def test_gpu_batches_are_full_and_decoded_on_all_cores(gpu_encoder):
    clip, towers = gpu_encoder
    towers._encode_images = spy = Mock(wraps=towers._encode_images)
    barrier = threading.Barrier(16, timeout=60)

    def fail_after_barrier(_):
        barrier.wait()
        raise MediaError("Damaged.")

    damaged = [LazyImage(f"damaged {index}", fail_after_barrier) for index in range(16)]
    results = clip.embed_images_with_tiles([*create_views(256), *damaged])
    assert [len(call.args[0]) for call in spy.call_args_list] == [128, 128]
    assert [isinstance(result, MediaError) for result in results] == [False] * 256 + [True] * 16


@pytest.mark.parametrize("max_batch_size", [5, 0])
def test_encoder_recovers_from_out_of_memory(gpu_encoder, move_to_cpu, max_batch_size):
    clip, towers = gpu_encoder
    expected, encode = clip.embed_images(create_views(20)), towers._encode_images

    def encode_or_fail(batch):
        if len(batch) > max_batch_size and not move_to_cpu.called:
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)
        return encode(batch)

    towers._encode_images = encode_or_fail
    assert clip.embed_images(create_views(20, "new")) == pytest.approx(expected, abs=1e-5)
    assert move_to_cpu.called == (max_batch_size == 0)


def test_ocr_respects_thread_count(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(ocr, "_load_engine", Mock(return_value=ocr._load_engine.__wrapped__()))
    ocr.detect_lines(Image.new("RGB", (32, 32)))
    session = ocr._load_engine().text_det.session.session
    assert session.get_session_options().intra_op_num_threads == 1


@pytest.fixture
def cuda(monkeypatch):
    """Load models on the GPU."""
    compute.get_device()  # Applies its settings.
    monkeypatch.setattr(compute, "get_device", lambda: torch.device("cuda"))


@requires_cuda
def test_cuda_chat_matches_cpu(expected_generations, cuda, runner):
    assert_same_generations(run_together(runner, REQUESTS), expected_generations)
    assert runner._decode_cache.kv_cache.is_cuda


@requires_cuda
def test_cuda_encoder_matches_cpu(cuda, gpu_encoder):
    clip, towers = gpu_encoder
    on_gpu = clip.embed_images(create_views(20))
    assert compute.move_to_cpu(towers._model)
    assert clip.embed_images(create_views(20, "new")) == pytest.approx(on_gpu, abs=1e-5)
