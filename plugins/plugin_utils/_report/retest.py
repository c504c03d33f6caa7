"""retest.txt: the hosts that failed, went untested or have an outlier, for --limit @retest.txt.

After a test between nodes it also has sound nodes to pair them with.
"""

from __future__ import annotations

import re

from ...module_utils._core.finding import counts
from ...module_utils._core.status import UNFIT
from ...module_utils._judging.fleet_checks import OUTLIER
from .._internode.partners import partners_for
from .document import Document, records_between_nodes

_PLAIN_NAME = re.compile(r"\w[\w.:@-]*")
# An empty file would select every host.
_NONE = "# none\n"


def _pattern(name: str) -> str:
    """Ansible reads !, &, ~, * and [ as operators. Such a name is written as a regular expression for itself."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    escaped = (re.escape(char) if char.isprintable() else char.encode("unicode_escape").decode() for char in name)
    return rf"~{''.join(escaped)}\Z"


def hosts_to_retest(document: Document) -> list[str]:
    return [
        name
        for name, host in document["hosts"].items()
        if host["status"] in UNFIT
        or any(found["check"] == OUTLIER.name and counts(found) for found in host["findings"])
    ]


def render_retest(document: Document) -> str:
    names = hosts_to_retest(document)
    partners = partners_for(set(names), records_between_nodes(document))
    return "".join(_pattern(name) + "\n" for name in sorted([*names, *partners])) or _NONE
