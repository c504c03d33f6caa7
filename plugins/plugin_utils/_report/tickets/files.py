"""The names of a run's files for single hosts, such as tickets/<host>.txt."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Collection

from ....module_utils._core.finding import UNFIT
from ..._runs.folder import TICKETS
from ..report import Report

_ORDINARY = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
_MOST_KEPT = 60


def _escaped(name: str) -> str:
    """No ordinary name has a plus sign, and the digest keeps the others apart."""
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"{re.sub('^-|[^A-Za-z0-9-]', '_', name[:_MOST_KEPT])}+{digest}"


def file_stems(names: Collection[str]) -> dict[str, str]:
    """By host name. They differ even where the file system ignores case."""
    alike = Counter(name.lower() for name in names)

    def is_safe(name: str) -> bool:
        return bool(_ORDINARY.fullmatch(name)) and (name == name.lower() or alike[name.lower()] == 1)

    return {name: name if is_safe(name) else _escaped(name) for name in names}


def ticket_files(report: Report) -> dict[str, str]:
    """Each unfit host, by its ticket's path in the run's folder."""
    stems = file_stems(report.hosts)
    return {f"{TICKETS}/{stems[name]}.txt": name for name, host in report.hosts.items() if host["status"] in UNFIT}
