"""Counts a kernel log's errors by kind and device in bounded memory, and decides which boot each belongs to.

It also counts on which TPC (a small group of a GPU's SMs) programs crashed with Xid 13. A bug in a program crashes on
any TPC, but faulty hardware makes the crashes come back to the same TPC.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeVar, Union, cast

from ..._core.log_events import (
    AMD_KINDS,
    ENDED_BY_A_RESET,
    NIC_KINDS,
    ExceptionSite,
    HostEvent,
    LoggedLines,
    NoticeEvent,
    XidEvent,
)
from ..._core.units import utc_at
from .driver_lines import LogNotice, outlasts_the_lookback
from .host_lines import HostError
from .resets import LogMoment
from .timestamps import DRIFT, Clock, Timestamp
from .xid_lines import EXCEPTION, STOPPED, Xid, short_line

_THIS_BOOT, _EARLIER_BOOT = "this boot", "earlier boot"
# These stand in for the boot of a line whose boot is not known yet: one for lines with a date, one for lines without.
# Such lines count as this boot's, unless the log shows a reboot after them.
_DATED, _UNDATED = "dated", "undated"

# The tolerance when a timestamp is compared with the boot time, because both are rounded down to whole seconds.
_ROUNDING_S = 2

# These limits bound memory. Once there are 256 groups of lines, and one kind of error has been seen on 16 devices, that
# error on further devices is counted without the device. The kind is always kept, so a flood of harmless errors cannot
# hide a fatal one.
_MANY_GROUPS, _DEVICES_OF_A_KIND = 256, 16
_MAX_ACTIONS = _MAX_REGISTERS = 16
_LONGEST_TEXT = 400
# A job's log is read from 300 s before its start. With more times than that, the first one within the job is kept.
_MOST_TIMES = 400

# What a line reports, and on which device. Lines with the same key in the same boot are counted as one group.
Key = Union[Xid, LogNotice, HostError]
K = TypeVar("K", bound=Key)


@dataclass
class _Group:
    """The log lines that report the same error in the same boot. `text` and `position` are those of the last line."""

    count: int
    last_at: float | None
    text: str
    position: int
    first_at: float | None  # the time of the earliest line, or None if any line has no time
    is_recent: bool  # whether any line is new enough for the option `xid_lookback`
    times: set[int] = field(default_factory=set)  # the seconds of the first lines, if the counter keeps them


class EventCounter:
    """Is given a log's errors, driver reloads and reboots one by one, and groups repeated errors into events."""

    def __init__(
        self,
        clock: Clock,
        lookback_s: float | None,
        *,
        one_boot: bool = False,
        resets: Mapping[str, LogMoment] | None = None,
    ) -> None:
        """Lines older than `lookback_s` are dropped, unless it is None. Set one_boot if all are from this boot.

        `resets` says when each GPU was last reset in this boot, by PCI address.
        """
        self.clock = clock
        self._resets = resets or {}
        self._lookback_s = float("inf") if lookback_s is None else lookback_s
        self._one_boot = one_boot
        self._boot_id: str | None = None
        self._groups: dict[tuple[Key, str], _Group] = {}
        self._devices: Counter[tuple[Key, str]] = Counter()
        self._actions: set[str] = set()
        self._registers: set[tuple[int, ...]] = set()
        self._position = 0
        self.sites = CrashSites()
        self.keeps_times = False

    def add(self, key: Key, stamp: Timestamp, text: str, count: int = 1, *, before_boot: bool = False) -> None:
        """Count one line. Set before_boot if the error happened in the boot before the one that logged the line."""
        logged_at, boot = self._time_and_boot(stamp)
        recent = logged_at is None or self.clock.now - logged_at <= self._lookback_s + self._clock_drift_s(stamp)
        if recent and isinstance(key, Xid) and key.code in (EXCEPTION, STOPPED) and key.pci_address:
            self.sites.add(key.pci_address, stamp, text)
        if recent or (isinstance(key, LogNotice) and outlasts_the_lookback(key, before_boot=boot == _EARLIER_BOOT)):
            self._position += 1
            group = _Group(count, logged_at, text[:_LONGEST_TEXT], self._position, logged_at, recent)
            if self.keeps_times and logged_at is not None:
                group.times.add(int(logged_at))
            if boot != _EARLIER_BOOT:
                key = self._marked_if_reset_since(key, stamp)
            self._merge(key, _EARLIER_BOOT if before_boot else boot, group)

    def _marked_if_reset_since(self, key: Key, stamp: Timestamp) -> Key:
        """Mark the key of a line from before its GPU's last reset. The rules decide which Xids a reset ends."""
        if isinstance(key, HostError) or not (reset := self._resets.get(key.pci_address or "")):
            return key
        if not reset.is_after(stamp):
            return key
        if isinstance(key, Xid):
            return key._replace(before_reset=True)
        return key._replace(before_reload=True) if key.kind in ENDED_BY_A_RESET else key

    def _clock_drift_s(self, stamp: Timestamp) -> float:
        return DRIFT * (stamp.since_boot_s or 0)

    def time_of(self, stamp: Timestamp) -> float | None:
        return self._time_and_boot(stamp)[0]

    def _time_and_boot(self, stamp: Timestamp) -> tuple[float | None, str]:
        """Return the line's Unix time if that can be worked out, and which boot the line belongs to."""
        clock, logged_at = self.clock, stamp.unix_s
        this_boot = self._one_boot or (clock.boot_id is not None and clock.boot_id == (stamp.boot_id or self._boot_id))
        if logged_at is not None:
            if clock.booted_at is None:
                return logged_at, _THIS_BOOT if this_boot else _DATED
            if logged_at >= clock.booted_at - _ROUNDING_S:
                return logged_at, _THIS_BOOT
            # If a line from this boot is dated before the boot, the clock was wrong then, so drop its time.
            return (None, _THIS_BOOT) if this_boot else (logged_at, _EARLIER_BOOT)
        if stamp.since_boot_s is not None and clock.uptime_s is not None:
            age_s = clock.uptime_s - stamp.since_boot_s
            # If the timestamp is beyond the present uptime, the line's time stays unknown. The line may still be from
            # this boot, because the uptime in a container or a migrated VM can differ from the kernel's.
            if age_s >= -_ROUNDING_S - self._clock_drift_s(stamp):
                logged_at = clock.now - max(age_s, 0)
        return logged_at, _THIS_BOOT if this_boot else _UNDATED

    def _merge(self, key: Key, boot: str, new: _Group) -> None:
        group = self._groups.get((key, boot))
        if group is None:
            key = self._bounded_key(key, boot)
            group = self._groups.setdefault((key, boot), new)
        if group is not new:
            _add_to_group(group, new)

    def _bounded_key(self, key: Key, boot: str) -> Key:
        """Return the key for a new group of lines, dropping details such as the device once a limit is reached."""
        if isinstance(key, Xid) and key.recovery_action and key.recovery_action not in self._actions:
            if len(self._actions) < _MAX_ACTIONS:
                self._actions.add(key.recovery_action)
            else:
                key = key._replace(recovery_action="other")
        if isinstance(key, Xid) and key.registers and key.registers not in self._registers:
            if len(self._registers) < _MAX_REGISTERS:
                self._registers.add(key.registers)
            else:
                key = key._replace(registers=None)
        kind = _without_device(key)
        if len(self._groups) >= _MANY_GROUPS and self._devices[kind, boot] >= _DEVICES_OF_A_KIND:
            return kind
        self._devices[kind, boot] += 1
        return key

    def driver_load(self, stamp: Timestamp) -> None:
        """Note that NVIDIA's driver began to load, so that its earlier errors are marked `before_reload`."""
        self._mark_before_restart(stamp, lambda key: isinstance(key, Xid) or key.kind not in (*NIC_KINDS, *AMD_KINDS))

    def device_restart(self, stamp: Timestamp, address: str | None, ends: Collection[str]) -> None:
        """Note that one device restarted. Its earlier errors of the kinds in `ends` are marked `before_reload`."""
        self._mark_before_restart(
            stamp, lambda key: isinstance(key, LogNotice) and key.pci_address == address and key.kind in ends
        )

    def _mark_before_restart(self, stamp: Timestamp, concerns: Callable[[Xid | LogNotice], bool]) -> None:
        """Set `before_reload` on the errors that `concerns` selects, if their timestamps are before the restart.

        Their position in the log is not enough, because journalctl -r prints the newest lines first.
        """
        loaded_at, _boot = self._time_and_boot(stamp)
        # An infinite lookback means that these lines were logged during our own load test. An error during that test
        # counts even if the driver or the card restarted afterwards.
        if loaded_at is None or self._lookback_s == float("inf"):
            return
        for (key, boot), group in list(self._groups.items()):
            if isinstance(key, HostError) or key.before_reload or boot == _EARLIER_BOOT:
                continue
            if group.last_at is not None and group.last_at < loaded_at and concerns(key):
                self._devices.pop((_without_device(key), boot), None)
                self._merge(key._replace(before_reload=True), boot, self._groups.pop((key, boot)))

    def boot_marker(self, boot_id: str | None) -> None:
        """Handle journalctl's "-- Boot ID --" line, which names the boot of the lines that follow.

        If the ID is known to be an earlier boot's, the lines so far are not marked as old. They may be this boot's,
        because journalctl -r prints the newest boot first.
        """
        self._boot_id = boot_id
        if boot_id is None or self.clock.boot_id in (None, boot_id):
            self.reboot()

    def reboot(self) -> None:
        """Note a reboot in the log: the lines so far whose boot was not known are from an earlier boot."""
        is_before_lookback = self.clock.uptime_s is not None and self.clock.uptime_s > self._lookback_s
        for key, boot in [group_key for group_key in self._groups if group_key[1] in (_DATED, _UNDATED)]:
            group = self._groups.pop((key, boot))
            self._devices.pop((_without_device(key), boot), None)
            if boot == _UNDATED:
                group.last_at = group.first_at = None
            still_counts = group.is_recent or (
                isinstance(key, LogNotice) and outlasts_the_lookback(key, before_boot=True)
            )
            if still_counts and not is_before_lookback:
                self._merge(key, _EARLIER_BOOT, group)

    def _groups_of_type(self, wanted: type[K]) -> list[tuple[K, LoggedLines, bool]]:
        """Return (key, summary, is_recent) for each group of lines with this type of key, by time of its last line."""
        joined: dict[tuple[K, bool], _Group] = {}
        for (key, boot), group in self._groups.items():
            if isinstance(key, wanted):
                empty = _Group(count=0, last_at=None, text="", position=0, first_at=group.first_at, is_recent=False)
                _add_to_group(joined.setdefault((key, boot == _EARLIER_BOOT), empty), group)
        dated = all(group.last_at is not None for group in joined.values())
        ordered = sorted(joined.items(), key=lambda item: (item[1].last_at if dated else 0, item[1].position))
        return [(key, _logged_lines(group, before_boot), group.is_recent) for (key, before_boot), group in ordered]

    def events(self) -> list[XidEvent]:
        events = []
        for xid, lines, _is_recent in self._groups_of_type(Xid):
            event = {**xid._asdict(), "registers": xid.registers and list(xid.registers), **lines}
            if lines["before_boot"] or not xid.before_reset:
                del event["before_reset"]
            events.append(cast(XidEvent, event))
        return events

    def notices(self) -> list[NoticeEvent]:
        return [
            cast(NoticeEvent, {**notice._asdict(), "port": None, "before_lookback": not is_recent, **lines})
            for notice, lines, is_recent in self._groups_of_type(LogNotice)
        ]

    def host_events(self) -> list[HostEvent]:
        return [
            cast(HostEvent, {**error._asdict(), **lines})
            for error, lines, _is_recent in self._groups_of_type(HostError)
        ]


