"""A QEMU guest with Debian's kernel, so that the readers meet a real sysfs and a real kernel log.

It is emulated in software and has no network. It sees this machine's files, and can change only its `shared` folder.
"""

import contextlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.guest.bmc import Bmc
from tests.support.guest.initrd import BUSYBOX, HERE, build_initrd, kernel_image

_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
TOOLS = {
    name: shutil.which(name, path=_PATH)
    for name in ("qemu-system-x86_64", "ipmi_sim", "setpriv", "ip", "rdma", "ipmitool", "nvme", "smartctl")
}
NEEDS = (
    "QEMU and the guest's tools (Debian: qemu-system-x86 busybox-static iproute2 openipmi ipmitool nvme-cli "
    "smartmontools), and a kernel (scripts/unpack_kernel.sh .venv-guest)"
)
_ENDS_WITH_US = (TOOLS["setpriv"], "--pdeathsig=KILL")
# Only a guest that hangs meets this limit, however busy the machine is.
_TIMEOUT_S = 600

# Each device's address in the guest, by its name in QEMU. The switch hangs on the second NUMA node.
PCI = {
    "root-port": "0000:3f:00.0",
    "switch": "0000:40:00.0",
    "gpu-port": "0000:41:00.0",
    "gpu": "0000:42:00.0",
    "drive0": "0000:01:00.0",
    "drive1": "0000:43:00.0",
    "nic": "0000:44:00.0",
}
_DEVICES = (
    "intel-iommu",
    "pxb-pcie,id=socket1,bus_nr=0x3f,numa_node=1",
    "pcie-root-port,id=root-port,bus=socket1,chassis=1,slot=1",
    "x3130-upstream,id=switch,bus=root-port",
    "xio3130-downstream,id=gpu-port,bus=switch,chassis=1,slot=2",
    # This card plays the GPU, because it has AER and the guest has no driver for it.
    "e1000e,id=gpu,bus=gpu-port,romfile=",
    "pcie-root-port,id=drive0-port,bus=pcie.0,chassis=1,slot=3",
    "xio3130-downstream,id=drive1-port,bus=switch,chassis=1,slot=4",
    "nvme,id=drive0,bus=drive0-port,serial=DRIVE0,drive=disk0",
    "nvme,id=drive1,bus=drive1-port,serial=DRIVE1,drive=disk1",
    "xio3130-downstream,id=nic-port,bus=switch,chassis=1,slot=5",
    # This card's link is up, but leads nowhere.
    "virtio-net-pci,id=nic,bus=nic-port,aer=on,speed=100000,duplex=full,romfile=",
    "ipmi-bmc-extern,id=bmc,chardev=bmc",
    "isa-ipmi-kcs,bmc=bmc",
    "virtio-9p-pci,bus=pcie.0,fsdev=host,mount_tag=host",
    "virtio-9p-pci,bus=pcie.0,fsdev=shared,mount_tag=shared",
    "virtio-serial-pci,bus=pcie.0",
    "virtserialport,chardev=agent",
)
BAD_SECTOR = 1 << 20  # of drive1, where Linux reads nothing by itself
_EMPTY_DISK = {"driver": "null-co", "size": 1 << 30, "read-zeroes": True}
_DISK_WITH_A_BAD_SECTOR = {
    "driver": "raw",
    "file": {"driver": "blkdebug", "image": _EMPTY_DISK, "inject-error": [{"event": "read_aio", "sector": BAD_SECTOR}]},
}
_KERNEL_OPTIONS = (
    "console=ttyS0 panic=-1 intel_iommu=on printk.devkmsg=on "
    # With random addresses QEMU would translate Python anew for each process.
    "norandmaps mitigations=off init_on_alloc=0 "
    # On a busy machine the guest's timers run late, which the kernel would report as faults of its own.
    "no_timer_check nowatchdog tsc=unstable rcupdate.rcu_cpu_stall_suppress=1 sysctl.kernel.hung_task_timeout_secs=0"
)


def can_run():
    return all(TOOLS.values()) and BUSYBOX and kernel_image()


class _Channel:
    """Lines of JSON to and from QEMU, over a socket that has no address."""

    def __init__(self):
        ours, self.qemu_end = socket.socketpair()
        ours.settimeout(_TIMEOUT_S)
        with ours:
            self._file = ours.makefile("rw")

    def send(self, message):
        print(json.dumps(message), file=self._file, flush=True)

    def receive(self):
        if not (line := self._file.readline()):
            raise ConnectionError("QEMU has ended")
        return json.loads(line)

    def close(self):
        self._file.close()


