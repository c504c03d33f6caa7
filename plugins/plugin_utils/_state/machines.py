"""Which machine a host name leads to, which parts are in it, and which of those parts have been swapped.

A GPU is identified by its UUID alone, as the GPUs of one board can share a serial number. A port is identified by its
card's GUID. docs/history.md ("What is the same part") has the table that `is_same_machine` and `is_alias` follow.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._core.event_order import JOURNAL
from ...module_utils._core.info import GUEST_MODES, GpuInfo
from ...module_utils._core.record import Record, entries_of, is_cpu
from ...module_utils._core.subject import Subject, gpu_subject
from ...module_utils._core.tray import position_of
from ...module_utils._hardware.rdma.ports import device_of_port
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.shared_rules import EXPECTED_GPU_COUNT
from .._runs.past import Machine, Part, Swap, end_moment
from .._runs.run import Host
from .thresholds import limits_of_host

_MAX_FORMER_GPUS = 32


def parts_of(machine: Machine | None) -> list[Part]:
    return machine["parts"] if machine else []


def gpu_slots(machine: Machine | None) -> dict[str, str | None]:
    """Return the PCI address of each of the machine's GPUs, keyed by UUID."""
    gpus = (part for part in parts_of(machine) if part["subject"]["kind"] == "gpu")
    return {gpu["identity"]: gpu["subject"]["id"] for gpu in gpus if gpu["identity"]}


def identities_in(machine: Machine | None) -> set[str]:
    """Return the UUIDs and GUIDs of the machine's parts."""
    return {part["identity"] for part in parts_of(machine) if part["identity"]}


# The machine that one validation saw.


def seen_machine(host: Host) -> Machine | None:
    """Return the machine as the host's gpu_info and records show it, or None if the validation has neither."""
    if not (host.info or host.own_records):
        return None
    gpus, info = _seen_gpus(host), host.info
    if info:
        is_guest = any(gpu["virtualization"] in GUEST_MODES for gpu in info["gpus"])
        gpu_count: int | None = max(len(gpus), info["pci_count"])  # The PCI bus lists GPUs even with no driver.
    else:
        is_guest, gpu_count = False, len(gpus) or None
    # A cloud makes up the port GUIDs of its virtual machines and gives many the same ones, so they identify nothing.
    ports = [] if is_guest else list(_seen_ports(host))
    return {
        "server": info["product"] if info else None,
        "serial": _chassis_serial(host),
        "guest": is_guest,
        "gpu_count": gpu_count,
        "parts": gpus + ports,
        "gone": [],
        "journal": _journal_counter(host),
        "former": [],
    }


def _new_part(subject: Subject, identity: object = None, serial: str | None = None) -> Part:
    return {"subject": subject, "identity": str(identity) if identity else None, "serial": serial, "status": None}


def _surveyed_gpu(gpu: GpuInfo) -> Part:
    part = _new_part(gpu_subject(gpu["pci_address"]), gpu["uuid"], gpu["serial"])
    if slot := gpu["slot"]:
        part["slot"] = slot
    if gpu["module_id"] is not None:
        part["module_id"] = gpu["module_id"]
    if (tray := gpu.get("tray")) and (position := position_of(tray)):
        part["rack_position"] = position
    return part


def _seen_gpus(host: Host) -> list[Part]:
    if host.info:
        reserved = [_new_part(gpu_subject(address)) for address in host.info["reserved"]]
        return [*map(_surveyed_gpu, host.info["gpus"]), *reserved]
    uuids: dict[str | None, str | None] = {}  # by address
    for record in host.own_records:
        uuids = dict.fromkeys(record["node"]["unselected"]) | uuids
        uuids |= {gpu["pci_address"]: gpu["uuid"] for gpu in record["gpus"] if not is_cpu(gpu)}
    return [_new_part(gpu_subject(address), uuid) for address, uuid in uuids.items()]


def _seen_ports(host: Host) -> Iterator[Part]:
    for record in host.own_records:
        for port_id, (identity, guid) in port_identities(record).items():
            yield _new_part({"kind": "port", "id": port_id}, identity, guid)


def _chassis_serial(host: Host) -> str | None:
    for record in host.own_records:
        for trait in PROBES[record["probe"]].fleet_rules.traits:
            if trait.unique and (serial := next(filter(None, trait.values(record)), None)):
                return str(serial)
    return None


def _journal_counter(host: Host) -> str | None:
    counters = (counter for record in host.own_records for counter in end_moment(record))
    return next((counter for counter in counters if counter.startswith(JOURNAL)), None)


def gpu_count_is_stated(host: Host) -> bool:
    """Return whether `expected_gpu_count` is set to the number of GPUs that the node has now."""
    gpu_count = len(host.info["gpus"]) if host.info else len(_seen_gpus(host))
    return bool(host.info or host.own_records) and limits_of_host(host)[EXPECTED_GPU_COUNT] == gpu_count


