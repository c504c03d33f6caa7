"""The gate against a real slurmctld."""

import re

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reconcile import SCHEDULERS, reconcile
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm_reason import for_slurm
from tests.support import gate
from tests.support.fleet import Fleet
from tests.support.slurm import LOW_GPU_COUNT, Accounting, Slurm, can_run
from tests.support.waiting import wait_until

OPEN = ("open", "none")
NARROW = "pcie.width on 0000:3b:00.0, pcie.bandwidth on 0000:3b:00.0 (fleetcheck.gpu fail #8ccc); must pass: "
UNREACHABLE = "host.unreachable (fleetcheck.gpu error #e00a)"


@pytest.fixture
def slurm(need, tmp_path):
    need(can_run(), "slurmctld, slurm-client and iproute2, and the right to make a network namespace")
    with Slurm(tmp_path / "slurm", [f"n{number}" for number in range(1, 251)], new=["spare"]) as server:
        yield server


def apply(slurm, holds, log=None, **variables):
    hosts = [gate.gated(host, hold, **slurm.gate_vars, **variables) for host, hold in holds.items()]
    return reconcile(
        SCHEDULERS["slurm"], gate.runner(hosts[0].settings.cluster, [] if log is None else log), hosts, False
    )


def closed(slurm):
    return {node: state for node, state in slurm.states().items() if state != OPEN}


def test_onboard_previews_drains_repeats_and_resumes(fleet, slurm):
    fleet.vars |= slurm.gate_vars | {"gpu_gate_new_node_reason": "new( node)?"}
    fleet.add("fresh", gpu_gate_node_name="n1")
    fleet.add("n2", layout="direct").gpu.trained_at(5, 8)
    fleet.add("n3", **gate.unreachable())
    fleet.add("n4")
    slurm.set("n1", "drain", "new node : Not responding")  # Slurm appends this when a node stops answering.
    slurm.set("n4", "drain", "needs a new PSU")
    before = closed(slurm)

    preview = gate.play(fleet, "onboard", "--check")
    assert closed(slurm) == before
    assert "fresh: undecided (check mode ran no load probe; fit if they pass); would resume" in preview.stdout
    assert preview.changed == ["fresh", "n3"]
    assert preview.stats["gpu_admitted"] == []

    first = gate.play(fleet, "onboard")
    states = closed(slurm)
    assert states.keys() == {"n2", "n3", "n4"}, first.stdout
    assert states["n2"][0] == "drain"
    assert states["n2"][1].startswith(NARROW)
    assert states["n3"] == ("drain", UNREACHABLE)
    assert states["n4"] == ("drain", "needs a new PSU")
    assert (first.stats["gpu_admitted"], first.stats["gpu_held"]) == (["fresh"], ["n2", "n3", "n4"])
    assert (first.returncode, first.changed) == (2, ["fresh", "n2", "n3"])

    assert gate.play(fleet, "onboard").changed == []
    assert closed(slurm) == states

    fleet.nodes["n2"].gpu.trained_at(5, 16)
    retest = gate.play(fleet, "onboard", "--limit", f"@{fleet.latest}/retest.txt")
    assert retest.stats["gpu_admitted"] == ["n2"]
    assert closed(slurm).keys() == {"n3", "n4"}


def test_a_node_is_resumed_only_after_what_its_reason_demands(fleet, slurm):
    fleet.vars |= slurm.gate_vars
    gate.check_that_only_a_covering_pass_releases(
        fleet,
        lambda node: closed(slurm).get(node, (None, None))[1],
        lambda node, reason: slurm.set(node, "drain", f"fleetcheck.gpu {reason}"),
    )


def test_the_history_holds_a_node_that_someone_has_resumed_by_hand(fleet, slurm):
    fleet.vars |= slurm.gate_vars
    fleet.add("n1", layout="direct").gpu.wrong_words_per_product = 1
    gate.play(fleet, "onboard", gpu_validate_probes=["pcie", "memtest", "stress"])
    held = closed(slurm)
    slurm.run("scontrol", "update", "nodename=n1", "state=undrain")
    assert gate.play(fleet, "onboard").stats["gpu_held"] == ["n1"]
    assert closed(slurm) == held


