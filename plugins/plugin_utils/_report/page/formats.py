"""How the page writes a number, a link to a node or a part, and a script's data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from markupsafe import Markup, escape

from ....module_utils._core.subject import Subject, link_ends, subject_label
from ..._runs.codec import encode
from ..document import HostReport
from ..text import one_line


class PartLink(NamedTuple):
    name: str  # as a person says it, such as "GPU 3"
    at: str  # the part's name in the page's URL


def part_link(subject: Subject, host: HostReport) -> PartLink | None:
    """Return None if the subject is the whole node. A MIG instance gives its parent GPU."""
    if not (label := subject_label(subject)):
        return None
    gpus = {gpu["pci_address"]: f"GPU {gpu['index']}" for gpu in host["gpus"] if gpu["index"] is not None}
    if subject["kind"] == "domain":
        return PartLink("NVLink domain", label)
    if subject["kind"] == "link":
        return PartLink(" to ".join(gpus.get(end, end) for end in link_ends(str(subject["id"]))), label)
    return PartLink(gpus.get(label, f"GPU {label}") if subject["kind"] in ("gpu", "instance") else label, label)


def anchor(host: str, at: str | None = None) -> str:
    """Return the URL fragment that opens the host's details, at the part with the label `at`."""
    fragment = "node=" + quote(host, safe="", errors="surrogatepass")
    return f"{fragment}&at={quote(one_line(at), safe=':')}" if at else fragment


def node_link(host: str, at: str | None = None) -> Markup:
    """Return a link to the host's details. A Jinja macro would be several times slower, and a page has thousands."""
    return Markup(f'<a class="host" href="#{escape(anchor(host, at))}">{escape(one_line(host))}</a>')


def node_link_list(hosts: Iterable[str]) -> Markup:
    return Markup(" ".join(map(node_link, hosts)))


def as_script_data(data: object) -> Markup:
    """Encode JSON for a script element. "<" is escaped, so that no text can close the element."""
    return Markup(encode(data).decode().replace("<", "\\u003c"))


def figure(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.1f}"
