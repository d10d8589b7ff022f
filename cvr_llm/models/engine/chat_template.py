"""Chat templating and tokenization: from a `Prompt` to the token IDs that a model expects."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from itertools import cycle
from typing import Any, NoReturn

from cvr_llm.errors import ModelError
from cvr_llm.models.prompt import Prompt

_TRAILING_THINK_TAG = re.compile(r"<(?P<tag>[\w:]*think\w*)>(?P<whitespace>\s*)\Z")


@dataclass(frozen=True)
class ChatTemplate:
    """A model's Jinja chat template and its tokenizer."""

    tokenizer: Any  # From `transformers` or from `tokenizers`.
    apply_template: Callable[..., str]  # Renders `source` for a list of messages.
    source: str | None  # None for a base model, such as BLIP-2.
    added_tokens: list[str]
    supports_images: bool
    context_length: int | None

    def render(self, prompt: Prompt) -> str:
        """Format `prompt` as text that ends where the model's completion starts."""
        self.check_image_count(len(prompt.images))
        turns = [*(turn for example in prompt.history for turn in example), prompt.text]
        if self.source:
            text = self.render_messages(self._build_messages(turns, len(prompt.images)))
        else:
            formats = cycle(["Question: {} Answer:", " {}\n"])
            text = "".join(next(formats).format(self._escape(turn)) for turn in turns)
        return text + self.format_completion(text, prompt.assistant_prefix)

    def render_messages(
        self, messages: list[dict[str, Any]], tools: Sequence[dict[str, Any]] = ()
    ) -> str:
        """Format `messages` and `tools`, in transformers' format, up to the model's next turn."""
        text = self.apply_template(
            self._escape(messages),
            tools=self._escape(list(tools)) or None,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        # Make a reasoning model answer directly, if its template ignores `enable_thinking`.
        if match := _TRAILING_THINK_TAG.search(text):
            newlines = "\n" if match["whitespace"] else "\n\n"
            return f"{text}{newlines}</{match['tag']}>\n\n"
        return text

    def format_completion(self, prompt_text: str, completion: str) -> str:
        """Escape `completion`, and prepend a space unless after whitespace or a special token."""
        is_delimited = prompt_text[-1].isspace() or prompt_text.endswith(tuple(self.added_tokens))
        separator = " " if completion and not is_delimited else ""
        return str(self._escape(separator + completion))

    def encode(self, prompt_text: str) -> list[int]:
        """Tokenize a rendered prompt. A template writes the BOS token itself."""
        return self._encode(prompt_text, add_special_tokens=not self.source)

    def encode_completion(self, prompt_text: str, completion: str) -> list[int]:
        """Tokenize `completion` as the continuation of `prompt_text`."""
        text = self.format_completion(prompt_text, completion)
        return self._encode(text, add_special_tokens=False)

    def decode(self, token_ids: Any, skip_special_tokens: bool = True) -> str:
        """Detokenize `token_ids`."""
        return str(self.tokenizer.decode(token_ids, skip_special_tokens=skip_special_tokens))

    def check_image_count(self, image_count: int) -> None:
        """Raise ModelError if a text-only model is given images."""
        if image_count and not self.supports_images:
            raise ModelError("This model does not accept images: use a vision model for this role.")

    def check_length(self, token_count: int) -> None:
        """Raise ModelError if `token_count` exceeds the context length."""
        if self.context_length and token_count > self.context_length:
            raise ModelError(
                f"The prompt needs {token_count:,} tokens, but the model's context length is"
                f" {self.context_length:,}: shorten the question, or use fewer options, images"
                " or exemplars."
            )

    def _build_messages(self, turns: list[str], image_count: int) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        for turn, role in zip(turns, cycle(["user", "assistant"])):
            content = [{"type": "text", "text": turn}] if self.supports_images else turn
            messages.append({"role": role, "content": content})
        for _ in range(image_count):
            messages[-1]["content"].insert(0, {"type": "image"})
        return messages

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        encoded = self.tokenizer.encode(text, add_special_tokens=add_special_tokens)
        return list(getattr(encoded, "ids", encoded))  # `tokenizers` returns an Encoding.

    def _escape(self, value: Any) -> Any:
        """Insert a space into special tokens such as `<image>`, so that they tokenize as text.

        `value` is a string, or JSON data that contains strings.
        """
        if isinstance(value, dict):
            return {self._escape(key): self._escape(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._escape, value))
        if isinstance(value, str):
            return self._special_token_pattern.sub(r"\1 ", value)
        return value

    @cached_property
    def _special_token_pattern(self) -> re.Pattern[str]:
        tokens = [token for token in self.added_tokens if token.startswith(("<", "["))]
        alternatives = "|".join(map(re.escape, tokens)) or "(?!)"  # "(?!)" never matches.
        return re.compile(f"(?={alternatives})(.)")


def compile_template(source: str, special_tokens: dict[str, str]) -> Callable[..., str]:
    """Return a sandboxed equivalent of `apply_chat_template` that does not import transformers."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def raise_exception(message: str) -> NoReturn:
        raise ModelError(f"The chat template rejected the prompt ({message}): use another model.")

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # Jinja's own filter would sort keys and escape HTML.
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    environment.globals.update(
        special_tokens, raise_exception=raise_exception, strftime_now=datetime.now().strftime
    )
    # transformers' {% generation %} tag only marks text for training. {% with %} is a no-op.
    template = environment.from_string(re.sub(r"(\{%-?\s*(end)?)generation\b", r"\1with", source))
    render = partial(template.render, documents=None)
    return lambda messages, **options: render(messages=messages, **options)
