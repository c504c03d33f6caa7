"""Stand-in nodes: a sysfs tree in a folder, and a Python whose pynvml, cupy and cupti answer from a description.

Every answer starts as the one that a real, healthy H100 gave (h100-vm.json). Change what a test needs, then write().
"""

import copy
import hashlib
import json
import os
import shlex
import sys
import uuid
from pathlib import Path

from tests.support.fakes._nvml_api import CONSTANTS, FUNCTIONS, STRUCTURES

HERE = Path(__file__).parent
# CI sets this variable to run the modules and the workers on other Pythons.
NODE_PYTHON = os.environ.get("FLEETCHECK_NODE_PYTHON") or sys.executable
H100 = json.loads((HERE / "h100-vm.json").read_text())
SPEEDS = {1: "2.5", 2: "5.0", 3: "8.0", 4: "16.0", 5: "32.0", 6: "64.0"}
# The SMs and the MiB of an H100's MIG profiles.
MIG_PROFILES = {"1g.10gb": (16, 9984), "2g.20gb": (32, 20096), "3g.40gb": (60, 40448), "7g.80gb": (132, 81152)}
CLEAN_LOG = "[    0.000000] Linux version 6.8.0 (stand-in)\n"
NO_AER_ERRORS = {
    "correctable": "RxErr 0\nBadTLP 0\nTOTAL_ERR_COR 0\n",
    "nonfatal": "CmpltTO 0\nTOTAL_ERR_NONFATAL 0\n",
    "fatal": "DLP 0\nTOTAL_ERR_FATAL 0\n",
}


class Port:
    """A PCI function's folder in sysfs."""

    def __init__(self, node, parent, address, kind="0x060400", aer=True):
        self.address, self.parent = address, parent
        self.path = (parent.path if parent else node.root / f"sys/devices/pci{address[:7]}") / address
        self.driver = "pcieport"
        self.files = {"vendor": "0x1000", "class": kind, "numa_node": "0", "local_cpulist": "0-1023"}
        self.files |= {"config": bytes.fromhex(H100["sysfs"]["config_hex"]).ljust(4096, b"\0")}
        self.files |= {f"aer_dev_{name}": text for name, text in NO_AER_ERRORS.items() if aer}
        self.link("max", 5, 16)
        self.link("current", 5, 16)
        node.ports.append(self)

    def link(self, which, gen, width):
        self.files |= {f"{which}_link_speed": f"{SPEEDS[gen]} GT/s PCIe", f"{which}_link_width": str(width)}

    def write(self, devices):
        self.path.mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode() + b"\n")
        for link, target in ((devices / self.address, self.path), (self.path / "driver", f"../drivers/{self.driver}")):
            link.unlink(missing_ok=True)
            link.symlink_to(target)


