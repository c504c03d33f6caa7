"""Writes retest.txt, the hosts to test again with `--limit @retest.txt`.

The file lists the hosts that failed, went untested, have an outlier or were held by the gate. After a test between
nodes it also lists sound nodes to pair them with.
"""

from __future__ import annotations

import re

from ...module_utils._core.finding import UNFIT, affects_verdict
from ...module_utils._rules.controller_checks import OUTLIER
from .._rounds.partners import partners_for
from .document import Document, records_between_nodes
from .report import Report

_PLAIN_NAME = re.compile(r"\w[\w.:@-]*")
# Written if there is nothing to retest. With an empty file, --limit would select every host.
_NO_HOSTS = "# none\n"


def pattern_for(name: str, *, in_a_file: bool = False) -> str:
    """Return the pattern by which Ansible's --limit selects exactly this host.

    Ansible reads ! & ~ * [ as operators, and splits a command line's pattern at commas and colons. A name with any of
    these characters becomes a regular expression in which they are written as character codes.
    """
    if _PLAIN_NAME.fullmatch(name) and (in_a_file or ":" not in name):
        return name
    codes = (f"\\x{ord(char):02x}" if ord(char) < 256 else f"\\U{ord(char):08x}" for char in name)
    spelled = (char if char.isascii() and char.isalnum() else code for char, code in zip(name, codes))
    return rf"~{''.join(spelled)}\Z"


def hosts_to_retest(document: Document) -> list[str]:
    return [
        name
        for name, host in document["hosts"].items()
        if host["status"] in UNFIT
        or (host["gate"] and host["gate"]["needs_retest"])
        or any(found["check"] == OUTLIER.name and affects_verdict(found) for found in host["findings"])
    ]


def render_retest(report: Report) -> str:
    names = hosts_to_retest(report.document)
    statuses = {name: record["status"] for name, record in records_between_nodes(report.document).items()}
    partners = partners_for(set(names), report.partners.locations, statuses)
    return "".join(pattern_for(name, in_a_file=True) + "\n" for name in sorted([*names, *partners])) or _NO_HOSTS
