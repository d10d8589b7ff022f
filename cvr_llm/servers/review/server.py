"""The review's HTTP server. It listens on loopback, and requires a secret token in the path."""

import json
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import uvicorn
from pydantic import ValidationError, validate_call
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from cvr_llm.errors import CvrError, InputError, summarize_error
from cvr_llm.servers.middleware import create_guard_middleware
from cvr_llm.servers.review import decisions, export, label_editing
from cvr_llm.servers.review.api import ReviewApi

_DEFAULT_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
# An image's URL has the file's content hash, so the response never changes.
_IMAGE_HEADERS = {"cache-control": "private, max-age=86400, immutable"}
_INVALID_TOKEN_MESSAGE = "Invalid token: open the URL that `cvr review` printed."


class ReviewServer:
    """Binds its port on construction, so that a port in use is reported before any file is read.

    Args:
        port: With 0, the operating system chooses a free port.

    Attributes:
        url: The page's URL, which contains the token.
        single_use_url: Redirects to `url` once. It is for a browser's command line, which other
            users of the machine can read.
    """

    def __init__(self, port: int = 0) -> None:
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"Port {port} is not free: choose another, or omit --port.") from error
        # The token is in the path, because a browser sends a cookie to every port of a host.
        self._token = secrets.token_urlsafe(24)
        self._single_use_token = secrets.token_urlsafe(24)
        origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.url = f"{origin}/{self._token}/"
        self.single_use_url = f"{origin}/{self._single_use_token}/"

    def run(self, api: ReviewApi) -> None:
        """Serve `api` until Ctrl-C or a call to `stop`."""
        authentication = Middleware(_TokenMiddleware, self._token, self._single_use_token)
        app = Starlette(
            routes=[Mount(f"/{self._token}", routes=_create_routes(api))],
            middleware=[authentication, *create_guard_middleware()],
        )
        # An access log would contain the token.
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
        self._uvicorn_server = uvicorn.Server(config)
        self._uvicorn_server.run([self._socket])

    def stop(self) -> None:
        """Make `run`, in another thread, return."""
        self._uvicorn_server.should_exit = True


def _create_routes(api: ReviewApi) -> list[Route]:
    get_handlers: dict[str, Callable[..., Any]] = {
        "/revision": api.get_revision,
        "/files": api.list_files,
    }
    post_handlers: dict[str, Callable[..., Any]] = {
        "/state": api.get_state,
        "/decide": partial(decisions.save_decisions, api.session),
        "/undo": partial(decisions.undo_change, api.session),
        "/add-label": partial(label_editing.add_label, api.session),
        "/rename-label": partial(label_editing.rename_label, api.session),
        "/remove-label": partial(label_editing.remove_label, api.session),
        "/table": api.export_table,
        "/tree": api.export_tree,
        "/sidecars": partial(export.export_sidecars, api.session),
    }
    image_endpoint = _create_endpoint(api.get_image, nullcontext(), "image/jpeg", _IMAGE_HEADERS)
    routes = [
        Route("/", _create_endpoint(api.get_page, api.lock, "text/html")),
        Route("/pictures/{size}/{file_hash}", image_endpoint),
    ]
    for method, handlers in [("GET", get_handlers), ("POST", post_handlers)]:
        for path, handler in handlers.items():
            routes.append(Route(path, _create_endpoint(handler, api.lock), methods=[method]))
    return routes


def _create_endpoint(
    handler: Callable[..., Any],
    lock: AbstractContextManager[Any],
    media_type: str | None = None,
    extra_headers: dict[str, str] | None = None,
) -> Callable[[Request], Awaitable[Response]]:
    """Return an endpoint that validates a request against the signature of `handler` and calls it.

    Args:
        handler: Called in a worker thread with the path parameters, and the JSON body of a POST
            or the query parameters of a GET.
        lock: Held during the call.
        media_type: Set if `handler` returns bytes. Otherwise its result is sent as JSON.
        extra_headers: Override `_DEFAULT_HEADERS` in a successful response.
    """
    validated_handler = validate_call(handler)
    headers = _DEFAULT_HEADERS | (extra_headers or {})

    def call_handler(arguments: dict[str, Any]) -> Any:
        with lock:
            return validated_handler(**arguments)

    async def handle_request(request: Request) -> Response:
        try:
            parameters = await request.json() if request.method == "POST" else request.query_params
            arguments = {**parameters, **request.path_params}
        except ValueError, TypeError:
            return _build_error_response("Invalid request body: expected a JSON object.", 400)
        try:
            result = await run_in_threadpool(call_handler, arguments)
        except CvrError as error:
            return _build_error_response(str(error), 400)
        except ValidationError as error:
            details = (f"{entry['loc'][0]}: {entry['msg']}" for entry in error.errors())
            return _build_error_response(f"Invalid request ({'; '.join(details)}).", 400)
        except Exception as error:
            logging.getLogger(__name__).exception("Request failed: %r", error)
            return _build_error_response(f"{type(error).__name__}: {summarize_error(error)}", 500)
        body = result if media_type else json.dumps(result)
        return Response(body, 200, headers, media_type or "application/json")

    return handle_request


def _build_error_response(message: str, status_code: int) -> Response:
    return PlainTextResponse(message.encode(errors="replace"), status_code, _DEFAULT_HEADERS)


@dataclass
class _TokenMiddleware:
    """Responds with 403 unless the first path segment is `token` or the unused single-use token."""

    app: ASGIApp
    token: str
    single_use_token: str | None  # None after its use

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_token = scope["raw_path"].removeprefix(b"/").partition(b"/")[0]
        await self._select_app(request_token)(scope, receive, send)

    def _select_app(self, request_token: bytes) -> ASGIApp:
        if secrets.compare_digest(request_token, self.token.encode()):
            return self.app
        if self.single_use_token and secrets.compare_digest(
            request_token, self.single_use_token.encode()
        ):
            self.single_use_token = None
            return RedirectResponse(f"/{self.token}/", headers=_DEFAULT_HEADERS)
        return PlainTextResponse(_INVALID_TOKEN_MESSAGE, 403)