@pytest.mark.parametrize("first", ["reserve", "preflight"])
def test_a_node_that_a_patrol_drains_during_a_long_run_stays_drained(fleet, slurm, tmp_path, first):
    """Another controller's patrol holds the node after this run's tests have passed."""
    fleet.vars |= slurm.gate_vars | gate.BRIEFLY | {"gpu_history": False}
    node, passed, patrolled = fleet.add("n1"), tmp_path / "passed", tmp_path / "patrolled"
    fleet.add("n2")
    slurm.set("n2", "drain", UNREACHABLE)
    (play,) = gate.own_play("gpu_gate", "gpu_validate", "gpu_gate")
    play["tasks"][0]["import_role"]["tasks_from"] = first
    play["tasks"].insert(2, {"shell": f"touch {passed}; until [ -e {patrolled} ]; do sleep 0.1; done"})
    other = Fleet(tmp_path / "other")
    other.vars |= slurm.gate_vars
    other.nodes, other.host_vars = {"n1": node}, {"n1": {}}
    with fleet.start([play]) as process:
        try:
            wait_until(lambda: passed.exists() or process.poll() is not None)
            node.log += "[ 4000.000000] NVRM: Xid (PCI:0000:00:06): 79, GPU has fallen off the bus.\n"
            patrol = gate.play(other, "patrol")
            drained = closed(slurm)
        finally:
            patrolled.touch()
        output = process.communicate()[0]
    assert drained["n1"][1].startswith("xid.fatal"), patrol.stdout
    assert closed(slurm) == {"n1": drained["n1"]}, output
    assert "another run held it after this one's tests had begun" in output
    assert slurm.reservations() == []


def test_what_a_newer_hold_demands_is_neither_met_nor_replaced_by_an_onboard_that_began_before(fleet, slurm):
    fleet.vars |= slurm.gate_vars | {"gpu_history": False}
    fleet.add("n1")
    fleet.add("n2", layout="direct").gpu.trained_at(5, 8)
    demand = "memtest for memtest.errors; 1 GPU"
    newer = for_slurm(f"fail: memtest.errors; must pass: {demand}; until reviewed")
    drain = [*slurm.command("scontrol"), "update", "nodename=n1,n2", "state=drain", f"reason={newer}"]
    scontrol = gate.interposed(fleet, slurm.command("scontrol"), ["true"], (fleet.nodes["n1"], drain))
    run = gate.play(fleet, "onboard", gpu_gate_scontrol=scontrol, gpu_gate_reviewed=True)
    states = closed(slurm)
    assert states["n1"] == ("drain", newer), run.stdout
    assert states["n2"][1].startswith("memtest.errors, pcie.width")
    assert "; must pass: memtest for memtest.errors; pcie" in states["n2"][1]
    assert states["n2"][1].endswith("; until reviewed")
    assert gate.play(fleet, "onboard", gpu_gate_reviewed=True).stats["gpu_admitted"] == ["n1"]


def test_hosts_are_drained_from_a_head_node_even_when_all_are_unreachable(fleet, slurm, sshd):
    fleet.vars |= slurm.gate_vars | {"gpu_gate_host": "head", "gpu_gate_node_name": "n{{ inventory_hostname[-1] }}"}
    fleet.add("head", ansible_connection="ssh", **sshd.host_vars)
    fleet.add("gpu1", **gate.unreachable())
    fleet.add("gpu2", **gate.unreachable())
    run = gate.play(fleet, "onboard", "--limit", "gpu*")
    assert closed(slurm).keys() == {"n1", "n2"}, run.stdout
    assert "Accepted publickey" in (sshd.root / "log").read_text()


