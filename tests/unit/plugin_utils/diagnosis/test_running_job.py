"""The answer for a running job, from the records of stand-in nodes."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from tests.support.history import found
from tests.support.reports import HOSTILE, write_report
from tests.support.simulated_job import SimulatedJob

SOUND = "Its hardware shows no fault, so look first at that rank's code and data."
WAITS = "Job 1234 waits for rank 37, on node05 GPU 5"
HOT = {"clock_events": {"software_thermal": 0.9}, "sm_mhz": 1110, "slowed_sm_mhz": 1110}


@pytest.fixture
def job(watched):
    return SimulatedJob(watched, nodes=8)


def suspects(diagnosis):
    return [suspect["rank"] for suspect in diagnosis["suspects"]]


@pytest.mark.parametrize("has_json", [True, False])
def test_one_hot_gpu_of_512_is_named_and_not_the_ranks_that_it_makes_late(watched, has_json):
    job = SimulatedJob(watched, nodes=64, stages=4)
    job.gpu(37).update(HOT)
    fleet = judge_fleet(job.ask_nccl(job.late(37), has_json=has_json).run())
    diagnosis = fleet.diagnosis
    assert diagnosis["answer"] == f"{WAITS}, which is in thermal slowdown at 1,110 MHz; the others run at 1,980."
    assert diagnosis["cause"] == "hardware"
    address = job.gpu(37)["pci_address"]
    assert diagnosis["suspects"] == [{"host": "node05", "gpu": address, "port": None, "rank": 37, "pid": 1005}]
    assert [rank["rank"] for rank in diagnosis["ranks"]] == list(range(512))
    assert {name: found(verdict) for name, verdict in fleet.verdicts.items() if found(verdict)} == {
        "node05": [("job.slowdown", address)]
    }


def first_stage_is_last(job):
    return lambda members, rank, chance: int(members in job.across_stages and rank == members[0] and chance < 0.6)


def test_a_pipelines_first_stage_of_128_ranks_is_not_blamed_and_does_not_hide_a_slow_rank(watched):
    job = SimulatedJob(watched, nodes=64, stages=4)
    by_design, slow = first_stage_is_last(job), job.late(300)
    assert job.ask_nccl(by_design).diagnosis()["answer"] == "Nothing stands out in job 1234."
    assert suspects(job.ask_nccl(lambda *each: by_design(*each) + slow(*each)).diagnosis()) == [300]


@pytest.mark.parametrize("has_json", [True, False])
def test_a_late_rank_with_sound_hardware_fails_no_node(job, has_json):
    fleet = judge_fleet(job.ask_nccl(job.late(37, share=1), has_json=has_json).run())
    assert (
        fleet.diagnosis["answer"]
        == f"{WAITS}, which is slow: it is last in 100% of the samples of NCCL's status. {SOUND}"
    )
    assert fleet.diagnosis["cause"] == "late_rank"
    assert {verdict["status"] for verdict in fleet.verdicts.values()} == {"pass"}


def test_a_stuck_rank(job):
    diagnosis = job.ask_nccl(job.late(37, share=2), moves=False).diagnosis()
    assert diagnosis["answer"] == f"{WAITS}, which is stuck: it has launched no collective for 10 s. {SOUND}"


@pytest.mark.parametrize("has_json", [True, False])
def test_a_job_that_hangs_with_no_rank_behind_is_not_healthy(job, has_json):
    with_cuda_graphs = job.ask_nccl(moves=False, has_json=has_json).diagnosis()
    assert with_cuda_graphs["cause"] == "unknown"
    assert "CUDA graph" in with_cuda_graphs["not_seen"][0]
    for rank in range(64):
        job.gpu(rank)["activity"]["memory_percent"] = 0
    hung = job.diagnosis()
    assert hung["cause"] == "unknown"
    assert hung["answer"].startswith("Job 1234 has stood still for 10 s, and no rank is behind.")


def test_one_of_two_nodes_is_stuck(watched):
    job = SimulatedJob(watched, nodes=2)
    job.communicators = job.communicators[:1]

    def second_node(_members, rank, _chance):
        return int(rank >= 8)

    assert suspects(job.ask_nccl(second_node, moves=False).diagnosis()) == list(range(8, 16))
    answer = job.ask_nccl(second_node, moves=False, has_json=False).diagnosis()["answer"]
    assert answer == "Job 1234 waits for half or more of a communicator's ranks, which NCCL does not name."


def test_three_slow_ranks_on_three_nodes(job):
    job.communicators = job.communicators[:1]
    assert suspects(job.ask_nccl(lambda _members, rank, _chance: int(rank in (9, 20, 37))).diagnosis()) == [9, 20, 37]


def test_a_gpu_outside_the_communicators_that_answered_still_counts(job):
    job.ranks, job.communicators = job.ranks[:8], job.tensor[:1]
    job.gpu(37).update(HOT)
    assert suspects(job.ask_nccl().diagnosis()) == [37]


def test_a_node_that_is_cut_off_does_not_make_the_others_suspects(job):
    job.node(8)["nccl"] = job.ask_nccl(moves=False, silent=range(8)).node(0)["nccl"]
    assert suspects(job.ask_nccl(moves=False, silent=range(8, 64)).diagnosis()) == list(range(8))


def test_a_rank_that_ends_during_the_watch_is_seen_without_nccl(job):
    job.process(37)["has_ended"] = True
    assert job.diagnosis()["answer"].startswith(f"{WAITS}, whose process 1005 has ended.")


FOREIGN = {"pid": 99, "name": "miner", "kind": "compute", "memory_bytes": 1 << 30}
CAUSES = [
    ("gpu", {"clock_events": {"power_brake": 1}, "slowed_sm_mhz": 345}, "hardware", "is in a power brake at 345 MHz"),
    ("gpu", {"sm_mhz": 1200}, "hardware", "runs at 1,200 MHz; the others run at 1,980"),
    ("gpu", {"memory_mhz": 1593}, "hardware", "runs its memory at 1,593 MHz"),
    (
        "gpu",
        {"clock_events": {"power_cap": 1}, "power_limit_w": 400},
        "hardware",
        "is held at its power limit of 400 W",
    ),
    ("gpu", {"nvlink_errors": {"replays": 5000}}, "hardware", "has job.nvlink_errors: The NVLink counter replays"),
    ("gpu", {"pcie_errors": {"replays": 900}}, "hardware", "has job.pcie_errors: The PCIe counter replays"),
    ("port", {"new_errors": {"link_downed": 1}}, "hardware", "is on a node whose port mlx5_0/1 has port.errors"),
    ("process", {"waiting_for_cpu": 0.6}, "contention", "waits for a CPU 60% of the time"),
    ("process", {"waiting_for_storage": 0.7}, "contention", "waits for storage 70% of the time"),
    ("process", {"children_waiting_for_storage": 1}, "contention", "has child processes that wait for storage"),
]


@pytest.mark.parametrize(("part", "readings", "cause", "words"), CAUSES)
def test_why_a_rank_is_late(job, part, readings, cause, words):
    getattr(job, part)(37).update(readings)
    diagnosis = job.ask_nccl(job.late(37)).diagnosis()
    assert diagnosis["answer"].startswith(f"{WAITS}, which {words}")
    assert (diagnosis["cause"], suspects(diagnosis)) == (cause, [37])


def test_a_process_of_another_job_on_the_gpu(job):
    job.gpu(37)["processes"].append(FOREIGN)
    assert job.ask_nccl(job.late(37)).diagnosis()["answer"] == (
        f"{WAITS}, which shares its GPU with miner (pid 99), not of this job."
    )


@pytest.mark.parametrize("has_json", [True, False])
def test_what_healthy_jobs_do_is_no_cause(job, has_json):
    job.gpu(37).update(clock_events={"power_cap": 1}, sm_mhz=1400)
    job.gpu(38).update(clock_events={"idle": 1, "hardware_slowdown": 0.05}, sm_mhz=345, nvlink_errors={"crc_errors": 3})
    job.process(39)["children_waiting_for_storage"] = 1
    job.process(0)["waiting_for_storage"] = 0.35
    job.gpu(41).update(mig_enabled=True, processes=[*job.gpu(41)["processes"], FOREIGN])
    job.gpu(40)["processes"] += [FOREIGN | {"name": "nvidia-cuda-mps-server"}]
    job.gpu(40)["processes"] += [FOREIGN | {"pid": pid, "memory_bytes": 500 << 20} for pid in range(1001, 1008)]
    diagnosis = job.ask_nccl(job.late(3, share=0.1), has_json=has_json).diagnosis()
    assert (diagnosis["cause"], diagnosis["answer"]) == ("nothing", "Nothing stands out in job 1234.")
    assert [(rank["rank"], rank["gpu_index"]) for rank in diagnosis["ranks"]] == [(n, n % 8) for n in range(64)]


def test_without_nccl_the_answer_says_so_and_uses_the_rest(job):
    job.node(0)["why_no_nccl"] = "it did not answer in time"
    job.gpu(37).update(HOT)
    diagnosis = job.diagnosis()
    assert diagnosis["answer"].startswith("Job 1234 is probably held up by rank 37, on node05 GPU 5, which is in therm")
    assert "NCCL's status could not be read" in diagnosis["answer"]
    assert diagnosis["not_seen"] == ["NCCL's status could not be read on node01: it did not answer in time."]


def test_without_nccl_a_job_with_no_other_trouble_is_not_called_healthy(job):
    job.node(0)["why_no_nccl"] = "it did not answer in time"
    assert job.diagnosis()["cause"] == "unknown"


def test_a_gpu_that_works_much_longer_is_named_though_its_host_is_on_time(job):
    job.gpu(37)["activity"]["sm_percent"] = 97
    assert (
        job.ask_nccl()
        .diagnosis()["answer"]
        .startswith(
            "Job 1234 may wait for rank 37, on node05 GPU 5, whose SMs are busy 97% of the time; the others' are 72%."
        )
    )
    for rank in range(56, 64):
        job.gpu(rank)["activity"]["sm_percent"] = 97
    assert job.diagnosis()["cause"] == "nothing"


def test_a_trouble_of_all_ranks_is_one_answer(job):
    for rank in range(64):
        job.process(rank)["waiting_for_storage"] = 0.9
    answer = job.ask_nccl().diagnosis()["answer"]
    assert answer.startswith("Job 1234 is probably held up by 64 ranks on node[01-08], such as rank 0")


@pytest.mark.parametrize("has_json", [True, False])
def test_a_dead_rank_is_put_on_its_gpu(job, has_json):
    job.end_process(37)
    answer = job.ask_nccl(moves=False, silent=[37], has_json=has_json).diagnosis()["answer"]
    assert answer == f"{WAITS}, whose process 1005 has ended. Its hardware shows no fault."


def test_a_rank_that_died_with_its_gpu(job):
    job.end_process(37)
    for probe in ("watch", "health"):
        job.gpu(37, probe).update(tested=False, problem={"check": "gpu.lost", "message": "It fell off the bus."})
    diagnosis = job.ask_nccl(moves=False, silent=[37]).diagnosis()
    assert diagnosis["answer"] == f"{WAITS}, which does not answer NCCL. It has gpu.lost: It fell off the bus."
    assert diagnosis["cause"] == "hardware"


def test_a_node_that_is_down_is_named_by_its_ranks(job):
    job.silent_hosts = ["node05"]
    diagnosis = job.ask_nccl(moves=False, silent=range(32, 40)).diagnosis()
    assert diagnosis["answer"].startswith(
        "Job 1234 waits for 8 ranks on node05, such as rank 32, on node05, whose node does not answer."
    )
    assert diagnosis["not_seen"] == ["Nothing came from node05 (host.unreachable)."]


def test_a_silent_node_is_never_nothing_standing_out(job):
    job.silent_hosts = ["node05"]
    assert job.ask_nccl().diagnosis()["cause"] == "unknown"


def test_a_container_has_its_own_pids_addresses_and_gpu_indexes(job):
    for number in range(32, 40):
        job.ranks[number] = job.ranks[number]._replace(address=f"172.16.0.{number}", pid=1, gpu=0)
        job.process(number).update(own_pid=1, addresses=["127.0.0.1", f"172.16.0.{number}"])
    (suspect,) = job.ask_nccl(job.late(37)).diagnosis()["suspects"]
    assert (suspect["host"], suspect["gpu"], suspect["pid"]) == ("node05", job.gpu(37)["pci_address"], 1005)


def test_a_processs_name_stays_text_in_every_file(job, tmp_path):
    job.gpu(37)["processes"].append(FOREIGN | {"name": HOSTILE})
    document = write_report(tmp_path, job.ask_nccl(job.late(37)).run())
    assert HOSTILE in document["job"]["answer"]
    page, text = ((tmp_path / name).read_text() for name in ("report.html", "report.txt"))
    assert "<img" not in page
    assert page.count('<li class="rank ') == 64
    assert not {"\x1b", "\x00", "\u202e"}.intersection(page + text)
