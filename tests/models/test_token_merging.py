"""Token merging and int8 linear layers, as small ONNX graphs."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.arrays import softmax
from cvr_llm.models.engine.export.graph_builder import export_graph
from cvr_llm.models.engine.export.quantization import Quantizer
from cvr_llm.models.engine.export.token_merging import TokenMerger

WIDTH = 32
seeds = st.integers(0, 2**16)


def run_graph(add_nodes, x):
    with tempfile.TemporaryDirectory() as directory:
        export_graph(Path(directory), add_nodes, {"input": (np.float32, x.ndim)})
        session = onnxruntime.InferenceSession(Path(directory) / "model.onnx")
        return session.run(None, {"input": x.astype(np.float32)})[0]


def add_merging(graph, keep_count, keep_last=False):
    merger = TokenMerger(graph, "input", keep_last=keep_last)
    merger.add_attention("input", "input", "input", WIDTH)
    return merger, merger.add_merge("input", "input", np.array([keep_count]))


@given(seeds, st.lists(st.integers(1, 4), min_size=2, max_size=5))
def test_merging_duplicates_preserves_attention(seed, copies):
    rng = np.random.default_rng(seed)
    distinct = 0.5 * rng.normal(size=(len(copies), WIDTH))
    x = distinct.repeat(copies, axis=0) + 1e-3 * rng.normal(size=(sum(copies), WIDTH))

    def add_nodes(graph):
        merger, merged = add_merging(graph, len(copies))
        return merger.add_attention(merged, merged, merged, WIDTH)

    expected = softmax(distinct @ x.T / WIDTH**0.5) @ x
    assert run_graph(add_nodes, x[None])[0] == pytest.approx(expected, abs=1e-2)


@given(seeds)
def test_keeping_all_tokens_is_identity(seed):
    x = np.random.default_rng(seed).normal(size=(2, 3, WIDTH)).repeat(2, axis=1)
    assert run_graph(lambda graph: add_merging(graph, 6)[1], x) == pytest.approx(x, abs=1e-5)


@given(seeds)
def test_keep_last_preserves_output_token(seed):
    x = np.random.default_rng(seed).normal(size=(1, 8, WIDTH))
    x[0, -1] = 0.5 * x[0, 0]  # Without keep_last, this token would be merged first.
    last = run_graph(lambda graph: add_merging(graph, 7, keep_last=True)[1], x)[0, -1]
    assert last @ x[0, 0] / np.linalg.norm(last) / np.linalg.norm(x[0, 0]) > 0.7


@given(seeds, st.booleans())
def test_int8_linear_error_bound(seed, normalize_first):
    rng = np.random.default_rng(seed)
    matrix, bias = (rng.normal(size=shape).astype(np.float32) for shape in [(16, 64), 16])
    # A token parallel to a weight row maximizes the products, which could saturate.
    x = np.stack([np.zeros(64), 1e3 * matrix[0], -matrix[1], 1e-2 * rng.normal(size=64)])

    def add_nodes(graph):
        quantizer = Quantizer(graph, 16, reduce_range=True, normalize_first=normalize_first)
        return quantizer.add_linear("input", np.split(matrix, 2), bias)

    output = run_graph(add_nodes, x[None])[0]
    errors = np.abs(output - (x @ matrix.T + bias)).max(axis=1)
    assert (errors <= 0.1 * np.linalg.norm(x, axis=1)).all()
