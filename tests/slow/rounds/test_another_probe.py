"""A new probe that spans nodes needs only its two folders and its line in each catalog to run in the real playbook."""

import json

import jsonschema

from tests.support.network import findings_by_host, wire
from tests.support.paths import CHECKOUT
from tests.support.toy import relay_fleet


def fit_relay(node, address, rate_gbs):
    node.files |= {"sys/class/relay/address": address, "sys/class/relay/rate": str(rate_gbs)}


def partner_addresses(host):
    return [pair["partner_address"] for pair in host["probes"]["relay"].get("pairs", [])]


def test_a_new_probe_is_planned_stage_by_stage_and_judged_gated_and_reported(tmp_path):
    fleet = relay_fleet(tmp_path)
    for name, rate_gbs in {"a": 50, "slow": 5, "sick": 50, "c": 50, "d": 50}.items():
        fit_relay(fleet.add(name), f"{name}.relay", rate_gbs)
    fleet.nodes["sick"].gpu.answer("GetRemappedRows", [0, 0, 1, 0])
    ended = fleet.play(
        "onboard", gpu_validate_probes="health,relay", gpu_gate_require_probes="relay", gpu_validate_batch_size=2
    )
    assert fleet.verdicts() == {"a": "pass", "c": "pass", "d": "pass", "sick": "fail", "slow": "fail"}, ended.stdout
    report = fleet.report()
    jsonschema.validate(report, json.loads((CHECKOUT / "docs/report.schema.json").read_text()))
    assert findings_by_host(fleet)["slow"] == [("relay.slow", "fail", None)]
    # The inventory is sorted by name, so stage 1 pairs a with c, and d with slow.
    assert {name: partner_addresses(host) for name, host in report["hosts"].items()} == {
        "a": ["c.relay", "d.relay"],
        "c": ["a.relay", "slow.relay"],
        "d": ["slow.relay", "a.relay"],
        "slow": ["d.relay", "c.relay"],
        "sick": [],
    }
    assert report["hosts"]["sick"]["probes"]["relay"]["node"]["skipped"] == "it was unfit before the rounds began"
    assert (fleet.latest / "retest.txt").read_text().split() == ["a", "c", "sick", "slow"]
    assert "The node is slow with 2 partners." in (fleet.latest / "report.html").read_text()


def test_two_probes_that_span_nodes_take_turns_each_among_its_own_hosts(tmp_path):
    fleet = relay_fleet(tmp_path)
    wire(fleet, ["a", "b", "c"], rails=0)
    fleet.vars["gpu_validate_internode"] = False
    for name, probes in {"a": "relay", "b": "internode,relay", "c": "internode"}.items():
        fleet.host_vars[name]["gpu_validate_probes"] = f"health,{probes}"
        fit_relay(fleet.nodes[name], f"{name}.relay", 50)
    ended = fleet.play()
    assert fleet.verdicts() == dict.fromkeys("abc", "pass"), ended.stdout
    hosts = fleet.report()["hosts"]
    pair_ids = {
        name: {probe: record["pairs"][0]["id"] for probe, record in host["probes"].items() if "pairs" in record}
        for name, host in hosts.items()
    }
    assert pair_ids == {
        "a": {"relay": "a + b"},
        "b": {"internode": "b + c", "relay": "a + b"},
        "c": {"internode": "b + c"},
    }
