"""The probes on a real Linux kernel's sysfs and log, in a QEMU guest."""

from tests.support.guest.machine import BAD_SECTOR, PCI
from tests.support.guest.node import BAD_TLP, COMPLETION_TIMEOUT, MALFORMED_TLP, aer_error
from tests.support.probes import checks, finding

PORT_STATE = "/sys/class/infiniband/roce0/ports/1/state"
NO_ERRORS = {"correctable": 0, "nonfatal": 0, "fatal": 0, "by_name": {}}


def test_a_healthy_machine_has_only_the_warnings_that_its_settings_deserve(at_boot):
    assert checks(at_boot) == [("host.iommu", "warn"), ("host.locked_memory", "warn")]
    assert "DMA-FQ" in finding(at_boot, "host.iommu")["message"]


def test_sockets_and_the_bus_are_read(at_boot):
    host = at_boot["probes"]["host"]["node"]
    assert [(each["id"], each["socket"], each["cpus"]) for each in host["numa_nodes"]] == [(0, 0, 1), (1, 1, 1)]
    assert all(0.9 < socket["memory_bytes"] / (2560 << 20) < 1 for socket in host["sockets"])
    assert (host["gpus_on_bus"], host["rdma_nics"], host["acs_redirects"]) == (1, 1, [])
    log = host["kernel_log"]
    assert (log["source"], log["unreadable"], log["gap"], log["host_events"]) == ("ring buffer", None, None, [])


def test_a_port_that_is_up_is_read(at_boot):
    (port,) = at_boot["probes"]["network"]["ports"]
    assert (port["id"], port["status"], port["fabric"], port["netdev"]) == ("roce0/1", "pass", "RoCE", "eth0")
    assert (port["state"], port["physical_state"], port["port_rate_gbit"]) == ("ACTIVE", "LinkUp", 100)
    assert (port["pci_address"], port["nearest_gpu"], port["carries_jobs"]) == (PCI["nic"], PCI["gpu"], True)


def test_a_port_that_lost_its_link_fails_and_the_drop_is_counted(guest, guest_node, at_boot):
    # A card for jobs has 16 lanes. QEMU's has one, like a plain Ethernet card.
    width = f"/sys/bus/pci/devices/{PCI['nic']}/max_link_width"
    guest.run(f"echo 16 >/run/width && mount --bind /run/width {width}")
    guest.qmp("set_link", name="nic", up=False)
    try:
        guest.wait_until(f"grep -q DOWN {PORT_STATE}")
        found = guest_node.record("network", thresholds={"expected_ports": 1})
    finally:
        guest.run(f"umount {width}")
        guest.qmp("set_link", name="nic", up=True)
        guest.wait_until(f"grep -q ACTIVE {PORT_STATE}")
    assert checks(found) == [("port.down", "fail")]
    (before,), (port,) = at_boot["probes"]["network"]["ports"], found["ports"]
    assert (port["physical_state"], port["port_rate_gbit"]) == ("Polling", None)
    assert port["counters"]["carrier_down_count"] == before["counters"]["carrier_down_count"] + 1


def test_soft_roce_as_linux_shows_it_is_no_port(guest, guest_node):
    guest.run("umount /sys/class/infiniband")
    try:
        guest.run(f"grep -q ACTIVE {PORT_STATE}")
        found = guest_node.record("network")
    finally:
        guest.run("mount --bind /run/infiniband /sys/class/infiniband")
    assert (found["status"], found["ports"]) == ("skip", [])


def test_a_corrected_error_is_counted_on_its_link_and_passes(guest_node):
    guest_node.gpu.written_under_load = {"/dev/aer_inject": aer_error("gpu", correctable=BAD_TLP)}
    found = guest_node.record("pcie")
    assert checks(found) == []
    (gpu,) = found["gpus"]
    assert (gpu["numa_node"], gpu["numa_bound"], gpu["iommu_mode"]) == (1, True, "DMA-FQ")
    own, uplink = gpu["hops"]
    assert (own["upstream"], own["aer"]) == (PCI["gpu-port"], NO_ERRORS | {"correctable": 1, "by_name": {"BadTLP": 1}})
    assert (uplink["downstream"], uplink["upstream"], uplink["aer"]) == (PCI["switch"], PCI["root-port"], NO_ERRORS)
    # The root port can do Gen4 x32, and the switch only this.
    assert (uplink["capable_gen"], uplink["capable_width"]) == (1, 1)
    assert uplink["config"][PCI["root-port"]]["acs_redirect"] is True


def test_an_uncorrected_error_of_the_switch_fails_and_is_placed_there(guest_node):
    guest_node.gpu.written_under_load = {"/dev/aer_inject": aer_error("switch", uncorrectable=COMPLETION_TIMEOUT)}
    found = guest_node.record("pcie")
    assert checks(found) == [("kernel_log.pcie", "fail"), ("pcie.uncorrectable", "fail")]
    assert f"{PCI['root-port']} -> {PCI['switch']} had 1 " in finding(found, "pcie.uncorrectable")["message"]
    assert f"at {PCI['switch']}, on the GPU's path" in finding(found, "kernel_log.pcie")["message"]


def test_a_fatal_error_before_the_run_is_found_in_the_log(guest, guest_node):
    (guest.shared / "error").write_text(aer_error("gpu", uncorrectable=MALFORMED_TLP))
    guest.run(f"cat {guest.shared}/error >/dev/aer_inject")
    guest.wait_until(f"dmesg | grep -q '{PCI['gpu-port']}: AER: Downstream Port link has been reset'")
    found = guest_node.record("health")
    assert checks(found) == [("kernel_log.pcie", "warn")]
    assert finding(found, "kernel_log.pcie")["message"] == "The kernel logged a fatal PCIe error on the GPU."


def test_the_hosts_own_faults_are_found(guest, guest_node):
    cpu = "/sys/devices/system/cpu/cpu1/online"
    disk = guest.run(f"ls /sys/bus/pci/devices/{PCI['drive1']}/nvme").stdout.strip() + "n1"
    assert guest.run(f"dd if=/dev/{disk} of=/dev/null skip={BAD_SECTOR} count=1 iflag=direct", check=False).returncode
    # The page is one that Linux keeps for the firmware, so no process loses it.
    guest.run("echo 0x9f000 >/sys/devices/system/memory/hard_offline_page", check=False)
    # A corrected error of the cache, which Linux finds by polling.
    guest.run("echo 1 >/sys/devices/system/machinecheck/machinecheck0/check_interval")
    guest.monitor("mce 0 1 0x9400000000000111 0 0x1000 0")
    guest.wait_until("dmesg | grep -q 'Machine Check: '")
    guest.run(f"echo 0 >{cpu}")
    try:
        found = guest_node.record("host", thresholds={"max_host_corrected_per_day": 0})
    finally:
        guest.run(f"echo 1 >{cpu}")
    assert {("host.memory_errors", "fail"), ("host.machine_check", "warn"), ("host.cpus", "warn")} <= {*checks(found)}
    assert finding(found, "host.disk_errors")["message"].startswith(f"1 disk error on {disk}.")
