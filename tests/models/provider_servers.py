"""Loopback servers that reject what each provider's API is documented or reported to reject.

Each parses a request into a `Request`, passes it to `script`, and encodes the returned `Turn`.
"""

import base64
import io
import json
import re
from dataclasses import dataclass, field

from PIL import Image

from tests.fakes import EVENT_STREAM, FakeEndpoint, encode_events, make_completion, split_completion

API_KEY = "key-for-this-server"
SIGNATURE = base64.b64encode(b"signature").decode()
REASONING = "Let me think."


@dataclass
class Request:
    """What the model behind the server perceives."""

    texts: list = field(default_factory=list)
    images: list = field(default_factory=list)
    result_count: int = 0
    can_call: bool = False
    schema: dict | None = None

    def add_image(self, data):
        content = base64.b64decode(data.rpartition(",")[2].translate(str.maketrans("-_", "+/")))
        self.images.append(Image.open(io.BytesIO(content)).convert("RGB"))


@dataclass
class Turn:
    """Text, or calls as (name, arguments)."""

    text: str = ""
    calls: list = field(default_factory=list)
    truncated: bool = False


class RejectionError(Exception):
    pass


def require(condition, message, status=400):
    if not condition:
        raise RejectionError(status, message)


def require_known_fields(body, parameter_type):
    """Check the top-level fields against the type that the provider generates from its API."""
    unknown = body.keys() - parameter_type.__annotations__.keys() - {"stream"}
    require(not unknown, f"Unrecognized request argument supplied: {sorted(unknown)}")


def require_closed_objects(schema):
    if isinstance(schema, dict):
        if schema.get("type") == "object":
            require(schema.get("additionalProperties") is False, "Invalid schema: open object")
        schema = list(schema.values())
    for child in schema if isinstance(schema, list) else []:
        require_closed_objects(child)


def get_parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def split_words(text):
    return re.findall(r"\s*\S+", text)


class ProviderServer(FakeEndpoint):
    """Subclasses implement `parse` and `encode`.

    Attributes:
        failures: (status, message) pairs to send first.
        perceived: The `Request` of each accepted request.
        rejections: The message of each rejected request.
        headers: The headers of each request, as text.
    """

    key_header = "authorization"

    def __init__(self):
        super().__init__()
        self.failures, self.perceived, self.rejections, self.headers = [], [], [], []

    def respond(self, path, headers, body):
        self.requests.append(body)
        self.headers.append(str(headers))
        try:
            if self.failures:
                raise RejectionError(*self.failures.pop(0))
            require(API_KEY in (headers[self.key_header] or ""), "Unauthorized", 401)
            request = self.parse(path, body)
        except RejectionError as error:
            status, message = error.args
            self.rejections.append(message)
            return status, self.encode_error(status, message), {"retry-after": "0"}
        self.perceived.append(request)
        return 200, *self.encode(path, body, self.script(request))

    def encode_error(self, status, message):
        return {"error": {"message": message, "type": "invalid_request_error"}}

    def create_call_id(self, index):
        return f"call{len(self.perceived):03}{index:02}"


