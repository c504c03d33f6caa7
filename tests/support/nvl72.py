"""Stand-in trays of a GB200 NVL72 rack, and whole racks that are made from one tray's real records."""

import json
import shlex
import uuid

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from tests.support.host_tools import install
from tests.support.machines import gb200_tray
from tests.support.probes import run_module

TRAYS, CLIQUE = 18, 32766
ADDRESSES = [f"10.0.0.{number}" for number in range(1, TRAYS + 1)]


def cluster_of(rack):
    return uuid.uuid5(uuid.NAMESPACE_OID, rack)


def domain_of(rack, clique=CLIQUE):
    return f"{cluster_of(rack)}.{clique}"


def chassis_of(rack):
    return f"18238251855{ord(rack) % 100:02d}"


def slot_of(index):
    """The nine switch trays lie between the eighth compute tray and the ninth."""
    return index + (1 if index < 8 else 10)


def register(gpu, rack="a", clique=CLIQUE, **more):
    fabric = {"clusterUuid": list(cluster_of(rack).bytes), "cliqueId": clique, "state": 3, "healthMask": 0xAA}
    gpu.answer("GetGpuFabricInfoV", fabric | more)


def run_imex(node, absent=(), daemon="READY"):
    """Start IMEX. The answers have the form of driver 580's nvidia-imex-ctl."""
    nodes = {
        str(place): {"status": "UNAVAILABLE" if address in absent else "READY", "host": address, "connections": {}}
        for place, address in enumerate(ADDRESSES)
    }
    report = json.dumps(
        {"nodes": nodes, "timestamp": "1/2/2027 09:30:00.000", "status": "DEGRADED" if absent else "UP"}
    )
    install(node, "nvidia-imex-ctl", {"-q": f"echo {daemon}", '"-N -j"': f"echo {shlex.quote(report)}"})
    node.files["proc/900/comm"] = "nvidia-imex\n"


def stop_imex(node):
    node.files["proc/900/comm"] = "sleep\n"


def as_a_tray(node, rack="a", index=0):
    """Put the node into a sound rack, in which IMEX runs from the boot on."""
    for gpu in node.gpus:
        gpu.answer("GetC2cModeInfoV1", {"isC2cEnabled": 1})
        register(gpu, rack)
        place = {"chassisSerialNumber": chassis_of(rack), "slotNumber": slot_of(index), "trayIndex": index}
        gpu.answer("GetPlatformInfo", place | {"hostId": 1, "peerType": 1})
    node.files |= {
        "proc/2/comm": "kthreadd\n",
        "etc/systemd/system/multi-user.target.wants/nvidia-imex.service": "",
        "etc/nvidia-imex/nodes_config.cfg": "\n".join(ADDRESSES) + "\n",
        "dev/nvidia-caps-imex-channels/channel0": "",
    }
    run_imex(node)
    return node


def tray(root, rack="a", index=0):
    return as_a_tray(gb200_tray(root), rack, index)


def facts_of(node, probes=("health",)):
    results = (run_module(probe, node, fail_on="never") for probe in probes)
    return {key: fact for result in results for key, fact in result["ansible_facts"].items()}


def placed(facts, rack, index, clique=CLIQUE, **imex):
    """Return a copy of a tray's facts for another place. `imex` changes what IMEX said."""
    text = json.dumps(facts)
    for gpu in facts["gpu_info"]["gpus"]:
        own = uuid.uuid5(cluster_of(rack), f"{index} {gpu['pci_address']}")
        text = text.replace(gpu["uuid"], f"GPU-{own}").replace(gpu["serial"], f"165{own.int % 10**10:010d}")
    copy = json.loads(text)
    domain = domain_of(rack, clique) if clique else None
    for gpu in (*copy["gpu_info"]["gpus"], *copy["gpu_health"]["gpus"]):
        gpu["tray"] = {"domain": domain, "chassis": chassis_of(rack), "slot": slot_of(index), "index": index}
    copy["gpu_health"]["node"]["imex"] |= imex
    return copy | {"gpu_health": judge_record(PROBES["health"], copy["gpu_health"], {}, {})}


def rack(facts, name="a", trays=TRAYS, **imex):
    """Return the facts of the hosts a0, a1 and so on, by host."""
    return {f"{name}{index}": placed(facts, name, index, **imex) for index in range(trays)}
