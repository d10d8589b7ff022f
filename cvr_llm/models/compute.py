"""The compute thread, on which large models load and run, and torch's device, dtype and memory."""

import logging
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cvr_llm import config
from cvr_llm.errors import CvrError, FatalError, summarize_error

if TYPE_CHECKING:
    import torch


# A single worker: one model already uses every core, so a second would only contend for them.
EXECUTOR = ThreadPoolExecutor(1, thread_name_prefix="cvr-compute")
_MIN_BFLOAT16_CAPABILITY = (8, 0)  # Older CUDA devices only emulate it.


def run_on_compute_thread[T](function: Callable[[], T]) -> T:
    """Call `function` on the compute thread, and wait for its result."""
    return EXECUTOR.submit(function).result()


def run_inference[T](function: Callable[[], T]) -> T:
    """Call `function` on the compute thread in torch's inference mode, and wait for its result."""
    return EXECUTOR.submit(_call_in_inference_mode, function).result()


def _call_in_inference_mode[T](function: Callable[[], T]) -> T:
    import torch

    with torch.inference_mode():
        return function()


@cache
def get_device() -> torch.device:
    """Return the configured device, or the CPU if an autodetected one is unavailable."""
    import torch

    requested = torch.device(config.get_device_name())
    is_available = requested.type == "cpu" or torch.get_device_module(requested).is_available()
    if not is_available and os.environ.get("CVR_DEVICE"):
        raise FatalError(f'CVR_DEVICE is "{requested}", which is not available: unset it.')
    torch.set_num_threads(min(torch.get_num_threads(), config.get_thread_count()))
    torch.backends.cudnn.allow_tf32 = False  # TF32 convolutions have only 10 mantissa bits.
    return requested if is_available else torch.device("cpu")


def get_dtype(exact: bool, device: torch.device | None = None) -> torch.dtype:
    """Return bfloat16 if `device` has native support and not `exact`, or else float32.

    Never float16, which overflows on the activations of models trained in bfloat16.
    `device` defaults to the configured one.
    """
    import torch

    device = device or get_device()
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= _MIN_BFLOAT16_CAPABILITY
    else:
        has_bfloat16 = device.type != "cpu" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if has_bfloat16 and not exact else torch.float32


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed GPU allocation by torch, the CUDA runtime or cuBLAS."""
    is_library_error = isinstance(error, RuntimeError) and not isinstance(error, CvrError)
    return is_library_error and bool(re.search("out of memory|ALLOC_FAILED", str(error)))


def move_to_device(model: torch.nn.Module) -> Any:
    """Return `model` in evaluation mode on the configured device, or the CPU if it does not fit."""
    try:
        return model.eval().to(get_device())
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    _offload_to_cpu(model)
    return model


def move_to_cpu(model: torch.nn.Module) -> bool:
    """Move `model` off its GPU, with a warning. Return False if it was on the CPU already."""
    is_on_gpu = next(model.parameters()).device.type != "cpu"
    if is_on_gpu:
        _offload_to_cpu(model)
    return is_on_gpu


def call_with_cpu_fallback[T](model: torch.nn.Module, function: Callable[[], T]) -> T:
    """Call `function`. If the GPU runs out of memory, move `model` to the CPU and call it again."""
    try:
        return function()
    except RuntimeError as error:
        if not (is_out_of_memory(error) and move_to_cpu(model)):
            raise
    return function()


def _offload_to_cpu(model: torch.nn.Module) -> None:
    import torch

    logging.getLogger(__name__).warning(
        "The GPU is out of memory: running %s on the CPU, which is slower.", type(model).__name__
    )
    model.cpu()
    if get_dtype(exact=False, device=torch.device("cpu")) == torch.float32:
        model.float()


def describe_runtime() -> list[str]:
    """Describe all that selects the device, dtype and kernels, for cache keys. Needs no torch."""
    return [config.get_device_name(), *_describe_platform()]


@cache
def _describe_platform() -> list[str]:
    from importlib.metadata import version

    if sys.platform == "linux":
        cpu_features = sorted(set(re.findall(r"\bavx\w*", Path("/proc/cpuinfo").read_text())))
    else:
        cpu_features = [platform.processor()]
    library_versions = map(version, ("onnxruntime", "torch", "transformers"))
    return [platform.machine(), *cpu_features, *library_versions]


@contextmanager
def report_transformers_load(name: str) -> Iterator[None]:
    """Log and wrap the loading of the model `name` by transformers, whose own output is muted."""
    with report_model_load(name):
        silence_transformers()
        yield


@contextmanager
def report_model_load(name: str) -> Iterator[None]:
    """Log that the model `name` is loading, and convert library errors to FatalError."""
    logging.getLogger(__name__).info("Loading %s", name)
    try:
        yield
    except CvrError:
        raise
    except Exception as error:
        raise FatalError(
            f"Cannot load {name} ({summarize_error(error)}): choose another model for this role."
        ) from error


def silence_transformers() -> None:
    """Turn off transformers' progress bars and warnings."""
    from transformers.utils import logging as transformers_logging

    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()
