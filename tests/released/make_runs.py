"""Saves runs of stand-in nodes with many planted faults: python -m tests.released.make_runs VERSION SCENARIO..."""

import gzip
import os
import sys
import tempfile
from pathlib import Path

from tests.support import command, rdma
from tests.support.fleet import Fleet
from tests.support.gate import unreachable
from tests.support.nccl import plant_on_port
from tests.support.network import wire
from tests.support.slurm import Slurm

SAVED = Path(__file__).parents[1] / "saved_runs"
ALL = "health,pcie,uvm,memtest,stress"
GIB = 1 << 30


def add(fleet, name, probes, gpus=1, layout="guest", options=None, **variables):
    """`variables` are the role's, without their prefix."""
    variables = {f"gpu_validate_{key}": value for key, value in variables.items()}
    node = fleet.add(name, gpus, layout, gpu_validate_probes=probes, **variables)
    if options:
        fleet.host_vars[name]["gpu_validate_options"] = {"all": node.options, **fleet.options, **options}
    return node


def xid(code, text, device="0000:00:06"):
    return f"[ 4000.000000] NVRM: Xid (PCI:{device}): {code}, pid=1, name=x, {text}\n"


def at_rest(fleet):
    gpu = add(fleet, "worn", "health").gpu
    gpu.answer("GetRemappedRows", [0, 512, 1, 1])
    gpu.answer("GetTotalEccErrors(1,0)", 2)
    gpu.answer("GetEccMode", [1, 0])
    gpu.answer("GetRepairStatus", [0, 1])
    gpu.answer("ValidateInforom", code=14)
    gpu = add(fleet, "hot", "health").gpu
    gpu.answer("GetCurrentClocksEventReasons", 0x40)
    gpu.answer("GetTemperature(0)", 86)
    gpu.answer("GetGpuFabricInfoV", {"state": 3, "status": 999})
    gpu = add(fleet, "drifted", "health").gpu
    gpu.answer("GetVbiosVersion", "96.00.E1.00.01")
    gpu.answer("GetTemperature(0)", code=999)
    stated = {"expected_gpu_count": 2, "expected_driver_version": "570", "expected_ecc": False, "expected_nvlinks": 18}
    add(fleet, "not-as-ordered", "health", thresholds=stated).gpu.nvlinks(16)
    node = add(fleet, "xids", "health,uvm", 2)
    node.log += xid(63, "remap") + xid(79, "GPU has fallen off the bus.", "0000:00:07")
    node.log += "[ 4001.000000] nvidia-nvswitch1: SXid (PCI:0000:c2:00.0): 20034, Fatal, Link 3 went down\n"
    node = add(fleet, "lost", "health,uvm", 4, "switches")
    node.gpus[0].answer("handle", code=15)
    node.gpus[1].in_nvml = node.gpus[2].in_nvml = False
    node.gpus[2].port.driver = "vfio-pci"
    node.gpus[3].field("NVLINK_ERROR_DL_CRC", 10)
    add(fleet, "mismatch", "health").nvml["nvmlInit"] = {"code": 18}
    add(fleet, "no-driver", "health").nvml["nvmlInit"] = {"code": 9}
    add(fleet, "no-gpu", "health", 0)
    add(fleet, "no-log", "health", options={"health": {"kernel_log": "/tmp/example/absent.log"}})
    for name, expires in (("waived", "2999-12-31"), ("waiver-expired", "2020-01-31")):
        waiver = {"check": "gpu.power_limit", "reason": "Capped for the rack", "gpu": 0, "expires": expires}
        add(fleet, name, "health", waivers=[waiver]).gpu.answer("GetPowerManagementLimit", 500000)


def copies(fleet):
    add(fleet, "narrow", "health,pcie", layout="direct").gpu.trained_at(5, 8)
    add(fleet, "narrow-guest", "pcie").gpu.trained_at(5, 8)
    add(fleet, "slow-metal", "pcie", layout="direct").gpu.rates |= {"h2d_gbs": 14.2, "d2h_gbs": 35.0}
    add(fleet, "slow-guest", "pcie").gpu.rates["h2d_gbs"] = 20
    add(fleet, "floors", "pcie,stress", min_h2d_gbs=60, min_fp16_tflops=700)
    by_model = {"H200": {"min_d2h_gbs": 58}, "H100": {"min_d2h_gbs": 1}}
    add(fleet, "h200", "pcie", min_d2h_gbs=10, model_thresholds=by_model).gpu.answer("GetName", "NVIDIA H200")
    node = add(fleet, "links", "pcie", 4, "switches")
    for port in (node.switch_uplinks[0], node.switch_uplinks[0].parent):
        port.link("current", 4, 16)
    node.gpus[0].field("PCIE_REPLAY_COUNTER", 0, after=81)
    node.gpus[1].corrupts_copies = True
    node.gpus[2].written_under_load[f"{node.gpus[2].port.path}/aer_dev_nonfatal"] = "CmpltTO 1\nTOTAL_ERR_NONFATAL 1\n"
    node.gpus[3].rates["concurrent_d2h_gbs"] = 5
    add(fleet, "pageable", "pcie", options={"pcie": {**fleet.options["pcie"], "memory_mode": "pageable"}})
    node = add(fleet, "gb10", "pcie,uvm")
    node.gpu.answer("GetName", "NVIDIA GB10")
    node.nvml["nvmlSystemGetCudaDriverVersion"] = {"value": 13010}
    node.gpu.attributes |= {"Integrated": 1, "PageableMemoryAccessUsesHostPageTables": 1}


