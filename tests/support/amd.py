"""A stand-in node with AMD Instinct MI300X cards: amdgpu's and KFD's files in sysfs, and ROCm's OpenCL.

The files' names and forms are those of Linux 6.12. KFD's numbers follow captures of real MI300 nodes. The node's Python
has neither pynvml nor cupy. Change what a test needs, then write().
"""

import hashlib
import json
import os
import shutil

from tests.support.node import HERE, Node, Port

MEMORY_BYTES, IDLE_BYTES = 206141652992, 297 << 20
PARTITIONS = {"SPX": 1, "CPX": 8}
BLOCKS = ("umc", "sdma", "gfx", "mmhub", "pcie_bif", "xgmi_wafl")
_HIVE_ID = 15188982192727901047
_SENSORS = {
    "temp2_label": "junction",
    "temp2_input": "41000",
    "temp2_crit": "100000",
    "temp2_emergency": "110000",
    "temp3_label": "mem",
    "temp3_input": "35000",
    "temp3_crit": "105000",
    "temp3_emergency": "115000",
    "power1_input": "139000000",
    "power1_cap": "750000000",
    "power1_cap_default": "750000000",
    "freq1_label": "sclk",
    "freq1_input": "132000000",
    "freq2_label": "mclk",
    "freq2_input": "900000000",
}


def _lines(properties):
    return "".join(f"{name} {value}\n" for name, value in properties.items())


class AmdCard:
    def __init__(self, node, parent, address, mode):
        digest = hashlib.sha256(f"{node.name}/{address}".encode()).hexdigest()
        self.address, self.unique_id, self.uuid = address, digest[:16], f"GPU-{digest[:16]}"
        self.port = Port(node, parent, address, "0x120000", aer=bool(parent))
        self.port.driver = "amdgpu"
        self.port.files |= {"vendor": "0x1002", "device": "0x74a1"}
        self.files = {f"hwmon/hwmon3/{name}": text for name, text in _SENSORS.items()}  # the driver's files
        self.files |= {"unique_id": self.unique_id, "serial_number": f"6924{int(digest[16:24], 16):010d}"}
        self.files |= {"product_name": "AMD Instinct MI300X OAM", "product_number": "102-G30211-0C"}
        self.files |= {"vbios_version": "113-M3000100-102", "pcie_replay_count": "0", "gpu_busy_percent": "0"}
        self.files |= {"mem_info_vram_total": str(MEMORY_BYTES), "mem_info_vram_used": str(IDLE_BYTES)}
        self.files |= {"current_compute_partition": mode, "current_memory_partition": "NPS1"}
        self.files |= {"xgmi_physical_id": str(len(node.cards)), "ras/features": "feature mask: 0x3fff"}
        for block in BLOCKS:
            self.errors(block)
        self.bad_pages("")
        self.partition_bytes = MEMORY_BYTES // PARTITIONS[mode]
        self.partitions = PARTITIONS[mode]  # how many KFD shows
        self.hidden_partitions = []  # the numbers of those that OpenCL leaves out
        self.cut_from = []  # the cards to which its xGMI link is down
        self.processes = {}  # pid -> the bytes that it holds on the last partition
        self.rates = {"h2d_gbs": 52.0, "d2h_gbs": 48.0, "memory_gbs": 3900.0}
        self.stuck_at_zero = []  # (byte offset, bit)
        self.blind = self.corrupts_copies = False
        self.unobtainable_bytes = 0  # OpenCL puts buffers in host memory when the rest is used up.
        self.kernel_fault = None  # an OpenCL error code, or "hang" or "crash"
        self.written_under_load = {}  # path -> text

    def counters(self, ue=0, ce=0, de=0):
        return f"ue: {ue}\nce: {ce}\nde: {de}"

    def errors(self, block, **counts):
        text = self.counters(**counts)
        self.files[f"ras/{block}_err_count"] = text if block == "umc" else text.rpartition("\n")[0]

    def use_aca(self):
        """Name the counters as the driver does when ACA is on."""
        for block in BLOCKS:
            self.files[f"ras/aca_{block}"] = self.files.pop(f"ras/{block}_err_count")

    def bad_pages(self, flags):
        lines = (f"0x{0x100 + page:08x} : 0x00001000 : {flag}" for page, flag in enumerate(flags))
        self.files["ras/gpu_vram_bad_pages"] = "\n".join(lines)

    def without_files(self, *prefixes):
        self.files = {name: text for name, text in self.files.items() if not name.startswith(prefixes)}

    def line(self, message, at=4000.0):
        """Return a line of the kernel log. amdgpu's lines about errors start with "{1}" in place of "amdgpu: "."""
        return f"[{at:12.6f}] amdgpu {self.address}: {'' if message.startswith('{') else 'amdgpu: '}{message}\n"

    @property
    def is_started(self):
        return self.port.driver == "amdgpu"


