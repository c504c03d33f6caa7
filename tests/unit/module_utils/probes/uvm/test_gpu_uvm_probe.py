import pytest

from tests.support.probes import checks, record


def outcome(node, **options):
    found = record("uvm", node, **options)
    return found["status"], found["gpus"][0]["diagnosis"]


def test_bytes_are_added_up_and_faults_are_counted(node):
    found = record("uvm", node)
    gpu = found["gpus"][0]
    assert (found["status"], gpu["diagnosis"], gpu["platform"]) == ("pass", "events_flow", "discrete")
    assert (gpu["h2d_bytes"], gpu["d2h_bytes"], gpu["cpu_faults"], gpu["gpu_faults"]) == (4 << 20, 4 << 20, 24, 6)
    assert [step["name"] for step in gpu["steps"]][:5] == [
        "init",
        "register_callbacks",
        "configure_counters",
        "enable",
        "allocate",
    ]


@pytest.mark.parametrize(
    ("cupti", "expected"),
    [
        ({"result": 28}, ("skip", "unsupported")),
        ({"result": 35}, ("warn", "no_privileges")),
        ({"result": 39}, ("warn", "tracing_failed")),
        ({"share_seen": 0}, ("warn", "silent")),
        ({"share_seen": 0.5}, ("warn", "events_flow")),
        ({"dropped": 3}, ("warn", "events_flow")),
    ],
)
@pytest.mark.slow
def test_cuptis_answers_are_told_apart(node, cupti, expected):
    node.gpu.cupti |= cupti
    assert outcome(node) == expected


def test_silence_is_normal_on_gb10_whose_event_times_are_noted(node):
    node.gpu.answer("GetName", "NVIDIA GB10")
    node.nvml["nvmlSystemGetCudaDriverVersion"] = {"value": 13010}
    node.gpu.attributes |= {"Integrated": 1, "PageableMemoryAccessUsesHostPageTables": 1}
    node.gpu.cupti["share_seen"] = 0
    found = record("uvm", node)
    assert (found["status"], checks(found, skips=True)) == ("pass", [("uvm.event_times", "skip")])


def test_the_data_is_checked_without_cupti(node):
    node.missing.append("cupti")
    node.gpu.corrupts_managed = True
    assert outcome(node) == ("fail", "broken")


@pytest.mark.parametrize(("code", "expected"), [(999, ("fail", "broken")), (801, ("skip", "unsupported"))])
def test_managed_memory_that_cannot_be_allocated(node, code, expected):
    node.gpu.cuda_faults["mallocManaged"] = code
    assert outcome(node) == expected


def test_confidential_computing_skips_tracing(node):
    node.nvml["nvmlSystemGetConfComputeState"] = {"value": {"ccFeature": 1}}
    assert outcome(node) == ("skip", "unsupported")


def test_only_a_small_part_of_what_is_free_is_taken(node):
    node.gpu.free_bytes = 100 << 20
    assert record("uvm", node, size=256)["gpus"][0]["touched_bytes"] == 6 << 20
    node.gpu.free_bytes = 10 << 20
    assert checks(record("uvm", node)) == [("gpu.no_memory", "error")]
