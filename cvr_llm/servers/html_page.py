"""Bundle the files of `web/` and a page's data into one HTML document, with no build step."""

import base64
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

type PageType = Literal["report", "review"]

_WEB_DIRECTORY = Path(__file__).with_name("web")
# Added to the Content Security Policy in page.html.
_CSP_DIRECTIVES = {"report": "img-src data:", "review": "img-src 'self' data:; connect-src 'self'"}


def render_page(page_type: PageType, title: str, data: Mapping[str, Any]) -> bytes:
    """Return an HTML document that contains all its scripts and styles.

    Args:
        page_type: The subdirectory of `web/` to bundle, in addition to `web/shared/`.
        title: The page's title and heading.
        data: Embedded as JSON, which the scripts read as `pageData`.

    Returns:
        The document in UTF-8. The same arguments always give the same bytes.
    """
    from jinja2 import Environment
    from jinja2.utils import htmlsafe_json_dumps

    # An import map of data URLs lets the modules import each other inside a single file.
    modules = {
        f"{path.parent.name}/{path.name}": _encode_module(path)
        for path in _list_assets(page_type, "js")
    }
    style = "".join(path.read_text("utf-8") for path in _list_assets(page_type, "css"))
    data_json = htmlsafe_json_dumps(data, separators=(",", ":"))
    # A hash is a reproducible nonce that injected text cannot contain, since it covers that text.
    nonce = hashlib.sha256(f"{title}{data_json}".encode(errors="replace")).hexdigest()
    template_source = (_WEB_DIRECTORY / "page.html").read_text("utf-8")
    template = Environment(autoescape=True).from_string(template_source)
    html = template.render(
        page_type=page_type,
        title=title,
        data=data_json,
        style=style,
        modules=modules,
        nonce=nonce,
        csp_directives=_CSP_DIRECTIVES[page_type],
    )
    return html.encode(errors="replace")


def _list_assets(page_type: PageType, suffix: str) -> list[Path]:
    shared_paths = sorted(_WEB_DIRECTORY.glob(f"shared/*.{suffix}"))
    return shared_paths + sorted(_WEB_DIRECTORY.glob(f"{page_type}/*.{suffix}"))


def _encode_module(path: Path) -> str:
    """Return a script as a data URL. The `sourceURL` comment names it in stack traces."""
    comment = f"//# sourceURL={path.relative_to(_WEB_DIRECTORY).as_posix()}"
    source = path.read_bytes() + comment.encode()
    return "data:text/javascript;base64," + base64.b64encode(source).decode()
