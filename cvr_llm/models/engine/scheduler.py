"""Continuous batching with prefix caching, for Llama-like decoders.

A decoding step reads every weight, so it costs little more for 16 sequences than for one. Each
step therefore packs the next tokens of all running sequences into one batch without padding.
"""

import logging
from collections import deque
from typing import Any

import numpy as np

from cvr_llm.cancellation import Cancelled
from cvr_llm.models import compute
from cvr_llm.models.engine.model_runner import ModelRunner, check_no_nan
from cvr_llm.models.engine.sequence import Sequence

_MAX_BATCH_SIZE = 256
# For each finished sequence: additive increase, after running out of memory halved the limit.
_BATCH_SIZE_INCREMENT = 1 / 8
_MAX_PREFIX_CACHE_BYTES = 600e6
_MAX_PREFIX_CACHE_SEQUENCES = 24


class Scheduler:
    """Batches sequences from any thread.

    Private methods run only on the compute thread, so they need no lock.
    """

    def __init__(self, runner: ModelRunner) -> None:
        self._runner = runner
        self._bytes_per_token = runner.allocate_kv_cache(1).nbytes
        self._max_batch_size: float = _MAX_BATCH_SIZE
        self._waiting: deque[Sequence] = deque()
        self._running: list[Sequence] = []
        self._prefix_cache: list[Sequence] = []  # Finished sequences, oldest first.

    def run(self, sequence: Sequence) -> Any:
        """Schedule `sequence`, block until it finishes, and return its result."""
        compute.EXECUTOR.submit(self._add, sequence)
        return sequence.result.result()

    def _add(self, sequence: Sequence) -> None:
        is_idle = not (self._waiting or self._running)
        self._waiting.append(sequence)
        if is_idle:
            self._submit_step()

    def _submit_step(self) -> None:
        """Queue one step at a time, so that other models can run between steps."""
        try:
            compute.EXECUTOR.submit(self._step)
        except RuntimeError as error:  # The interpreter is shutting down.
            self._fail_all(error)

    def _step(self) -> None:
        try:
            self._admit_waiting()
            self._run_batch()
        except BaseException as error:
            if not (compute.is_out_of_memory(error) and self._recover_memory()):
                self._fail_all(error)
        if self._waiting or self._running:
            self._submit_step()

    def _recover_memory(self) -> bool:
        """Preempt all sequences, and halve the batch size or else move to the CPU, if possible."""
        if self._max_batch_size == _MAX_BATCH_SIZE:  # Once, until the limit has recovered.
            message = "The GPU is out of memory: running fewer requests at a time."
            logging.getLogger(__name__).warning(message)
        needs_cpu = self._max_batch_size == 1  # No sequence finished, even when it ran alone.
        self._max_batch_size = max(1, len(self._running) // 2)
        for sequence in self._running:
            sequence.kv_cache, sequence.cached_token_count = None, 0
        self._waiting.extendleft(reversed(self._running))
        self._running, self._prefix_cache = [], []
        return self._runner.release_memory(move_to_cpu=needs_cpu)

    def _fail_all(self, error: BaseException) -> None:
        for sequence in [*self._running, *self._waiting]:
            if not sequence.result.done():
                sequence.result.set_exception(error)
        self._running, self._waiting = [], deque()

    def _admit_waiting(self) -> None:
        """Start waiting sequences in arrival order, within the token and memory limits."""
        admitted: list[Sequence] = []
        token_count = 0
        while self._waiting and token_count < self._runner.max_prefill_tokens:
            sequence = self._waiting[0]
            capacities = [other.capacity for other in (*self._running, sequence)]
            if len(capacities) > self._max_batch_size:
                return
            if self._running and not self._runner.fits_in_memory(capacities):
                return
            candidates = filter(sequence.count_shared_prefix, self._prefix_cache + self._running)
            prefix_source = max(candidates, key=sequence.count_shared_prefix, default=None)
            if prefix_source in admitted:
                return  # Its KV cache is filled by this step, and can be copied in the next.
            sequence.kv_cache = self._runner.allocate_kv_cache(sequence.capacity)
            if prefix_source:
                sequence.copy_shared_prefix(prefix_source)
            token_count += sequence.capacity - sequence.cached_token_count
            admitted.append(sequence)
            self._running.append(self._waiting.popleft())

    def _run_batch(self) -> None:
        batch = self._running
        inputs = [sequence.prepare_input() for sequence in batch]
        outputs = self._runner.compute_logprobs(inputs)
        for sequence, sequence_input, logprobs in zip(batch, inputs, outputs, strict=True):
            sequence.cached_token_count += len(sequence_input.token_ids)
            try:
                sequence.process_logprobs(check_no_nan(logprobs))
                if sequence.result.done():
                    self._prefix_cache.append(sequence)
                    self._evict_prefixes()
            except (Exception, Cancelled) as error:  # The other sequences are unaffected.
                sequence.result.set_exception(error)
        self._running = [sequence for sequence in batch if not sequence.result.done()]
        increment = _BATCH_SIZE_INCREMENT * (len(batch) - len(self._running))
        self._max_batch_size = min(_MAX_BATCH_SIZE, self._max_batch_size + increment)

    def _evict_prefixes(self) -> None:
        """Evict the oldest redundant sequences or, if there are none, the oldest ones."""
        cached = self._prefix_cache
        while len(cached) > 1 and (
            len(cached) > _MAX_PREFIX_CACHE_SEQUENCES
            or self._count_bytes(cached) > _MAX_PREFIX_CACHE_BYTES
        ):
            # A sequence is redundant if a newer one holds most of its prompt.
            is_redundant = [
                2 * max(map(sequence.count_shared_prefix, cached[index + 1 :]))
                > sequence.prompt_length
                for index, sequence in enumerate(cached[:-1])
            ]
            del cached[np.argmax(is_redundant)]

    def _count_bytes(self, sequences: list[Sequence]) -> int:
        return int(sum(sequence.capacity for sequence in sequences) * self._bytes_per_token)
