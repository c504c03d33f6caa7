"""What earlier runs knew of a machine. A lost GPU tells no serial number, and a node that is down tells nothing."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from ..._runs.past import Machine, Part
from ..._runs.run import Host
from ..._state.machines import gpu_slots, is_same_machine, seen_machine, with_unseen_parts


def _in_its_past(host: Host) -> list[Machine]:
    return [host.past["machine"]] if host.past and host.past["machine"] else []


def _filled_in(now: Machine | None, earlier: Machine | None, host: Host) -> Machine | None:
    if now and earlier and not is_same_machine(earlier, now):
        return now
    return with_unseen_parts(now, earlier, host)


class LastKnown:
    def __init__(self, host: Host, in_baseline: list[Part]) -> None:
        self._host, self._in_baseline = host, in_baseline

    def _earlier_machines(self, now: Machine | None) -> Iterator[Machine]:
        yield from _in_its_past(self._host)
        uuids, earlier = gpu_slots(now) if now else {}, self._in_baseline
        # A baseline holds no chassis serial, so only a GPU in common shows that it is of the same machine.
        if earlier and (not uuids or any(part["identity"] in uuids for part in earlier)):
            yield Machine(
                server=None,
                serial=None,
                guest=False,
                gpu_count=len(earlier),
                parts=earlier,
                gone=[],
                journal=None,
                former=[],
            )

    @cached_property
    def _machines(self) -> list[Machine]:
        """What this run saw of it, filled in from each earlier one. The most recent comes first."""
        if not (_in_its_past(self._host) or self._in_baseline):
            return []
        now = seen_machine(self._host)
        return list(filter(None, (_filled_in(now, earlier, self._host) for earlier in self._earlier_machines(now))))

    @property
    def chassis_serial(self) -> str | None:
        if not any(machine["serial"] for machine in _in_its_past(self._host)):
            return None
        return next(filter(None, (machine["serial"] for machine in self._machines)), None)

    def gpus(self) -> list[Part]:
        parts = self._machines[0]["parts"] if self._machines else []
        return [part for part in parts if part["subject"]["kind"] == "gpu" and part["identity"]]

    def in_slot(self, kind: str, slot: str | None) -> Part | None:
        parts = (part for machine in self._machines for part in (*machine["parts"], *machine["gone"]))
        wanted = {"kind": kind, "id": slot}
        return next((part for part in parts if slot and part["identity"] and part["subject"] == wanted), None)

    def serial_of(self, uuid: str) -> str | None:
        parts = [*(part for machine in _in_its_past(self._host) for part in machine["parts"]), *self._in_baseline]
        return next((part["serial"] for part in parts if part["identity"] == uuid and part["serial"]), None)

    def gone(self, gpu_count: int) -> list[Part]:
        """The GPUs that it had, and that are not among the `gpu_count` on its bus now."""
        counts = [len(self._in_baseline), *(machine["gpu_count"] or 0 for machine in _in_its_past(self._host))]
        if max(counts) <= gpu_count:
            return []
        return next((machine["gone"] for machine in self._machines if machine["gone"]), [])
