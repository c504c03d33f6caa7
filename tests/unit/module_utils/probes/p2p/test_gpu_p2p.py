import copy

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.p2p.probe import P2P
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from tests.support.machines import bridged_pair, gb200_tray, hgx_board, one_gpu_guest, pcie_box
from tests.support.node import Node
from tests.support.probes import checks, finding, record, run_module, statuses

slow = pytest.mark.slow
TRAINING = [{"pid": 4242, "usedGpuMemory": 1 << 30}]


def named(judged):
    """Return every finding that affects the verdict, with its subject's id."""
    return [(f["check"], f["status"], f["subject"]["id"]) for f in judged["findings"] if f["status"] != "skip"]


def link(source, target):
    return f"{source.address}>{target.address}"


def links_by_status(judged):
    found = {}
    for each in judged["links"]:
        found.setdefault(each["status"], []).append(each["id"])
    return found


def passed_links(judged):
    return links_by_status(judged).get("pass", [])


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return record("p2p", hgx_board(tmp_path_factory.mktemp("board")))


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    return record("p2p", pcie_box(tmp_path_factory.mktemp("box")))


def altered(sound, which, thresholds=None, **changes):
    """Judge the record again, with these values on each link whose GPU numbers satisfy `which(source, target)`."""
    changed = copy.deepcopy(sound)
    number = {gpu["pci_address"]: place for place, gpu in enumerate(sound["gpus"])}
    for each in changed["links"]:
        if which(*(number[end] for end in each["id"].split(">"))):
            each.update(changes)
    return judge_record(P2P, changed, thresholds or {}, {})


def address(judged, number):
    return judged["gpus"][number]["pci_address"]


def test_a_sound_board_passes_with_every_ordered_pair_measured(board):
    assert (board["status"], board["findings"], len(passed_links(board))) == ("pass", [], 56)
    first = board["links"][0]
    assert (first["medium"], first["nvlinks"], first["line_rate_gbs"]) == ("nvswitch", 18, 478.1)
    measured = [first[key] for key in ("p2p_gbs", "p2p_both_ways_gbs", "p2p_latency_us")]
    assert measured == pytest.approx([396.8, 793.7, 0.9], rel=0.001)
    assert board["gpus"][0]["p2p_send_gbs"] == board["gpus"][0]["p2p_receive_gbs"] == first["p2p_gbs"]


def test_a_sound_pcie_box_passes_and_only_pairs_under_a_switch_are_held_to_the_line_rate(box):
    assert (box["status"], box["findings"], len(passed_links(box))) == ("pass", [], 12)
    nominal = {each["distance"]: each["bounds"]["p2p_gbs"]["nominal"] for each in box["links"]}
    assert nominal == {"switch": 63.0, "sockets": None}


@slow
@pytest.mark.parametrize(("machine", "links"), [(bridged_pair, 2), (gb200_tray, 12)])
def test_other_sound_machines_pass(tmp_path, machine, links):
    judged = record("p2p", machine(tmp_path))
    assert (judged["status"], judged["findings"], len(passed_links(judged))) == ("pass", [], links)


def test_one_gpu_is_skipped_without_a_load(tmp_path):
    node = one_gpu_guest(tmp_path)
    assert (record("p2p", node)["status"], node.loaded()) == ("skip", [])


@slow
def test_switches_that_are_hidden_from_a_guest_and_links_with_one_common_speed_are_found(tmp_path):
    node = Node(tmp_path, 2, "guest")
    for gpu in node.gpus:
        gpu.nvlinks(12, of=12, mbps=25000)
        gpu.nvml = {name: answer for name, answer in gpu.nvml.items() if "RemoteDeviceType" not in name}
        gpu.nvml |= {
            f"nvmlDeviceGetNvLinkRemotePciInfo({n})": {"value": {"busId": "FFFFFFFF:FF:FF.0"}} for n in range(12)
        }
        del gpu.fields["NVML_FI_DEV_NVLINK_GET_SPEED"]
        gpu.field("NVLINK_SPEED_MBPS_COMMON", 25000)
    judged = record("p2p", node)
    assert (judged["status"], [(e["medium"], e["line_rate_gbs"]) for e in judged["links"]]) == (
        "pass",
        [("nvswitch", 300)] * 2,
    )


