"""The base class of all chat models: LangChain's interface, plus the calls that graphs make."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM

from cvr_llm.errors import ModelError, ToolsUnsupportedError
from cvr_llm.models.prompt import Choice, Prompt, Reply
from cvr_llm.models.spec import ModelSpec

# Keeps intermediate replies out of a graph's "messages" stream. Callbacks still receive them.
NO_STREAM_CONFIG: RunnableConfig = {"tags": [TAG_NOSTREAM]}


class ChatModel(BaseChatModel):
    """A LangChain chat model whose capabilities are listed in `spec`.

    `invoke` always runs the model. The methods defined here are for graph nodes: they read the
    reply cache first, and on a miss call `invoke` with `NO_STREAM_CONFIG`.
    """

    spec: ModelSpec

    @abstractmethod
    def complete(self, prompt: Prompt, max_tokens: int, *, one_line: bool = False) -> Reply:
        """Generate a reply with greedy decoding.

        Args:
            prompt: The request.
            max_tokens: A local model's output limit. Remote models use CVR_MAX_TOKENS instead,
                because their reasoning tokens count towards the limit.
            one_line: Whether the reply must be a single line.
        """

    @abstractmethod
    def choose(self, prompt: Prompt, candidates: Sequence[str], count: int = 1) -> Choice:
        """Select the best `count` of the replies in `candidates`.

        Raises:
            UnparsedError: A remote model's reply is ambiguous.
        """

    def generate_text(self, prompt: Prompt, max_tokens: int, *, one_line: bool = False) -> str:
        """Return only the text of `complete`."""
        return self.complete(prompt, max_tokens, one_line=one_line).text

    def complete_sentences(self, prompt: Prompt, max_tokens: int) -> Reply:
        """Like `complete`, but remove a last sentence that `max_tokens` truncated."""
        reply = self.complete(prompt, max_tokens)
        if not (self.spec.supports_logprobs or reply.truncated):
            return reply
        text = " ".join(reply.text.split())
        reached_limit = reply.truncated or len(reply.logprobs) == max_tokens
        last_sentence_end = max(text.rfind(separator) for separator in (". ", "! ", "? "))
        if reached_limit and last_sentence_end >= 0 and not text.endswith((".", "!", "?", '"')):
            text = text[: last_sentence_end + 1]
        return Reply(text, reply.logprobs, reply.truncated)

    def score_replies(self, prompt: Prompt, replies: Sequence[str]) -> list[float]:
        """Return the logprob of each of `replies` as a prefix. Needs `spec.supports_logprobs`."""
        raise ModelError(f'Cannot score replies with "{self.spec.name}": expected an hf: model.')

    def embed_text(self, text: str) -> list[float]:
        """Embed `text` with the model's hidden states. Needs `spec.supports_logprobs`."""
        raise ModelError(f'Cannot embed text with "{self.spec.name}": expected an hf: model.')

    def request_turn(
        self,
        messages: Sequence[BaseMessage],
        tools: Sequence[BaseTool] = (),
        *,
        force_answer: bool = False,
        output_schema: dict[str, Any] | None = None,
    ) -> AIMessage:
        """Run one turn of an agent's conversation. Its tokens appear in the "messages" stream.

        Args:
            messages: The conversation. User and tool messages may hold image blocks.
            tools: The tools that the model may call. Needs `spec.supports_tools`.
            force_answer: Forbid calls in this turn. `tools` still describe the earlier ones.
            output_schema: A JSON Schema for the answer, enforced where the provider can.

        Returns:
            The model's message, to be replayed unchanged in the next turn. If it reached the
            token limit, `response_metadata["truncated"]` is True. A call whose arguments were
            not a JSON object has empty `args`, and `response_metadata["invalid_arguments"]` maps
            its id to the text.

        Raises:
            ToolsUnsupportedError: The server rejects tools.
            ModelError: The request failed.
        """
        raise ToolsUnsupportedError(f'"{self.spec.name}" cannot call tools: use another model.')

    @property
    def _llm_type(self) -> str:
        return f"cvr-{self.spec.provider}"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model_name": self.spec.name}
