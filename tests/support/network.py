"""A fleet of stand-in nodes whose ranks really meet, each node at a loopback address of its own."""

import socket

from benchmarks.network_model import Network
from tests.support import rdma


def simulated(count, per_rack=None, **more):
    racks = {f"n{place}": per_rack and f"r{place // per_rack}" for place in range(count)}
    return Network(racks, **{"rails": 2, **more})


def free_ports(count=2):
    """Return a free range of ports, and a socket that keeps other tests from choosing it while it is open.

    The range lies below the ephemeral ports, which the ranks' own connections use.
    """
    for first in range(20000, 30000, 16):
        try:
            with socket.create_server(("127.0.0.1", first + count)) as claim:
                return f"{first}-{first + count - 1}", claim.dup()
        except OSError:
            continue
    raise RuntimeError("No port is free")


def wire(fleet, names, rails=2, racks=None, step_timeout="20s"):
    """Add nodes that run only health and the rounds. Return each node's NICs, keyed by its name."""
    ports, fleet.claim = free_ports()
    fleet.vars |= {
        "gpu_validate_internode": True,
        "gpu_validate_probes": "health",
        "gpu_validate_internode_ports": ports,
    }
    fleet.options["internode"] = {"repeats": 1, "step_timeout": step_timeout}
    nics = {}
    for place, name in enumerate(names):
        host_vars = {"gpu_validate_internode_address": f"127.0.0.{10 + place}"}
        if racks:
            host_vars["gpu_validate_rack"] = racks[place]
        node = fleet.add(name, max(rails, 1), "switches" if rails > 1 else "direct", **host_vars)
        nics[name] = rdma.fit_nics(node) if rails else []
    return nics


def close_firewall(node):
    """Make every listener at the node's own address unreachable."""
    node.files["firewall"] = ""


def findings(records):
    return {name: found for name, record in records.items() if (found := rdma.named(record))}


def findings_by_host(fleet):
    return findings(fleet.report()["hosts"])
