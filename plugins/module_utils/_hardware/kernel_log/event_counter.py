"""Counts errors by kind and device in bounded memory, and decides whether each is from this boot or an earlier one.

Where on a GPU programs raised their exceptions (Xid 13). A program's own bug moves about; a bad TPC does not.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TypeVar, Union, cast

from ..._core.log_events import NIC_KINDS, ExceptionSite, HostEvent, LoggedLines, NoticeEvent, XidEvent
from ..._core.units import utc_at
from .driver_lines import LogNotice, outlasts_the_lookback
from .host_lines import HostError
from .timestamps import Clock, Stamp
from .xid_lines import EXCEPTION, STOPPED, Xid, trimmed

_THIS_BOOT, _EARLIER_BOOT = "this boot", "earlier boot"
# For lines whose boot is not known yet. They count as this boot's, unless a reboot follows in the log.
_DATED, _UNDATED = "dated", "undated"

# Slack for comparing a timestamp with the boot time, because both are rounded down to whole seconds.
_ROUNDING_S = 2
# Slack as a share of the uptime. NTP does not correct the kernel log's clock, so it drifts from the uptime.
_DRIFT = 0.001

# Limits on memory. Once there are 256 groups and an error has been seen on 16 devices, it is counted without a name
# for any further device. Its kind is always kept, so a flood of harmless errors cannot hide a fatal one.
_MANY_GROUPS, _DEVICES_OF_A_KIND = 256, 16
_MOST_ACTIONS = _MOST_REGISTERS = 16
_LONGEST_TEXT = 400

Key = Union[Xid, LogNotice, HostError]
K = TypeVar("K", bound=Key)


@dataclass
class _Group:
    count: int
    seen_at: float | None
    text: str
    position: int
    first_at: float | None  # None if any of its lines has no time
    is_recent: bool  # One of its lines is within the lookback.


class EventCounter:
    def __init__(self, clock: Clock, lookback_s: float | None, *, one_boot: bool = False) -> None:
        """With no lookback, lines of any age count. Pass one_boot if all lines are known to be from this boot."""
        self.clock = clock
        self._lookback_s = float("inf") if lookback_s is None else lookback_s
        self._one_boot = one_boot
        self._boot_id: str | None = None
        self._groups: dict[tuple[Key, str], _Group] = {}
        self._devices: Counter[tuple[Key, str]] = Counter()
        self._actions: set[str] = set()
        self._registers: set[tuple[int, ...]] = set()
        self._position = 0
        self.sites = Sites()

    def add(self, key: Key, stamp: Stamp, text: str, count: int = 1, *, before_boot: bool = False) -> None:
        """Pass before_boot for a line that tells of the boot before its own."""
        seen_at, era = self._place(stamp)
        recent = seen_at is None or self.clock.now - seen_at <= self._lookback_s + self._doubt_s(stamp)
        if recent and isinstance(key, Xid) and key.code in (EXCEPTION, STOPPED) and key.pci_address:
            self.sites.add(key.pci_address, stamp, text)
        if recent or (isinstance(key, LogNotice) and outlasts_the_lookback(key, before_boot=era == _EARLIER_BOOT)):
            self._position += 1
            group = _Group(count, seen_at, text[:_LONGEST_TEXT], self._position, seen_at, recent)
            self._merge(key, _EARLIER_BOOT if before_boot else era, group)

    def _doubt_s(self, stamp: Stamp) -> float:
        return _DRIFT * (stamp.since_boot_s or 0)

    def _place(self, stamp: Stamp) -> tuple[float | None, str]:
        """The line's Unix time, if it can be told, and which boot it belongs to."""
        clock, seen_at = self.clock, stamp.unix_s
        this_boot = self._one_boot or (clock.boot_id is not None and clock.boot_id == (stamp.boot_id or self._boot_id))
        if seen_at is not None:
            if clock.booted_at is None:
                return seen_at, _THIS_BOOT if this_boot else _DATED
            if seen_at >= clock.booted_at - _ROUNDING_S:
                return seen_at, _THIS_BOOT
            # If a line from this boot is dated before the boot, the clock was wrong then, so drop its time.
            return (None, _THIS_BOOT) if this_boot else (seen_at, _EARLIER_BOOT)
        if stamp.since_boot_s is not None and clock.uptime_s is not None:
            age_s = clock.uptime_s - stamp.since_boot_s
            # A stamp later than the uptime stays undated. It need not be from an earlier boot, because the uptime of
            # a container or a migrated VM can differ from its kernel's.
            if age_s >= -_ROUNDING_S - self._doubt_s(stamp):
                seen_at = clock.now - max(age_s, 0)
        return seen_at, _THIS_BOOT if this_boot else _UNDATED

    def _merge(self, key: Key, era: str, new: _Group) -> None:
        group = self._groups.get((key, era))
        if group is None:
            key = self._with_room(key, era)
            group = self._groups.setdefault((key, era), new)
        if group is not new:
            _join(group, new)

    def _with_room(self, key: Key, era: str) -> Key:
        if isinstance(key, Xid) and key.recovery_action and key.recovery_action not in self._actions:
            if len(self._actions) < _MOST_ACTIONS:
                self._actions.add(key.recovery_action)
            else:
                key = key._replace(recovery_action="other")
        if isinstance(key, Xid) and key.registers and key.registers not in self._registers:
            if len(self._registers) < _MOST_REGISTERS:
                self._registers.add(key.registers)
            else:
                key = key._replace(registers=None)
        kind = _on_any_device(key)
        if len(self._groups) >= _MANY_GROUPS and self._devices[kind, era] >= _DEVICES_OF_A_KIND:
            return kind
        self._devices[kind, era] += 1
        return key

    def driver_load(self, stamp: Stamp) -> None:
        """NVIDIA's driver began to load."""
        self._restart(stamp, lambda key: isinstance(key, Xid) or key.kind not in NIC_KINDS)

    def nic_restart(self, stamp: Stamp, address: str | None, ends: Collection[str]) -> None:
        self._restart(stamp, lambda key: isinstance(key, LogNotice) and key.pci_address == address and key.kind in ends)

    def _restart(self, stamp: Stamp, concerns: Callable[[Xid | LogNotice], bool]) -> None:
        """A line is from before a restart only if both its place and its time say so.

        Its place alone would not do, because journalctl -r lists the first load of a boot after all its Xids.
        """
        loaded_at, _era = self._place(stamp)
        # A watch sees only our own load test, and nothing excuses an Xid of that.
        if loaded_at is None or self._lookback_s == float("inf"):
            return
        for (key, era), group in list(self._groups.items()):
            if isinstance(key, HostError) or key.before_reload or era == _EARLIER_BOOT:
                continue
            if group.seen_at is not None and group.seen_at < loaded_at and concerns(key):
                self._devices.pop((_on_any_device(key), era), None)
                self._merge(key._replace(before_reload=True), era, self._groups.pop((key, era)))

    def boot_marker(self, boot_id: str | None) -> None:
        """Handle journalctl's "-- Boot ID --" line, which names the boot of the lines that follow.

        Another boot's ID is not taken as a reboot, because journalctl -r lists this boot's lines first.
        """
        self._boot_id = boot_id
        if boot_id is None or self.clock.boot_id in (None, boot_id):
            self.reboot()

    def reboot(self) -> None:
        """The log shows a reboot, so the lines so far whose boot was not known are from an earlier one."""
        long_ago = self.clock.uptime_s is not None and self.clock.uptime_s > self._lookback_s
        for key, era in [placed for placed in self._groups if placed[1] in (_DATED, _UNDATED)]:
            group = self._groups.pop((key, era))
            self._devices.pop((_on_any_device(key), era), None)
            if era == _UNDATED:
                group.seen_at = group.first_at = None
            still_counts = group.is_recent or (
                isinstance(key, LogNotice) and outlasts_the_lookback(key, before_boot=True)
            )
            if still_counts and not long_ago:
                self._merge(key, _EARLIER_BOOT, group)

    def _of_type(self, wanted: type[K]) -> list[tuple[K, LoggedLines, bool]]:
        """One for each group, with whether it is recent. Ordered by when it was last seen, oldest first."""
        joined: dict[tuple[K, bool], _Group] = {}
        for (key, era), group in self._groups.items():
            if isinstance(key, wanted):
                _join(
                    joined.setdefault((key, era == _EARLIER_BOOT), _Group(0, None, "", 0, group.first_at, False)), group
                )
        dated = all(group.seen_at is not None for group in joined.values())
        ordered = sorted(joined.items(), key=lambda item: (item[1].seen_at if dated else 0, item[1].position))
        return [(key, _sighting(group, before_boot), group.is_recent) for (key, before_boot), group in ordered]

    def events(self) -> list[XidEvent]:
        return [
            cast(XidEvent, {**xid._asdict(), "registers": xid.registers and list(xid.registers), **seen})
            for xid, seen, _is_recent in self._of_type(Xid)
        ]

    def notices(self) -> list[NoticeEvent]:
        return [
            cast(NoticeEvent, {**each._asdict(), "port": None, "before_lookback": not is_recent, **seen})
            for each, seen, is_recent in self._of_type(LogNotice)
        ]

    def host_events(self) -> list[HostEvent]:
        return [cast(HostEvent, {**error._asdict(), **seen}) for error, seen, _is_recent in self._of_type(HostError)]


def _on_any_device(key: Key) -> Key:
    return key._replace(device=None) if isinstance(key, HostError) else key._replace(pci_address=None)


def _sighting(group: _Group, before_boot: bool) -> LoggedLines:
    first_seen, last_seen = (None if at is None else utc_at(at) for at in (group.first_at, group.seen_at))
    return {
        "count": group.count,
        "before_boot": before_boot,
        "first_seen": first_seen,
        "last_seen": last_seen,
        "message": trimmed(group.text),
    }


def _join(group: _Group, other: _Group) -> None:
    group.count += other.count
    group.is_recent = group.is_recent or other.is_recent
    group.first_at = None if group.first_at is None or other.first_at is None else min(group.first_at, other.first_at)
    if group.seen_at is None or other.seen_at is None:
        later = other.position > group.position
    else:
        later = (other.seen_at, other.position) > (group.seen_at, group.position)
    if later:
        group.seen_at, group.text, group.position = other.seen_at, other.text, other.position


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
