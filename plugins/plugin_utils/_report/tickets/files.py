"""tickets/<host>.txt."""

from __future__ import annotations

from urllib.parse import quote

from ....module_utils._core.status import UNFIT
from ..report import Report


def ticket_files(report: Report) -> dict[str, str]:
    """Each unfit host, by its ticket's path in the run's folder."""
    unfit = (name for name, host in report.hosts.items() if host["status"] in UNFIT)
    return {f"tickets/{quote(name, safe='', errors='surrogatepass')[:200]}.txt": name for name in unfit}