class AmdNode(Node):
    """`mode` is SPX or CPX. In the layout "guest" the cards have no bridges, and differ only in their PCI domain."""

    def __init__(self, root, cards=8, mode="SPX", layout="direct", nvidia_gpus=0):
        super().__init__(root, nvidia_gpus, "direct")
        self.cards, self.has_opencl = [], True
        self.opencl_order = None  # The cards as OpenCL lists them. If this is set, KFD shows the probes' own memory.
        self.python_path = [HERE / "fakes/rocm", *self.python_path]
        if not nvidia_gpus:
            self.missing = ["pynvml", "cupy", "cupti"]
            del self.files["sys/module/nvidia/version"]
        self.files["sys/module/amdgpu/version"] = "6.12.12"
        if layout == "guest":
            self.files["proc/cpuinfo"] = "flags : fpu hypervisor\n"
        for place in range(cards):
            parent, address = None, f"{place + 2:04x}:00:00.0"
            if layout != "guest":
                # The card has a PCIe switch of its own, so its link to the host is the second one.
                for step in range(3):
                    parent = Port(self, parent, f"0000:{0x80 + 0x10 * place + step:02x}:00.0")
                address = f"0000:{0x83 + 0x10 * place:02x}:00.0"
            self.cards.append(AmdCard(self, parent, address, mode))

    def remove(self, card):
        """Take the card off the PCI bus before the driver loads."""
        self.cards.remove(card)
        self.ports.remove(card.port)
        (self.root / "sys/bus/pci/devices" / card.address).unlink(missing_ok=True)

    def _write_kfd(self, cards):
        kfd = self.root / "sys/class/kfd/kfd"
        shutil.rmtree(kfd, ignore_errors=True)
        files = {f"topology/nodes/{cpu}/properties": _lines({"cpu_cores_count": 48, "simd_count": 0}) for cpu in (0, 1)}
        partitions = [(card, number) for card in cards for number in range(card.partitions)]
        for node, (card, number) in enumerate(partitions, 2):
            domain, bus = (int(part, 16) for part in card.address.split(":")[:2])
            properties = {"simd_count": 152, "gfx_target_version": 90402, "location_id": bus << 8 | number}
            properties |= {"domain": domain, "unique_id": int(card.unique_id, 16)}
            properties["drm_render_minor"] = 128 + 8 * cards.index(card) + number
            properties["hive_id"] = _HIVE_ID if len(cards) > 1 else 0
            files[f"topology/nodes/{node}/properties"] = _lines(properties)
            files[f"topology/nodes/{node}/gpu_id"] = f"{1000 + node}\n"
            files[f"topology/nodes/{node}/caches/0/properties"] = _lines({"level": 3, "size": 262144})
            for user in cards:  # A process has a file for every partition that it can see.
                for pid, size in user.processes.items():
                    holds = user is card and number == card.partitions - 1
                    files[f"proc/{pid}/vram_{1000 + node}"] = f"{size if holds else 0}\n"
        for name, text in files.items():
            (kfd / name).parent.mkdir(parents=True, exist_ok=True)
            (kfd / name).write_text(text)

    def _write_card(self, card, hive):
        for folder in ("ras", "hwmon"):
            shutil.rmtree(card.port.path / folder, ignore_errors=True)
        links = [other is not card and other not in card.cut_from and card not in other.cut_from for other in hive]
        in_a_hive = {"xgmi_num_links": "".join(f"{link:02x} " for link in links)} if len(hive) > 1 else {}
        for name, text in (in_a_hive | card.files).items():
            (card.port.path / name).parent.mkdir(parents=True, exist_ok=True)
            (card.port.path / name).write_text(text + "\n")
        # A read clears the real file. This one is a pipe, so that whoever opens it hangs, and fails the test.
        if not (card.port.path / "xgmi_error").exists():
            os.mkfifo(card.port.path / "xgmi_error")

    def _first_gpu_id(self, card, started):
        return 1002 + sum(each.partitions for each in started[: started.index(card)])

    def write(self):
        super().write()
        started = [card for card in self.cards if card.is_started]
        for card in self.cards:
            if card.is_started:
                self._write_card(card, started)
            elif not card.port.driver:
                (card.port.path / "driver").unlink()
        self._write_kfd(started)
        described = [
            {key: value for key, value in vars(card).items() if key not in ("port", "cut_from")}
            | {"folder": str(card.port.path), "gpu_id": self.opencl_order and self._first_gpu_id(card, started)}
            for card in self.opencl_order or started
        ]
        (self.root / "rocm.json").write_text(json.dumps({"installed": self.has_opencl, "cards": described}))
        return self
