"""A chat model that runs in this process. Its weights load at the first cache miss."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.tool import tool_call
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from cvr_llm.arrays import softmax
from cvr_llm.cancellation import CancelScope
from cvr_llm.errors import InputError, ModelError, ToolsUnsupportedError
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.base import NO_STREAM_CONFIG, ChatModel
from cvr_llm.models.engine.generation import GenerationRequest
from cvr_llm.models.local.conversation import flatten_messages
from cvr_llm.models.local.decoding import ReplyDecoder
from cvr_llm.models.local.lazy_engine import LazyEngine
from cvr_llm.models.local.streaming import is_streaming_replies, stream_chunks
from cvr_llm.models.local.tool_calling import prepare_turn, template_accepts_tools
from cvr_llm.models.messages import build_messages
from cvr_llm.models.prompt import Choice, Prompt, Reply, record_token_usage, track_token_usage
from cvr_llm.models.spec import ModelSpec
from cvr_llm.storage import cache
from cvr_llm.storage.versions import get_version_key

_DEFAULT_MAX_TOKENS = 256
_MAX_TURN_TOKENS = 1024  # For tool calls and an agent's answer.
_MAX_PROMPT_CHARACTERS = 1_000_000
_TURN_KEY_FIELDS = {"type", "content", "name", "tool_calls", "invalid_tool_calls", "tool_call_id"}


class LocalModel(ChatModel):
    """A Hugging Face model behind LangChain's chat interface.

    Args:
        name: A Hugging Face repository or a directory.
        exact: Whether to run in float32 without quantization.
        lazy_engine: The engine for `name` and `exact`, if it may already be loading.
    """

    _lazy_engine: LazyEngine

    def __init__(self, name: str, exact: bool, lazy_engine: LazyEngine | None = None) -> None:
        super().__init__(spec=ModelSpec("hf", name), cache=False)
        self._lazy_engine = lazy_engine or LazyEngine(name, exact)

    def complete(self, prompt: Prompt, max_tokens: int, *, one_line: bool = False) -> Reply:
        message = self._invoke_cached(prompt, max_tokens=max_tokens, one_line=one_line)
        return Reply(str(message.text), message.response_metadata["token_logprobs"])

    def choose(self, prompt: Prompt, candidates: Sequence[str], count: int = 1) -> Choice:
        logprobs = self.score_replies(prompt, candidates)
        ranking = sorted(range(len(logprobs)), key=lambda index: -logprobs[index])
        return Choice(ranking[:count], softmax(logprobs).tolist())

    def score_replies(self, prompt: Prompt, replies: Sequence[str]) -> list[float]:
        # Sorted, so that every permutation of `replies` has the same cache key.
        message = self._invoke_cached(prompt, candidates=sorted(set(replies)))
        logprobs = message.response_metadata["candidate_logprobs"]
        return [logprobs[reply] for reply in replies]

    def embed_text(self, text: str) -> list[float]:
        key = cache.make_key("text_embedding", self._lazy_engine.cache_namespace, text)
        return cache.get_or_compute(key, lambda: self._lazy_engine.get_engine().embed_text(text))

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: str | None = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Offer `tools` to the model.

        Args:
            tools: Anything that LangChain converts to a tool.
            tool_choice: "auto" (the default), "none", "any" or the name of a tool.
            **kwargs: Further parameters of each call.

        Raises:
            NotImplementedError: `template_accepts_tools` is false for this model.
        """
        self._check_tool_support(NotImplementedError)
        schemas = list(map(convert_to_openai_tool, tools))
        parameters = {"max_tokens": _MAX_TURN_TOKENS} | kwargs
        return self.bind(tools=schemas, tool_choice=tool_choice, **parameters)

    def request_turn(
        self,
        messages: Sequence[BaseMessage],
        tools: Sequence[BaseTool] = (),
        *,
        force_answer: bool = False,
        output_schema: dict[str, Any] | None = None,
    ) -> AIMessage:
        """See `ChatModel.request_turn`. `output_schema` is not enforced."""
        model: Runnable[Any, AIMessage] = self.bind(max_tokens=_MAX_TURN_TOKENS)
        if tools:
            self._check_tool_support(ToolsUnsupportedError)
            model = self.bind_tools(tools, tool_choice="none" if force_answer else "auto")
        generated: list[AIMessage] = []

        def run_model() -> dict[str, Any]:
            message = model.invoke(messages)
            # As a call to an unknown tool, a malformed call gets an error that the model can read.
            message.tool_calls += [
                tool_call(name="malformed_tool_call", args={}, id=call["id"])
                for call in message.invalid_tool_calls
            ]
            if invalid := {call["id"]: call["args"] for call in message.invalid_tool_calls}:
                message.response_metadata["invalid_arguments"] = invalid
            message.invalid_tool_calls = []
            generated.append(message)
            return message.model_dump(exclude={"id", "usage_metadata"})

        key = cache.make_key(
            "turn",
            self._lazy_engine.cache_namespace,
            [message.model_dump(include=_TURN_KEY_FIELDS) for message in messages],
            list(map(convert_to_openai_tool, tools)),
            force_answer,
        )
        fields = cache.get_or_compute(key, run_model)
        return generated[0] if generated else AIMessage(**fields)

    def _check_tool_support(self, error_class: type[Exception]) -> None:
        if not template_accepts_tools(self.spec.name):
            raise error_class(
                f'"hf:{self.spec.name}" cannot call tools: expected a chat template that takes'
                " tools in a known format, such as that of Qwen3.5, Gemma 4 or LFM2.5."
            )

    def _invoke_cached(self, prompt: Prompt, **parameters: Any) -> AIMessage:
        prompt = replace(prompt, images=tuple(map(_rekey_by_pixel_hash, prompt.images)))

        def run_model() -> tuple[str, dict[str, Any]]:
            # The engine reads `prompt`. The messages are for callbacks, and hold no pixels.
            messages = build_messages(prompt, [f"cvr:{image.key}" for image in prompt.images])
            invoke = partial(self.invoke, messages, prompt=prompt, **parameters)
            if is_streaming_replies() and "candidates" not in parameters:
                message = invoke()
            else:
                message = invoke(config=NO_STREAM_CONFIG, stream=False)
            return str(message.text), message.response_metadata

        key = cache.make_key(
            "invoke", self._lazy_engine.cache_namespace, prompt.get_cache_key_fields(), parameters
        )
        text, metadata = cache.get_or_compute(key, run_model)
        return AIMessage(text, response_metadata=metadata)

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        return stream_chunks(partial(self._create_message, messages, stop, **kwargs))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        message = self._create_message(messages, stop, None, **kwargs)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _create_message(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None,
        on_text: Callable[[str], None] | None,
        *,
        max_tokens: int = _DEFAULT_MAX_TOKENS,
        one_line: bool = False,
        candidates: Sequence[str] | None = None,
        prompt: Prompt | None = None,
        tools: Sequence[dict[str, Any]] = (),
        tool_choice: str | None = None,
        **kwargs: Any,
    ) -> AIMessage:
        """Generate a reply, or select the most probable of `candidates`.

        `prompt` replaces `messages`, which could hold its images only by encoding them.
        `on_text` receives the reply's text so far, after each token.
        """
        if unsupported := sorted(kwargs.keys() - {"stream"}):
            raise InputError(
                f'Invalid parameter "{unsupported[0]}" for a local model:'
                " expected max_tokens, stop, one_line or candidates."
            )
        if max_tokens < 1:
            raise InputError(f"Invalid max_tokens {max_tokens}: expected at least 1.")
        if (length := max(len(message.text) for message in messages)) > _MAX_PROMPT_CHARACTERS:
            raise ModelError(
                f"The prompt has {length:,} characters:"
                f" expected at most {_MAX_PROMPT_CHARACTERS:,}."
            )
        template = self._lazy_engine.get_engine().chat_template
        decoder = ReplyDecoder(template, stop or (), one_line)
        with track_token_usage() as tokens:
            if candidates is not None:
                message = self._score_candidates(prompt or flatten_messages(messages), candidates)
            elif not prompt and template_accepts_tools(self.spec.name):
                request, decoder = prepare_turn(
                    self.spec.name, messages, tools, tool_choice, max_tokens, decoder
                )
                message = self._generate_reply(request, decoder, on_text)
            else:
                prompt = prompt or flatten_messages(messages)
                prefix_prompt = replace(prompt, assistant_prefix=prompt.constant_prefix)
                request = GenerationRequest(
                    template.render(prompt),
                    prompt.images,
                    max_tokens,
                    high_detail=prompt.high_detail,
                    constant_prefix=prompt.constant_prefix and template.render(prefix_prompt),
                )
                decoder = replace(decoder, assistant_prefix=prompt.assistant_prefix)
                message = self._generate_reply(request, decoder, on_text)
        record_token_usage(tokens["input"], tokens["output"])  # For an enclosing counter.
        message.response_metadata["model_name"] = self.spec.name
        message.usage_metadata = {
            "input_tokens": tokens["input"],
            "output_tokens": tokens["output"],
            "total_tokens": tokens.total(),
        }
        return message

    def _generate_reply(
        self,
        request: GenerationRequest,
        decoder: ReplyDecoder,
        on_text: Callable[[str], None] | None,
    ) -> AIMessage:
        engine, scope = self._lazy_engine.get_engine(), CancelScope()

        def should_stop(token_ids: list[int]) -> bool:
            scope.raise_if_cancelled()
            if on_text:
                on_text(decoder.decode_partial(token_ids))
            return decoder.has_stop_sequence(token_ids)

        generation = engine.generate(replace(request, should_stop=should_stop))
        token_ids = [token for token in generation.token_ids if token not in engine.eos_token_ids]
        is_truncated = len(token_ids) == request.max_tokens
        is_truncated = is_truncated and not decoder.has_stop_sequence(token_ids)
        message = decoder.decode_message(token_ids, is_truncated)
        message.response_metadata = {
            "token_logprobs": generation.logprobs,
            "finish_reason": "length" if is_truncated else "stop",
            "truncated": is_truncated,
        }
        return message

    def _score_candidates(self, prompt: Prompt, candidates: Sequence[str]) -> AIMessage:
        logprobs = dict(
            zip(candidates, self._lazy_engine.get_engine().score(prompt, candidates), strict=True)
        )
        best = max(candidates, key=lambda candidate: logprobs[candidate])
        return AIMessage(best, response_metadata={"candidate_logprobs": logprobs})


def _rekey_by_pixel_hash(image: LazyImage) -> LazyImage:
    """A decoder change then invalidates only the replies about images whose pixels differ."""

    def hash_pixels() -> str:
        pixels = image.load()
        return f"{pixels.size} {hashlib.sha256(pixels.tobytes()).hexdigest()}"

    key = cache.make_key("pixels", image.key, get_version_key("pixel_hashes"))
    return replace(image, key=cache.get_or_compute(key, hash_pixels))
