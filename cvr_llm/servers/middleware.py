"""ASGI middleware that protects a loopback server from DNS rebinding, CSRF and oversized requests.

CORS alone is not enough: a page can send a text/plain POST, which needs no preflight request.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MAX_REQUEST_BYTES = 48_000_000  # Fits the largest accepted image in base64.


def create_guard_middleware(
    extra_hosts: Sequence[str] = (), extra_origin: str | None = None
) -> list[Middleware]:
    """Return the middleware that checks a request's Host header, Origin header and body size.

    Args:
        extra_hosts: Host names to accept besides 127.0.0.1 and localhost.
        extra_origin: An origin to accept besides the server's own.
    """
    return [
        Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost", *extra_hosts]),
        Middleware(_OriginMiddleware, extra_origin),
        Middleware(_BodyLimitMiddleware, extra_origin),
    ]


@dataclass
class _OriginMiddleware:
    """Responds with 403 to a cross-origin request, unless it comes from `extra_origin`."""

    app: ASGIApp
    extra_origin: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        if headers.get("origin") in (None, self.extra_origin, f"http://{headers.get('host')}"):
            return await self.app(scope, receive, send)
        response = PlainTextResponse("This origin may not use the server.", 403)
        return await response(scope, receive, send)


@dataclass
class _BodyLimitMiddleware:
    """Buffers the request body, and responds with 413 if it exceeds `_MAX_REQUEST_BYTES`."""

    app: ASGIApp
    extra_origin: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if (messages := await _buffer_body(scope, receive)) is None:
            return await self._create_error_response()(scope, receive, send)

        async def receive_buffered() -> Message:
            return messages.popleft() if messages else await receive()

        return await self.app(scope, receive_buffered, send)

    def _create_error_response(self) -> ASGIApp:
        text = f"The request is too large: expected at most {_MAX_REQUEST_BYTES // 10**6} MB."
        response = PlainTextResponse(text, 413)
        if self.extra_origin:  # Without CORS headers, its page cannot read the message.
            response.headers["access-control-allow-origin"] = self.extra_origin
            response.headers["access-control-allow-credentials"] = "true"
        return response


async def _buffer_body(scope: Scope, receive: Receive) -> deque[Message] | None:
    """Return all messages of the body, or None as soon as it is known to exceed the limit."""
    if int(Headers(scope=scope).get("content-length", 0)) > _MAX_REQUEST_BYTES:
        return None
    messages = deque[Message]()
    byte_count = 0
    while not messages or messages[-1].get("more_body"):
        messages.append(await receive())
        byte_count += len(messages[-1].get("body", b""))  # A chunked body declares no length.
        if byte_count > _MAX_REQUEST_BYTES:
            return None
    return messages
