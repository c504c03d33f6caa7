"""The playbook repair really reboots the QEMU guest, which a real slurmctld holds."""

from tests.support import gate, slurm
from tests.support.guest import machine
from tests.support.guest.node import join_fleet

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def test_a_gpu_that_fell_off_the_bus_is_cured_by_a_real_reboot(need, fleet, tmp_path):
    need(machine.can_run(), machine.NEEDS)
    need(slurm.can_run(), "slurmctld, slurm-client and iproute2, and the right to make a network namespace")
    with slurm.Slurm(tmp_path / "slurm", ["n1"]) as server, machine.Guest(tmp_path / "guest", reboots=True) as guest:
        join_fleet(guest, fleet, "n1")
        fleet.vars |= server.gate_vars | {"gpu_evidence_bug_report": False}
        fleet.vars["gpu_gate_require_probes"] = ["memtest"]  # Emulation makes each probe slow.
        first_boot = guest.run(BOOT_ID).stdout.strip()
        guest.run(f"echo 'NVRM: Xid (PCI:{machine.PCI['gpu'][:-2]}): 79, GPU has fallen off the bus.' >/dev/kmsg")
        server.set("n1", "drain", "fleetcheck.gpu fail: xid.fatal")

        repair = gate.play(fleet, "repair", gpu_validate_probes=["memtest"])
        second_boot = guest.run(BOOT_ID).stdout.strip()
        assert second_boot != first_boot, repair.stdout
        assert f"reboot: done. It is back, with the new boot id {second_boot}." in repair.stdout
        assert (repair.returncode, repair.stats["gpu_repaired"]) == (0, ["n1"]), repair.stdout
        assert (server.states(), server.reservations()) == ({"n1": ("open", "none")}, [])
        begins, ends = (line for line in (guest.shared / "syslog").read_text().splitlines() if "repair step" in line)
        assert "begins. Cause: xid.fatal" in begins
        assert ends.endswith(f"done: The node has booted again, with the boot id {second_boot}.")