class ChatCompletionsServer(ProviderServer):
    """OpenAI's Chat Completions, for a model that does not reason."""

    def parse(self, path, body):
        from openai.types.chat.completion_create_params import CompletionCreateParamsBase

        require(path.endswith("/chat/completions"), "Unknown URL", 404)
        require_known_fields(body, CompletionCreateParamsBase)
        require(body["stream"] or "stream_options" not in body, "stream_options needs stream")
        require("tools" in body or "tool_choice" not in body, "tool_choice needs tools")
        request = Request(can_call="tools" in body and body.get("tool_choice") != "none")
        if json_schema := body.get("response_format", {}).get("json_schema"):
            request.schema = json_schema["schema"]
            if json_schema["strict"]:
                require_closed_objects(request.schema)
        pending_ids = []
        for message in body["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in pending_ids, "No such preceding tool call")
                pending_ids.remove(message["tool_call_id"])
                request.result_count += 1
            else:
                require(not pending_ids, "tool_calls must be followed by tool messages")
                pending_ids = [call["id"] for call in message.get("tool_calls", [])]
            for part in get_parts(message["content"]):
                if part["type"] == "text":
                    request.texts.append(part["text"])
                else:
                    require(part["type"] == "image_url", f"Invalid value: {part['type']}")
                    require(message["role"] == "user", "Image URLs are only allowed for 'user'")
                    request.add_image(part["image_url"]["url"])
        require(not pending_ids, "tool_calls must be followed by tool messages")
        return request

    def build_message_fields(self, turn):
        calls = [
            {
                "id": self.create_call_id(index),
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(turn.calls)
        ]
        return {"tool_calls": calls} if calls else {}

    def encode(self, path, body, turn):
        reason = "length" if turn.truncated else "tool_calls" if turn.calls else "stop"
        completion = make_completion(turn.text or None, reason, **self.build_message_fields(turn))
        if body["stream"]:
            return encode_events(split_completion(completion, body)), EVENT_STREAM
        return completion, {}


def get_call_messages(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


class DeepSeekServer(ChatCompletionsServer):
    """DeepSeek and Kimi: a message with calls must come back with its `reasoning_content`."""

    def parse(self, path, body):
        for message in get_call_messages(body):
            require(message.get("reasoning_content") == REASONING, "Missing reasoning_content")
        return super().parse(path, body)

    def build_message_fields(self, turn):
        return super().build_message_fields(turn) | {"reasoning_content": REASONING}


class GeminiCompatibleServer(ChatCompletionsServer):
    """Gemini 3 through Chat Completions: the first call of a message has a thought signature."""

    extra_content = {"google": {"thought_signature": SIGNATURE}}

    def parse(self, path, body):
        for message in get_call_messages(body):
            is_signed = message["tool_calls"][0].get("extra_content") == self.extra_content
            require(is_signed, "Function call is missing a thought_signature")
        return super().parse(path, body)

    def build_message_fields(self, turn):
        fields = super().build_message_fields(turn)
        if turn.calls:
            fields["tool_calls"][0]["extra_content"] = self.extra_content
        return fields


class MistralServer(ChatCompletionsServer):
    """Mistral: call ids have nine letters or digits, and no user message follows a tool's."""

    def parse(self, path, body):
        for message in get_call_messages(body):
            for call in message["tool_calls"]:
                require(re.fullmatch("[a-zA-Z0-9]{9}", call["id"]), "Invalid tool call id")
        roles = " ".join(message["role"] for message in body["messages"])
        require("tool user" not in roles, "Unexpected role 'user' after role 'tool'")
        return super().parse(path, body)


class ResponsesServer(ChatCompletionsServer):
    """OpenAI, for a reasoning model: it takes tools only through the Responses API."""

    def parse(self, path, body):
        from openai.types.responses.response_create_params import ResponseCreateParamsBase

        if not path.endswith("/responses"):
            require(
                "tools" not in body,
                "Function tools with reasoning_effort are not supported for this model in"
                " /v1/chat/completions. Use /v1/responses or set reasoning_effort to 'none'.",
            )
            require("max_tokens" not in body, "Unsupported parameter: 'max_tokens'")
            require("temperature" not in body, "Unsupported value: 'temperature'")
            return super().parse(path, body)
        require_known_fields(body, ResponseCreateParamsBase)
        require("temperature" not in body, "Unsupported parameter: 'temperature'")
        require(all("name" in tool for tool in body.get("tools", [])), "Missing tools[0].name")
        request = Request(can_call="tools" in body and body.get("tool_choice") != "none")
        if text_format := body.get("text", {}).get("format"):
            request.schema = text_format["schema"]
            if text_format["strict"]:
                require_closed_objects(request.schema)
        pending_ids, previous_type = [], None
        for item in body["input"]:
            if item["type"] == "reasoning":
                is_known = body.get("store", True) or item.get("encrypted_content") == SIGNATURE
                require(is_known, "Items are not persisted when `store` is false", 404)
            elif item["type"] == "function_call":
                is_complete = previous_type in ("reasoning", "function_call")
                require(is_complete, "function_call was provided without its 'reasoning' item")
                pending_ids.append(item["call_id"])
            elif item["type"] == "function_call_output":
                require(item["call_id"] in pending_ids, "No tool call found for this output")
                pending_ids.remove(item["call_id"])
                request.result_count += 1
            content = item.get("output") or item.get("content") or []
            text_type = "output_text" if item.get("role") == "assistant" else "input_text"
            for part in get_parts(content):
                if part["type"] == "input_image":
                    request.add_image(part["image_url"])
                else:
                    require(isinstance(content, str) or part["type"] == text_type, "Invalid value")
                    request.texts.append(part["text"])
            previous_type = item["type"]
        require(not pending_ids, "No tool output found for function call")
        return request

    def encode(self, path, body, turn):
        if not path.endswith("/responses"):
            return super().encode(path, body, turn)
        number = len(self.perceived)
        items = [{"type": "reasoning", "id": f"rs_{number}", "summary": []}]
        if "reasoning.encrypted_content" in body.get("include", []):
            items[0]["encrypted_content"] = SIGNATURE
        for index, (name, arguments) in enumerate(turn.calls):
            ids = {"id": f"fc_{number}_{index}", "call_id": self.create_call_id(index)}
            items.append({"type": "function_call", "name": name, **ids})
            items[-1]["arguments"] = json.dumps(arguments)
        if turn.text:
            content = [{"type": "output_text", "text": turn.text, "annotations": []}]
            message = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
            items.append(message | {"status": "completed", "content": content})
        response = {
            **{"id": f"resp_{number}", "object": "response", "created_at": 1, "model": "fake"},
            **{"output": items, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True},
            "status": "incomplete" if turn.truncated else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if turn.truncated else None,
            "usage": {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10},
        }
        if not body["stream"]:
            return response, {}
        events = [{"type": "response.created", "response": response | {"output": []}}]
        for index, item in enumerate(items):
            location = {"output_index": index, "item_id": item["id"], "content_index": 0}
            start = item | {"encrypted_content": None} if item["type"] == "reasoning" else item
            deltas = []
            if item["type"] == "function_call":
                start, deltas = item | {"arguments": ""}, [item["arguments"]]
            elif item["type"] == "message":
                start, deltas = item | {"content": []}, split_words(turn.text)
            kind = "output_text" if item["type"] == "message" else "function_call_arguments"
            events.append({"type": "response.output_item.added", "item": start, **location})
            events += [{"type": f"response.{kind}.delta", "delta": d, **location} for d in deltas]
            events.append({"type": "response.output_item.done", "item": item, **location})
        events.append({"type": f"response.{response['status']}", "response": response})
        return encode_events(events), EVENT_STREAM


class AnthropicServer(ProviderServer):
    """The Messages API, for a model that always thinks."""

    thinking = {"type": "thinking", "thinking": REASONING, "signature": SIGNATURE}

    def encode_error(self, status, message):
        return {"type": "error", **super().encode_error(status, message)}

    def parse(self, path, body):
        from anthropic.types.message_create_params import MessageCreateParamsBase

        require_known_fields(body, MessageCreateParamsBase)
        require("max_tokens" in body, "max_tokens: Field required")
        require("temperature" not in body, "`temperature` is deprecated for this model.")
        choice = body.get("tool_choice", {"type": "auto"})["type"]
        require(choice in ("auto", "none"), "Thinking may not be enabled with a forced tool_choice")
        require(all("input_schema" in tool for tool in body.get("tools", [])), "input_schema")
        request = Request(can_call="tools" in body and choice != "none")
        request.schema = body.get("output_config", {}).get("format", {}).get("schema")
        require_closed_objects(request.schema)
        request.texts += [block["text"] for block in get_parts(body.get("system"))]
        pending_ids, used_ids = [], []
        for message in body["messages"]:
            require(message["role"] in ("user", "assistant"), "Unexpected role")
            blocks = get_parts(message["content"])
            leading_ids = [block.get("tool_use_id") for block in blocks[: len(pending_ids)]]
            require(leading_ids == pending_ids, "tool_use without tool_result immediately after")
            request.result_count += len(pending_ids)
            pending_ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
            used_ids += pending_ids
            if pending_ids:
                require("tools" in body, "Requests with tool_use blocks must define tools")
                require(blocks[0] == self.thinking, "Expected the unmodified `thinking` block")
            for block in blocks:
                is_result = block["type"] == "tool_result"
                for part in get_parts(block["content"]) if is_result else [block]:
                    if part["type"] == "image":
                        require(part["source"]["media_type"].startswith("image/"), "media_type")
                        request.add_image(part["source"]["data"])
                    elif part["type"] == "text":
                        require(part["text"].strip(), "Text content blocks must be non-empty")
                        request.texts.append(part["text"])
                    else:
                        require(part["type"] in ("thinking", "tool_use"), "Invalid block type")
        require(len(set(used_ids)) == len(used_ids), "tool_use ids must be unique")
        require(body["messages"][-1]["role"] == "user", "This model does not support prefill")
        return request

    def encode(self, path, body, turn):
        blocks = [self.thinking, *([{"type": "text", "text": turn.text}] if turn.text else [])]
        for index, (name, arguments) in enumerate(turn.calls):
            call_id = self.create_call_id(index)
            blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
        reason = "max_tokens" if turn.truncated else "tool_use" if turn.calls else "end_turn"
        usage = {"input_tokens": 7, "output_tokens": 3}
        message = {"id": f"msg_{len(self.perceived)}", "type": "message", "role": "assistant"}
        message |= {"model": "fake", "usage": usage}
        if not body.get("stream"):
            return message | {"content": blocks, "stop_reason": reason}, {}
        events = [{"type": "message_start", "message": message | {"content": []}}]
        for index, block in enumerate(blocks):
            if block["type"] == "text":
                start = block | {"text": ""}
                deltas = [{"type": "text_delta", "text": w} for w in split_words(turn.text)]
            elif block["type"] == "tool_use":
                start = block | {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            else:
                start = block | {"thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": REASONING}]
                deltas.append({"type": "signature_delta", "signature": SIGNATURE})
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage})
        return encode_events([*events, {"type": "message_stop"}]), EVENT_STREAM


class GeminiServer(ProviderServer):
    """`generateContent`. Unlike Google's, it does not accept LangChain's placeholder signature."""

    key_header = "x-goog-api-key"

    def encode_error(self, status, message):
        return {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}

    def parse(self, path, body):
        from google.genai.types import Content

        config = body.get("generationConfig", {})
        mode = body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
        request = Request(can_call="tools" in body and mode != "NONE")
        request.schema = config.get("responseJsonSchema")
        if request.schema:
            require(config.get("responseMimeType") == "application/json", "Invalid mime type")
            require(
                "tools" not in body or "gemini-2" not in path,
                "Function calling with a response mime type: 'application/json' is unsupported",
            )
        request.texts += [p["text"] for p in body.get("systemInstruction", {}).get("parts", [])]
        pending_names, previous_role = [], None
        for fields in body["contents"]:
            content = Content.model_validate_json(json.dumps(fields))
            results = [part.function_response for part in content.parts if part.function_response]
            require(
                [result.name for result in results] == pending_names,
                "The function response parts must match the function call parts",
            )
            request.result_count += len(results)
            request.texts += [json.dumps(result.response) for result in results]
            calls = [part for part in content.parts if part.function_call]
            pending_names = [part.function_call.name for part in calls]
            if calls:
                require(previous_role == "user", "A function call turn must follow a user turn")
                is_signed = calls[0].thought_signature == base64.b64decode(SIGNATURE)
                require(is_signed, "Function call is missing a thought_signature")
            for part in content.parts:
                if part.inline_data:
                    request.add_image(base64.b64encode(part.inline_data.data).decode())
                elif part.text:
                    request.texts.append(part.text)
            previous_role = content.role
        require(previous_role == "user", "The last turn must be the user's")
        return request

    def encode(self, path, body, turn):
        parts = [{"functionCall": {"name": name, "args": args}} for name, args in turn.calls]
        if parts:
            parts[0]["thoughtSignature"] = SIGNATURE
        is_stream = "streamGenerateContent" in path
        texts = split_words(turn.text) if is_stream else [turn.text]
        chunks = [
            {"candidates": [{"content": {"role": "model", "parts": chunk_parts}}]}
            for chunk_parts in ([parts] if parts else [[{"text": text}] for text in texts])
        ]
        chunks[-1]["candidates"][0]["finishReason"] = "MAX_TOKENS" if turn.truncated else "STOP"
        usage = {"promptTokenCount": 7, "candidatesTokenCount": 3, "totalTokenCount": 10}
        chunks[-1] |= {"usageMetadata": usage, "modelVersion": "fake"}
        return (encode_events(chunks), EVENT_STREAM) if is_stream else (chunks[0], {})


class OllamaServer(ProviderServer):
    """`/api/chat` and `/api/show`. Like Ollama, it drops leading messages that exceed `num_ctx`."""

    capabilities = ["completion", "vision", "tools"]

    def respond(self, path, headers, body):
        if path.endswith("/api/show"):
            model_info = {"general.architecture": "fake", "fake.context_length": 65_536}
            return 200, {"capabilities": self.capabilities, "model_info": model_info}, {}
        if path.endswith("/chat/completions"):  # This API has no `num_ctx`.
            completion = make_completion("What was the question?")
            return 200, completion | {"system_fingerprint": "fp_ollama"}, {}
        return super().respond(path, headers, body)

    def encode_error(self, status, message):
        return {"error": message}

    def parse(self, path, body):
        tools = body.get("tools")
        require(not tools or "tools" in self.capabilities, "fake does not support tools")
        require(not body.get("think") or "thinking" in self.capabilities, "No thinking")
        # A schema constrains decoding, so that no call can be generated.
        request = Request(can_call=bool(tools) and not body.get("format"))
        request.schema = body.get("format")
        messages = list(body["messages"])
        context_length = body.get("options", {}).get("num_ctx", 4096)
        while len(messages) > 1 and context_length < sum(
            len(m.get("content", "")) // 4 + 768 * len(m.get("images", [])) for m in messages
        ):
            del messages[0]
        for message in messages:
            for call in message.get("tool_calls", []):
                require(isinstance(call["function"]["arguments"], dict), "cannot unmarshal string")
            request.result_count += message["role"] == "tool"
            request.texts.append(message.get("content", ""))
            if message["role"] == "user":  # Not every template renders a tool's images.
                for image in message.get("images", []):
                    request.add_image(image)
        return request

    def encode(self, path, body, turn):
        calls = [{"function": {"name": name, "arguments": args}} for name, args in turn.calls]
        messages = [{"content": word} for word in split_words(turn.text)]
        messages.append({"content": "", "tool_calls": calls})
        lines = [{"model": "fake", "message": {"role": "assistant", **m}} for m in messages]
        lines[-1] |= {"done": True, "done_reason": "length" if turn.truncated else "stop"}
        lines[-1] |= {"prompt_eval_count": 7, "eval_count": 3}
        return "\n".join(map(json.dumps, lines)).encode(), {"content-type": "application/x-ndjson"}
