"""How the page writes a number, a node's link and a script's data."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import quote

from markupsafe import Markup, escape

from ..._runs.codec import encode
from ..text import one_line


def anchor(host: str) -> str:
    """Return the URL fragment that opens the host's details."""
    return "node=" + quote(host, safe="", errors="surrogatepass")


def node_link(host: str) -> Markup:
    """Return a link to the host's details. A Jinja macro would be several times slower, and a page has thousands."""
    return Markup(f'<a class="host" href="#{anchor(host)}">{escape(one_line(host))}</a>')


def node_link_list(hosts: Iterable[str]) -> Markup:
    return Markup(" ".join(map(node_link, hosts)))


def as_script_data(data: object) -> Markup:
    """Encode JSON for a script element. "<" is escaped, so that no text can close the element."""
    return Markup(encode(data).decode().replace("<", "\\u003c"))


def figure(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.1f}"
