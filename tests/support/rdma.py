"""Network cards for a stand-in node, with the files that Linux's mlx5 and efa drivers give them."""

import copy
import hashlib
import shutil

from tests.support.node import Port

RATES = {10: "4X SDR", 25: "1X EDR", 40: "4X QDR", 50: "1X HDR", 100: "4X EDR", 200: "4X HDR", 400: "4X NDR"}
RATES[800] = "4X XDR"
PORT_COUNTERS = (
    *("symbol_error", "link_error_recovery", "link_downed", "port_rcv_errors", "port_xmit_discards", "port_xmit_wait"),
    *("local_link_integrity_errors", "excessive_buffer_overrun_errors", "port_xmit_data", "port_rcv_data"),
)
MLX5_COUNTERS = ("packet_seq_err", "local_ack_timeout_err", "out_of_sequence", "out_of_buffer")
EFA_COUNTERS = ("tx_bytes", "rx_bytes", "rx_drops", "retrans_timeout_events", "unresponsive_remote_events")
NETDEV_COUNTERS = ("carrier_down_count", "statistics/rx_crc_errors")


def _link(node, path, target):
    """Make a symbolic link now, since node.write() writes only files. The target need not exist yet."""
    (node.root / path).parent.mkdir(parents=True, exist_ok=True)
    (node.root / path).unlink(missing_ok=True)
    (node.root / path).symlink_to(target)


def _nics(node):
    return vars(node).setdefault("nics", [])


def _free_address(node):
    """Return a PCI address on a bus that the node does not use yet."""
    used = {port.address[5:7] for port in node.ports}
    return next(f"0000:{bus:02x}:00.0" for bus in range(0x20, 0x100) if f"{bus:02x}" not in used)


def _slot_beside(node, gpu):
    """Return a new bridge for a card: under the GPU's switch, or else a root port. In a guest, return None."""
    above = gpu.port.parent
    return Port(node, above.parent, _free_address(node)) if above else None