def port_identities(record: Record) -> dict[str, tuple[str, str]]:
    """Return each port's identity ("<GUID>/<port number>") and its card's GUID, keyed by an id such as "mlx5_0/1".

    A card's first listed port always counts as port 1 in its identity, as the real number changes with the card's mode.
    """
    identities, devices_seen = {}, set()
    for port in entries_of(record, "port"):
        device, _, number = str(port.get("id")).partition("/")
        if guid := port.get("guid"):
            stable_number = number if device in devices_seen else "1"
            identities[f"{device}/{number}"] = f"{guid}/{stable_number}", str(guid)
        devices_seen.add(device)
    return identities


def _has_lent_cards(host: Host) -> bool:
    """Return whether a pod is using one of the network cards. Such a card is still fitted, but no probe can read it."""
    return any(record["node"].get("lent_cards") for record in host.own_records)


def is_unusable_port(subject: Subject, host: Host) -> bool:
    """Return whether the port's card is present but no test can use the port, as with a management port.

    A port that is merely down does not count as unusable.
    """
    if subject["kind"] != "port":
        return False
    device = device_of_port(str(subject["id"]))
    ports_of_card = {
        port.get("id"): port
        for record in host.own_records
        for port in entries_of(record, "port")
        if port.get("role") and device_of_port(str(port.get("id"))) == device
    }
    if port := ports_of_card.get(subject["id"]):
        return port.get("role") != "data" or port.get("has_gid") is False
    # The record no longer lists this port. If another port of the card is active, this is no physical port, and no test
    # can use it. The exception is a card with a port to each of several networks (planes): there a missing port may
    # have failed. Such a card's physical ports have numbers such as 3, 6, 9 and 12, and never 1.
    is_not_a_plane = f"{device}/1" in (subject["id"], *ports_of_card)
    return is_not_a_plane and any(port.get("state") == "ACTIVE" for port in ports_of_card.values())


# Comparing the machines of two validations.


def _serials_agree(earlier: Machine, now: Machine) -> bool | None:
    """Return whether the chassis serial numbers are equal, or None if either is unknown."""
    return earlier["serial"] == now["serial"] if earlier["serial"] and now["serial"] else None


def _journals_agree(earlier: Machine, now: Machine) -> bool:
    """Return whether both machines had the same journal, which proves that they are one machine.

    Different journals prove nothing: a node may have been reinstalled, and each user of a node has a journal.
    """
    return bool(earlier["journal"]) and earlier["journal"] == now["journal"]


def _share_a_gpu(earlier: Machine, now: Machine) -> bool:
    return not gpu_slots(earlier).keys().isdisjoint(gpu_slots(now))


def is_proven_the_same(earlier: Machine, now: Machine) -> bool:
    """Return whether the serial number, or failing that the journal or a GPU, shows the two to be one machine."""
    serials_agree = _serials_agree(earlier, now)
    if serials_agree is not None:
        return serials_agree
    return _journals_agree(earlier, now) or _share_a_gpu(earlier, now)


def is_same_machine(earlier: Machine, now: Machine) -> bool:
    """Return whether a host name still leads to the same machine. True if in doubt, so that failures still count."""
    serials_agree = _serials_agree(earlier, now)
    is_guest = earlier["guest"] or now["guest"]
    if is_guest and serials_agree is False:
        return False
    if _share_a_gpu(earlier, now) or (serials_agree and not is_guest):
        return True
    if serials_agree is False:
        return False
    has_only_new_gpus = gpu_slots(now) and gpu_slots(earlier)
    if not (has_only_new_gpus and (is_guest or earlier["server"] or now["server"])):
        return True
    servers_differ = earlier["server"] and now["server"] and earlier["server"] != now["server"]
    return not servers_differ and (now["gpu_count"] or 0) >= (earlier["gpu_count"] or 0)


def is_alias(earlier: Machine, now: Machine) -> bool:
    """Return whether two host names lead to one machine. One GPU in common is no proof, as it may have been moved."""
    earlier_slots, serials_agree = gpu_slots(earlier), _serials_agree(earlier, now)
    gpus_in_same_slot = len(earlier_slots.items() & gpu_slots(now).items())
    if serials_agree is False or gpus_in_same_slot <= len(earlier_slots) / 2:
        return False
    if serials_agree or _journals_agree(earlier, now):
        return True
    # A GPU board may have been moved. If `now` used to have GPUs, and `earlier` never had any of them, then `now` is
    # another machine that was given the board from `earlier`.
    once_had_other_gpus = now["former"] and {*earlier_slots, *earlier["former"]}.isdisjoint(now["former"])
    return gpus_in_same_slot > 1 and not once_had_other_gpus