def test_the_gate_holds_hosts_that_the_role_gpu_validate_has_failed(fleet, slurm):
    fleet.add("good", gpu_gate_node_name="n1")
    fleet.add("bad", layout="direct", gpu_gate_node_name="n2").gpu.trained_at(5, 8)
    (play,) = gate.own_play("gpu_validate", "gpu_gate", vars=slurm.gate_vars)
    play["tasks"].insert(1, {"debug": {"msg": "Only fit hosts get here."}})
    run = gate.play(fleet, [play])
    assert closed(slurm).keys() == {"n2"}, run.stdout
    assert "Some hosts failed before the gate" in run.stdout


def test_a_fleet_is_drained_and_resumed_in_batches(slurm):
    names, log = list(slurm.states()), []
    apply(slurm, dict.fromkeys(names, "fail: gpu.lost"), log)
    assert closed(slurm) == dict.fromkeys(names, ("drain", "gpu.lost (fleetcheck.gpu fail #f041)"))
    assert [command[0] for command in log].count("update") == 3
    apply(slurm, dict.fromkeys(names))
    assert closed(slurm) == {}


@pytest.mark.parametrize("state", ["drain", "down"])
def test_a_persons_reason_outlasts_a_hold_and_a_pass(slurm, state):
    reason = 'alice: "fan" | $(id) [ticket 7]; do not resume'
    slurm.set("n1", state, reason)
    assert apply(slurm, {"n1": "fail: gpu.lost"})["n1"].trouble is None
    outcome = apply(slurm, {"n1": None})["n1"]
    assert slurm.states()["n1"] == ("drain" if state == "drain" else "down+drain", reason)
    assert reason in outcome.closed


@pytest.mark.parametrize("reason", ["new node\nbad PSU, do not resume", '"fan" says "bob"'])
def test_a_persons_reason_is_read_and_kept_whole(slurm, reason):
    slurm.set("n1", "down", f'"{reason}"')
    for hold in ("fail: gpu.lost", None):
        outcome = apply(slurm, {"n1": hold}, gpu_gate_new_node_reason="new node")["n1"]
        assert outcome.closed.endswith(repr(reason))
        assert outcome.changes == (["drain"] if hold else [])


def test_a_node_that_was_off_for_its_repair_is_resumed(slurm):
    slurm.set("n1", "down", "Not responding")
    apply(slurm, {"n1": "error: host.unreachable"})
    assert slurm.states()["n1"] == ("down+drain", f"{UNREACHABLE}; was closed")
    outcome = apply(slurm, {"n1": None})["n1"]
    assert (outcome.changes, outcome.closed, outcome.trouble) == (["resume"], None, None)
    assert closed(slurm) == {}


def test_names_that_slurm_would_expand_drain_nothing(slurm):
    outcomes = apply(slurm, dict.fromkeys(["ALL", "n[1-3]", "n4,n5", "n999", "n6"], "fail: gpu.lost"))
    assert [host for host, outcome in outcomes.items() if outcome.trouble] == ["ALL", "n[1-3]", "n4,n5", "n999"]
    assert closed(slurm).keys() == {"n6"}


def test_a_node_that_is_defined_as_new_is_resumed_though_in_no_partition(slurm):
    assert "DRAIN" in slurm.run("scontrol", "show", "node", "spare")
    assert apply(slurm, {"spare": None}, gpu_gate_new_node_reason="new node")["spare"].changes == ["resume"]
    assert "DRAIN" not in slurm.run("scontrol", "show", "node", "spare")


def test_a_drain_stays_ours_when_an_invalid_registration_replaces_its_reason(slurm):
    """This Slurm is older than 23.11, so scontrol writes what a newer slurmctld would."""
    names = ["n1", "n2", "n3", "n4", "n5"]
    slurm.run("scontrol", "update", "nodename=n5", "comment=rack 7")
    held = {"n1": "fail: gpu.lost", "n2": "prolog: xid.fatal", "n3": "fail: gpu.lost", "n5": "fail: gpu.lost"}
    apply(slurm, held)
    slurm.set("n3", "drain", "bob: fan")  # A person takes our drain over.
    slurm.set("n4", "drain", "alice: PSU")
    apply(slurm, held | {"n4": "fail: gpu.lost"})
    slurm.set(",".join(names), "drain", LOW_GPU_COUNT)
    apply(slurm, dict.fromkeys(names))
    assert closed(slurm).keys() == {"n3", "n4"}
    assert re.findall(r"Comment=(.*)", slurm.run("scontrol", "show", "node", ",".join(names))) == ["rack 7"]


