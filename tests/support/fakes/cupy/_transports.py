"""Which way stand-in ranks send their data, how fast that is, and what tests/support/nccl.py has planted on it."""

import fcntl
import json
import os

from _world import ROOT, Misuse

_FILE = ROOT / "nccl.json"
PLANTED = json.loads(_FILE.read_text()) if _FILE.exists() else {}
_RING_SHARE, _PORT_SHARE = 0.77, 0.92  # of the links' rate
_PCIE_GBS, _SHM_GBS, _SOCKET_GBS, _PLUGIN_GBS = 18.0, 9.0, 1.5, 23.0


def _is_off(name):
    return os.environ.get(f"NCCL_{name}_DISABLE") == "1"


def _nvlink_gbs(spec):
    up = sum(bool(entry.get("value")) for name, entry in spec["nvml"].items() if "GetNvLinkState" in name)
    return up * spec["fields"]["NVML_FI_DEV_NVLINK_GET_SPEED"]["value"] / 1000 if up else None


def _ports():
    if os.environ.get("NCCL_NET") == "Socket":
        return
    chosen = os.environ.get("NCCL_IB_HCA", "")
    is_inverted, chosen = chosen.startswith("^"), chosen.removeprefix("^")
    if chosen and not chosen.startswith("="):
        raise Misuse("The stand-in takes only an exact NCCL_IB_HCA, as a prefix would select mlx5_10 with mlx5_1")
    for folder in sorted(ROOT.glob("sys/class/infiniband/*/ports/*")):
        device = folder.parents[1].name
        planted = PLANTED.get("ports", {}).get(f"{device}/{folder.name}", {})
        is_efa = "Unknown" in (folder / "link_layer").read_text()
        is_named = not {device, f"{device}:{folder.name}"}.isdisjoint(chosen[1:].split(","))
        listed = is_efa or not chosen or PLANTED.get("ignores_hca") or is_named != is_inverted
        if listed and "ACTIVE" in (folder / "state").read_text() and not (planted.get("unlisted") or _is_off("IB")):
            gbs = float((folder / "rate").read_text().split()[0]) / 8 * _PORT_SHARE
            yield {"name": f"{device}:{folder.name}", "folder": str(folder), "efa": is_efa, "gbs": gbs, **planted}


def _plugin():
    """NCCL prefers a plugin to its own networks, unless NCCL_NET names another."""
    plugin, named = PLANTED.get("plugin"), os.environ.get("NCCL_NET")
    return plugin if named in (None, plugin) else None


def _domain(spec):
    """Return the NVLink domain in which NCCL may reach other nodes, or None."""
    fabric = spec["nvml"].get("nvmlDeviceGetGpuFabricInfoV", {}).get("value") or {}
    is_off = "0" in (os.environ.get("NCCL_MNNVL_ENABLE"), os.environ.get("NCCL_CUMEM_ENABLE")) or _is_off("P2P")
    if is_off or PLANTED.get("no_mnnvl") or fabric.get("state") != 3 or not any(fabric.get("clusterUuid", ())):
        return None
    return f"{bytes(fabric['clusterUuid']).hex()}.{fabric['cliqueId']}"


def settle_domains(members):
    """NCCL uses NVLink between nodes only if every rank can, and there are several nodes."""
    if len({member["host"] for member in members}) < 2 or not all(member["domain"] for member in members):
        return [member | {"domain": None} for member in members]
    return members


def _joined_by_nvlink(source, target):
    return source["host"] != target["host"] and source["domain"] and source["domain"] == target["domain"]


def describe(spec):
    """Return what a rank tells the other ranks about itself when it joins."""
    ports = [] if PLANTED.get("no_rdma_library") else list(_ports())
    return {
        "host": os.environ.get("NCCL_HOSTID") or str(ROOT),
        "node": ROOT.name,
        "address": spec["address"],
        "domain": _domain(spec),
        "nvlink_gbs": _nvlink_gbs(spec),
        "ports": ports[:1] if PLANTED.get("ignores_hca") else ports,
        "plugin": _plugin(),
        "gpu_direct": not (PLANTED.get("no_gpu_direct") or any(port.get("no_gpu_direct") for port in ports)),
        "may_cross_rails": os.environ.get("NCCL_CROSS_NIC") != "0",
        "off": [name for name in ("P2P", "SHM") if _is_off(name)],
        "planted": PLANTED.get("gpus", {}).get(spec["address"], {}),
        "planted_on_the_network": PLANTED.get("network", {}),
        "planted_between_trays": PLANTED.get("between_trays", {}),
    }


