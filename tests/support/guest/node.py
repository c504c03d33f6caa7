"""The guest as a node. Its sysfs, kernel log and tools are real; the GPU's libraries are the usual stand-ins."""

import compileall
import json
import os
import re
import secrets
import shlex
import struct

from ansible_collections.fleetcheck.gpu import plugins
from tests.support.command import COMMAND
from tests.support.guest.machine import PCI
from tests.support.node import HERE, Gpu, Node, Port
from tests.support.probes import BRIEF, module_command

# Bits of AER's status registers. By default the first is correctable, the second non-fatal and the third fatal.
BAD_TLP, COMPLETION_TIMEOUT, MALFORMED_TLP = 1 << 6, 1 << 14, 1 << 18
_DEADLINE = "500s"  # Emulation on a busy machine is a hundred times slower than a real node.
# The deadlines for SMART and the BMC are fixed, so a run in which the emulation missed one is made again.
_TRIES, _A_TOOL_WAS_LATE = 5, re.compile(r"(ipmitool|nvme|smartctl) did not end within")


def prepare(guest):
    """Disguise two emulated devices as a GPU and an RDMA card, since QEMU has neither."""
    for folder in (*plugins.__path__, HERE / "fakes"):
        compileall.compile_dir(folder, quiet=1)  # Compiling would take a minute in the guest.
    for file, text in (("vendor", "0x10de"), ("class", "0x030200")):
        guest.run(f"echo {text} >/run/{file} && mount --bind /run/{file} /sys/bus/pci/devices/{PCI['gpu']}/{file}")
    # Reading the tools from the host for the first time would count against the probes' short deadlines.
    guest.run("ipmitool -V && nvme version && smartctl --version")
    # A soft RoCE device has no link to its card in sysfs, so a copy with that link is mounted over the real folder.
    guest.run("ip link set eth0 up && rdma link add roce0 type rxe netdev eth0")
    guest.run(
        "mkdir -p /run/infiniband/roce0 && cd /run/infiniband/roce0 && ln -s /sys/devices/virtual/infiniband/roce0/* . "
        f"&& ln -s /sys/bus/pci/devices/{PCI['nic']} device && mount --bind /run/infiniband /sys/class/infiniband"
    )


def aer_error(device, correctable=0, uncorrectable=0):
    """Return the text to write to /dev/aer_inject. The guest's bus numbers are so low that this is ASCII."""
    bus, slot = (int(part, 16) for part in PCI[device][5:-2].split(":"))
    return struct.pack("<3Bx2I20x", bus, slot, 0, uncorrectable, correctable).decode("ascii")


class GuestNode:
    """The guest as one test's node. The journal is new, but the kernel log still has what earlier tests did."""

    def __init__(self, guest):
        self.guest = guest
        self._stand_in = Node(guest.shared / secrets.token_hex(4), gpus=0)
        self.gpu = Gpu(self._stand_in, Port(self._stand_in, None, PCI["gpu-port"]), PCI["gpu"])
        self._stand_in.gpus.append(self.gpu)

    def _run(self, command):
        self._stand_in.write()
        journal, imports = f"/run/{self._stand_in.name}", os.environ.get("PYTHONPATH", "")
        command = ["env", f"PYTHONPATH={imports}", f"FLEETCHECK_GPU_JOURNAL={journal}", *command]
        for _ in range(_TRIES):
            done = self.guest.run(shlex.join(command), check=False)
            if not _A_TOOL_WAS_LATE.search(done.stdout):
                break
        assert "Traceback" not in done.stderr, done.stderr
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def record(self, probe, **options):
        options = {"python": self._stand_in.options["python"], "timeout": _DEADLINE} | BRIEF.get(probe, {}) | options
        result = self._run(module_command(probe, options))
        assert "ansible_facts" in result, result
        return result["ansible_facts"][f"gpu_{probe}"]

    def verdict(self, *arguments):
        options = ["--python", self._stand_in.options["python"], "--timeout", _DEADLINE, "--deadline", _DEADLINE]
        return self._run([*COMMAND, "check", "--json", *options, *arguments])