@slow
def test_ten_cards_stay_within_the_limit_of_eight_peers(tmp_path):
    judged = record("p2p", Node(tmp_path, 10, "guest"))
    assert (judged["status"], len(passed_links(judged))) == ("pass", 90)


@pytest.mark.parametrize(
    ("machine", "way"),
    [(pcie_box, "from"), pytest.param(hgx_board, "to", marks=slow), pytest.param(gb200_tray, "to", marks=slow)],
)
def test_one_slow_gpu_is_one_finding(tmp_path, machine, way):
    node = machine(tmp_path)
    culprit = node.gpus[2]
    culprit.peer_faults[way] = {"share": 0.3}
    judged = record("p2p", node)
    assert named(judged) == [("p2p.bandwidth", "fail", culprit.address)]
    assert statuses(judged) == ["fail" if gpu is culprit else "pass" for gpu in node.gpus]
    assert set(links_by_status(judged)["skip"]) == {e["id"] for e in judged["links"] if culprit.address in e["id"]}


@slow
@pytest.mark.parametrize("machine", [hgx_board, bridged_pair, pcie_box, gb200_tray])
def test_one_slow_pair_is_one_finding_on_its_link(tmp_path, machine):
    node = machine(tmp_path)
    one, other = node.gpus[0], node.gpus[-1]
    one.peer_faults[other.address], other.peer_faults[one.address] = {"share": 0.3}, {"share": 0.25}
    judged = record("p2p", node)
    assert (named(judged), set(statuses(judged))) == ([("p2p.bandwidth", "fail", link(other, one))], {"pass"})
    assert links_by_status(judged)["skip"] == [link(one, other)]


@slow
@pytest.mark.parametrize("up", [9, 0])
def test_a_gpu_that_lost_its_nvlinks_is_held_against_the_others(tmp_path, up):
    node = hgx_board(tmp_path, 4)
    node.gpus[1].nvlinks(up)
    assert named(record("p2p", node)) == [("p2p.bandwidth", "fail", node.gpus[1].address)]


@slow
def test_a_slow_first_reading_does_not_count(tmp_path):
    node = bridged_pair(tmp_path)
    node.gpu.peer_faults["to"] = {"first_share": 0.2}
    judged = record("p2p", node)
    assert (judged["status"], judged["links"][0]["p2p_gbs"]) == ("pass", judged["links"][1]["p2p_gbs"])


@slow
@pytest.mark.parametrize(
    ("planted", "words"), [({"both_ways_share": 0.7}, "both ways"), ({"latency_us": 9}, "latency")]
)
def test_a_pair_that_is_slow_only_both_ways_or_in_latency_warns(tmp_path, planted, words):
    node = gb200_tray(tmp_path)
    node.gpus[0].peer_faults[node.gpus[1].address] = planted
    judged = record("p2p", node)
    assert named(judged) == [("p2p.bandwidth", "warn", link(*node.gpus[:2]))]
    assert words in judged["findings"][0]["message"]


@pytest.mark.parametrize(("gbs", "status"), [(280, "warn"), (150, "fail")])
def test_a_board_that_is_slow_throughout_is_one_finding_on_the_node(board, gbs, status):
    judged = altered(board, lambda *_ends: True, p2p_gbs=gbs)
    assert (named(judged), set(statuses(judged)), passed_links(judged)) == (
        [("p2p.bandwidth", status, None)],
        {"skip"},
        [],
    )