def transport(source, target):
    if _joined_by_nvlink(source, target):
        return "P2P"
    if source["host"] == target["host"]:
        if not ("P2P" in source["off"] or source["planted"].get("no_p2p") or target["planted"].get("no_p2p")):
            return "P2P"
        if "SHM" not in source["off"]:
            return "SHM"
    return f"NET/{network_of(source)}"


def network_of(member):
    if not member["ports"]:
        return member["plugin"] or "Socket"
    return "Libfabric" if member["ports"][0]["efa"] else "IB"


def _crosses_rails(members):
    """Whether traffic crosses rails. Ports of the same name form a rail, and NCCL mixes rails unless told not to."""
    choices = {tuple(port["name"] for port in member["ports"]) for member in members}
    may_choose = any(member["may_cross_rails"] and len(member["ports"]) > 1 for member in members)
    return len({member["host"] for member in members}) > 1 and (len(choices) > 1 or may_choose)


def _faults(members):
    """Return the faults on every part that these ranks use. A fault with the key "with" needs that GPU or node too."""
    present = {member[key] for member in members for key in ("address", "node")}
    faults = [member["planted"] for member in members]
    if any(_joined_by_nvlink(members[0], other) for other in members):
        faults += [member["planted_between_trays"] for member in members]
    if uses_the_network(members):
        faults += [each for member in members for each in (member["planted_on_the_network"], *member["ports"])]
        if _crosses_rails(members):
            faults.append(PLANTED.get("between_rails", {}))
        if len({network_of(member) for member in members}) > 1:
            faults.append({"refuses": True})
    return [fault for fault in faults if present & set(fault.get("with", present))]


def uses_the_network(members):
    return any(transport(members[0], other).startswith("NET") for other in members[1:])


def planted(members, name):
    return any(fault.get(name) for fault in _faults(members))


def bus_gbs(members):
    def rate(source, target):
        way = transport(source, target)
        if way == "P2P":
            return min(source["nvlink_gbs"] or 0, target["nvlink_gbs"] or 0) * _RING_SHARE or _PCIE_GBS
        if way in ("SHM", "NET/Socket"):
            return _SHM_GBS if way == "SHM" else _SOCKET_GBS
        if not source["ports"]:
            return _PLUGIN_GBS
        ports, beside = source["ports"], sum(member["host"] == source["host"] for member in members)
        in_all = len(ports) * min(port["gbs"] for port in ports)
        return in_all / beside if source["host"] == target["host"] else in_all

    slowest = min(rate(source, target) for source in members for target in members if source is not target)
    return slowest * min(fault.get("speed", 1) for fault in _faults(members))


def _add(path, amount):
    with open(path, "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        count = int(file.read())
        file.seek(0)
        file.write(f"{count + amount}\n")


def count_traffic(member, sent_bytes, first_call):
    for port in member["ports"]:
        if not (port.get("uncounted") or PLANTED.get("uncounted")):
            file, unit = ("hw_counters/tx_bytes", 1) if port["efa"] else ("counters/port_xmit_data", 4)
            _add(f"{port['folder']}/{file}", sent_bytes // len(member["ports"]) // unit)
        if first_call:
            for name, amount in port.get("errors", {}).items():
                _add(f"{port['folder']}/counters/{name}", amount)


def log_lines(members, rank):
    """Yield the lines that this rank logs, in the formats of NCCL 2.28."""
    own = members[rank]
    listed = "".join(f" [{place}]{port['name']}/IB" for place, port in enumerate(own["ports"]) if not port["efa"])
    yield f"INFO NET/IB : Using{listed} [RO]; OOB lo:127.0.0.1<0>" if listed else "INFO NET/IB : No device found."
    yield f"INFO Using network {network_of(own)}"
    if own["domain"]:
        clique = [member for member in members if member["domain"] == own["domain"]]
        yield f"INFO MNNVL 1 cliqueId 7ffe cliqueSize {len(clique)} cliqueRank {clique.index(own)}"
    for peer, other in enumerate(members):
        ends, way = f"{rank}[{rank}] -> {peer}[{peer}]", transport(own, other)
        if peer == rank:
            continue
        if way == "P2P":
            yield f"INFO Channel 00/0 : {ends} via P2P/{'MNNVL' if own['domain'] else 'CUMEM'}"
        elif way == "SHM":
            yield f"INFO Channel 00 : {ends} via SHM/direct/direct"
        else:
            direct = "/GDRDMA" if own["gpu_direct"] and way != "NET/Socket" else ""
            yield f"INFO Channel 00/0 : {ends} [send] via {way}/0{direct}"
