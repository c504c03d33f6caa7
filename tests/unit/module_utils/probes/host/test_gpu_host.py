import errno
import os
from types import SimpleNamespace

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.host import file_systems
from tests.support.host import (
    CPU,
    DMI,
    EDAC,
    add_nic,
    add_nvswitch,
    fit_sockets,
    judged,
    make_a_guest,
    make_a_server,
    redirect_with_acs,
)
from tests.support.probes import checks, finding, record, run_module

ROOT_DISK = "/dev/sda1 / ext4 rw,relatime 0 0\n"
GIB = 1 << 30


@pytest.fixture
def server(make_node):
    return make_a_server(make_node(2, "switches"))


def test_a_sound_server_passes_without_a_python_for_workers(server):
    result = run_module("host", server, python="/no/python", gpus=[7])
    assert (result["msg"], list(result["ansible_facts"])) == ("pass: host on 1 node.", ["gpu_host"])
    node = result["ansible_facts"]["gpu_host"]["node"]
    assert (node["cpus_online"], node["cores"], node["memory_bytes"], node["virtual"]) == (8, 4, 2015 * GIB, False)
    assert [socket["memory_bytes"] // GIB for socket in node["sockets"]] == [1007, 1008]
    assert (node["bios_version"], node["chassis_serial"], node["board_serial"]) == ("2.4.1", "CH-node", None)


def test_this_machine_is_read():
    node = record("host")["node"]
    assert node["cpus_online"] == os.sysconf("SC_NPROCESSORS_ONLN")
    assert node["memory_bytes"] > 0


def test_a_lost_dimm_fails_the_module_and_names_the_socket(server):
    fit_sockets(server, gib=(1007, 945))
    result = run_module("host", server)
    assert (result["failed"], result["msg"]) == (
        True,
        "fail: host.memory: Socket 1 has 945 GiB of memory; socket 0 has 1007 GiB.",
    )


@pytest.mark.parametrize(
    ("gib", "cores", "thresholds", "found"),
    [
        ((1007, 0), (2, 2), {}, [("host.memory", "fail")]),
        ((58, 63), (2, 2), {}, []),  # A crash kernel takes its memory from the first socket.
        ((480, 96), (4, 0), {"expected_host_memory": "480GB"}, []),  # The second NUMA node is a GPU's memory.
        ((384, 96), (4, 0), {"expected_host_memory": "480GB"}, [("host.memory", "fail")]),
        ((1007, 504), (2, 2), {"expected_host_memory": "1.5 TB"}, []),
        ((1007, 1008), (2, 2), {"expected_host_memory": "2TB", "expected_cpu_count": 8}, []),
        ((976, 976), (2, 2), {"expected_host_memory": "2048g"}, [("host.memory", "fail")]),
        ((1007,), (2,), {"expected_cpu_count": 8}, [("host.cpus", "fail")]),
        ((1007, 1008), (2, 1), {}, [("host.cpus", "warn")]),
        ((1007, 1008), (2, 2), {"expected_bios_version": ["2.3.9", "2.4"]}, []),
        ((1007, 1008), (2, 2), {"expected_bios_version": "2.41"}, [("host.bios", "fail")]),
    ],
)
def test_cpus_and_memory_against_the_other_socket_and_the_order(server, gib, cores, thresholds, found):
    fit_sockets(server, gib, cores)
    assert checks(judged(server, thresholds=thresholds)) == found


def test_a_count_of_cores_is_not_taken_for_threads(server):
    assert "counts threads" in finding(judged(server, thresholds={"expected_cpu_count": 4}), "host.cpus")["message"]


def test_a_stated_value_that_cannot_be_read_is_no_pass(node):
    stated = {"expected_cpu_count": 8, "expected_host_memory": "1T", "expected_bios_version": "2"}
    assert checks(judged(node, thresholds=stated)) == [
        ("host.bios", "fail"),
        ("host.cpus", "fail"),
        ("host.memory", "fail"),
    ]


POWERSAVE = {f"{CPU}/cpu{cpu}/cpufreq/scaling_governor": "powersave" for cpu in (0, 1)}
TUNING = {
    "offline": ({f"{CPU}/present": "0-9"}, "host.cpus"),
    "smt off": ({f"{CPU}/present": "0-15", f"{CPU}/smt/control": "off"}, None),
    "hot": ({f"{CPU}/cpu3/thermal_throttle/package_throttle_count": "5000"}, "host.cpu_throttling"),
    "warm for a year": (
        {f"{CPU}/cpu3/thermal_throttle/core_throttle_count": "5000", "proc/uptime": "31000000.1 1"},
        None,
    ),
    "lowest speed": (POWERSAVE | {f"{CPU}/cpu0/cpufreq/scaling_driver": "acpi-cpufreq"}, "host.cpu_governor"),
    "self-governing": (POWERSAVE | {f"{CPU}/cpu0/cpufreq/scaling_driver": "intel_pstate"}, None),
}


@pytest.mark.parametrize(("files", "check"), TUNING.values(), ids=TUNING)
def test_tuning_warns_on_bare_metal_and_not_in_a_guest(server, files, check):
    server.files |= files
    assert checks(judged(server)) == [(check, "warn")] * bool(check)
    fit_sockets(server, gib=(100, 60))
    assert checks(judged(make_a_guest(server))) == []


@pytest.mark.parametrize(("product", "virtual"), [("g5g.xlarge", True), ("g5g.metal", False)])
def test_an_arm_guest_is_known_by_its_firmware(server, product, virtual):
    server.files |= {f"{DMI}/sys_vendor": "Amazon EC2", f"{DMI}/product_name": product}
    assert judged(server)["node"]["virtual"] is virtual


@pytest.mark.parametrize(
    ("kind", "count", "seconds", "found"),
    [("ue", 1, 9, ["fail"]), ("ce", 101, 9, ["warn"]), ("ce", 100, 9, []), ("ce", 500, 30 * 86400, [])],
)
def test_edac_counters_name_the_dimm(server, kind, count, seconds, found):
    server.files |= {f"{EDAC}/{kind}_count": str(count), f"{EDAC}/seconds_since_reset": str(seconds)}
    server.files |= {
        f"{EDAC}/dimm0/dimm_label": "A1",
        f"{EDAC}/dimm3/dimm_label": "B2",
        f"{EDAC}/dimm3/dimm_{kind}_count": "1",
    }
    assert [each["status"] for each in judged(server)["findings"] if "on B2" in each["message"]] == found


UNCORRECTED = (
    "EDAC MC0: 1 UE memory read error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0 (channel:1 slot:0 page:0x1 offset:0x0)"
)
CORRECTED = UNCORRECTED.replace(" UE ", " CE ")


@pytest.mark.parametrize(
    ("lines", "found"),
    [
        ([UNCORRECTED], [("host.memory_errors", "fail")]),
        ([CORRECTED], []),
        ([CORRECTED] * 101, [("host.memory_errors", "warn")]),
        (
            ["mce: [Hardware Error]: CPU 3: Machine Check Exception: 5 Bank 4: b200000000070f0f"],
            [("host.machine_check", "fail")],
        ),
        (
            ["mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 5: be00000000800400"],
            [("host.machine_check", "warn")],
        ),
        (
            ["I/O error, dev nvme0n1, sector 2048 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 2"],
            [("host.disk_errors", "warn")],
        ),
        (["NVRM: Xid (PCI:0000:1d:00): 79, GPU has fallen off the bus."], []),
    ],
)
def test_the_hosts_errors_in_the_kernel_log(server, lines, found):
    server.log += "".join(f"[ 4000.000000] {line}\n" for line in lines)
    assert checks(judged(server)) == found


def test_an_uncorrected_error_before_this_boot_only_warns(server):
    server.log = f"[ 4000.000000] {UNCORRECTED}\n{server.log}"
    assert checks(record("host", server)) == [("host.memory_errors", "warn")]


def test_an_unreadable_log_is_said(server):
    assert checks(judged(server, kernel_log="/no/log")) == [("kernel_log.unreadable", "warn")]


def disk(monkeypatch, free_gib=500, inodes=1000):
    space = SimpleNamespace(
        f_frsize=1, f_blocks=1000 * GIB, f_bavail=int(free_gib * GIB), f_files=1000, f_favail=inodes
    )
    monkeypatch.setattr(os, "statvfs", lambda _path: space)


@pytest.mark.parametrize(
    ("space", "found"),
    [
        ({}, []),
        ({"free_gib": 11}, []),
        ({"free_gib": 3}, ["warn"]),
        ({"free_gib": 0}, ["fail"]),
        ({"inodes": 0}, ["fail"]),
    ],
)
def test_a_file_system_that_is_full(server, monkeypatch, space, found):
    server.files["proc/1/mounts"] = ROOT_DISK + "nas:/x /scratch nfs4 rw 0 0\n"
    disk(monkeypatch, **space)
    assert [each["status"] for each in judged(server)["findings"]] == found


@pytest.mark.parametrize(
    ("mounts", "files", "fails"),
    [
        (ROOT_DISK.replace("rw", "ro"), {}, True),
        (ROOT_DISK.replace("rw", "rw,emergency_ro"), {}, True),
        (ROOT_DISK + "/dev/md0 /raid xfs ro 0 0\n", {"etc/fstab": "/dev/md0 /raid/ xfs defaults 0 0\n"}, True),
        (ROOT_DISK + "/dev/sdb /media ext4 ro 0 0\n", {}, False),
        (ROOT_DISK.replace("rw", "ro"), {"etc/fstab": "# <file system>\nUUID=1 / btrfs ro 0 0\n"}, False),
        (ROOT_DISK.replace("rw", "ro"), {"proc/cmdline": "dm_verity.error_behavior=3"}, False),
        ("/dev/loop0 / squashfs ro 0 0\n", {}, False),
    ],
)
def test_a_file_system_that_has_gone_read_only(server, monkeypatch, mounts, files, fails):
    server.files |= {"proc/mounts": mounts, **files}
    disk(monkeypatch)
    assert checks(judged(server)) == [("host.file_system", "fail")] * fails


@pytest.mark.parametrize(("code", "fails"), [(errno.ESTALE, True), (errno.EIO, True), (errno.EACCES, False)])
def test_a_file_system_that_answers_with_an_error(server, monkeypatch, code, fails):
    def refuse(_path):
        raise OSError(code, os.strerror(code))

    server.files["proc/mounts"] = ROOT_DISK
    monkeypatch.setattr(os, "statvfs", refuse)
    assert checks(judged(server)) == [("host.file_system", "fail")] * fails


@pytest.mark.parametrize(
    ("options", "named", "guest", "found"),
    [
        ("defaults", None, True, ["fail"]),
        ("noauto", "/raid", False, []),
        ("nofail", None, False, ["warn"]),
        ("nofail", None, True, []),
        ("nofail", "/raid/jobs", True, ["fail"]),
    ],
)
def test_a_file_system_that_failed_to_mount(server, monkeypatch, options, named, guest, found):
    server.files |= {"proc/mounts": ROOT_DISK, "etc/fstab": f"/dev/md0 /raid xfs {options} 0 0\n"}
    disk(monkeypatch)
    findings = judged(make_a_guest(server) if guest else server, file_systems=named)["findings"]
    assert [each["status"] for each in findings] == found


def test_a_mount_point_behind_a_link_is_mounted(server, monkeypatch):
    server.files["proc/mounts"] = ROOT_DISK + "/dev/md0 /mnt/raid xfs rw 0 0\n"
    server.files["etc/fstab"] = "/dev/md0 /raid xfs defaults 0 0\n"
    (server.write().root / "raid").symlink_to("mnt/raid")
    disk(monkeypatch)
    assert checks(judged(server)) == []


def test_a_named_file_system_whose_server_is_gone_does_not_hang_the_probe(server, monkeypatch):
    server.files["proc/mounts"] = ROOT_DISK + "nas:/x /shared\\040data nfs4 rw 0 0\nnas:/y /data nfs4 rw 0 0\n"
    (server.root / "data").mkdir(parents=True)
    assert judged(server, file_systems="/data/jobs")["node"]["file_systems"][0]["size_bytes"] > 0
    monkeypatch.setattr(file_systems.bootstrap, "command", lambda *_arguments: ["/bin/sleep", "600"])
    monkeypatch.setattr(file_systems, "_SERVERS_ANSWER_S", 0.05)
    found = judged(server, file_systems="/data/jobs")
    assert finding(found, "host.file_system")["message"] == "The file system at /data does not answer."


def test_acs_matters_only_on_a_switch_that_a_gpu_shares(make_node):
    node = make_a_server(make_node(3, "switches"))
    for port in node.ports:
        redirect_with_acs(port)
    found = record("host", node)
    assert (checks(found), found["node"]["acs_redirects"]) == (
        [("host.acs", "warn")],
        [gpu.port.parent.address for gpu in node.gpus[:2]],
    )
    assert checks(judged(make_a_guest(node))) == []


def test_acs_that_cannot_be_read_is_unknown(server):
    for port in server.ports:
        port.files["config"] = port.files["config"][:64]
    assert judged(server)["node"]["acs_redirects"] is None


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="Arm machines need their IOMMU")
def test_a_translating_iommu_matters_only_where_peers_use_pcie(server):
    for gpu in server.write().gpus:
        (gpu.port.path / "iommu_group").mkdir()
        (gpu.port.path / "iommu_group/type").write_text("DMA-FQ\n")
    assert checks(judged(server)) == [("host.iommu", "warn")]
    add_nvswitch(server)
    assert checks(judged(server)) == []
    add_nic(server)
    assert checks(judged(server)) == [("host.iommu", "warn")]