def test_the_lowest_sound_rates_pass(board, box):
    assert altered(board, lambda *_ends: True, p2p_gbs=0.76 * 478, p2p_both_ways_gbs=0.6 * 956)["findings"] == []
    between_sockets = altered(box, lambda source, target: source // 2 != target // 2, p2p_gbs=3, p2p_both_ways_gbs=4)
    assert between_sockets["findings"] == []


@pytest.mark.parametrize(("gbs", "expected"), [(24, []), (5, ["warn"])])
def test_a_guest_that_cannot_see_its_paths_only_warns(box, gbs, expected):
    hidden = altered(box, lambda *_ends: True, distance="unknown")
    assert [status for _, status, _ in named(altered(hidden, lambda *ends: 0 in ends, p2p_gbs=gbs))] == expected


@pytest.mark.parametrize("distance", ["socket", "sockets", "unknown"])
def test_pairs_that_all_crawl_through_a_processor_warn(box, distance):
    crawling = altered(box, lambda *_ends: True, distance=distance, p2p_gbs=0.8, p2p_both_ways_gbs=1.5)
    assert named(crawling) == [("p2p.bandwidth", "warn", None)]
    lone = crawling["links"][0]["id"]
    crawling["links"] = [each for each in crawling["links"] if set(each["id"].split(">")) == set(lone.split(">"))]
    assert named(altered(crawling, lambda *_ends: False)) == [("p2p.bandwidth", "warn", lone)]
    assert ("p2p.not_judged", "skip") in checks(altered(crawling, lambda *_ends: True, p2p_gbs=9), skips=True)


def test_a_stated_floor_also_holds_between_sockets(box):
    judged = altered(box, lambda source, target: source // 2 != target // 2, {"min_p2p_gbs": 10}, p2p_gbs=3)
    assert named(judged) == [("p2p.bandwidth", "fail", None)]


def test_two_slow_gpus_and_a_slow_pair_are_three_findings(board):
    judged = altered(board, lambda *ends: {1, 6} & set(ends) or set(ends) == {2, 3}, p2p_gbs=100)
    expected = {address(board, 1), address(board, 6), f"{address(board, 2)}>{address(board, 3)}"}
    assert sorted(subject for *_, subject in named(judged)) == sorted(expected)


def on_pcie(board, per_switch):
    """Return the board's record, changed to eight PCIe cards on two sockets."""
    box = altered(board, lambda *_ends: True, medium="pcie", nvlinks=0, line_rate_gbs=31.5, p2p_both_ways_gbs=None)
    for distance, together, gbs in (("sockets", 8, 18), ("socket", 4, 22), ("switch", per_switch, 26)):
        box = altered(box, lambda a, b, n=together: a // n == b // n, distance=distance, p2p_gbs=gbs)
    return box


@pytest.mark.parametrize("per_switch", [2, 4])
def test_a_gpu_that_shows_as_slow_only_to_its_neighbours_is_one_finding(board, per_switch):
    judged = altered(on_pcie(board, per_switch), lambda *ends: 1 in ends, p2p_gbs=12)
    assert named(judged) == [("p2p.bandwidth", "fail", address(board, 1))]


@pytest.mark.parametrize("per_switch", [2, 4])
def test_one_slow_switch_or_socket_is_one_finding_and_no_gpus(board, per_switch):
    def is_slow(source, target):
        return max(source, target) < 4 and (per_switch == 4 or source // 2 != target // 2)

    assert named(altered(on_pcie(board, per_switch), is_slow, p2p_gbs=5)) == [("p2p.bandwidth", "fail", None)]


def test_a_cube_mesh_passes_and_a_gpu_that_is_slow_on_its_double_links_is_one_finding(board):
    """As in a DGX-1, where GPUs without NVLinks between them have no peer access."""
    single, double = ["01", "02", "13", "26", "37", "45", "46", "57"], ["03", "04", "12", "15", "23", "47", "56", "67"]
    mesh = altered(board, lambda *_ends: True, p2p_both_ways_gbs=None)
    for count, pairs in ((1, single), (2, double)):
        path = {"medium": "nvlink", "nvlinks": count, "line_rate_gbs": 25.8 * count, "p2p_gbs": 24.2 * count}
        mesh = altered(mesh, lambda *ends, pairs=pairs: f"{min(ends)}{max(ends)}" in pairs, **path)
    mesh["links"] = [each for each in mesh["links"] if each["medium"] == "nvlink"]
    assert named(altered(mesh, lambda *_ends: False)) == []
    assert named(altered(mesh, lambda *ends: 5 in ends, p2p_gbs=24)) == [("p2p.bandwidth", "fail", address(board, 5))]


def test_a_gpu_that_is_broken_and_slow_is_one_finding(board):
    slowed = altered(board, lambda *ends: 4 in ends, p2p_gbs=100)
    judged = altered(slowed, lambda source, _target: source == 4, fault={"kind": "corrupt", "wrong_bytes": 3})
    assert named(judged) == [("p2p.corruption", "fail", address(board, 4))]


def test_shared_rates_are_not_judged_and_say_so_for_each_part(board):
    judged = altered(board, lambda *ends: 4 in ends, p2p_gbs=20, shared=True)
    skipped = {found["subject"]["id"] for found in judged["findings"] if found["check"] == "p2p.not_judged"}
    assert named(judged) == []
    assert skipped == {None, address(board, 4), *(each["id"] for each in judged["links"] if each["shared"])}


@slow
def test_small_copies_are_verified_but_not_judged(tmp_path):
    node = bridged_pair(tmp_path)
    node.gpu.peer_faults["to"] = {"share": 0.1}
    assert checks(record("p2p", node, size="1100000B"), skips=True) == [("p2p.not_judged", "skip")]


@slow
def test_a_gpu_that_others_use_is_loaded_only_if_allowed_and_then_not_judged(tmp_path):
    node = hgx_board(tmp_path, 3)
    node.gpu.answer("GetComputeRunningProcesses", TRAINING)
    node.gpu.peer_faults["to"] = {"share": 0.1}
    judged = record("p2p", node)
    assert (named(judged), len(passed_links(judged))) == ([("gpu.busy", "error", node.gpu.address)], 2)
    assert node.gpu.address not in node.loaded()
    assert checks(record("p2p", node, allow_busy=True), skips=True) == [("p2p.not_judged", "skip")]


@slow
@pytest.mark.parametrize(
    ("planted", "check", "words"),
    [
        ({"fault": "flip", "only": "engine"}, "p2p.corruption", "1 byte changed in a copy"),
        ({"fault": "flip", "only": "stores"}, "p2p.corruption", "a kernel's stores"),
        ({"fault": "flip", "only": "loads"}, "p2p.corruption", "a kernel's loads"),
        ({"fault": "drop", "only": "engine"}, "p2p.no_data", "ACS or the IOMMU"),
        ({"fault": "drop"}, "p2p.no_data", "ACS or the IOMMU"),
        ({"fault": "hang"}, "p2p.hung", "ACS or the IOMMU"),
        ({"fault": "hang", "only": "loads"}, "p2p.hung", "a kernel's loads"),
        ({"fault": 719}, "p2p.fault", "CUDA error 719"),
    ],
)
def test_a_broken_pair_is_one_finding_and_costs_no_other_pair(tmp_path, planted, check, words):
    node = pcie_box(tmp_path)
    target, source = node.gpus[:2]
    source.peer_faults[target.address] = planted
    judged = record("p2p", node)
    assert (named(judged), statuses(judged)) == ([(check, "fail", link(source, target))], ["pass"] * 4)
    assert words in finding(judged, check)["message"]
    assert len(passed_links(judged)) == 10


@pytest.mark.parametrize(("readable_bytes", "ports"), [(4096, []), (64, None)])
def test_acs_that_only_root_can_read_is_unknown(tmp_path, readable_bytes, ports):
    node = pcie_box(tmp_path)
    for port in node.ports:
        port.files["config"] = port.files["config"][:readable_bytes]
    node.gpus[1].peer_faults[node.gpu.address] = {"fault": "drop"}
    judged = record("p2p", node, gpus="0,1")
    assert judged["gpus"][0]["acs_redirect_at"] == ports
    assert "ACS or the IOMMU" in finding(judged, "p2p.no_data")["message"]


@slow
def test_another_gpus_data_is_named(tmp_path):
    node = hgx_board(tmp_path, 3)
    source, target, third = node.gpus
    source.peer_faults[target.address] = {"sender": third.address}
    judged = record("p2p", node)
    assert named(judged) == [("p2p.corruption", "fail", link(source, target))]
    assert f"The data of {third.address} arrived" in judged["findings"][0]["message"]


@slow
def test_a_call_that_never_returns_is_the_pairs_fault_and_no_gpus(tmp_path):
    node = bridged_pair(tmp_path)
    node.gpu.peer_faults["to"] = {"fault": "stuck"}
    judged = record("p2p", node, timeout=12, size="128MiB")
    assert named(judged) == [("p2p.hung", "fail", link(*node.gpus))]


@slow
@pytest.mark.parametrize(
    ("fault", "check", "status"),
    [
        ("hang", "p2p.hung", "fail"),
        ("flip", "p2p.corruption", "fail"),
        (700, "p2p.fault", "fail"),
        ("crash", "p2p.fault", "error"),
    ],
)
def test_a_gpu_that_breaks_its_copies_is_one_finding_and_costs_only_its_links(tmp_path, fault, check, status):
    node = hgx_board(tmp_path, 6)
    culprit = node.gpus[3]
    culprit.peer_faults["to"] = {"fault": fault}
    judged = record("p2p", node, size="128MiB")
    assert named(judged) == [(check, status, culprit.address)]
    assert statuses(judged) == [status if gpu is culprit else "pass" for gpu in node.gpus]
    assert (len(passed_links(judged)), set(links_by_status(judged))) == (20, {"pass", "skip"})
    assert not any(culprit.address in each for each in passed_links(judged))


@slow
@pytest.mark.parametrize(
    ("call", "fault", "check", "status"),
    [
        ("init", 999, "driver.no_cuda", "fail"),
        ("setDevice", "crash", "worker.crashed", "error"),
        ("malloc", 2, "gpu.no_memory", "error"),
        ("launch", 719, "gpu.fault", "fail"),
        ("launch", "hang", "gpu.hung", "fail"),
    ],
)
def test_a_gpu_that_cannot_start_costs_only_its_links(tmp_path, call, fault, check, status):
    node = hgx_board(tmp_path, 3)
    node.gpus[1].cuda_faults[call] = fault
    judged = record("p2p", node, timeout=12)
    assert (named(judged), statuses(judged)) == ([(check, status, node.gpus[1].address)], ["pass", status, "pass"])
    assert links_by_status(judged) == {"pass": [link(*node.gpus[::2]), link(*node.gpus[::-2])]}


@slow
def test_a_gpu_that_is_lost_after_the_survey_costs_only_its_links(tmp_path):
    node = hgx_board(tmp_path, 3)
    node.gpu.fields["NVML_FI_DEV_PCIE_REPLAY_COUNTER"] = {"return": 15}
    judged = record("p2p", node)
    assert (named(judged), len(passed_links(judged))) == ([("gpu.lost", "fail", node.gpu.address)], 2)


@slow
def test_a_check_that_cannot_fail_is_an_error_and_its_partner_is_untested(tmp_path):
    node = bridged_pair(tmp_path)
    node.gpu.blind = True
    expected = [("p2p.self_check", "error", node.gpu.address), ("coverage.untested", "warn", node.gpus[1].address)]
    assert named(record("p2p", node)) == expected


@slow
def test_a_device_error_that_does_not_come_back_still_counts(tmp_path):
    node = gb200_tray(tmp_path)
    node.gpu.peer_faults["to"] = {"fault": 719, "once": True}
    judged = record("p2p", node)
    assert (named(judged), len(passed_links(judged))) == ([("p2p.interrupted", "fail", None)], 12)


@slow
def test_when_every_pair_hangs_the_node_is_named_without_trying_them_all(tmp_path):
    node = hgx_board(tmp_path)
    for gpu in node.gpus:
        gpu.peer_faults["to"] = {"fault": "hang"}
    judged = record("p2p", node, size="1MiB")
    assert (named(judged), set(statuses(judged))) == ([("p2p.hung", "fail", None)], {"skip"})
    assert (len(judged["links"]), passed_links(judged)) == (8, [])


@slow
@pytest.mark.parametrize(("fault", "check"), [("drop", "p2p.no_data"), ("hang", "p2p.hung")])
def test_acs_that_stops_all_traffic_between_sockets_is_named_with_its_ports(tmp_path, fault, check):
    node = pcie_box(tmp_path)
    port = node.gpu.port.parent
    config = bytearray(port.files["config"])
    config[0x100:0x108] = b"\x0d\x00\x01\x00\x5f\x00\x1d\x00"
    port.files["config"] = bytes(config)
    for gpu in node.gpus:
        gpu.port.files["iommu_group/type"] = "DMA-FQ"
        (gpu.port.path / "iommu_group").mkdir(parents=True)
    for gpu in node.gpus[:2]:
        gpu.peer_faults |= {other.address: {"fault": fault} for other in node.gpus[2:]}
    for gpu in node.gpus[2:]:
        gpu.peer_faults |= {other.address: {"fault": fault} for other in node.gpus[:2]}
    judged = record("p2p", node)
    assert (named(judged), len(passed_links(judged))) == ([(check, "fail", None)], 4)
    assert f"ACS redirects peer traffic at {port.address}. The IOMMU translates" in finding(judged, check)["message"]


@slow
def test_pairs_that_time_left_out_are_an_error(tmp_path):
    node = pcie_box(tmp_path)
    for gpu in node.gpus:
        gpu.peer_faults["to"] = {"fault": "hang"}
    judged = record("p2p", node, timeout=3)
    assert ("p2p.unfinished", "error") in checks(judged)
    assert "pass" not in statuses(judged)
    assert not any(found["check"] == "gpu.hung" for found in judged["findings"])


@slow
def test_cards_without_peer_access_are_skipped_and_leave_no_gap(tmp_path):
    node = pcie_box(tmp_path, 2)
    node.gpu.peer_faults["to"] = {"access": False}
    judged = record("p2p", node)
    assert (judged["status"], judged["node"]["unselected"], node.loaded()) == ("skip", [], [])
    assert "no peer access" in judged["node"]["not_applicable"]


@slow
def test_one_card_without_peer_access_is_skipped_beside_others(tmp_path):
    node = pcie_box(tmp_path)
    node.gpu.peer_faults["to"] = {"access": False}
    judged = record("p2p", node)
    assert (named(judged), statuses(judged), len(judged["links"])) == ([], ["skip", "pass", "pass", "pass"], 6)


@slow
def test_nvlinks_without_peer_access_fail_unless_something_explains_it(tmp_path):
    node = gb200_tray(tmp_path)
    node.gpu.peer_faults["to"] = {"access": False}
    assert named(record("p2p", node)) == [("p2p.no_access", "fail", node.gpu.address)]
    node.gpus[3].answer("GetMigMode", [1, 1])
    assert named(record("p2p", node)) == [("coverage.untested", "warn", gpu.address) for gpu in node.gpus[::3]]
    node.gpus[3].answer("GetMigMode", [0, 0])
    node.nvml["nvmlSystemGetConfComputeState"] = {"value": {"ccFeature": 1}}
    assert named(record("p2p", node)) == []


@slow
def test_a_gpu_that_fell_off_the_switches_is_not_taken_for_a_card_without_peer_access(tmp_path):
    node = hgx_board(tmp_path, 4)
    node.gpu.nvlinks(0)
    node.gpu.peer_faults["to"] = {"access": False}
    assert named(record("p2p", node)) == [("p2p.no_access", "fail", node.gpu.address)]
    node.gpu.answer("GetName", "NVIDIA T400")
    assert named(record("p2p", node)) == []


@slow
def test_errors_count_only_if_they_grow_and_only_on_their_own_gpu(tmp_path):
    node = hgx_board(tmp_path, 4)
    old, retraining, replaying, on_pcie = node.gpus
    old.field("NVLINK_ERROR_DL_RECOVERY(3)", 7)
    retraining.field("NVLINK_ERROR_DL_RECOVERY(3)", 7, after=8)
    replaying.field("NVLINK_ERROR_DL_REPLAY(17)", 0, after=2)
    on_pcie.written_under_load[str(on_pcie.port.path / "aer_dev_nonfatal")] = "CmpltTO 1\nTOTAL_ERR_NONFATAL 1\n"
    assert named(record("p2p", node)) == [
        ("p2p.nvlink_errors", "fail", retraining.address),
        ("p2p.pcie_errors", "fail", on_pcie.address),
        ("p2p.nvlink_errors", "warn", replaying.address),
    ]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"crc_errors": 40}, []),
        ({"crc_errors": 4000}, ["fail"]),
        ({"integrity_errors": 1}, ["fail"]),
        ({"receive_errors": 1}, ["warn"]),
    ],
)
def test_how_new_nvlink_errors_are_judged(board, counts, expected):
    changed = copy.deepcopy(board)
    changed["gpus"][0].update(nvlink_errors=counts, watched_s=2)
    assert [status for _, status, _ in named(judge_record(P2P, changed, {}, {}))] == expected


@slow
@pytest.mark.parametrize(("options", "words"), [({"size": "1KiB"}, "size"), ({"copies": 0}, "copies")])
def test_bad_options_are_refused(node, options, words):
    result = run_module("p2p", node, **options)
    assert result["failed"]
    assert words in result["msg"]


def test_more_and_larger_copies_cover_fewer_and_smaller_ones():
    quick, standard, small = (
        P2P.parameters(given) for given in ({}, P2P.options.levels["standard"], {"size": "128MiB"})
    )
    assert [P2P.retest.covers(*runs) for runs in ((standard, quick), (quick, standard), (small, quick))] == [
        True,
        False,
        False,
    ]
