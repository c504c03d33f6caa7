"""An NVLink rack in the real playbook, on stand-in trays whose ranks connect over the loopback interface."""

import csv

from tests.support import nvl72
from tests.support.nccl import plant_between_trays, plant_in_software
from tests.support.network import findings_by_host, wire


def test_trays_are_tested_over_nvlink_and_over_the_network(fleet):
    wire(fleet, [f"t{index}" for index in range(6)], step_timeout="25s")
    for index, node in enumerate(fleet.nodes.values()):
        nvl72.as_a_tray(node, index=index)
    plant_in_software(fleet.nodes["t0"], no_mnnvl=True)
    plant_between_trays(fleet.nodes["t2"], corrupts=True)
    for gpu in fleet.nodes["t5"].gpus:
        nvl72.register(gpu, clique=7)
    ended = fleet.play()
    assert findings_by_host(fleet) == {
        "t0": [("internode.nvlink_fallback", "fail", None)],
        "t2": [("internode.nvlink_wrong_results", "fail", None)],
        "t5": [("coverage.untested", "warn", None), ("domain.wrong_clique", "fail", None)],
    }, ended.stdout
    record = fleet.report()["hosts"]["t1"]["probes"]["internode"]
    (domain,) = record["domains"]
    assert (domain["collective"]["nodes"], domain["collective_fell_back"]) == (3, False)
    # Had the network's trials gone over NVLink, they would be faster than the two ports.
    assert max(trial["gbs"] for pair in record["pairs"] for trial in pair["trials"]) < 100 < domain["nvlink_gbs"]
    with (fleet.latest / "domains.csv").open() as rows:
        assert {row["id"] for row in csv.DictReader(rows)} == {nvl72.domain_of("a")}
