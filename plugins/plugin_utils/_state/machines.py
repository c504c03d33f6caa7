"""Which machine a host name stands for, and which parts are in it.

A GPU is known by its UUID alone, as the GPUs of one board can share a serial number.

Which part a port is, and what a validation tells of ports that its tests did not list.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._core.event_order import JOURNAL
from ...module_utils._core.info import GUEST_MODES, GpuInfo
from ...module_utils._core.record import Record, entries_of, is_cpu
from ...module_utils._core.subject import Subject, gpu_subject
from ...module_utils._hardware.rdma.ports import device_of_port
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.shared_rules import EXPECTED_GPU_COUNT
from .._runs.past import Machine, Part, Swap
from .._runs.run import Host
from .thresholds import limits_of_host


def port_identities(record: Record) -> dict[str, tuple[str, str]]:
    """By id, each port's identity and its card's GUID.

    A card's first port with a cable counts as its port 1, as its number changes with the card's mode.
    """
    found, devices = {}, set()
    for port in entries_of(record, "port"):
        device, _, number = str(port.get("id")).partition("/")
        if guid := port.get("guid"):
            found[f"{device}/{number}"] = f"{guid}/{number if device in devices else 1}", str(guid)
        devices.add(device)
    return found


def has_lent_cards(host: Host) -> bool:
    """A card that a pod has is still in its slot, though no probe can read it."""
    return any(record["node"].get("lent_cards") for record in host.own_records)


def is_unusable_port(subject: Subject, host: Host) -> bool:
    """Whether its card is there, and shows that no test can ever use this port. One that is only down is not meant."""
    if subject["kind"] != "port":
        return False
    device = device_of_port(str(subject["id"]))
    of_the_device = {
        port.get("id"): port
        for record in host.own_records
        for port in entries_of(record, "port")
        if port.get("role") and device_of_port(str(port.get("id"))) == device
    }
    if own := of_the_device.get(subject["id"]):
        return own.get("role") != "data" or own.get("has_gid") is False
    # Planes are never at port 1, so this cannot be a plane that has dropped out of the list.
    has_no_cable = f"{device}/1" in (subject["id"], *of_the_device)
    return has_no_cable and any(port.get("state") == "ACTIVE" for port in of_the_device.values())


_MOST_FORMER = 32


def _part(subject: Subject, identity: object = None, serial: str | None = None) -> Part:
    return {"subject": subject, "identity": str(identity) if identity else None, "serial": serial, "status": None}


def _surveyed(gpu: GpuInfo) -> Part:
    part = _part(gpu_subject(gpu["pci_address"]), gpu["uuid"], gpu["serial"])
    if slot := gpu["slot"]:
        part["slot"] = slot
    if gpu["module_id"] is not None:
        part["module_id"] = gpu["module_id"]
    return part


def _gpus(host: Host) -> list[Part]:
    if host.info:
        seen = list(map(_surveyed, host.info["gpus"]))
        return seen + [_part(gpu_subject(address)) for address in host.info["reserved"]]
    uuids: dict[str | None, str | None] = {}
    for record in host.own_records:
        uuids = dict.fromkeys(record["node"]["unselected"]) | uuids
        uuids |= {gpu["pci_address"]: gpu["uuid"] for gpu in record["gpus"] if not is_cpu(gpu)}
    return [_part(gpu_subject(address), uuid) for address, uuid in uuids.items()]


def _ports(host: Host) -> Iterator[Part]:
    for record in host.own_records:
        for name, (identity, guid) in port_identities(record).items():
            yield _part({"kind": "port", "id": name}, identity, guid)


def _serial(host: Host) -> str | None:
    for record in host.own_records:
        for trait in PROBES[record["probe"]].traits:
            if trait.unique and (serial := next(filter(None, trait.values(record)), None)):
                return str(serial)
    return None


def _journal(host: Host) -> str | None:
    counters = (name for record in host.own_records if "order" in record for name in record["order"]["ended"])
    return next((name for name in counters if name.startswith(JOURNAL)), None)


def seen_machine(host: Host) -> Machine | None:
    """None if the run saw nothing of it."""
    if not (host.info or host.own_records):
        return None
    gpus, info = _gpus(host), host.info
    guest = any(gpu["virtualization"] in GUEST_MODES for gpu in info["gpus"]) if info else False
    return {
        "server": info["product"] if info else None,
        "serial": _serial(host),
        "guest": guest,
        # The bus counts too, as a driver that is down lists no GPU.
        "gpu_count": max(len(gpus), info["pci_count"]) if info else len(gpus) or None,
        # A cloud makes its guests' GUIDs up, and gives the same ones to many.
        "parts": gpus + ([] if guest else list(_ports(host))),
        "gone": [],
        "journal": _journal(host),
        "former": [],
    }


def gpu_slots(machine: Machine) -> dict[str, str | None]:
    """By UUID."""
    gpus = (part for part in machine["parts"] if part["subject"]["kind"] == "gpu")
    return {part["identity"]: part["subject"]["id"] for part in gpus if part["identity"]}


def identities_in(machine: Machine) -> set[str]:
    return {part["identity"] for part in machine["parts"] if part["identity"]}


def _serials_agree(earlier: Machine, now: Machine) -> bool | None:
    return earlier["serial"] == now["serial"] if earlier["serial"] and now["serial"] else None


def _journals_agree(earlier: Machine, now: Machine) -> bool:
    """Two journals prove nothing, as a node may be installed anew, and each user has a journal."""
    return bool(earlier["journal"]) and earlier["journal"] == now["journal"]


def is_proven_the_same(earlier: Machine, now: Machine) -> bool:
    agree = _serials_agree(earlier, now)
    if agree is not None:
        return agree
    return _journals_agree(earlier, now) or not gpu_slots(earlier).keys().isdisjoint(gpu_slots(now))


def is_same_machine(earlier: Machine, now: Machine) -> bool:
    """For two observations of one host name. In doubt they are the same, so that a failure stands."""
    agree, uuids = _serials_agree(earlier, now), gpu_slots(now).keys()
    guest = earlier["guest"] or now["guest"]
    if guest and agree is False:
        return False
    if uuids & gpu_slots(earlier).keys() or (agree and not guest):
        return True
    if agree is False:
        return False
    if not (uuids and gpu_slots(earlier) and (guest or earlier["server"] or now["server"])):
        return True
    servers_differ = earlier["server"] and now["server"] and earlier["server"] != now["server"]
    return not servers_differ and (now["gpu_count"] or 0) >= (earlier["gpu_count"] or 0)


def is_alias(earlier: Machine, now: Machine) -> bool:
    """For two host names. One GPU in common proves nothing, as it may have been moved."""
    before, agree = gpu_slots(earlier), _serials_agree(earlier, now)
    in_place = sum(uuid in before and before[uuid] == slot for uuid, slot in gpu_slots(now).items())
    # A name that has had GPUs which the other never knew is another machine, to which a whole board was moved.
    has_its_own_past = now["former"] and {*before, *earlier["former"]}.isdisjoint(now["former"])
    if agree is False or in_place <= len(before) / 2:
        return False
    return bool(agree) or _journals_agree(earlier, now) or (in_place > 1 and not has_its_own_past)


def gpu_count_is_stated(host: Host) -> bool:
    """The user has said that the node should have the GPUs that it has now."""
    seen = len(host.info["gpus"]) if host.info else len(_gpus(host))
    return bool(host.info or host.own_records) and limits_of_host(host)[EXPECTED_GPU_COUNT] == seen


def with_unseen_parts(now: Machine | None, earlier: Machine | None, host: Host) -> Machine | None:
    """Adds what this run could not see: a lost GPU's UUID, the ports that no probe read, the GPUs that are gone."""
    if not (now and earlier):
        return now or earlier
    known, parts = [*earlier["gone"], *earlier["parts"]], now["parts"]
    stated = gpu_count_is_stated(host)
    here, kinds = {part["identity"] for part in parts}, {part["subject"]["kind"] for part in parts}
    missing = [part for part in known if part["identity"] not in here]
    in_slot = {part["subject"]["id"]: part for part in missing}
    parts = [part if part["identity"] else in_slot.get(part["subject"]["id"], part) for part in parts]
    gone = [part for part in missing if part["subject"]["kind"] == "gpu" and part not in parts]
    lacking = 0 if stated or now["gpu_count"] is None else max((earlier["gpu_count"] or 0) - now["gpu_count"], 0)
    unseen = {"port"} if now["gpu_count"] == 0 else {"gpu", "port"}
    unread = [part for part in earlier["parts"] if part["subject"]["kind"] in unseen - kinds]
    if "port" in kinds and has_lent_cards(host):
        listed = [part["subject"] for part in parts]
        unread += [part for part in missing if part["subject"]["kind"] == "port" and part["subject"] not in listed]
    slots, kept = [part["subject"] for part in parts], {part["identity"] for part in parts}
    kept |= gpu_slots(earlier).keys() if now["gpu_count"] is None else set()
    return {
        "server": now["server"] or earlier["server"],
        "serial": now["serial"] or earlier["serial"],
        "guest": now["guest"] or (earlier["guest"] and not gpu_slots(now)),
        "gpu_count": earlier["gpu_count"] if now["gpu_count"] is None else now["gpu_count"] + lacking,
        "parts": parts + unread,
        "gone": sorted(gone, key=lambda part: part["subject"] in slots)[:lacking],
        "journal": now["journal"] or earlier["journal"],
        "former": [*earlier["former"], *(uuid for uuid in gpu_slots(earlier) if uuid not in kept)][-_MOST_FORMER:],
    }


