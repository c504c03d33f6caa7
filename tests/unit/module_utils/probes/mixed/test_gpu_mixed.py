import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import HUNG
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import METRICS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.mixed.probe import MIXED
from tests.support.history import Diary
from tests.support.nccl import plant_on_gpu
from tests.support.probes import checks, finding, record, statuses


@pytest.fixture
def pair(make_node):
    return make_node(2, "switches")


def test_all_four_loads_run_and_no_rate_is_judged_or_compared(pair):
    pair.gpus[1].rates |= {"bf16_tflops": 200.0, "concurrent_h2d_gbs": 9.0}
    found = record("mixed", pair)
    assert (checks(found, skips=True), statuses(found)) == ([], ["pass", "pass"])
    for gpu in found["gpus"]:
        assert gpu["loaded_s"] >= 0.3
        assert min(gpu["products"]["products"], gpu["copies"]["bytes_each_way"], gpu["collectives"]["sent_bytes"]) > 0
        assert gpu["hot_memory"]["passes"] >= 1
        compared = {key for (_kind, key), metric in METRICS.items() if metric.comparable_when}
        assert not compared & set(gpu)


def test_one_gpu_needs_no_nccl(node):
    node.missing.append("nccl")
    node.gpu.answer("GetCudaComputeCapability", [7, 5])
    found = record("mixed", node)
    gpu = found["gpus"][0]
    assert (checks(found, skips=True), gpu["status"], gpu["precision"], gpu["collectives"]) == (
        [],
        "pass",
        "fp16",
        None,
    )


def test_each_wrong_load_is_blamed_on_its_own_gpu(make_node):
    node = make_node(4, "switches")
    node.gpus[0].wrong_words_per_product = 1
    node.gpus[1].stuck_at_zero = [((70 << 30) + 4 * word, 3) for word in range(32)]
    node.gpus[2].corrupts_copies = True
    node.gpus[3].answer("GetCurrentClocksEventReasons", 0x80)
    found = record("mixed", node)
    assert sorted((each["gpu"], each["check"], each["status"]) for each in found["findings"]) == [
        (gpu.address, f"mixed.{check}", "fail")
        for gpu, check in zip(node.gpus, ("wrong_products", "wrong_memory", "wrong_copies", "slowdown"))
    ]


def test_a_wrong_collective_is_one_finding_about_the_node(pair):
    plant_on_gpu(pair, pair.gpus[1], corrupts=True)
    (only,) = record("mixed", pair)["findings"]
    assert (only["check"], only["status"], only["gpu"]) == ("mixed.wrong_collectives", "fail", None)


def test_every_load_proves_that_it_can_see_a_fault(pair):
    pair.gpus[1].blind = True
    found = record("mixed", pair)
    assert ([each["check"] for each in found["findings"]], statuses(found)) == (
        ["mixed.self_check"] * 4,
        ["pass", "error"],
    )


@pytest.mark.parametrize(("cause", "status"), [("missing", "skip"), ("refuses", "warn")])
def test_without_nccl_the_other_loads_still_run(pair, cause, status):
    if cause == "missing":
        pair.missing.append("nccl")
    else:
        plant_on_gpu(pair, pair.gpus[0], refuses=True)
    found = record("mixed", pair)
    assert (checks(found, skips=True), statuses(found)) == ([("mixed.no_collectives", status)], ["pass", "pass"])
    assert all(gpu["products"]["products"] and not gpu["collectives"] for gpu in found["gpus"])


def test_a_gpu_that_cannot_start_is_left_out_of_the_team(make_node):
    node = make_node(3, "switches")
    node.gpus[1].cuda_faults["cublasCreate"] = "crash"
    found = record("mixed", node)
    assert (statuses(found), found["gpus"][2]["collectives"]["ranks"]) == (["pass", "error", "pass"], 2)


def test_a_gpu_that_crashes_under_load_is_blamed_and_its_partner_is_not_passed(pair):
    pair.gpus[1].cuda_faults["matmul"] = {"after": 3, "then": "crash"}
    found = record("mixed", pair, duration="1m")
    assert finding(found, "worker.crashed")["gpu"] == pair.gpus[1].address
    assert (statuses(found), found["gpus"][0]["tested"]) == (["warn", "error"], False)


def test_collectives_that_hang_under_load_fail_the_node_in_time(pair):
    pair.gpus[1].cuda_faults["allGather"] = {"after": 2, "then": "hang"}
    found = record("mixed", pair, duration="1m", step_timeout="2s")
    assert finding(found, "mixed.unfinished")["gpu"] is None
    assert (found["status"], found["duration_s"] < 30, "pass" in statuses(found)) == ("fail", True, False)


def test_products_that_hang_fail_their_gpu_in_time(node):
    node.gpu.rates["bf16_tflops"] = 1e-3
    found = record("mixed", node, duration="1m", step_timeout="1s")
    assert "did not finish a batch of products within 1 s" in finding(found, HUNG.name)["message"]


def test_it_stops_at_the_cards_own_slowdown_temperature(node):
    node.gpu.answer("GetTemperature(0)", 36, after=89)
    assert checks(record("mixed", node, duration="10m")) == [("mixed.overheated", "fail")]


def test_a_failure_stands_until_the_same_gpus_pass_with_collectives(pair, tmp_path):
    def facts(probe="mixed", **options):
        return {f"gpu_{probe}": record(probe, pair, **options)}

    pair.gpus[1].wrong_words_per_product = 1
    failing = facts()
    pair.gpus[1].wrong_words_per_product = 0
    lighter, passing = [facts("stress", precisions="bf16"), facts(gpus=[1])], facts()
    pair.missing.append("nccl")
    diary = Diary(tmp_path / "reports")
    verdicts = [diary.host(each)["status"] for each in (failing, *lighter, facts(), passing)]
    assert verdicts == ["fail", "fail", "fail", "fail", "pass"]


def test_a_shorter_or_smaller_load_is_no_retest():
    usual = MIXED.parameters({})
    lighter = [MIXED.parameters(options) for options in ({"duration": "5m"}, {"size": "1MiB"})]
    assert [MIXED.retest.covers(each, usual) for each in (usual, *lighter)] == [True, False, False]


def test_a_run_without_collectives_leaves_their_failure_in_the_journal(pair):
    plant_on_gpu(pair, pair.gpus[1], corrupts=True)
    record("mixed", pair)
    plant_on_gpu(pair, pair.gpus[1], corrupts=False)
    plant_on_gpu(pair, pair.gpus[0], refuses=True)
    record("mixed", pair)
    assert any("mixed.wrong_collectives" in path.read_text() for path in pair.root.rglob("*.mixed.json"))
