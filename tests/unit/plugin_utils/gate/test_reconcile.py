"""The commands that the gate sends for each state of a node, against canned listings of both schedulers."""

import sys

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.scheduler_commands import run_batch
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reconcile import SCHEDULERS, reconcile
from tests.support.gate import gated

OURS = "gpu.lost (fleetcheck.gpu fail #f041)"
DRAIN = ["state=drain", f"reason={OURS}"]
DRAIN_THE_CLOSED = ["state=drain", f"reason={OURS}; was closed"]


def slurm_node(name, state, reason=None):
    text = f"NodeName={name} CoresPerSocket=1\n   State={state} ThreadsPerCore=1 NextState=RESUME\n"
    return text + (f"   Reason={reason} [root@2026-03-01T09:30:00]\n" if reason else "") + "   Comment=Reason=x\n\n"


def run_against(name, listings, hosts, error=None, check_mode=False):
    """Reconcile, and return the outcomes and the commands sent. Each read gets the next listing, or fails on None."""
    scheduler, listings, sent = SCHEDULERS[name], iter(listings), []

    def run(commands):
        if commands == [list(scheduler.listing)]:
            listing = next(listings)
            return [{"output": listing, "error": "No answer." if listing is None else None}]
        sent.extend(commands)
        return [{"output": "", "error": error}] * len(commands)

    return reconcile(scheduler, run, hosts, check_mode), sent


@pytest.mark.parametrize(
    ("state", "reason", "when_held", "when_fit", "left_closed"),
    [
        ("IDLE", None, DRAIN, None, False),
        ("MIXED+NOT_RESPONDING", None, DRAIN, None, False),
        ("IDLE+CLOUD+POWERED_DOWN", None, DRAIN, None, False),
        ("IDLE+DRAIN", OURS, None, ["state=undrain"], False),
        ("ALLOCATED+DRAIN", "fleetcheck.gpu error: gpu.busy", DRAIN, ["state=undrain"], False),
        ("IDLE+DRAIN", "fleetcheck.gpu fail: gpu.lost", DRAIN, ["state=undrain"], False),
        ("DOWN*+DRAIN", OURS, None, ["state=resume"], False),
        ("IDLE+DRAIN", "new", DRAIN_THE_CLOSED, ["state=undrain"], False),
        ("DOWN", "new", DRAIN_THE_CLOSED, ["state=resume"], False),
        ("IDLE+DRAIN", "new PSU needed", None, None, True),
        ("IDLE+DRAIN", f"bob: see {OURS}", None, None, True),
        ("IDLE+DRAIN", None, None, None, True),
        ("IDLE+DRAIN+INVALID_REG", OURS, None, None, True),
        ("IDLE+FAIL", "fan", None, None, True),
        ("DOWN", "fan", ["state=drain", "reason=fan"], None, True),
        ("DOWN+NOT_RESPONDING", "Not responding", DRAIN_THE_CLOSED, None, True),
    ],
)
def test_what_slurm_is_told(state, reason, when_held, when_fit, left_closed):
    for hold, words in (("fail: gpu.lost", when_held), (None, when_fit)):
        hosts = [gated(hold=hold, gpu_gate_new_node_reason="new")]
        outcomes, sent = run_against("slurm", [slurm_node("n1", state, reason)] * 2, hosts)
        without_comments = [[word for word in command if not word.startswith("comment=")] for command in sent]
        changing_the_state = [command for command in without_comments if command[2:]]
        assert changing_the_state == ([["update", "nodename=n1", *words]] if words else [])
        assert bool(outcomes["n1"].closed) == left_closed


def test_holds_are_sent_before_admissions():
    listing = 'n1\t[{"key":"fleetcheck.gpu/held","effect":"NoSchedule"}]\t\t\tfail\told\nn2\t\t\t\t\t\n'
    _, sent = run_against("kubernetes", [listing] * 2, [gated("n1"), gated("n2", "fail: gpu.lost")])
    assert sent[0] == ["taint", "nodes", "n2", "fleetcheck.gpu/held:NoSchedule", "--overwrite"]
    assert sent[-1] == ["taint", "nodes", "n1", "fleetcheck.gpu/held:NoSchedule-", "--overwrite"]


def test_a_failed_command_is_the_trouble_of_only_the_nodes_that_did_not_change():
    drained = slurm_node("n1", "IDLE+DRAIN", OURS)
    listings = [drained + slurm_node("n2", "IDLE+DRAIN", OURS), drained + slurm_node("n2", "IDLE")]
    outcomes, _ = run_against("slurm", listings, [gated("n1"), gated("n2")], error="Invalid node state")
    told = [(outcome.changes, outcome.closed, outcome.trouble) for outcome in outcomes.values()]
    assert told == [([], None, "Slurm did not resume n1: Invalid node state"), (["resume"], None, None)]


@pytest.mark.parametrize(
    ("name", "listings", "trouble"),
    [
        ("slurm", [None], "Slurm cannot be read: No answer."),
        ("slurm", [slurm_node("n1", "IDLE+DRAIN", OURS), None], "Slurm cannot be read"),
        ("slurm", [slurm_node("n1", "IDLE+DRAIN", OURS)] * 2, "the node does not show it"),
        ("slurm", [slurm_node("n10", "IDLE")], "Slurm has no node n1."),
        ("kubernetes", ["n1\t[map[effect:NoSchedule]]\t\t\t\t\n"], "not in the form expected"),
    ],
)
def test_what_cannot_be_confirmed_is_trouble(name, listings, trouble):
    assert trouble in run_against(name, listings, [gated()])[0]["n1"].trouble


def test_check_mode_only_reads():
    outcomes, sent = run_against("slurm", [slurm_node("n1", "IDLE")], [gated(hold="fail: gpu.lost")], check_mode=True)
    assert (outcomes["n1"].changes, outcomes["n1"].trouble, sent) == (["drain"], None, [])


def python(code, *arguments, timeout_s=60):
    return {
        "command": [sys.executable, "-S", "-c", code, *arguments],
        "environment": {"A": "b"},
        "timeout_s": timeout_s,
    }


def test_arguments_reach_a_command_as_they_are():
    echo = python("import os, sys; print(os.environ['A'], sys.argv[1])", "$A `id`; *")
    assert run_batch([python("raise SystemExit('Access denied')"), echo]) == [
        {"output": "", "error": "Access denied"},
        {"output": "b $A `id`; *\n", "error": None},
    ]


def test_after_a_command_hangs_the_rest_are_given_up():
    answers = run_batch([python("import time; time.sleep(600)", timeout_s=0.1), python("print(1)")])
    assert ["gpu_gate_timeout" in answer["error"] for answer in answers] == [True, True]