def _without_device(key: Key) -> Key:
    return key._replace(device=None) if isinstance(key, HostError) else key._replace(pci_address=None)


def _logged_lines(group: _Group, before_boot: bool) -> LoggedLines:
    first_seen, last_seen = (None if at is None else utc_at(at) for at in (group.first_at, group.last_at))
    lines: LoggedLines = {
        "count": group.count,
        "before_boot": before_boot,
        "first_seen": first_seen,
        "last_seen": last_seen,
        "message": short_line(group.text),
    }
    if group.times and first_seen:
        lines["times"] = sorted(group.times)
    return lines


def _add_to_group(group: _Group, other: _Group) -> None:
    group.count += other.count
    if len(group.times) < _MOST_TIMES:
        group.times |= other.times
    group.is_recent = group.is_recent or other.is_recent
    group.first_at = None if group.first_at is None or other.first_at is None else min(group.first_at, other.first_at)
    if group.last_at is None or other.last_at is None:
        later = other.position > group.position
    else:
        later = (other.last_at, other.position) > (group.last_at, group.position)
    if later:
        group.last_at, group.text, group.position = other.last_at, other.text, other.position


_SITE = re.compile(r"\(GPC (\d{1,2}), TPC (\d{1,2})\b", re.ASCII)
_PROCESS = re.compile(r"pid=(\d{1,10})(?:, name=([^,]{1,40}),)?", re.ASCII)
# Many programs run under these names, so they are told apart by process id. PyTorch's threads start with pt_.
_INTERPRETERS = ("python", "pt_")
_ONE_CRASH_S = 10  # Lines within this time of each other belong to one crash.
_MAX_GPUS, _MAX_SITES, _MAX_PROGRAMS = 64, 256, 16

