"""Token merging (ToMe, Bolya et al.) as ONNX nodes, so that later blocks process fewer tokens.

The least important tokens are merged into their most similar kept token. Importance, which also
weights the average, is the attention that a token receives. With proportional attention, a merged
token counts as many times as its size: the number of original tokens in it.
"""

import numpy as np
from onnx import TensorProto

from cvr_llm.models.engine.export.graph_builder import Array, OnnxGraphBuilder

_ONE = np.array(1, np.float32)
_EPSILON = np.array(1e-6, np.float32)
_KEEP_BONUS = np.array(1e6, np.float32)
# A lookup table, because the Log operator's rounding depends on the position in the batch.
_LOG_TABLE = np.log(np.arange(1024, dtype=np.float32).clip(1))


class TokenMerger:
    """Adds attention and merging to a graph, and tracks the size of each token.

    Args:
        graph: The graph under construction.
        x: Hidden states [batch, tokens, width] before any merging.
        keep_last: The last token is the model's output, so it must stay last.
    """

    def __init__(self, graph: OnnxGraphBuilder, x: str, *, keep_last: bool) -> None:
        self._graph, self._op, self._keep_last = graph, graph.add_node, keep_last
        first_channel = self._transpose(self._op("Gather", x, np.array([0]), axis=2))
        # [batch, 1, tokens]
        self._sizes = self._op("Expand", _ONE, self._op("Shape", first_channel))
        self._attention_weights = ""  # Of the latest attention: [batch, heads, tokens, tokens].

    def add_attention(self, query: str, key: str, value: str, head_dim: int) -> str:
        """Add multi-head proportional attention. All tensors are [batch, tokens, width]."""
        op = self._op

        def split_heads(x: str, axes: list[int]) -> str:
            return op("Transpose", op("Reshape", x, np.array([0, 0, -1, head_dim])), perm=axes)

        scores = op("MatMul", split_heads(query, [0, 2, 1, 3]), split_heads(key, [0, 2, 3, 1]))
        scores = op("Mul", scores, np.array(head_dim**-0.5, np.float32))
        bias = op("Unsqueeze", self._add_log_sizes(), np.array([1]))
        self._attention_weights = op("Softmax", op("Add", scores, bias))
        output = op("MatMul", self._attention_weights, split_heads(value, [0, 2, 1, 3]))
        return op("Reshape", op("Transpose", output, perm=[0, 2, 1, 3]), np.array([0, 0, -1]))

    def add_merge(
        self, x: str, features: str, keep_count: str | Array, pool_scores: str = ""
    ) -> str:
        """Merge `x` [batch, tokens, width] to [batch, keep_count, width], after `add_attention`.

        Args:
            x: The hidden states. The kept tokens stay in order.
            features: [batch, tokens, width], compared by cosine similarity.
            keep_count: The number of tokens to keep, of shape [1].
            pool_scores: Optional attention logits [batch, tokens, heads] of the pooling head,
                which then count towards importance.
        """
        op, importance = self._op, self._add_importance(pool_scores)
        features = op("LpNormalization", features)
        similarity = op("MatMul", features, self._transpose(features))
        kept_indices = self._select_tokens(similarity, importance, keep_count)
        # Doubling the diagonal assigns each kept token to itself, even if it has a duplicate.
        diagonal = op("Trilu", op("Trilu", similarity), upper=0)
        kept_rows = op("GatherND", op("Add", similarity, diagonal), kept_indices, batch_dims=1)
        assignment = op("Hardmax", kept_rows, axis=1)  # One-hot: [batch, keep_count, tokens].
        self._sizes = op("MatMul", self._sizes, self._transpose(assignment))
        return op("MatMul", op("LpNormalization", op("Mul", assignment, importance), p=1), x)

    def _add_importance(self, pool_scores: str) -> str:
        """Sum the attention that each token receives over queries and heads: [batch, 1, tokens]."""
        op = self._op
        # A query is weighted by its size, and the output token or pooling head by all sizes.
        query_weights, total_size = self._sizes, op("ReduceSum", self._sizes, np.array([2]))
        if self._keep_last:
            query_weights = op("Add", query_weights, op("Mul", self._add_last_mask(), total_size))
        query_weights = op("Unsqueeze", query_weights, np.array([1]))
        received = op("MatMul", query_weights, self._attention_weights)
        received = op("Squeeze", received, np.array([2]))  # [batch, heads, tokens]
        if pool_scores:
            pooling = op("Softmax", op("Add", self._transpose(pool_scores), self._add_log_sizes()))
            received = op("Add", received, op("Mul", pooling, total_size))
        # CumSum, because ReduceSum rounds differently for a batch of one.
        received = op("Gather", op("CumSum", received, np.array(1)), np.array([-1]), axis=1)
        return op("Add", received, _EPSILON)

    def _select_tokens(self, similarity: str, importance: str, keep_count: str | Array) -> str:
        """Return sorted indices [batch, keep_count, 1] of the tokens that cost most to merge.

        The cost is importance times the cosine distance to the nearest more important token.
        """
        op = self._op
        is_more_important = op("Greater", self._transpose(importance), importance)
        nearest = op("ReduceMax", op("Where", is_more_important, similarity, -_ONE), np.array([1]))
        cost = op("Mul", op("Sub", _ONE, nearest), importance)
        if self._keep_last:
            cost = op("Add", cost, op("Mul", self._add_last_mask(), _KEEP_BONUS))
        _, indices = self._graph.add_multi_output_node(2, "TopK", cost, keep_count)
        ascending, _ = self._graph.add_multi_output_node(2, "TopK", indices, keep_count, largest=0)
        return self._transpose(ascending)

    def _add_log_sizes(self) -> str:
        return self._op("Gather", _LOG_TABLE, self._op("Cast", self._sizes, to=TensorProto.INT64))

    def _add_last_mask(self) -> str:
        """Return [batch, 1, tokens], which is 1 for the last token and 0 for the others."""
        # Sizes are positive, so their cumulative sum has its maximum at the last token.
        return self._op("Hardmax", self._op("CumSum", self._sizes, np.array(2)))

    def _transpose(self, matrices: str) -> str:
        return self._op("Transpose", matrices, perm=[0, 2, 1])