class Nic:
    """A PCI function with one port, which is up. A new Nic adds itself to node.nics."""

    def __init__(self, node, parent, fabric="InfiniBand", gbit=400, *, device=None, address=None, board=None, numa="0"):
        number = len(_nics(node))
        _nics(node).append(self)
        self.node, self.fabric = node, fabric
        self.device = device or (f"rdmap{number}s0" if fabric == "EFA" else f"mlx5_{number}")
        self.id, self.folder = f"{self.device}/1", f"sys/class/infiniband/{self.device}"
        self.netdev = f"ens{number}np0" if fabric == "RoCE" else None
        self.pci = Port(
            node, parent, address or _free_address(node), "0x020700" if fabric == "InfiniBand" else "0x020000"
        )
        self.pci.files["numa_node"] = numa
        _link(node, f"{self.folder}/device", self.pci.path)
        (self.pci.path / "infiniband" / self.device).mkdir(parents=True)
        guid = hashlib.sha256(f"{node.name}/{self.device}".encode()).hexdigest()
        self.set_device(node_guid=":".join(guid[at : at + 4] for at in range(0, 16, 4)))
        if fabric == "EFA":
            self.pci.driver = "efa"
            self.pci.files |= {"vendor": "0x1d0f", "device": "0xefa1"}
            self.set_device(fw_ver="")
            self.set(link_layer="Unknown", **{f"hw_counters/{name}": 0 for name in EFA_COUNTERS})
        else:
            self.pci.driver = "mlx5_core"
            self.pci.files |= {"vendor": "0x15b3", "device": "0x1021"}
            self.set_device(fw_ver="28.41.1000", board_id=board or "MT_0000000838")
            self.set(link_layer="Ethernet" if self.netdev else "InfiniBand")
            self.set(**{f"counters/{name}": 0 for name in PORT_COUNTERS})
            self.set(**{f"hw_counters/{name}": 0 for name in MLX5_COUNTERS})
        if self.netdev:
            self.set(**{"gid_attrs/ndevs/0": self.netdev, "gids/0": f"fe80:0000:0000:0000:0200:00ff:fe00:{number:04x}"})
            add_netdev(node, self.netdev)
        self.verbs_file = f"sys/class/infiniband_verbs/uverbs{number}/ibdev"
        node.files[self.verbs_file] = f"{self.device}\n"
        self.up(gbit)

    number = 1

    def set(self, **files):
        """Set files in the port's folder. For a name with a slash: set(**{"counters/symbol_error": 3})."""
        self.node.files |= {f"{self.folder}/ports/{self.number}/{name}": f"{text}\n" for name, text in files.items()}
        return self

    def set_device(self, **files):
        self.node.files |= {f"{self.folder}/{name}": f"{text}\n" for name, text in files.items()}
        return self

    def counter_file(self, name):
        """Return a counter's path below the node's root. Raises if this card has no such counter."""
        folders = [f"{self.folder}/ports/{self.number}/{kind}" for kind in ("counters", "hw_counters")]
        folders += [f"sys/class/net/{self.netdev}", f"sys/class/net/{self.netdev}/statistics"]
        (file,) = [f"{folder}/{name}" for folder in folders if f"{folder}/{name}" in self.node.files]
        return file

    def count(self, **counters):
        self.node.files |= {self.counter_file(name): f"{count}\n" for name, count in counters.items()}
        return self

    def up(self, gbit=400):
        lid = "0x1" if self.fabric == "InfiniBand" else "0x0"
        self.set(state="4: ACTIVE", phys_state="5: LinkUp", rate=f"{gbit} Gb/sec ({RATES[gbit]})")
        return self.set(lid=lid, sm_lid=lid)

    def down(self, physical="2: Polling"):
        rate = "10 Gb/sec (4X SDR)" if self.fabric == "InfiniBand" else "40 Gb/sec (4X QDR)"
        return self.set(state="1: DOWN", phys_state=physical, rate=rate, lid="0xffff", sm_lid="0x0")

    def without_subnet_manager(self):
        return self.set(state="2: INIT", lid="0xffff", sm_lid="0x0")

    def _drop(self, folder):
        """Forget a folder's files. This works only before the node is first written."""
        for name in [name for name in self.node.files if name.startswith(f"{folder}/")]:
            del self.node.files[name]

    def without_gid(self):
        """With RoCE off, or in switchdev mode, the kernel makes no table of GIDs."""
        for table in ("gids", "gid_attrs"):
            self._drop(f"{self.folder}/ports/{self.number}/{table}")
        return self

    def with_interface(self, name_in_card="p0", netdev=None, state="up"):
        """Give the PCI function a network interface in its sysfs folder."""
        netdev = netdev or self.netdev
        add_netdev(self.node, netdev, state)
        (self.pci.path / "net" / netdev).mkdir(parents=True)
        self.node.files[f"sys/class/net/{netdev}/phys_port_name"] = f"{name_in_card}\n"
        return self

    def lent(self):
        """Lend the device to another network namespace, which leaves only an empty folder in sysfs."""
        self._drop(self.folder)
        shutil.rmtree(self.node.root / self.folder)
        (self.pci.path / "infiniband" / self.device).rmdir()
        return self

    def without_device(self, driver=None):
        self.lent().pci.driver = driver or self.pci.driver
        (self.pci.path / "infiniband").rmdir()
        del self.node.files[self.verbs_file]
        return self

    def port(self, number):
        """Add another port to the same device, with a copy of this port's files."""
        other, own = copy.copy(self), f"{self.folder}/ports/{self.number}/"
        other.number, other.id = number, f"{self.device}/{number}"
        files = self.node.files
        return other.set(**{name.removeprefix(own): files[name].strip() for name in files if name.startswith(own)})

    def trained_at(self, gen, width):
        for port in filter(None, (self.pci, self.pci.parent)):
            port.link("current", gen, width)
        return self

    def next_function(self, **more):
        """Add another PCI function to the same card."""
        taken = sum(port.address[:-1] == self.pci.address[:-1] for port in self.node.ports)
        address, numa = f"{self.pci.address[:-1]}{taken}", self.pci.files["numa_node"]
        return Nic(self.node, self.pci.parent, self.fabric, address=address, numa=numa, **more)


def add_netdev(node, name, state="up"):
    node.files |= {f"sys/class/net/{name}/{file}": "0\n" for file in NETDEV_COUNTERS}
    node.files[f"sys/class/net/{name}/operstate"] = f"{state}\n"


def add_nic(node, gpu=None, fabric="InfiniBand", gbit=400, **more):
    gpu = gpu or node.gpu
    return Nic(node, _slot_beside(node, gpu), fabric, gbit, numa=gpu.port.files["numa_node"], **more)


def fit_nics(node, fabric="InfiniBand", gbit=400):
    """Add one card beside each GPU. Return the cards in the GPUs' order."""
    return [add_nic(node, gpu, fabric, gbit) for gpu in node.gpus]


def add_unused_second_port(nic):
    return nic.next_function().down("3: Disabled")


def add_virtual_function(nic):
    """Add an SR-IOV virtual function, as the host sees it and not the guest."""
    function = nic.next_function()
    _link(nic.node, function.pci.path / "physfn", nic.pci.path)
    _link(nic.node, nic.pci.path / f"virtfn{function.pci.address[-1]}", function.pci.path)
    return function