Site = tuple[int, int]  # Where on a GPU a program crashed: the number of the GPC, and of the TPC within it.


@dataclass
class _GpuCrashes:
    crashes: int = 0
    # how many crashes were logged on this TPC and no other
    single_site_crashes: Counter[Site] = field(default_factory=Counter)
    programs: defaultdict[Site, set[str]] = field(default_factory=lambda: defaultdict(set))
    # The remaining fields describe the crash whose lines are being read.
    sites: set[Site] = field(default_factory=set)
    at_s: float | None = None
    pid: str | None = None
    name: str | None = None

    def end_crash(self) -> None:
        if len(self.sites) == 1 and len(self.single_site_crashes) < _MAX_SITES:
            (site,) = self.sites
            self.single_site_crashes[site] += 1
            program = self.name if self.name and not self.name.startswith(_INTERPRETERS) else self.pid
            if len(self.programs[site]) < _MAX_PROGRAMS:
                self.programs[site].add(program or f"crash {self.crashes}")
        if self.sites:
            self.crashes += 1
        self.sites, self.pid, self.name = set(), None, None


class CrashSites:
    """Counts Xid 13 crashes by GPU and by TPC (a group of SMs). A crash on several TPCs counts for none of them."""

    def __init__(self) -> None:
        self._gpus: defaultdict[str, _GpuCrashes] = defaultdict(_GpuCrashes)

    def add(self, address: str, stamp: Timestamp, text: str) -> None:
        """Add an Xid 13 or Xid 43 line. Xid 13 names the TPC, but often only the final Xid 43 names the process."""
        if address not in self._gpus and len(self._gpus) >= _MAX_GPUS:
            return
        gpu, at_s = self._gpus[address], stamp.unix_s or stamp.since_boot_s
        site, process = _SITE.search(text), _PROCESS.search(text)
        is_later_crash = at_s is not None and gpu.at_s is not None and abs(at_s - gpu.at_s) > _ONE_CRASH_S
        if is_later_crash or (process and gpu.pid not in (None, process[1])):
            gpu.end_crash()
        gpu.at_s = at_s
        if process:
            gpu.pid, gpu.name = process[1], process[2]
        if site and len(gpu.sites) < 2:
            gpu.sites.add((int(site[1]), int(site[2])))

    def commonest(self) -> list[ExceptionSite]:
        """Return, for each GPU, the TPC with the most crashes on it alone. Call this after the last log line."""
        commonest: list[ExceptionSite] = []
        for address, gpu in self._gpus.items():
            gpu.end_crash()
            commonest += [
                {
                    "pci_address": address,
                    "gpc": site[0],
                    "tpc": site[1],
                    "crashes": crashes,
                    "programs": len(gpu.programs[site]),
                    "all_crashes": gpu.crashes,
                }
                for site, crashes in gpu.single_site_crashes.most_common(1)
            ]
        return commonest