SITES_COMMENTS = [
    "rack 7",
    '"quoted" and \'quoted\'"',
    " two\n\nlines, é | $(id) \n",
    "from Windows\r\nrow B",
    "a\n   Extra=not the field\n   Reason=not the reason",
    "a\n\nNodeName=n9",
]


@pytest.mark.parametrize("extra", ["", "the site's\nown field"])
def test_the_sites_comment_holds_our_copy_and_is_given_back_exactly(slurm, extra):
    comments = {f"n{number}": text for number, text in enumerate(SITES_COMMENTS, 1)}
    if extra:  # With Extra after it, a comment that has a line "NodeName=" is ambiguous, and gets no copy.
        del comments["n6"]
    for node, text in comments.items():
        slurm.run("scontrol", "update", f"nodename={node}", f"comment={text}", f"extra={extra}")
    before = slurm.listing()
    apply(slurm, dict.fromkeys(comments, "fail: gpu.lost"))
    slurm.set(",".join(comments), "drain", LOW_GPU_COUNT)
    apply(slurm, dict.fromkeys(comments))
    assert (closed(slurm), slurm.listing()) == ({}, before)


@pytest.mark.parametrize(
    ("edit", "at_the_end"),
    [
        (lambda text: f"{text}; PSU swapped", "rack 7; PSU swapped"),
        (lambda text: f"row B\n{text}\nsee ticket", "row B\nrack 7\nsee ticket"),
        (lambda text: text.replace("rack 7", "rack 8"), "rack 8"),
        (lambda text: "rack 9", "rack 9"),
        (lambda text: text[:33], "rack 7 Copy of the reason: gpu.lo"),
    ],
)
def test_what_the_site_writes_into_the_comment_of_a_held_node_stays(slurm, edit, at_the_end):
    slurm.run("scontrol", "update", "nodename=n1", "comment=rack 7")
    apply(slurm, {"n1": "fail: gpu.lost"})
    slurm.run("scontrol", "update", "nodename=n1", f"comment={edit(slurm.comment('n1'))}")
    apply(slurm, {"n1": "fail: gpu.lost"})  # The gate makes the copy again if the site has removed it.
    slurm.set("n1", "drain", LOW_GPU_COUNT)
    apply(slurm, {"n1": None})
    assert (closed(slurm), slurm.comment("n1")) == ({}, at_the_end)


def test_a_comment_that_is_not_utf_8_is_left_alone(slurm):
    slurm.run("scontrol", "update", "nodename=n1", b"comment=caf\xe9")
    before = slurm.listing()
    for hold in ("fail: gpu.lost", None):
        assert apply(slurm, {"n1": hold})["n1"].changes
    assert (closed(slurm), slurm.listing()) == ({}, before)


def test_the_accounting_shows_that_a_person_had_taken_the_drain_over(slurm):
    accounting, ours = Accounting(slurm), for_slurm("fail: gpu.lost")

    def gate_with(hold, log):
        hosts = [gate.gated(name, hold, **slurm.gate_vars | accounting.gate_vars) for name in ("n1", "n2")]
        return reconcile(SCHEDULERS["slurm"], gate.runner(hosts[0].settings.cluster, log), hosts, False)

    gate_with("fail: gpu.lost", log := [])
    assert ["show", "config"] not in log
    slurm.set("n1,n2", "drain", LOW_GPU_COUNT)
    accounting.stop()
    assert "Connection refused" in gate_with(None, [])["n1"].closed
    assert (closed(slurm).keys(), ours in slurm.comment("n1")) == ({"n1", "n2"}, True)

    accounting.record(f"n1|100|Unknown|{ours}", f"n2|100|200|{ours}", "n2|200|Unknown|bob: fan")
    assert "not the gate's" in gate_with(None, [])["n2"].closed
    assert (closed(slurm).keys(), slurm.comment("n2")) == ({"n2"}, "")