def loads(fleet):
    node = add(fleet, "managed", "uvm", 7)
    answers = ({"result": 28}, {"result": 35}, {"result": 39}, {"share_seen": 0}, {"dropped": 3})
    for gpu, answer in zip(node.gpus, answers):
        gpu.cupti |= answer
    node.gpus[5].corrupts_managed = True
    node.gpus[6].free_bytes = 10 << 20
    add(fleet, "no-cupti", "uvm").missing.append("cupti")
    add(fleet, "no-cupy", "uvm").missing.append("cupy")
    add(fleet, "stuck-bit", "health,memtest").gpu.stuck_at_zero = [(70 * GIB + 6, 1)]
    add(fleet, "drill", "memtest", options={"memtest": {"size": 64, "inject": [{"offset": 4096, "bit": 2}]}})
    node = add(fleet, "memory", "memtest", 5, options={"memtest": {"tests": "solid"}})
    node.gpus[0].answer("GetTotalEccErrors(0,0)", 0, after=3)
    node.gpus[0].rates["memory_gbs"] = 1900
    node.gpus[1].answer("GetTotalEccErrors(1,0)", 0, after=1)
    node.gpus[1].written_under_load[node.options["kernel_log"]] = node.log + xid(48, "DBE", "0000:00:07")
    node.gpus[2].blind = True
    node.gpus[3].unobtainable_bytes = 30 * GIB
    node.gpus[4].rates["memory_gbs"] = 1300
    node = add(fleet, "cuda-errors", "memtest", 5)
    for gpu, fault in zip(node.gpus, (214, 719, 35)):
        gpu.cuda_faults["launch"] = fault
    node.gpus[3].cuda_faults["init"] = 802
    node.gpus[4].cuda_faults["init"] = 999
    gpu = add(fleet, "crashed", "memtest").gpu
    gpu.stuck_at_zero, gpu.cuda_faults["launch"] = [(8, 3)], {"after": 150, "then": "crash"}
    add(fleet, "hung", "uvm", options={"uvm": {"timeout": 15}}).gpu.cuda_faults["launch"] = "hang"
    node = add(fleet, "products", "stress", 3)
    node.gpus[0].wrong_words_per_product = node.gpus[1].wrong_in_reference = node.gpus[2].blind = 1
    add(fleet, "overheated", "stress").gpu.answer("GetTemperature(0)", 36, after=89)
    add(fleet, "slowed", "stress").gpu.answer("GetCurrentClocksEventReasons", 0x80)
    add(fleet, "mig", "health,pcie,memtest").gpu.answer("GetMigMode", [1, 1])
    add(fleet, "busy", "uvm").gpu.answer("GetComputeRunningProcesses", [{"pid": 4242, "usedGpuMemory": GIB}])
    add(fleet, "selected", "health,uvm", 2, options={"uvm": {"gpus": [1]}})
    add(fleet, "bad-selection", "uvm", options={"uvm": {"gpus": [9]}})


def twins(fleet):
    node = add(fleet, "eight", ALL, 8, "switches")
    for place, gpu in enumerate(node.gpus):
        gpu.rates = {name: rate * (1 + place / 1000) for name, rate in gpu.rates.items()}
    node.gpus[3].rates["h2d_gbs"] *= 0.85
    node.gpus[5].rates["memory_gbs"] *= 0.9
    for name in ("good", "slower", "swapped"):
        add(fleet, name, ALL)


