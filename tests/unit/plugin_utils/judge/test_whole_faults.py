"""A real fault gives many findings. Together their ladders must start at the step that cures it."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.finding import UNFIT
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.repair import common_ladder
from tests.support.changed_facts import only
from tests.support.history import Diary, take_out
from tests.support.logs import stamped
from tests.support.node import H100, Node
from tests.support.probes import run_module

pytestmark = pytest.mark.slow

DRIVER = H100["nvml"]["nvmlSystemGetDriverVersion"]["value"]
STATED = {"expected_gpu_count": 2, "expected_nvlinks": 18, "expected_driver_version": DRIVER, "expected_ecc": True}


def log_xids(node, gpu, *lines):
    node.log += stamped(*(f"NVRM: Xid (PCI:{gpu.address[:-2]}): {line}" for line in lines))


def asks_for(recovery):
    return f"154, GPU recovery action changed from 0x0 (None) to {recovery}"


def fell_off_the_bus(node):
    peer, gpu = node.gpus
    log_xids(node, gpu, "79, GPU has fallen off the bus.", asks_for("0x2 (Node Reboot Required)"))
    log_xids(node, peer, "149, NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x02a525c6 0x0 0x0 0x0 0x0 0x0)")
    gpu.answer("handle", code=15)
    peer.nvlinks(12)
    peer.field("GET_GPU_RECOVERY_ACTION", 3)
    peer.cuda_faults["launch"] = 719


def gone_from_the_bus(node):
    fell_off_the_bus(node)
    take_out(node, node.gpus[1])


def pending_remap(node):
    log_xids(node, node.gpu, "63, Row Remapper: New row marked for remapping, reset gpu to activate.")
    node.gpu.answer("GetRemappedRows", [0, 1, 1, 0])


def double_bit_error(node):
    pending_remap(node)
    log_xids(node, node.gpu, "48, An uncorrectable double bit error", "94, Contained: SM (0x1). RST: No, D-RST: No")
    log_xids(node, node.gpu, "95, Uncontained: LTC TAG. RST: Yes, D-RST: No", asks_for("0x4 (Drain and Reset)"))
    node.gpu.answer("GetTotalEccErrors(1,0)", 2)
    node.gpu.field("GET_GPU_RECOVERY_ACTION", 4)
    node.gpu.cuda_faults["launch"] = 214


def failed_remap(node):
    double_bit_error(node)
    node.gpu.answer("GetRemappedRows", [0, 9, 0, 1])


def worn_sram(node):
    double_bit_error(node)
    node.gpu.answer("GetSramEccErrorStatus", {"bThresholdExceeded": 1})


def fabric_manager_down(node):
    for gpu, state in zip(node.gpus, (1, 3)):  # One GPU never registered, and the other's registration failed.
        gpu.answer("GetGpuFabricInfoV", {"state": state, "status": 999})
        gpu.nvlinks(0)
        gpu.cuda_faults["init"] = 802


def stale_uvm_module(node):
    for gpu in node.gpus:
        gpu.cuda_faults["init"] = 999


def driver_not_loaded(node):
    node.nvml["nvmlInit"] = {"code": 9}
    del node.files["sys/module/nvidia/version"]


def driver_upgraded(node):
    node.nvml["nvmlInit"] = {"code": 18}
    node.files["sys/module/nvidia/version"] = "535.1.1"


def gsp_timeout(node):
    log_xids(node, node.gpu, "119, Timeout after 6s of waiting for RPC response from GPU0 GSP!")
    log_xids(node, node.gpu, asks_for("0x1 (GPU Reset Required)"))
    node.gpu.field("GET_GPU_RECOVERY_ACTION", 1)
    for call in ("GetEccMode", "GetPowerManagementLimit", "GetTemperature(0)"):
        node.gpu.answer(call, code=999)
    node.gpu.cuda_faults["init"] = 3


def reset_required(node):
    log_xids(node, node.gpu, "120, GSP task exception")
    node.gpu.answer("handle", code=16)


def needs_a_bus_reset(node):
    node.gpu.field("GET_GPU_RECOVERY_ACTION", 6)


def wrong_data_and_a_pending_remap(node):
    pending_remap(node)
    node.gpu.stuck_at_zero = [(1 << 20, 3)]


def wrong_managed_data(node):
    node.gpu.corrupts_managed = True


def hangs_under_load(node):
    node.gpu.cuda_faults["launch"] = {"after": 3, "then": "hang"}


def narrow_link(node):
    node.gpu.trained_at(5, 4)


def no_cupy(node):
    node.missing.append("cupy")


def measured(node, *probes, **options):
    results = [run_module(probe, node, fail_on="never", thresholds=STATED, **options) for probe in probes]
    return {key: fact for result in results for key, fact in result["ansible_facts"].items()}


def ladders(host):
    """The ladder of each failure or error, by check. Several findings of one check give their common ladder."""
    unfit = [finding for finding in host["findings"] if finding["status"] in UNFIT]
    checks = {finding["check"] for finding in unfit}
    return {check: common_ladder(each["repair"] for each in unfit if each["check"] == check) for check in checks}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return measured(Node(tmp_path_factory.mktemp("sound") / "node", 2, "switches"), "health")


@pytest.mark.parametrize(
    ("fault", "load", "first", "checks"),
    [
        (fell_off_the_bus, "uvm", "reboot", "xid.fatal gpu.lost nvlink.down gpu.needs_recovery"),
        (gone_from_the_bus, "memtest", "reboot", "xid.fatal gpu.count history.gone nvlink.down gpu.fault"),
        (pending_remap, None, "reset", "memory.remap_pending"),
        (double_bit_error, "memtest", "reset", "xid.fatal ecc.uncorrectable ecc.fault gpu.needs_recovery"),
        (failed_remap, None, "service", "xid.fatal memory.remap_failed"),
        (worn_sram, None, "service", "xid.fatal memory.worn"),
        (fabric_manager_down, "uvm", "restart_services", "fabric.failed fabric.not_ready nvlink.down"),
        (stale_uvm_module, "uvm", "restart_services", "driver.no_cuda"),
        (driver_not_loaded, "uvm", "restart_services", "driver.not_loaded"),
        (driver_upgraded, "uvm", "reboot", "driver.mismatch"),
        (gsp_timeout, "uvm", "reset", "xid.fatal gpu.unanswered driver.no_cuda config.expected"),
        (reset_required, None, "reset", "xid.fatal gpu.lost"),
        (needs_a_bus_reset, None, "reboot", "gpu.needs_recovery"),
        (wrong_data_and_a_pending_remap, "memtest", "service", "memtest.errors memory.remap_pending"),
        (wrong_managed_data, "uvm", "service", "uvm.broken"),
        (hangs_under_load, "stress", "reset", "gpu.hung"),
        (narrow_link, "pcie", "reboot", "pcie.width"),
        (no_cupy, "uvm", None, "runtime.library"),
    ],
)
def test_all_findings_of_a_fault_allow_its_cure(sound, diary, tmp_path, fault, load, first, checks):
    assert diary.host(sound, thresholds=STATED)["status"] == "pass"
    node = Node(tmp_path / "node", 2, "switches")
    fault(node)
    facts = measured(node, "health")
    if load:
        facts |= measured(node, load, **({"timeout": 4} if fault is hangs_under_load else {}))
    found = ladders(diary.host(facts, thresholds=STATED))
    assert set(checks.split()) <= set(found)
    assert next(iter(common_ladder(found.values())), None) == first, found


@pytest.mark.parametrize("codes", [(48, 79), (79, 48)])
def test_a_standing_failure_of_several_xids_allows_only_what_they_all_allow(sound, tmp_path, codes):
    node = Node(tmp_path / "node", 2, "switches")
    lines = [f"NVRM: Xid (PCI:{node.gpu.address[:-2]}): {code}, details" for code in codes]
    node.gpu.written_under_load[f"{node.root}/kern.log"] = node.log + stamped(*lines)
    diary = Diary(tmp_path / "reports")
    assert "xid.fatal" in ladders(diary.host(sound | measured(node, "memtest")))
    assert ladders(diary.host(sound)) == {"history.standing": ["reboot", "power_cycle", "service"]}


def test_a_standing_failure_of_wrong_data_needs_service(facts, diary):
    diary.host(facts["memtest"])
    assert ladders(diary.host(only(facts["sound"], "health"))) == {"history.standing": ["service"]}
