"""How the page writes a number, a node's link and a script's data."""

from __future__ import annotations

from urllib.parse import quote

from markupsafe import Markup

from ....module_utils._core.untyped import to_json


def anchor(host: str) -> str:
    return "node=" + quote(host, safe="", errors="surrogatepass")


def as_script_data(data: object) -> Markup:
    """JSON for a script element. "<" is escaped, so that no text can close the element."""
    return Markup(to_json(data).replace("<", "\\u003c"))


def figure(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.1f}"