def with_unseen_parts(now: Machine | None, earlier: Machine | None, host: Host) -> Machine | None:
    """Fill in, from the `earlier` machine, what this validation could not see.

    That is the UUIDs of GPUs that fell off the bus, the ports that no probe read, and the GPUs that are missing.
    """
    if not (now and earlier):
        return now or earlier
    seen_identities = {part["identity"] for part in now["parts"]}
    unseen = [part for part in (*earlier["gone"], *earlier["parts"]) if part["identity"] not in seen_identities]
    # A GPU that has fallen off the bus has an address but no UUID. Take it to be the GPU that was at that address.
    unseen_by_slot = {part["subject"]["id"]: part for part in unseen}
    parts = [part if part["identity"] else unseen_by_slot.get(part["subject"]["id"], part) for part in now["parts"]]

    gpu_count, missing_count = now["gpu_count"], 0
    if gpu_count is None:  # The validation could not see the GPUs at all.
        gpu_count, departed = earlier["gpu_count"], []
    else:
        if not gpu_count_is_stated(host):
            missing_count = max((earlier["gpu_count"] or 0) - gpu_count, 0)
        gpu_count += missing_count
        identities = {part["identity"] for part in parts}
        departed = [uuid for uuid in gpu_slots(earlier) if uuid not in identities]
    # Choose which of the absent GPUs to report as missing. One whose slot has another GPU was probably swapped, so it
    # sorts last.
    filled_slots = [part["subject"] for part in parts]
    unseen_gpus = [part for part in unseen if part["subject"]["kind"] == "gpu" and part not in parts]
    unseen_gpus.sort(key=lambda gpu: gpu["subject"] in filled_slots)
    return {
        "server": now["server"] or earlier["server"],
        "serial": now["serial"] or earlier["serial"],
        "guest": now["guest"] or (earlier["guest"] and not gpu_slots(now)),
        "gpu_count": gpu_count,
        "parts": parts + _unread_parts(now, earlier, unseen, filled_slots, host),
        "gone": unseen_gpus[:missing_count],
        "journal": now["journal"] or earlier["journal"],
        "former": [*earlier["former"], *departed][-_MAX_FORMER_GPUS:],
    }


def _unread_parts(
    now: Machine, earlier: Machine, unseen: list[Part], filled_slots: list[Subject], host: Host
) -> list[Part]:
    """Return the earlier parts that are presumed still fitted, because this validation did not read them."""
    kinds_read = {part["subject"]["kind"] for part in now["parts"]}
    if now["gpu_count"] == 0:  # The bus was read, and has no GPU.
        kinds_read.add("gpu")
    unread = [part for part in earlier["parts"] if part["subject"]["kind"] not in kinds_read]
    if "port" in kinds_read and _has_lent_cards(host):
        unread += [part for part in unseen if part["subject"]["kind"] == "port" and part["subject"] not in filled_slots]
    return unread


def swaps_between(earlier: Machine, now: Machine, host: Host) -> Iterator[Swap]:
    """Yield a swap for each slot that holds another part than it did. The caller fills in `came_from`."""
    for kind in ("gpu", "port"):
        before = _parts_by_slot([*earlier["gone"], *earlier["parts"]], kind)
        after = _parts_by_slot(now["parts"], kind)
        if now["guest"] or before.keys() != after.keys():
            # The slots may have been renumbered, so ignore the parts that the machine had both times.
            in_both = {part["identity"] for part in before.values()} & {part["identity"] for part in after.values()}
            before = {slot: part for slot, part in before.items() if part["identity"] not in in_both}
            after = {slot: part for slot, part in after.items() if part["identity"] not in in_both}
        removed = [part for slot, part in before.items() if slot not in after and not _may_be_fitted(part, now, host)]
        for slot, new in after.items():
            old = before.get(slot)
            if not old and removed:
                # The part has a new address. Assume that it replaces a part whose address has gone.
                old = removed.pop(0)
            if old and old["identity"] != new["identity"]:
                yield {
                    "subject": new["subject"],
                    "before": str(old["identity"]),
                    "now": str(new["identity"]),
                    "before_serial": old["serial"],
                    "now_serial": new["serial"],
                    "came_from": None,
                }


def _parts_by_slot(parts: list[Part], kind: str) -> dict[str | None, Part]:
    return {part["subject"]["id"]: part for part in parts if part["identity"] and part["subject"]["kind"] == kind}


def _may_be_fitted(part: Part, now: Machine, host: Host) -> bool:
    """Return whether a port that is no longer listed may still be in the node.

    It may if a Kubernetes pod has taken one of the network cards, or if the port's card still lists other ports.
    """
    if part["subject"]["kind"] != "port":
        return False
    return _has_lent_cards(host) or any(other["serial"] == part["serial"] for other in now["parts"])