class Guest:
    def __init__(self, folder, reboots=False):
        """Unless it `reboots`, QEMU ends when the guest reboots or panics."""
        self.folder, self._reboots = Path(folder), reboots
        self.shared = self.folder / "shared"  # The guest has it under the same path.
        self.shared.mkdir(parents=True)
        self._agent, self._monitor = _Channel(), _Channel()
        self.bmc = self._process = None

    def run(self, command, check=True):
        """Run a shell command in the guest, as root."""
        self._agent.send(command)
        while not (answer := self._agent.receive()):  # After a reboot, the agent says hello again.
            pass
        done = subprocess.CompletedProcess(command, **answer)
        assert not (check and done.returncode), done
        return done

    def run_at_every_boot(self, commands):
        """Run these shell commands now, and after each reboot."""
        script = self.shared / "at-boot.sh"
        script.write_text("\n".join(["set -e", *commands, ""]))
        self.run(f"sh {script}")

    def wait_until(self, condition):
        """Wait until the shell command `condition` succeeds in the guest."""
        self.run(f"timeout {_TIMEOUT_S // 2} sh -c {shlex.quote(f'until {condition}; do sleep 1; done')}")

    def qmp(self, command, **arguments):
        self._monitor.send({"execute": command, "arguments": arguments})
        while "event" in (answer := self._monitor.receive()):
            pass
        assert "return" in answer, answer
        return answer["return"]

    def monitor(self, command):
        """Return what QEMU's monitor prints for a command."""
        return self.qmp("human-monitor-command", **{"command-line": command})

    @contextlib.contextmanager
    def drive_warning(self, drive, bits):
        """Within this block, the drive's SMART log has this Critical Warning byte."""
        place = {"path": f"/machine/peripheral/{drive}", "property": "smart_critical_warning"}
        self.qmp("qom-set", **place, value=bits)
        try:
            yield
        finally:
            self.qmp("qom-set", **place, value=0)

    @contextlib.contextmanager
    def drive_pulled(self, drive):
        folder = f"/sys/bus/pci/devices/{PCI[drive]}"
        self.qmp("device_del", id=drive)
        self.wait_until(f"test ! -e {folder}")
        try:
            yield
        finally:
            (device,) = (each for each in _DEVICES if f"id={drive}," in each)
            assert not (error := self.monitor(f"device_add {device}")), error
            self.wait_until(f"grep -qs live {folder}/nvme/*/state")

    @contextlib.contextmanager
    def dead_mount(self, folder):
        self.run(f"mkdir -p {folder} && {sys.executable} -I -S {HERE}/dead_server.py {folder}")
        try:
            yield
        finally:
            self.run(f"umount --force --lazy --no-canonicalize {folder}")

    def _command(self):
        options = [
            ("-machine", "q35"),
            # With a thread for each CPU, one thread would spin whenever a busy machine paused the other.
            ("-accel", "tcg,thread=single"),
            ("-nic", "none"),
            ("-display", "none"),
            ("-smp", "2,sockets=2"),
            ("-m", "5G"),
            # Without the hypervisor flag, the probes apply their rules for bare metal.
            ("-cpu", "qemu64,hypervisor=off"),
            ("-smbios", "type=1,manufacturer=Stand-in,product=Emulated server"),
            # Linux's own driver then handles hot-plug, as on a server.
            ("-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"),
            ("-kernel", kernel_image()),
            ("-initrd", build_initrd(self.folder, self.shared)),
            ("-append", _KERNEL_OPTIONS),
            ("-serial", f"file:{self.folder}/console"),
            ("-fsdev", "local,id=host,path=/,security_model=none,readonly=on,multidevs=remap"),
            ("-fsdev", f"local,id=shared,path={self.shared},security_model=none"),
            ("-chardev", f"socket,id=agent,fd={self._agent.qemu_end.fileno()}"),
            ("-chardev", f"socket,id=monitor,fd={self._monitor.qemu_end.fileno()}"),
            ("-chardev", f"socket,id=bmc,host=127.0.0.1,port={self.bmc.port},reconnect=1"),
            ("-blockdev", json.dumps({"node-name": "disk0", **_EMPTY_DISK})),
            ("-blockdev", json.dumps({"node-name": "disk1", **_DISK_WITH_A_BAD_SECTOR})),
            ("-mon", "monitor,mode=control"),
        ]
        for number in (0, 1):
            options += [
                ("-object", f"memory-backend-ram,id=memory{number},size=2560M"),
                ("-numa", f"node,nodeid={number},cpus={number},memdev=memory{number}"),
            ]
        options += [("-device", device) for device in _DEVICES]
        qemu = [*_ENDS_WITH_US, TOOLS["qemu-system-x86_64"], "-nodefaults"]
        if not self._reboots:
            qemu.append("-no-reboot")
        return [*qemu, *(str(word) for option in options for word in option)]

    def __enter__(self):
        self.bmc = Bmc(self.folder / "bmc", [*_ENDS_WITH_US, TOOLS["ipmi_sim"]])
        ends = (self._agent.qemu_end, self._monitor.qemu_end)
        with (self.folder / "qemu.log").open("w") as log:
            self._process = subprocess.Popen(
                self._command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[end.fileno() for end in ends],
            )
        for end in ends:
            end.close()
        try:
            self._monitor.receive()
            self.qmp("qmp_capabilities")
            self._agent.receive()
        except OSError as error:
            self.__exit__()
            logs = [path.read_text() for path in (self.folder / "qemu.log", self.folder / "console") if path.exists()]
            raise RuntimeError(f"The guest did not start: {''.join(logs)}") from error
        return self

    def __exit__(self, *_error):
        self._process.kill()
        self._process.wait()
        self.bmc.stop()
        self._agent.close()
        self._monitor.close()
