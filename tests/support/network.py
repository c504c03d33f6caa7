"""A fleet of stand-in nodes whose ranks really meet, each node at a loopback address of its own."""

import socket

from benchmarks.network_model import Network
from tests.support import rdma


def simulated(count, per_rack=None, **more):
    racks = {f"n{place}": per_rack and f"r{place // per_rack}" for place in range(count)}
    return Network(racks, **{"rails": 2, **more})


def free_ports(count=2):
    """Below the ephemeral range, which the ranks' own connections take from."""
    for first in range(20000, 30000, 16):
        try:
            with socket.create_server(("127.0.0.1", first + count)) as claim:
                return f"{first}-{first + count - 1}", claim.dup()
        except OSError:
            continue
    raise RuntimeError("No port is free")


def wire(fleet, names, rails=2, racks=None, step_timeout="20s"):
    """Gives each node's NICs by its name. Only health runs beside the rounds."""
    ports, fleet.claim = free_ports()  # The claim keeps a test that runs beside this one from taking the same range.
    fleet.vars |= {
        "gpu_validate_internode": True,
        "gpu_validate_probes": "health",
        "gpu_validate_internode_ports": ports,
    }
    fleet.options["internode"] = {"repeats": 1, "step_timeout": step_timeout}
    nics = {}
    for place, name in enumerate(names):
        own = {"gpu_validate_internode_address": f"127.0.0.{10 + place}"}
        node = fleet.add(
            name,
            max(rails, 1),
            "switches" if rails > 1 else "direct",
            **own,
            **({"gpu_validate_rack": racks[place]} if racks else {}),
        )
        nics[name] = rdma.fit_nics(node) if rails else []
    return nics


def close_firewall(node):
    """Whatever listens at the node's own address cannot be reached."""
    node.files["firewall"] = ""


def findings(records):
    return {name: found for name, record in records.items() if (found := rdma.named(record))}


def findings_by_host(fleet):
    return findings(fleet.report()["hosts"])
