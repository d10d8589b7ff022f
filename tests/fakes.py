"""Fake models: a scripted LangChain chat model, and an OpenAI-compatible server on loopback."""

import itertools
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

EVENT_STREAM = {"content-type": "text/event-stream"}
_endpoint_ids = itertools.count()


class ScriptedChatModel(BaseChatModel):
    """Replies with `script(text of the last message)`, and records each message list in `calls`."""

    script: Any
    calls: list = []

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, **_):
        self.calls.append(messages)
        reply = AIMessage(self.script(str(messages[-1].text)))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def generate_default_reply(text):
    """Return a well-formed reply to each prompt. Chooses "red", or else the first option."""
    if "Answer with the letter" in text:
        red = re.search(r"^([A-Z])\. red$", text, re.MULTILINE)
        return red[1] if red else "A"
    if count := re.search(r"numbers of the best (\d+)", text):
        return ", ".join(str(number) for number in range(1, int(count[1]) + 1))
    if "Answer Yes or No" in text:
        return "Yes"
    if "Answer A, B or Equal" in text:
        a, b = (len(re.search(f"Description {letter}: (.*)", text)[1]) for letter in "AB")
        return "A" if a > b else "B" if b > a else "Equal"
    if "exactly as listed" in text:
        return json.dumps({"answer": ["not on the list", *text.split("\n")[1:-1]]})
    if match := re.match(r'Write (\d+) different sentences .*"(.+)"', text):
        return "Here you are:\n" + "\n".join(f"{n}. A {match[2]}." for n in range(int(match[1])))
    if "Guess:" in text:
        return "What is beside it?"
    if text.startswith("Task:"):
        return "Describe what is beside it." if "Question:" in text else "Describe the colours."
    return f"Seen: {text[:40]}"


def make_completion(content, finish_reason="stop", **message):
    """Return the body of a Chat Completions response. `message` adds fields to its message."""
    choice = {"message": {"role": "assistant", "content": content, **message}}
    return {
        "id": "1",
        "object": "chat.completion",
        "model": "fake",
        "choices": [choice | {"index": 0, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10},
    }


def split_completion(completion, request):
    """Return the chunks in which a Chat Completions server streams `completion`."""
    choice = completion["choices"][0]
    message = dict(choice["message"])
    words = re.findall(r"\s*\S+|\s+", message.pop("content") or "")
    calls = message.pop("tool_calls", [])
    deltas = [message, *({"content": word} for word in words)]
    deltas += [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls)]
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    header = completion | {"object": "chat.completion.chunk", "usage": None}
    chunks = [header | {"choices": [choice]} for choice in choices]
    if request.get("stream_options", {}).get("include_usage"):
        chunks.append(header | {"choices": [], "usage": completion["usage"]})
    return chunks


def encode_events(events):
    """Encode JSON objects as server-sent events, each named by its "type" if it has one."""
    return "".join(
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    ).encode()


def get_last_message_text(request):
    content = request["messages"][-1]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


class FakeEndpoint(ThreadingHTTPServer):
    """A Chat Completions server on 127.0.0.1. It streams a completion if the request asks.

    Attributes:
        queued_responses: Sent first, one per request. Each is (status, body, headers), or "hang"
            to stall for three seconds before the normal reply.
        request_hook: Otherwise called with the request body. Returns such a response, or None.
        script: Otherwise maps the text of the last message to the reply.
        delay: Seconds to wait before each response.
        requests: The body of each request received.
        keys: The Authorization header of each request received.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.script = generate_default_reply
        self.queued_responses = []
        self.requests = []
        self.keys = []
        self.delay = 0
        self.request_hook = lambda request: None
        # The path is unique, because ports are reused and clients cache state per URL.
        self.url = f"http://127.0.0.1:{self.server_port}/{next(_endpoint_ids)}/v1"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def respond(self, path, headers, request):
        """Return the status, body and headers of the response to `request`."""
        self.requests.append(request)
        self.keys.append(headers["authorization"])
        time.sleep(self.delay)
        queue = self.queued_responses
        response = queue.pop(0) if queue else self.request_hook(request)
        if response == "hang":
            time.sleep(3)
            response = None
        if response is None:
            response = 200, make_completion(self.script(get_last_message_text(request))), {}
        status, body, headers = response
        if request.get("stream") and isinstance(body, dict) and body.get("choices"):
            return status, encode_events(split_completion(body, request)), EVENT_STREAM | headers
        return response

    def handle_error(self, request, client_address):
        """Ignore the error: several tests disconnect the client on purpose."""


class _RequestHandler(BaseHTTPRequestHandler):
    server: FakeEndpoint
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, body, headers = self.server.respond(self.path, self.headers, request)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        default_headers = {"content-type": "application/json", "content-length": str(len(body))}
        for name, value in (default_headers | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = "content-length" in headers

    def log_message(self, *_):
        pass