def _may_still_be_there(part: Part, now: Machine, host: Host) -> bool:
    """For a part that is no longer listed: a port whose card is lent, or is listed with other ports."""
    if part["subject"]["kind"] != "port":
        return False
    return has_lent_cards(host) or any(each["serial"] == part["serial"] for each in now["parts"])


def swaps_between(earlier: Machine, now: Machine, host: Host) -> Iterator[Swap]:
    for kind in ("gpu", "port"):
        before, after = (
            {part["subject"]["id"]: part for part in parts if part["identity"] and part["subject"]["kind"] == kind}
            for parts in ([*earlier["gone"], *earlier["parts"]], now["parts"])
        )
        known, here = ({part["identity"] for part in parts.values()} for parts in (before, after))
        if now["guest"] or before.keys() != after.keys():  # The slots may be numbered anew, so only a change counts.
            before = {slot: part for slot, part in before.items() if part["identity"] not in here}
            after = {slot: part for slot, part in after.items() if part["identity"] not in known}
        left = [part for slot, part in before.items() if slot not in after and not _may_still_be_there(part, now, host)]
        for slot, part in after.items():
            old = before.get(slot) or (left.pop(0) if left else None)
            if old and old["identity"] != part["identity"]:
                yield {
                    "subject": part["subject"],
                    "before": str(old["identity"]),
                    "now": str(part["identity"]),
                    "before_serial": old["serial"],
                    "now_serial": part["serial"],
                    "came_from": None,
                }
