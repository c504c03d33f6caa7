import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils import memtest
from tests.support.probes import checks, finding, record, run_module, statuses

GIB = 1 << 30


@pytest.fixture
def no_gpu(make_node):
    node = make_node(0)
    node.real_libraries = True
    return node


def test_the_default_covers_all_that_is_free(node):
    found = record("memtest", node)
    gpu = found["gpus"][0]
    assert (found["status"], gpu["bandwidth_gbs"], gpu["nominal_bandwidth_gbs"]) == ("pass", 3020, 3352.3)
    assert gpu["tested_bytes"] / gpu["total_bytes"] > 0.99
    assert isinstance(found["parameters"]["seed"], int)


def test_a_stuck_bit_past_16_gib_fails_that_gpu_only(make_node):
    node = make_node(2)
    node.gpus[1].stuck_at_zero = [(70 * GIB + 6, 1)]
    found = record("memtest", node)
    assert (checks(found), statuses(found)) == ([("memtest.errors", "fail")], ["pass", "fail"])
    assert {(e["offset"], e["expected"] ^ e["actual"]) for e in found["gpus"][1]["errors"]} == {(70 * GIB + 4, 1 << 17)}


def test_a_drill_fails_and_says_that_it_is_one(node):
    result = run_module("memtest", node, inject=[{"offset": 20 * GIB, "bit": 2}])
    found = result["ansible_facts"]["gpu_memtest"]
    assert (result["failed"], found["parameters"]["drill"], found["gpus"][0]["bit_errors"]) == (True, True, 1)
    assert "Drill" in result["msg"]


def test_a_real_fault_during_a_drill_is_not_called_a_drill(node):
    node.gpu.stuck_at_zero = [(GIB, 0)]
    assert "Drill" not in run_module("memtest", node, inject=[{"offset": 0, "bit": 2}])["msg"]


def test_kernels_that_see_nothing_are_an_error(node):
    node.gpu.blind = True
    assert checks(record("memtest", node)) == [("memtest.self_check", "error")]


def test_a_run_that_is_cut_short_keeps_its_errors(node):
    node.gpu.stuck_at_zero = [(8, 3)]
    node.gpu.cuda_faults["launch"] = {"after": 150, "then": "crash"}
    found = record("memtest", node)
    assert checks(found) == [("memtest.errors", "fail"), ("worker.crashed", "error")]
    assert found["gpus"][0]["errors"][0]["offset"] == 8


@pytest.mark.parametrize(("size", "status"), [("max", "error"), ("60G", "error"), ("52G", "pass"), ("60%", "pass")])
def test_a_short_allocation_is_an_error(node, size, status):
    node.gpu.unobtainable_bytes = node.gpu.free_bytes - 50 * GIB
    found = record("memtest", node, size=size, tests="solid")
    assert (found["status"], found["gpus"][0]["tested_bytes"] <= 50 * GIB) == (status, True)


def test_shared_memory_stays_well_under_the_cgroups_limit(node):
    node.gpu.attributes["Integrated"] = 1
    node.files |= {"proc/self/cgroup": "0::/jobs/one\n", "sys/fs/cgroup/jobs/memory.max": str(10 * GIB)}
    node.files |= {"sys/fs/cgroup/jobs/memory.current": str(2 * GIB), "sys/fs/cgroup/jobs/one/memory.max": "max"}
    found = record("memtest", node, tests="solid")
    assert (found["status"], found["gpus"][0]["tested_bytes"]) == ("pass", 4 * GIB)


@pytest.mark.parametrize(("gbs", "status"), [(2100, "pass"), (1900, "warn"), (1300, "fail")])
def test_bandwidth_is_held_against_the_cards_own(node, gbs, status):
    node.gpu.rates["memory_gbs"] = gbs
    assert record("memtest", node, tests="solid")["status"] == status


