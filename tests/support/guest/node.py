"""The guest as a node. Its sysfs, kernel log and tools are real; the GPU's libraries are the usual stand-ins."""

import json
import re
import secrets
import shlex
import struct
import sys

from tests.support.command import COMMAND
from tests.support.guest.initrd import BUSYBOX
from tests.support.guest.machine import PCI
from tests.support.node import HERE, Gpu, Node, Port
from tests.support.paths import CHECKOUT
from tests.support.probes import BRIEF, module_command

# Bits of AER's status registers. By default the first is correctable, the second non-fatal and the third fatal.
BAD_TLP, COMPLETION_TIMEOUT, MALFORMED_TLP = 1 << 6, 1 << 14, 1 << 18
START_FORK_SERVER = f"cd {CHECKOUT}; sleep infinity | {sys.executable} -m tests.support.fork_server &"
_DEADLINE = "500s"  # Emulation on a busy machine is a hundred times slower than a real node.
# The deadlines for SMART and the BMC are fixed, so a run in which the emulation missed one is made again.
_TRIES, _A_TOOL_WAS_LATE = 5, re.compile(r"(ipmitool|nvme|smartctl) did not end within")


def prepare(guest, *more_commands):
    """Disguise two emulated devices as a GPU and an RDMA card, since QEMU has neither."""
    commands = []
    for file, text in (("vendor", "0x10de"), ("class", "0x030200")):
        commands += [f"echo {text} >/run/{file}", f"mount --bind /run/{file} /sys/bus/pci/devices/{PCI['gpu']}/{file}"]
    # Reading the tools from the host for the first time would count against the probes' short deadlines.
    commands += ["ipmitool -V", "nvme version", "smartctl --version"]
    # A soft RoCE device has no link to its card in sysfs, so a copy with that link is mounted over the real folder.
    commands += ["ip link set eth0 up", "rdma link add roce0 type rxe netdev eth0", "mkdir -p /run/infiniband/roce0"]
    commands += [
        "ln -s /sys/devices/virtual/infiniband/roce0/* /run/infiniband/roce0",
        f"ln -s /sys/bus/pci/devices/{PCI['nic']} /run/infiniband/roce0/device",
        "mount --bind /run/infiniband /sys/class/infiniband",
    ]
    guest.run_at_every_boot([*commands, *more_commands])


def join_fleet(guest, fleet, name):
    """Prepare the guest, and make it a host of the fleet. Its state folder and its syslog outlast a reboot."""
    calls, state = guest.shared / "calls", guest.shared / "state"
    for folder in (calls, state):
        folder.mkdir()
    prepare(
        guest,
        "mkdir -p /var/lib/fleetcheck-gpu",
        f"mount --bind {state} /var/lib/fleetcheck-gpu",
        f"{BUSYBOX} syslogd -O {guest.shared}/syslog",
        f"setsid {sys.executable} -I -S {HERE}/guest/call_server.py {calls} >/dev/null 2>&1 &",
    )
    guest.wait_until(f"test -e {calls}/boot")
    node = fleet.nodes[name] = GuestNode(guest).stand_in
    options = {"all": {"python": node.options["python"], "timeout": _DEADLINE}, **fleet.options}
    fleet.host_vars[name] = {"ansible_connection": "guest", "guest_calls": str(calls), "gpu_validate_options": options}
    fleet.host_vars[name]["ansible_python_interpreter"] = sys.executable
    fleet.environment["ANSIBLE_CONNECTION_PLUGINS"] = str(HERE / "guest/connection")


def aer_error(device, correctable=0, uncorrectable=0):
    """Return the text to write to /dev/aer_inject. The guest's bus numbers are so low that this is ASCII."""
    bus, slot = (int(part, 16) for part in PCI[device][5:-2].split(":"))
    return struct.pack("<3Bx2I20x", bus, slot, 0, uncorrectable, correctable).decode("ascii")


class GuestNode:
    """The guest as one test's node. The journal is new, but the kernel log still has what earlier tests did."""

    def __init__(self, guest):
        self.guest = guest
        self.stand_in = Node(guest.shared / secrets.token_hex(4), gpus=0)
        self.gpu = Gpu(self.stand_in, Port(self.stand_in, None, PCI["gpu-port"]), PCI["gpu"])
        self.stand_in.gpus.append(self.gpu)

    def _run(self, command):
        self.stand_in.write()
        command = ["env", f"FLEETCHECK_GPU_JOURNAL=/run/{self.stand_in.name}", *command]
        for _ in range(_TRIES):
            done = self.guest.run(shlex.join(command), check=False)
            if not _A_TOOL_WAS_LATE.search(done.stdout):
                break
        assert "Traceback" not in done.stderr, done.stderr
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def record(self, probe, **options):
        options = {"python": self.stand_in.options["python"], "timeout": _DEADLINE} | BRIEF.get(probe, {}) | options
        result = self._run(module_command(probe, options))
        assert "ansible_facts" in result, result
        return result["ansible_facts"][f"gpu_{probe}"]

    def verdict(self, *arguments):
        options = ["--python", self.stand_in.options["python"], "--timeout", _DEADLINE, "--deadline", _DEADLINE]
        return self._run([*COMMAND, "check", "--json", *options, *arguments])
