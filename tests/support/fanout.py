"""Stand-in nodes that have the command fleetcheck-gpu, and gateways, for `gpu_fanout: clustershell`."""

import re
import shlex
import sys

from tests.support.sshd import Sshd


def install_command(fleet, hosts="all"):
    """Give each node its own place for the command, install it on these hosts, and turn the fan-out on."""
    for name, node in fleet.nodes.items():
        fleet.host_vars[name] |= {"gpu_runtime_command": f"{node.root}/bin/", "gpu_runtime_path": f"{node.root}/base"}
    fleet.vars |= {"gpu_runtime_install": False, "gpu_fanout": "clustershell"}
    fleet.vars["ansible_python_interpreter"] = sys.executable  # It has the command's libraries.
    ended = fleet.play("setup", "--limit", hosts)
    assert ended.returncode == 0, ended.stdout


def replace_command(node, script):
    """Put a shell script in front of the node's command. It can run the real one as "$0.real"."""
    command = node.root / "bin/fleetcheck-gpu"
    command.rename(f"{command}.real")
    command.write_text(f"#!/bin/sh\n{script}\n")
    command.chmod(0o755)


def add_gateway(fleet, name):
    """Return the sshd, not yet started, of a new host that is in the inventory but is not validated."""
    sshd = Sshd(fleet.root / name)
    python = sshd.root / "python"
    python.write_text(f'#!/bin/sh\n{shlex.quote(sys.executable)} "$@"\ntimes >>{sshd.root}/times\n')
    python.chmod(0o755)
    own = {"ansible_python_interpreter": str(python)}
    fleet.other_hosts[name] = sshd.host_vars | own
    fleet.extra_vars["gpu_hosts"] = list(fleet.nodes)
    return sshd


def gateway_cpu_s(sshd):
    """The gateway's Python outlives its login, so the sshd's own figure lacks it."""
    times = re.findall(r"(\d+)m([\d.]+)s", (sshd.root / "times").read_text())
    return sshd.cpu_s() + sum(60 * int(minutes) + float(seconds) for minutes, seconds in times)


def ways(output):
    """Return how many hosts went through ClusterShell, and the others' names by the reason that the summary gives."""
    (served,) = re.findall(r"^Through ClusterShell: ([\d,]+) host", output, re.MULTILINE)
    return int(served.replace(",", "")), dict(re.findall(r"^  [\d,]+ for (.*): (.*)$", output, re.MULTILINE))


def logins(sshd):
    return (sshd.root / "log").read_text().count("Accepted publickey")
