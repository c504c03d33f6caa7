"""The real modules on GPUs that are split by MIG."""

import pytest

from tests.support.probes import checks, finding, record, run_module, statuses

JOB = [{"pid": 4242, "usedGpuMemory": 4 << 30}]
ON_INSTANCES = ("memtest", "compute", "replay", "pcie", "stress")


@pytest.fixture
def node(make_node):
    """One GPU with mixed instances, and a whole GPU."""
    node = make_node(2)
    for profile in ("3g.40gb", "1g.10gb", "1g.10gb"):
        node.gpu.add_instance(profile)
    return node


def blamed(found):
    return sorted((each["check"], each["subject"]["id"]) for each in found["findings"] if each["status"] != "skip")


def instances(found):
    return found["gpus"][0]["mig"]["instances"]


def test_the_layout_is_a_fact(node):
    split, whole = run_module("facts", node)["ansible_facts"]["gpu_info"]["gpus"]
    listed = [
        (each["id"], each["profile"], each["sm_count"], round(each["memory_share"], 4)) for each in split["instances"]
    ]
    assert listed == [
        ("0000:3b:00.0/1/0", "3g.40gb", 60, 0.4984),
        ("0000:3b:00.0/2/0", "1g.10gb", 16, 0.123),
        ("0000:3b:00.0/3/0", "1g.10gb", 16, 0.123),
    ]
    assert whole["instances"] is None


@pytest.mark.parametrize("probe", ON_INSTANCES)
def test_sound_instances_are_each_loaded_once_and_pass(node, probe):
    found = record(probe, node)
    assert (checks(found), statuses(found)) == ([], ["pass", "pass"])
    assert [each["status"] for each in instances(found)] == ["pass"] * 3
    assert sorted(node.loaded()) == [*(each.address for each in node.gpu.instances), node.gpus[1].address]


@pytest.mark.parametrize(
    ("probe", "fault", "value", "check"),
    [
        ("memtest", "stuck_at_zero", [(4096, 3)], "memtest.errors"),
        ("compute", "wrong_sms", [{"sm": 5, "units": ["integer"]}], "compute.wrong_sm"),
        ("replay", "wrong_operations", [{"operation": 3, "steps": [1]}], "replay.differs"),
        ("pcie", "corrupts_copies", True, "pcie.corruption"),
        ("stress", "wrong_words_per_product", 1, "stress.wrong_results"),
    ],
)
def test_a_fault_names_its_instance_and_the_parent(node, probe, fault, value, check):
    faulty = node.gpu.instances[2]
    setattr(faulty, fault, value)
    found = record(probe, node)
    assert set(blamed(found)) == {(check, faulty.address)}
    first = found["findings"][0]
    assert (first["subject"]["kind"], first["gpu"]) == ("instance", node.gpu.address)
    assert first["message"].startswith("MIG instance 3/0 (1g.10gb): ")
    assert statuses(found) == ["fail", "pass"]
    assert [each["status"] for each in instances(found)] == ["pass", "pass", "fail"]


def test_like_instances_outvote_one_that_repeats_a_wrong_result(node):
    faulty = node.gpu.add_instance("1g.10gb")
    faulty.wrong_operations = [{"operation": 3, "steps": [1], "always": True}]
    found = record("replay", node)
    assert blamed(found) == [("replay.unlike_twins", faulty.address)]
    assert "(1g.10gb): This instance first differs" in finding(found, "replay.unlike_twins")["message"]
    assert [each["status"] for each in instances(found)] == ["pass", "pass", "pass", "fail"]


def test_a_fault_of_every_instance_is_one_finding_about_the_gpu(node):
    for instance in node.gpu.instances:
        instance.corrupts_copies = True
    assert blamed(record("pcie", node)) == [("pcie.corruption", node.gpu.address)]


@pytest.mark.slow
def test_the_link_the_heat_and_the_error_counters_are_judged_once(node):
    node.gpu.trained_at(5, 8)
    assert blamed(record("pcie", node)) == [("pcie.width", node.gpu.address)]
    node.gpu.answer("GetCurrentClocksEventReasons", 0, under_load=0x40)
    node.gpu.answer("GetTotalEccErrors(0,0)", code=3)  # Under MIG, a driver may give only the lifetime count.
    node.gpu.answer("GetTotalEccErrors(0,1)", 40, after=47)
    found = record("stress", node)
    assert blamed(found) == [("ecc.new_corrected", node.gpu.address), ("stress.slowdown", node.gpu.address)]
    assert finding(found, "ecc.new_corrected")["measured"] == 7