def test_a_region_that_the_cache_could_hold_is_flagged_and_its_rate_not_judged(node):
    node.gpu.rates["memory_gbs"] = 100
    assert checks(record("memtest", node, size=64)) == [("memtest.cached", "warn")]


@pytest.mark.parametrize(
    ("call", "after", "expected"),
    [
        ("GetTotalEccErrors(0,0)", 3, ("ecc.new_corrected", "warn")),
        ("GetTotalEccErrors(0,0)", 50000, ("ecc.new_corrected", "fail")),
        ("GetTotalEccErrors(1,0)", 1, ("ecc.new_uncorrectable", "fail")),
    ],
)
def test_ecc_errors_under_load_count_though_every_pattern_matches(node, call, after, expected):
    node.gpu.answer(call, 0, after=after)
    assert checks(record("memtest", node, tests="solid")) == [expected]


def test_only_xids_logged_during_the_load_count(node):
    xid = "[ 4000.0] NVRM: Xid (PCI:0000:00:06): 48, pid=1, name=x, DBE\n"
    node.log += xid
    assert record("memtest", node, tests="solid")["status"] == "pass"
    node.gpu.written_under_load[node.options["kernel_log"]] = node.log + xid
    found = record("memtest", node, tests="solid")
    assert (checks(found), statuses(found)) == ([("xid.fatal", "fail")], ["fail"])


@pytest.mark.slow
def test_a_cpu_is_tested_only_if_allowed_and_never_passes(no_gpu):
    refused = record("memtest", no_gpu, size=2)
    assert "cpu" in finding(refused, "opencl.no_device")["message"]
    found = record("memtest", no_gpu, size=2, allow_cpu=True, platform="portable", device=0)
    assert (checks(found), found["gpus"][0]["tested_bytes"]) == ([("memtest.cpu_only", "warn")], 2 << 20)


def test_host_memory_never_stands_in_for_a_gpu(node):
    node.real_libraries = True
    assert checks(record("memtest", node, backend="opencl", allow_cpu=True)) == [("opencl.no_device", "error")]


def test_no_opencl_platform_is_an_error(no_gpu, tmp_path):
    found = record("memtest", no_gpu, allow_cpu=True, environment={"OCL_ICD_VENDORS": str(tmp_path)})
    assert "no platform" in finding(found, "opencl.no_device")["message"]


def test_an_unknown_opencl_device_is_refused_with_the_list(no_gpu):
    assert "platform 0 (Portable Computing Language) device 0" in run_module("memtest", no_gpu, device=7)["msg"]


def test_the_library_returns_the_modules_record(node):
    found = memtest.run(size="2G", tests="classic", **node.write().options)
    assert (found["status"], [test["name"] for test in found["gpus"][0]["tests"]]) == (
        "pass",
        memtest.suites()["classic"],
    )
    assert set(memtest.suites()["full"]) == set(memtest.tests()) - {"bit_fade"}
    with pytest.raises(memtest.BadInput, match="Did you mean size"):
        memtest.run(sise=1)


def test_a_vgpus_share_of_the_bandwidth_is_no_fault(node):
    node.gpu.answer("GetVirtualizationMode", 2)
    node.gpu.rates["memory_gbs"] = 750
    assert record("memtest", node, tests="solid")["status"] == "pass"


def test_cuda_that_cannot_start_is_blamed_on_the_driver(node):
    node.gpu.cuda_faults["init"] = 999
    assert "nvidia_uvm" in finding(record("memtest", node), "driver.no_cuda")["action"]


def test_heat_goes_only_to_the_tests_that_give_no_rate(node):
    cold, hot = (record("memtest", node, tests="solid modulo_20", hot=hot)["gpus"][0] for hot in (False, True))
    assert (hot["status"], hot["bandwidth_gbs"]) == ("pass", cold["bandwidth_gbs"])
    assert (node.root / "heated").read_text().split() == ["fill", "overwrite", "check"]