def _function_without_a_device(nic, number):
    other = copy.copy(nic)
    other.pci = Port(nic.node, nic.pci.parent, f"{nic.pci.address[:-1]}{number}", "0x020000")
    other.pci.driver = nic.pci.driver
    other.pci.files |= {name: nic.pci.files[name] for name in ("vendor", "device", "numa_node")}
    return other


def make_planes(nic, planes=4, ports_each=3, gids=True):
    """Give a RoCE card one device for all its planes, and return each plane's active port.

    Each plane has `ports_each` ports, of which all but the last are disabled. Without `gids` the card is in switchdev
    mode, and only its functions' interfaces tell which ports have a cable.
    """
    active = []
    for place in range(planes):
        plane = nic.port((place + 1) * ports_each).up(200)
        plane.netdev = f"{nic.netdev}p{place}"
        add_netdev(nic.node, plane.netdev)
        active.append(plane.set(**{"gid_attrs/ndevs/0": plane.netdev}))
        function = _function_without_a_device(nic, place) if place else nic
        if not gids:
            function.with_interface(f"p{place}", plane.without_gid().netdev)
    nic.without_gid().down("3: Disabled")
    for number in range(2, planes * ports_each):
        if number % ports_each:
            nic.port(number)
    return active


def add_data_direct(nic, gpu, as_root=False):
    """Make the card a ConnectX-8 on a Gen5 port, and add its Data Direct function beside the GPU.

    The two can be matched only by their VPD, which only root can read.
    """
    nic.up(800).pci.link("max", 6, 16)
    function = Port(nic.node, _slot_beside(nic.node, gpu), _free_address(nic.node), "0x080100")
    function.driver = "mlx5_ib"
    function.files |= {"vendor": "0x15b3", "device": "0x2100"}
    if as_root:
        uuid = hashlib.sha256(nic.device.encode()).hexdigest()[:32].encode()
        nic.pci.files["vpd"] = function.files["vpd"] = b"\x82\x03\x00CX8\x90\x27\x00V3\x20" + uuid + b"RV\x01\x00\x78"
    return function


def share_an_efa_card(nics, bus):
    """Put these interfaces on one EFA card. Each GUID holds the card's bus, and then the interface's number."""
    for place, nic in enumerate(nics):
        nic.set_device(node_guid=f"{bus:02x}{place:02x}:77aa:0000:{bus:02x}{place:02x}").pci.files["device"] = "0xefa3"


def add_bond(node, gpu=None, gbit=200, members=("up", "up")):
    """Add a card whose two Ethernet ports are bonded, and so show as one RDMA device."""
    nic = add_nic(node, gpu, "RoCE", gbit, device="mlx5_bond_0", board="MT_0000000834")
    names = [f"ens9f{place}np{place}" for place in range(len(members))]
    for name, state in (("bond0", "up"), *zip(names, members)):
        add_netdev(node, name, state)
    node.files["sys/class/net/bond0/bonding/slaves"] = " ".join(names) + "\n"
    nic.netdev = names[0]
    return nic.set(**{"gid_attrs/ndevs/0": "bond0"})


def add_nvswitch_management(node, functions=4, as_root=False):
    """Add the card that manages an HGX B200's NVSwitches. Only root can read the VPD that marks it as such."""
    first = Nic(node, Port(node, None, _free_address(node)), gbit=100, board="MT_0000001121").trained_at(3, 2)
    nics = [first, *(first.next_function(gbit=100, board="MT_0000001121") for _ in range(functions - 1))]
    if as_root:
        first.pci.files["vpd"] = b"\x82\x10\x00ConnectX-7 bridge\x90\x20\x00VA\x0bSMDL=SW_MNG\x78"
    return nics


def pass_nvswitch_management_to_a_guest(node):
    """Add two functions of the NVSwitch management card as a guest sees them: each on a bus of its own."""
    return [Nic(node, None, gbit=100, board="MT_0000001121") for _ in range(2)]


def add_soft_roce(node):
    port = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "link_layer": "Ethernet", "rate": "100 Gb/sec (4X EDR)"}
    node.files |= {f"sys/class/infiniband/rxe0/ports/1/{name}": f"{text}\n" for name, text in port.items()}


def named(judged):
    """Return (check, status, subject id) for each finding of a record or a verdict, except the skips."""
    found = [(each["check"], each["status"], each["subject"]["id"]) for each in judged["findings"]]
    return sorted((each for each in found if each[1] != "skip"), key=str)
