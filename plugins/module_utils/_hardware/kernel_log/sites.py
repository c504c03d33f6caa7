"""Where on a GPU programs raised their exceptions (Xid 13). A program's own bug moves about; a bad TPC does not."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ..._core.log_events import ExceptionSite
from .times import Stamp

_SITE = re.compile(r"\(GPC (\d{1,2}), TPC (\d{1,2})\b", re.ASCII)
_PROCESS = re.compile(r"pid=(\d{1,10})(?:, name=([^,]{1,40}),)?", re.ASCII)
_INTERPRETERS = ("python", "pt_")  # Many different programs run under these names; PyTorch's threads start with pt_.
_ONE_CRASH_S = 10  # A crash logs several lines, all at once.
_MOST_GPUS, _MOST_SITES, _MOST_PROGRAMS = 64, 256, 16

Site = tuple[int, int]


@dataclass
class _Gpu:
    crashes: int = 0
    alone: Counter[Site] = field(default_factory=Counter)  # the crashes that named no other site
    programs: defaultdict[Site, set[str]] = field(default_factory=lambda: defaultdict(set))
    # The crash whose lines are being read.
    sites: set[Site] = field(default_factory=set)
    at_s: float | None = None
    pid: str | None = None
    name: str | None = None

    def end_crash(self) -> None:
        if len(self.sites) == 1 and len(self.alone) < _MOST_SITES:
            (site,) = self.sites
            self.alone[site] += 1
            named = self.name if self.name and not self.name.startswith(_INTERPRETERS) else self.pid
            if len(self.programs[site]) < _MOST_PROGRAMS:
                self.programs[site].add(named or f"crash {self.crashes}")
        self.crashes += bool(self.sites)
        self.sites, self.pid, self.name = set(), None, None


class Sites:
    def __init__(self) -> None:
        self._gpus: defaultdict[str, _Gpu] = defaultdict(_Gpu)

    def add(self, address: str, stamp: Stamp, text: str) -> None:
        """Pass every Xid 13 and 43: often only the last line of a crash names the process."""
        if address not in self._gpus and len(self._gpus) >= _MOST_GPUS:
            return
        gpu, at_s = self._gpus[address], stamp.unix_s or stamp.since_boot_s
        site, process = _SITE.search(text), _PROCESS.search(text)
        later = at_s is not None and gpu.at_s is not None and abs(at_s - gpu.at_s) > _ONE_CRASH_S
        if later or (process and gpu.pid not in (None, process[1])):
            gpu.end_crash()
        gpu.at_s = at_s
        if process:
            gpu.pid, gpu.name = process[1], process[2]
        if site and len(gpu.sites) < 2:
            gpu.sites.add((int(site[1]), int(site[2])))

    def commonest(self) -> list[ExceptionSite]:
        """For each GPU, the TPC that most often crashed alone. Call it after the last line."""
        found: list[ExceptionSite] = []
        for address, gpu in self._gpus.items():
            gpu.end_crash()
            found += [
                {
                    "pci_address": address,
                    "gpc": site[0],
                    "tpc": site[1],
                    "crashes": crashes,
                    "programs": len(gpu.programs[site]),
                    "all_crashes": gpu.crashes,
                }
                for site, crashes in gpu.alone.most_common(1)
            ]
        return found