class Gpu:
    def __init__(self, node, parent, address):
        digest = hashlib.sha256(f"{node.name}/{address}".encode()).digest()
        self.address, self.uuid = address, f"GPU-{uuid.UUID(bytes=digest[:16])}"
        self.port = Port(node, parent, address, H100["sysfs"]["class"].strip(), aer=bool(parent))
        self.port.files |= {"vendor": "0x10de", "numa_node": "0" if parent else "-1"}
        self.port.driver = "nvidia"
        self.nvml = {name: dict(entry) for name, entry in H100["nvml"].items() if name.startswith("nvmlDevice")}
        self.fields = copy.deepcopy(H100["nvml_fields"])
        self.answer("GetPciInfo", {"busId": f"0000{address.upper()}"})
        self.answer("GetSerial", f"165{int.from_bytes(digest[16:20], 'big'):010d}")
        self.answer("GetVirtualizationMode", 0 if parent else 1)
        self.in_nvml = True
        self.total_bytes, self.free_bytes, self.unobtainable_bytes = 81081 << 20, 80550 << 20, 0
        self.attributes = {"L2CacheSize": 50 << 20, "ManagedMemory": 1, "ConcurrentManagedAccess": 1}
        self.attributes |= {"MultiProcessorCount": 132, "MaxSharedMemoryPerBlockOptin": 232448}
        self.answer("GetClockInfo(1)", 345, under_load=1440)
        # A test may add second_h2d_gbs (for a repeated measurement), concurrent_h2d_gbs, and the same two for d2h.
        self.rates = {"h2d_gbs": 55.0, "d2h_gbs": 54.0, "memory_gbs": 3020.0}
        self.rates |= {"fp16_tflops": 620.0, "fp32_tflops": 51.0, "fp64_tflops": 57.0}
        self.rates |= {"bf16_tflops": 670.0, "tf32_tflops": 345.0, "fp8_tflops": 1220.0}
        # GPM's metrics, without the prefix NVML_GPM_METRIC_. None for a GPU that has no GPM.
        self.activity = {"SM_UTIL": 72.0, "ANY_TENSOR_UTIL": 70.0, "DRAM_BW_UTIL": 20.0, "PCIE_TX_PER_SEC": 285.0}
        self.cupti = {"result": 0, "share_seen": 1.0, "dropped": 0}
        # Keyed by CUDA call: init, setDevice, malloc, launch and so on. See Device.enter in fakes/cupy/_devices.py.
        self.cuda_faults = {}
        self.stuck_at_zero = []  # (byte offset, bit)
        self.blind = False  # The kernels that check data count no errors.
        self.corrupts_copies = self.corrupts_managed = False
        self.corrupts_every = {}  # "h2d", "d2h" or "d2d" -> n: one bit flips in every nth copy that way
        self.drops_every = {}  # as corrupts_every, but every nth copy moves nothing
        self.wrong_words_per_product = self.wrong_in_reference = 0
        self.wrong_sms = []  # {"sm", "units", and optionally "every" nth round, and "when_hot"}
        self.l2_errors = {}  # SM -> how many wrong words it reads from the L2 cache in each round
        self.slow_sms = {}  # SM -> how many times as long it takes
        self.unreached_sms = []
        self.wrong_units = []  # All SMs give the same wrong answer, also in the short test that the host checks.
        self.odd_units = []  # All SMs agree, and pass that short test, but other GPUs give another answer.
        # Faults of the replay: {"operation": its index, "steps", and optionally "always" (both passes), "when_hot"}.
        self.wrong_operations = []
        self.cublas_version = 130100
        self.nvlink_gbs = {}  # by the other end's address, or "switch"
        self.peer_faults = {}  # see fakes/cupy/_peers.py
        self.written_under_load = {}  # path -> text
        self.instances = []

    def add_instance(self, profile, beside=None):
        """Turn MIG on, and return a new instance of an H100's, such as "1g.10gb". It has its own memory and processes.

        A profile such as "1c.3g.40gb" is a compute instance. `beside` is another one in the same GPU instance.
        """
        *compute_slices, slices, memory = profile.split(".")
        sms, mib = MIG_PROFILES[f"{slices}.{memory}"]
        sms = 16 * int(compute_slices[0][0]) if compute_slices else sms
        instance = copy.deepcopy(self, {id(self.port): self.port, id(self.instances): []})
        taken = [each.numbers for each in self.instances]
        instance.numbers = (beside.numbers[0], beside.numbers[1] + 1) if beside else (len(taken) + 1, 0)
        instance.mig_index = 6 - len(taken)  # The indexes need not start at 0.
        instance.address = "/".join(map(str, (self.address, *instance.numbers)))  # No PCI address, but its id.
        instance.uuid = f"MIG-{uuid.uuid5(uuid.NAMESPACE_OID, f'{self.uuid}/{profile}/{instance.numbers}')}"
        instance.total_bytes, instance.free_bytes = mib << 20, (mib - 500) << 20
        instance.attributes |= {"MultiProcessorCount": sms, "L2CacheSize": (50 << 20) * mib // 81152}
        instance.rates |= {key: rate * sms / 132 for key, rate in self.rates.items() if key.endswith("tflops")}
        instance.rates["memory_gbs"] *= min(sms / 132, mib / 81152)
        instance.nvml = {name: answer for name, answer in self.nvml.items() if "ComputeCapability" in name}
        instance.fields = {}
        instance.answer("GetComputeRunningProcesses", [])
        instance.answer("GetName", f"{self.nvml['nvmlDeviceGetName']['value']} MIG {profile}")
        instance.answer("GetGpuInstanceId", instance.numbers[0])
        instance.answer("GetComputeInstanceId", instance.numbers[1])
        counts = {"gpuInstanceSliceCount": int(slices[0]), "computeInstanceSliceCount": int(profile[0])}
        instance.answer("GetAttributes", {"multiprocessorCount": sms, "memorySizeMB": mib, **counts})
        self.turn_mig_on()
        self.instances.append(instance)
        return instance

    def turn_mig_on(self):
        """As for a user who is not root, the parent then refuses to give its memory and its processes."""
        self.answer("GetMigMode", [1, 1])
        self.answer("GetMaxMigDeviceCount", 7)
        self.answer("GetGpuInstanceProfileInfo(4)", {"multiprocessorCount": 132, "memorySizeMB": 81152})
        self.nvml.pop("nvmlDeviceGetMigDeviceHandleByIndex", None)
        for call in ("GetMemoryInfo", "GetComputeRunningProcesses", "GetGraphicsRunningProcesses"):
            self.nvml = {name: answer for name, answer in self.nvml.items() if call not in name}
            self.answer(call, code=4)
        self.without_nvlinks()

    def answer(self, call, value=None, **more):
        """Set what nvmlDevice<call> returns.

        `code` makes it raise that error, and `misbehave` makes it hang or crash. `under_load` and `after` are its
        values during and after a load. "GetClockInfo(1)" answers only for that argument, and a bare name for the rest.
        """
        self.nvml[call if call == "handle" else f"nvmlDevice{call}"] = {"value": value, **more}

    def field(self, name, value, **more):
        """Set the field NVML_FI_DEV_<name>. "NVLINK_ERROR_DL_CRC(3)" is for link 3 only."""
        self.fields[f"NVML_FI_DEV_{name}"] = {"return": 0, "type": 3, "value": value, **more}

    def trained_at(self, gen, width):
        """Set the generation and width of the GPU's own PCIe link, and slow its copies to match."""
        self.answer("GetCurrPcieLinkGeneration", gen)
        self.answer("GetCurrPcieLinkWidth", width)
        for port in filter(None, (self.port, self.port.parent)):
            port.link("current", gen, width)
        self.rates |= dict.fromkeys(("h2d_gbs", "d2h_gbs"), 55.0 * width / 16 * 2.0 ** (gen - 5))

    def nvlinks(self, up, of=18, to_switch=True, to=None, mbps=26562):
        """Give the GPU `of` NVLinks, of which `up` are up. With `to`, they form a bridge to that GPU."""
        self.field("NVLINK_GET_SPEED", mbps)
        self.nvlink_gbs = {to.address if to else "switch": up * mbps / 1000} if to or to_switch else {}
        for link in range(of):
            self.answer(f"GetNvLinkState({link})", int(link < up))
            self.answer(f"GetNvLinkRemoteDeviceType({link})", 2 if to_switch and not to else 0)
            if to:
                self.answer(f"GetNvLinkRemotePciInfo({link})", {"busId": f"0000{to.address.upper()}"})

    def without_nvlinks(self):
        self.nvml = {name: answer for name, answer in self.nvml.items() if "NvLink" not in name}
        self.nvlink_gbs = {}

    def description(self):
        self.answer("GetUUID", self.uuid)
        described = {key: value for key, value in vars(self).items() if key != "port"}
        return described | {"instances": [instance.description() for instance in self.instances]}


class Node:
    """Layouts: "guest" (no bridges, as measured), "direct" (a root port each), "switches" (two GPUs to a switch)."""

    def __init__(self, root, gpus=1, layout="guest"):
        self.root, self.name = Path(root), Path(root).name
        self.ports, self.gpus = [], []
        self.nvml = {name: dict(entry) for name, entry in H100["nvml"].items() if name.startswith("nvmlSystem")}
        self.missing = []  # of pynvml, cupy, nvrtc, cublas, cupti
        self.opens_libraries = False  # pynvml and cupy need the loader to find the driver's libraries
        self.in_container = False  # NVML then lists a worker under the host's process id
        self.old_binding = False  # pynvml returns text as bytes
        self.binding_lacks = []  # names that this node's pynvml is too old to have
        self.real_libraries = False  # workers also see this environment's packages, such as pyopencl
        self.python_path = [HERE / "fakes"]
        self.log = CLEAN_LOG
        self.files = {
            "proc/meminfo": "MemAvailable: 500000000 kB\n",
            "proc/uptime": "5000.00 100.00\n",
            "sys/class/dmi/id/product_name": "Stand-in server\n",
            "sys/module/nvidia/version": self.nvml["nvmlSystemGetDriverVersion"]["value"],
            "sys/module/pcie_aspm/parameters/policy": H100["sysfs"]["aspm_policy"],
        }
        self.switch_uplinks = []
        for place in range(gpus):
            getattr(self, f"_add_{layout}")(place, gpus)

    def _add_guest(self, place, _count):
        self.gpus.append(Gpu(self, None, f"0000:00:{6 + place:02x}.0"))

    def _add_direct(self, place, _count):
        bus = 0x3A + 0x10 * place
        self.gpus.append(Gpu(self, Port(self, None, f"0000:{bus:02x}:00.0"), f"0000:{bus + 1:02x}:00.0"))

    def _add_switches(self, place, count):
        bus = 0x1A + 0x30 * (place // 2)
        if place % 2 == 0:
            self.switch_uplinks.append(Port(self, Port(self, None, f"0000:{bus:02x}:01.0"), f"0000:{bus + 1:02x}:00.0"))
        downstream = Port(self, self.switch_uplinks[-1], f"0000:{bus + 2:02x}:{place % 2:02x}.0")
        gpu = Gpu(self, downstream, f"0000:{bus + 3 + place % 2:02x}:00.0")
        gpu.port.files["numa_node"] = str(2 * place // count)
        gpu.rates |= {"concurrent_h2d_gbs": 27.5, "concurrent_d2h_gbs": 27.0}
        gpu.nvlinks(18)
        self.gpus.append(gpu)

    @property
    def gpu(self):
        return self.gpus[0]

    @property
    def options(self):
        """The module options that make a probe test this node."""
        return {"python": f"{self.root}/python", "host_root": str(self.root), "kernel_log": f"{self.root}/kern.log"}

    def loaded(self):
        """The addresses of the GPUs that were loaded, once for each worker."""
        loads = self.root / "loads"
        return [line.split()[0] for line in loads.read_text().splitlines()] if loads.exists() else []

    def _check_names(self):
        """Refuse unknown NVML names. An answer under a misspelt name is never used, so its test would prove nothing."""
        used = {*self.nvml, *self.binding_lacks, *(name for gpu in self.gpus for name in (*gpu.nvml, *gpu.fields))}
        unknown = {name.partition("(")[0] for name in used} - {"handle", *FUNCTIONS, *CONSTANTS, *STRUCTURES}
        if unknown:
            raise ValueError(f"Not in fakes/_nvml_api.py: {', '.join(sorted(unknown))}")

    def write(self):
        self._check_names()
        devices = self.root / "sys/bus/pci/devices"
        devices.mkdir(parents=True, exist_ok=True)
        for port in self.ports:
            port.write(devices)
        description = {"nvml": self.nvml, "missing": self.missing, "old_binding": self.old_binding}
        description["binding_lacks"] = self.binding_lacks
        description |= {"opens_libraries": self.opens_libraries, "in_container": self.in_container}
        description["gpus"] = [gpu.description() for gpu in self.gpus]
        folders = os.pathsep.join(map(str, self.python_path))
        environment = f"STAND_IN_NODE={shlex.quote(str(self.root))} PYTHONPATH={shlex.quote(folders)}"
        python = sys.executable if self.real_libraries else f"{NODE_PYTHON} -S"
        launcher = f'#!/bin/sh\n{environment} exec {python} "$@"\n'
        for name, text in (self.files | {"node.json": json.dumps(description), "kern.log": self.log}).items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        (self.root / "python").write_text(launcher)
        (self.root / "python").chmod(0o755)
        return self