@pytest.mark.parametrize(
    ("port", "guest", "count"),
    [
        ({}, True, 1),
        ({"state": "1: DOWN"}, False, 0),
        ({"link_layer": "Ethernet"}, False, 1),
        ({"link_layer": "Ethernet"}, True, 1),
        ({"link_layer": "Ethernet", "rate": "100 Gb/sec (4X EDR)"}, True, 0),
        ({"link_layer": "Ethernet", "rate": "25 Gb/sec (1X EDR)"}, False, 0),
    ],
)
def test_only_a_nic_that_jobs_would_use_counts_as_rdma(server, port, guest, count):
    add_nic(server, **port)
    assert judged(make_a_guest(server) if guest else server)["node"]["rdma_nics"] == count


def test_locked_memory_matters_only_with_an_rdma_nic(server):
    server.files["proc/self/limits"] = "Max locked memory         8388608              8388608              bytes\n"
    assert checks(judged(server)) == []
    add_nic(server)
    assert checks(judged(server)) == [("host.locked_memory", "warn")]


@pytest.mark.parametrize(
    ("gpus", "size", "warns"), [(2, ",size=65536k", True), (1, ",size=65536k", False), (2, "", False)]
)
def test_a_small_dev_shm_matters_only_with_several_gpus(make_node, gpus, size, warns):
    node = make_node(gpus)
    node.files["proc/mounts"] = f"shm /dev/shm tmpfs rw{size} 0 0\n"
    assert checks(judged(node)) == [("host.shm", "warn")] * warns


@pytest.mark.parametrize(("version", "warns"), [("580.178.04", False), ("570.133.20", True)])
def test_fabric_manager_must_have_the_drivers_version(server, version, warns):
    add_nvswitch(server, fabric_manager=version)
    found = judged(server)
    assert (checks(found), found["node"]["nvswitches"]) == ([("host.fabric_manager", "warn")] * warns, 1)


def test_credentials_on_the_kernels_command_line_stay_on_the_node(server):
    server.files["proc/cmdline"] = (
        "ro ks.password=hunter2 url=https://me:hunter2@boot/x rd.luks.key=hunter2 a=http://b/c"
    )
    assert (
        judged(server)["node"]["kernel_command_line"]
        == "ro ks.password=*** url=https://***@boot/x rd.luks.key=*** a=http://b/c"
    )