@pytest.mark.slow
def test_floors_scale_with_the_instance_and_warn_first(node):
    large, slow, very_slow = node.gpu.instances
    for instance, share in ((slow, 0.35), (very_slow, 0.15)):
        instance.rates = {key: rate * share for key, rate in instance.rates.items()}
    found = record("memtest", node)
    assert [each["status"] for each in instances(found)] == ["pass", "warn", "fail"]
    assert found["gpus"][0]["total_bytes"] == 81152 << 20
    found = record("stress", node, precisions=["fp16"], thresholds={"min_fp16_tflops": 400})
    assert [each["status"] for each in instances(found)] == ["pass", "warn", "fail"]
    assert instances(found)[0]["bounds"]["fp16_tflops"]["warn"] == pytest.approx(400 * 60 / 132, abs=0.1)
    assert large.address not in dict(blamed(found)).values()


def test_an_instance_in_use_is_left_alone_and_the_gpu_does_not_count_as_tested(node):
    busy = node.gpu.instances[0]
    busy.answer("GetComputeRunningProcesses", JOB)
    found = record("memtest", node)
    assert blamed(found) == [("gpu.busy", busy.address)]
    assert [each["tested"] for each in (found["gpus"][0], *instances(found))] == [False, False, True, True]
    assert busy.address not in node.loaded()


@pytest.mark.slow
def test_shared_memory_is_tested_once_and_never_beside_a_job(make_node):
    node = make_node()
    small = node.gpu.add_instance("1c.3g.40gb")
    large = node.gpu.add_instance("2c.3g.40gb", beside=small)
    found = record("memtest", node)
    assert (found["status"], found["gpus"][0]["tested"], node.loaded()) == ("pass", True, [large.address])
    assert checks(record("compute", node, gpus=[large.uuid])) == [("coverage.untested", "warn")]
    small.answer("GetComputeRunningProcesses", JOB)
    assert checks(record("stress", node)) == [("gpu.busy", "error")]
    assert node.loaded() == [large.address]


def test_gpus_can_name_single_instances(node):
    first, _, last = node.gpu.instances
    found = record("memtest", node, gpus=[first.uuid, last.address])
    assert (found["status"], sorted(node.loaded())) == ("pass", [first.address, last.address])
    assert (found["gpus"][0]["tested"], found["node"]["unselected"]) == (False, [gpu.address for gpu in node.gpus])


def test_a_wrong_name_is_answered_with_the_instances(node):
    message = run_module("memtest", node, gpus=[f"{node.gpu.address}/9/0"])["msg"]
    assert f"Its MIG instances are: {', '.join(each.address for each in node.gpu.instances)}." in message


@pytest.mark.parametrize(("xid", "expected"), [(48, [("xid.fatal", "fail")]), (13, [])])
def test_a_load_on_one_instance_reports_the_gpus_xids_and_not_another_jobs(node, xid, expected):
    own = node.gpu.instances[1]
    line = f"[ 5000.6] NVRM: Xid (PCI:0000:3b:00 GPU-I:01 GPU-CI:00): {xid}, pid=4242, name=train, planted\n"
    own.written_under_load = {str(node.root / "kern.log"): node.log + line}
    assert checks(record("memtest", node, gpus=[own.uuid])) == expected


@pytest.mark.parametrize("busy_part", ["instance", "GPU"])
def test_the_xid_of_a_job_that_was_left_alone_is_not_taken_for_our_loads(node, busy_part):
    busy = node.gpu.instances[0] if busy_part == "instance" else node.gpus[1]
    busy.answer("GetComputeRunningProcesses", JOB)
    line = f"[ 5000.6] NVRM: Xid (PCI:{busy.address[:10]}): 31, pid=4242, name=train, planted\n"
    node.gpu.instances[1].written_under_load = {str(node.root / "kern.log"): node.log + line}
    assert blamed(record("memtest", node)) == [("gpu.busy", busy.address)]


def test_without_the_profiles_small_instances_do_not_seem_to_cover_the_gpu(make_node):
    node = make_node(2)
    for _ in range(7):
        node.gpu.add_instance("1g.10gb")
    node.gpus[1].add_instance("7g.80gb")
    for gpu in node.gpus:
        gpu.answer("GetGpuInstanceProfileInfo(4)", code=4)
    gpus = run_module("facts", node)["ansible_facts"]["gpu_info"]["gpus"]
    assert [sum(each["memory_share"] for each in gpu["instances"]) for gpu in gpus] == [7 / 8, 1]


def test_an_operators_mask_never_leads_to_another_instance(node):
    shown = node.gpu.instances[1]
    found = record("memtest", node, gpus=["0"], environment={"CUDA_VISIBLE_DEVICES": shown.uuid})
    assert (checks(found), node.loaded()) == ([("gpu.hidden", "error")], [shown.address])


def test_probes_that_need_whole_gpus_leave_the_instances_alone(node):
    assert record("p2p", node)["node"]["not_applicable"] == "it needs whole GPUs, and MIG is on"
    found = record("uvm", node)
    assert (found["status"], node.loaded()) == ("pass", [node.gpus[1].address])
