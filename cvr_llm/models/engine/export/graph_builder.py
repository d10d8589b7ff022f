"""Builds an ONNX graph one operator at a time, streaming its weights to an external file."""

from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, TensorProto, helper, numpy_helper

from cvr_llm.models.engine.onnx_session import GRAPH_FILE, WEIGHTS_FILE

Array = NDArray[Any]

_CONTRIB_OPERATORS = {"MultiHeadAttention", "QuickGelu", "FastGelu", "MatMulIntegerToFloat"}
_MAX_INLINE_BYTES = 1024  # Larger constants go in the weights file, which is memory-mapped.
_PAGE_SIZE = 4096


class OnnxGraphBuilder:
    """Collects nodes and constants. A `str` is the name of a tensor in the graph."""

    def __init__(self, weights_file: BinaryIO) -> None:
        self._weights_file = weights_file
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._names = (f"v{index}" for index in count())

    def add_node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Add an operator and return its output. An array in `inputs` becomes a constant."""
        return self.add_multi_output_node(1, operator, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, output_count: int, operator: str, *inputs: str | Array, **attributes: Any
    ) -> list[str]:
        """Like `add_node`, but return `output_count` outputs."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        outputs = [next(self._names) for _ in range(output_count)]
        domain = "com.microsoft" if operator in _CONTRIB_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs

    def build_graph(self, add_nodes: Callable[[], str]) -> GraphProto:
        """Return what `add_nodes` adds as a graph whose output is its result. Calls may nest."""
        outer = self._nodes, self._constants
        self._nodes, self._constants = [], []
        output = helper.make_tensor_value_info(add_nodes(), TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, output.name, [], [output], self._constants)
        self._nodes, self._constants = outer
        return graph

    def _add_constant(self, array: Array) -> str:
        tensor = numpy_helper.from_array(array, next(self._names))
        if array.nbytes > _MAX_INLINE_BYTES:
            end = self._weights_file.tell()
            offset = self._weights_file.seek(end + -end % _PAGE_SIZE)  # Round up to a page.
            length = self._weights_file.write(tensor.raw_data)
            # A new message, because clearing `raw_data` would not free its memory.
            tensor = TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in [("location", WEIGHTS_FILE), ("offset", offset), ("length", length)]:
                tensor.external_data.add(key=key, value=str(value))
        self._constants.append(tensor)
        return tensor.name


def export_graph(
    directory: Path,
    add_nodes: Callable[[OnnxGraphBuilder], str],
    inputs: Mapping[str, tuple[type, int]],
    opset: int = 20,
    metadata: dict[str, str] | None = None,
) -> None:
    """Write an ONNX model and its weights file into `directory`.

    Args:
        directory: An existing directory.
        add_nodes: Adds the model's nodes, and returns its float32 output.
        inputs: The numpy dtype and the rank of each input, by name.
        opset: The version of the standard operator set.
        metadata: Strings to store in the model.
    """
    with (directory / WEIGHTS_FILE).open("wb") as weights_file:
        builder = OnnxGraphBuilder(weights_file)
        graph = builder.build_graph(lambda: add_nodes(builder))
    for name, (dtype, rank) in inputs.items():
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph.input.append(helper.make_tensor_value_info(name, element_type, [None] * rank))
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, directory / GRAPH_FILE)
