"""The rounds over NVLink between the trays of simulated racks."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.decision import decide
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.unmet_demands import apply_demands
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet, observation_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.summary import caveats_of
from tests.support import gate, nvl72
from tests.support.network import findings, simulated
from tests.support.nvl72_rounds import racks
from tests.support.probes import checks
from tests.support.simulated import as_run

A, B = nvl72.domain_of("a"), nvl72.domain_of("b")
NO_IMEX = {"lacks_imex": "IMEX is not running"}
FAULTS = [
    (0.75, "bandwidth", "warn"),
    (0.3, "bandwidth", "fail"),
    ("corrupts", "wrong_results", "fail"),
    ("hangs", "unfinished", "fail"),
    ("refuses", "unfinished", "fail"),
    ("falls back", "fallback", "fail"),
]


def each(hosts, check, status, subject=None):
    return {host: [(f"internode.nvlink_{check}", status, subject)] for host in hosts}


def trays(rack, count=18):
    return [f"{rack}{index}" for index in range(count)]


def test_sound_racks_run_pairs_and_then_each_whole_domain():
    records = racks("ab").play()
    assert {(record["status"], len(record["findings"])) for record in records.values()} == {("pass", 0)}
    for name, record in records.items():
        (domain,) = record["domains"]
        assert (domain["id"], domain["collective"]["nodes"]) == (nvl72.domain_of(name[0]), 18)
        assert [pair["trials"][0]["transport"] for pair in domain["pairs"]] == ["P2P/MNNVL"] * 2
        assert {trial["transport"] for pair in record["pairs"] for trial in pair["trials"]} == {"NET/IB"}
        assert [group["id"] for group in record["groups"]] == [f"rack {nvl72.chassis_of(name[0])}", "all nodes"]


def test_other_nodes_get_nothing_new():
    assert {(len(record["domains"]), record["node"]["nvlink"]) for record in simulated(4).play().values()} == {
        (0, None)
    }


@pytest.mark.parametrize(("fault", "check", "status"), FAULTS)
def test_only_the_faulty_trays_are_named(fault, check, status):
    records = racks(trays={"a4": fault, "a5": fault}).play()
    assert findings(records) == each(["a4", "a5"], check, status)
    assert records["a0"]["domains"][0]["collective"]["nodes"] == 16


@pytest.mark.parametrize(("fault", "check", "status"), FAULTS)
def test_several_faulty_trays_are_one_finding_about_the_domain(fault, check, status):
    faulty = ["a1", "a2", "a7", "a16"]
    records = racks(trays=dict.fromkeys(faulty, fault)).play()
    assert findings(records) == each(faulty, check, status, A)
    assert len({records[name]["findings"][0]["message"] for name in faulty}) == 1


@pytest.mark.parametrize(("fault", "check", "status"), [FAULTS[0], FAULTS[-1]])
def test_a_whole_rack_is_told_from_its_like(fault, check, status):
    records = racks("ab", trays=dict.fromkeys(trays("b"), fault)).play()
    assert findings(records) == each(trays("b"), check, status, B)


@pytest.mark.parametrize(("share", "status"), [(0.3, "warn"), (0.1, "fail")])
def test_the_floor_from_the_links_rate_warns_first(share, status):
    assert findings(racks(trays=dict.fromkeys(trays("a"), share)).play()) == each(trays("a"), "bandwidth", status, A)


@pytest.mark.parametrize(
    ("fault", "check", "status"), [(0.3, "bandwidth", "warn"), ("hangs", "unfinished", "warn"), FAULTS[2], FAULTS[-1]]
)
def test_a_fault_that_shows_only_in_the_whole_domain(fault, check, status):
    assert findings(racks(whole_domain=fault).play()) == each(trays("a"), check, status, A)


def test_wrong_data_in_one_pair_alone_fails_that_pair():
    records = racks(trays={frozenset(["a0", "a1"]): "corrupts"}).play()
    assert findings(records) == each(["a0", "a1"], "wrong_results", "fail", A)


def test_two_trays_cannot_tell_which_is_at_fault():
    assert findings(racks(count=2, trays={"a0": "corrupts"}).play()) == each(["a0", "a1"], "undecided", "error")


def test_a_bad_port_is_not_laid_on_nvlink():
    assert findings(racks(ports={("a3", 1): "hangs"}).play()) == {"a3": [("internode.unfinished", "fail", "mlx5_1/1")]}


def test_a_path_that_the_log_does_not_show_is_no_pass():
    assert findings(racks(count=3, trays={"a0": "unlogged"}).play()) == each(["a0"], "untested", "error")


def test_a_tray_that_cannot_take_part_is_at_fault_only_if_most_others_can():
    off = {"turned_off_by": ["NCCL_MNNVL_ENABLE"]}
    records = racks(obstacles={"a1": NO_IMEX, "a2": off}).play()
    assert findings(records) == each(["a1"], "untested", "error") | each(["a2"], "fallback", "fail")
    assert findings(racks(count=4, obstacles=dict.fromkeys(trays("a"), off)).play()) == each(
        trays("a", 4), "fallback", "warn"
    )
    for records in (racks(count=4, obstacles=dict.fromkeys(trays("a"), NO_IMEX)).play(), racks("abc", 1).play()):
        assert checks(records["a0"], skips=True) == [("internode.nvlink_untested", "skip")]


def test_batches_limit_the_trays_under_load():
    network = racks(trays={"a4": "corrupts"})
    assert findings(network.play(batch_size=6)) == each(["a4"], "wrong_results", "fail")
    assert max(len(pairing["hosts"]) for pairing in network.pairings) == 6


@pytest.fixture(scope="module")
def passive(tmp_path_factory):
    return nvl72.rack(nvl72.facts_of(nvl72.tray(tmp_path_factory.mktemp("rack") / "tray")), trays=6)


@pytest.fixture
def run(diary, passive):
    def run(count=6, **faults):
        records = racks(count=count, **faults).play()
        return diary.run({name: passive[name] | {"gpu_internode": record} for name, record in records.items()})

    return run


def nvlink_caveats(document):
    return [caveat.text for caveat in caveats_of(document) if "NVLink" in caveat.title]


def test_the_report_says_once_that_the_links_were_not_tested(diary, passive, run):
    document = diary.run(passive)
    assert findings(document["hosts"]) == {}
    assert nvlink_caveats(document) == [
        "The NVLinks between trays carried no test on 6 trays. Set gpu_validate_internode to test them."
    ]
    assert "NVLink between the trays" in (diary.folder / "latest/acceptance.html").read_text()
    assert nvlink_caveats(run()) == []
    assert "NVLink between the trays" not in (diary.folder / "latest/acceptance.html").read_text()


def test_a_trays_failure_stands_until_it_does_well_over_nvlink(diary, passive, run):
    standing = {"a1": [("history.standing", "fail", None)]}
    assert findings(run(trays={"a1": 0.3})["hosts"]) == each(["a1"], "bandwidth", "fail")
    assert findings(diary.run(passive)["hosts"]) == standing
    assert findings(run(obstacles=dict.fromkeys(passive, NO_IMEX))["hosts"]) == standing
    assert findings(run(3, trays=dict.fromkeys(passive, 0.5))["hosts"]) == standing
    assert findings(run(3)["hosts"]) == {}


def test_the_retest_of_a_domain_has_all_its_trays(diary, run):
    run(trays={frozenset(["a0", "a1"]): "corrupts"})
    latest = diary.folder / "latest"
    assert (latest / "retest.txt").read_text().split() == trays("a", 6)
    limit = (latest / "tickets/a0.txt").read_text().partition("--limit ")[2].split()[0]
    assert sorted(limit.split(",")) == trays("a", 6)
    assert f"a[0-1] domain {A}:" in (latest / "report.txt").read_text()
    assert findings(run()["hosts"]) == {}


def test_a_warning_about_the_domain_outlasts_a_run_that_did_not_test_nvlink(passive, run):
    warned = findings(run(whole_domain=0.3)["hosts"])
    assert findings(run(obstacles=dict.fromkeys(passive, NO_IMEX))["hosts"]) == warned != {}


def test_a_failure_of_the_whole_domain_takes_the_whole_domain_to_clear(diary, run):
    run(whole_domain="corrupts")
    assert findings(run(3)["hosts"]) == {name: [("history.standing", "fail", A)] for name in trays("a", 3)}
    assert (findings(run()["hosts"]), findings(diary.as_it_stands())) == ({}, {})


@pytest.mark.parametrize("faulty", [["a1"], ["a1", "a2", "a4"]])
def test_without_a_history_the_gate_holds_a_tray_until_it_does_well_over_nvlink(passive, faulty):
    def hold_after(reason, **faults):
        records = racks(count=6, **faults).play()
        run = as_run({name: passive[name] | {"gpu_internode": record} for name, record in records.items()})
        verdict = judge_fleet(run).verdicts["a1"]
        decision = decide(verdict | {"check_mode": False, "turn": None}, gate.settings(gpu_gate_require_probes=[]))
        return apply_demands("a1", decision, reason, lambda _: observation_of(run, run.hosts["a1"], verdict, {})).hold

    reason = hold_after(None, trays=dict.fromkeys(faulty, "corrupts"))
    assert "internode.nvlink_wrong_results" in reason.must_pass
    assert hold_after(reason, obstacles=dict.fromkeys(passive, NO_IMEX)).must_pass == reason.must_pass
    assert hold_after(reason) is None
