"""retest.txt: the hosts that failed or went untested, for --limit @retest.txt.

After a test between nodes it also has sound nodes to pair them with.
"""

from __future__ import annotations

import re

from ...module_utils._core.status import UNFIT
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


def render_retest(document: Document) -> str:
    unfit = [name for name, host in document["hosts"].items() if host["status"] in UNFIT]
    partners = partners_for(set(unfit), records_between_nodes(document))
    return "".join(_pattern(name) + "\n" for name in sorted([*unfit, *partners])) or _NONE