def save(fleet, folder, run=None):
    text = ((run or fleet.latest) / "results.jsonl").read_text()
    neutral = {fleet.root: "/tmp/example", SAVED.parents[1]: "/opt/example", os.uname().release: "6.8.0"}
    neutral |= {sys.prefix: "/opt/python", f'"{os.uname().nodename}"': '"example"'}
    for local, stand_in in neutral.items():
        text = text.replace(str(local), stand_in)
    folder.mkdir(parents=True)
    (folder / "results.jsonl.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def faults(fleet, folder):
    for plant in (at_rest, copies, loads, twins):
        plant(fleet)
    fleet.add("down", **unreachable())
    fleet.play(gpu_report_label="Simulated faults")
    save(fleet, folder / "faults")

    nodes = fleet.nodes
    nodes["narrow"].gpu.trained_at(5, 16)
    nodes["slower"].gpu.rates["memory_gbs"] *= 0.8
    nodes["swapped"].gpu.uuid = "GPU-00000000-1111-2222-3333-444444444444"
    nodes["good"].gpu.corrupts_managed = True
    fleet.host_vars["stuck-bit"]["gpu_validate_probes"] = "health"  # So its failure must stand in a merge.
    fleet.host_vars["down"] = {}
    again = "narrow,slower,swapped,good,stuck-bit,down,slow-metal"
    baseline = str(fleet.latest.resolve())
    fleet.play("validate", "--limit", again, gpu_validate_baseline=baseline, gpu_report_label="Simulated retest")
    save(fleet, folder / "retest")


def modules(fleet, folder):
    """No role, so no plan; and two probes run twice."""
    node = fleet.add("twice", layout="direct")
    node.gpu.stuck_at_zero = [(3 * GIB, 0)]
    calls = [
        ("gpu_health", {}),
        ("gpu_memtest", {"size": "4G"}),
        ("gpu_memtest", {"size": "2G"}),
        ("gpu_pcie_validate", fleet.options["pcie"] | {"thresholds": {"min_h2d_gbs": 60}}),
        ("gpu_pcie_validate", fleet.options["pcie"] | {"memory_mode": "pageable"}),
    ]
    tasks = [{f"fleetcheck.gpu.{name}": node.options | options | {"fail_on": "never"}} for name, options in calls]
    fleet.environment["ANSIBLE_CALLBACKS_ENABLED"] = "fleetcheck.gpu.report"
    fleet.play([{"hosts": "all", "gather_facts": False, "tasks": tasks}], gpu_report_label="Simulated modules")
    save(fleet, folder / "modules")


def repairs(fleet, folder):
    """A delivery, a retest after some repairs, their merge, and the gate. The history is on."""
    rdma.fit_nics(add(fleet, "good", "health,host,network,pcie,uvm,memtest,compute,p2p,nccl,stress", 2, "switches"))
    mended, swapped = (add(fleet, name, "health,pcie,memtest", layout="direct").gpu for name in ("mended", "swapped"))
    mended.corrupts_copies, swapped.stuck_at_zero = True, [(20 * GIB, 3)]
    add(fleet, "open", "health,stress", layout="direct").gpu.wrong_words_per_product = 1
    add(fleet, "links", "health", 2, "switches").gpus[1].nvlinks(16)
    add(fleet, "outlier", "pcie", 6, "direct", thresholds={"fail_on_outliers": True}).gpus[3].rates["h2d_gbs"] *= 0.85
    fleet.add("down", **unreachable())
    fleet.play(gpu_report_label="Simulated delivery")
    save(fleet, folder / "delivery")
    delivery = str(fleet.latest.resolve())

    mended.corrupts_copies, swapped.stuck_at_zero = False, []
    swapped.uuid = "GPU-00000000-1111-2222-3333-444444444444"
    swapped.answer("GetSerial", "7770000000001")
    for name in ("open", "outlier"):  # So their failures must stand.
        fleet.host_vars[name]["gpu_validate_probes"] = "health"
    fleet.play("validate", "--limit", "mended,swapped,open,outlier", gpu_report_label="Simulated retest")
    save(fleet, folder / "retest")
    fleet.play("report", gpu_report_from=[delivery, str(fleet.latest.resolve())], gpu_report_label="Simulated merge")
    save(fleet, folder / "merged")

    with Slurm(fleet.root / "slurm", [name for name in fleet.nodes if name != "mended"], new=["mended"]) as slurm:
        fleet.vars |= slurm.gate_vars | {"gpu_gate_new_node_reason": "new node", "gpu_gate_require_probes": []}
        fleet.play("onboard", "--limit", "!good", gpu_report_label="Simulated onboarding")
    save(fleet, folder / "gate")


def internode(fleet, folder):
    plant_on_port(wire(fleet, ["a", "b", "c", "d"], rails=1, racks=["r1", "r1", "r2", "r2"])["b"][0], speed=0.5)
    fleet.play(gpu_report_label="Simulated network")
    save(fleet, folder / "internode")


def node_command(fleet, folder):
    node = fleet.add("prolog", layout="direct")
    node.gpu.trained_at(5, 8)
    command.check(node, "--level=prolog", "--name=prolog", "--save", fleet.root / "saved")
    (run,) = (fleet.root / "saved").glob("2*")
    save(fleet, folder / "command", run)


SCENARIOS = {scenario.__name__: scenario for scenario in (faults, modules, repairs, internode, node_command)}


def main(version, *names):
    with tempfile.TemporaryDirectory() as root:
        for name in names:
            SCENARIOS[name](Fleet(f"{root}/{name}"), SAVED / version)


if __name__ == "__main__":
    main(*sys.argv[1:])
