"""A probe's folder and its line in the catalog are all that it takes to reach the verdict, the gate and the report."""

import csv
import json
import re

import jsonschema
import pytest

from tests.support.probes import finding
from tests.support.toy import CHECKOUT, toy_fleet

PORT = {"kind": "port", "id": "toy3/1"}


@pytest.mark.slow
def test_a_new_probe_is_judged_waived_gated_and_reported(tmp_path):
    fleet = toy_fleet(tmp_path)
    fleet.environment["ANSIBLE_SHOW_CUSTOM_STATS"] = "1"
    ran = fleet.play("onboard", gpu_validate_min_toy_gbs="12 GB/s", gpu_gate_require_probes=["toy"])
    report = fleet.report()
    hosts = report["hosts"]
    jsonschema.validate(report, json.loads((CHECKOUT / "docs/report.schema.json").read_text()))

    assert fleet.verdicts() == {"slow": "fail", "waived": "warn", "lagging": "warn"}
    assert re.findall(r"^(\w+) +: ok=.* failed=1", ran.stdout, re.MULTILINE) == ["slow"]
    slow = finding(hosts["slow"], "toy.slow")
    assert (slow["subject"], slow["gpu"], slow["measured"], slow["limit"]) == (PORT, None, 5, 12)
    assert [part["status"] for part in hosts["slow"]["parts"]] == ["pass", "pass", "pass", "fail"]
    assert [gpu["status"] for gpu in hosts["slow"]["gpus"]] == ["pass"]
    assert finding(hosts["waived"], "toy.slow")["waived"]["reason"] == "Spring on order"

    stats = json.loads(re.search(r"^\tRUN: (.*)", ran.stdout, re.MULTILINE)[1])
    assert sorted(stats["gpu_admitted"]) == ["lagging", "waived"]
    assert stats["gpu_held_reasons"] == {"slow": "fail: toy.slow on toy3/1, fleet.outlier on toy3/1"}

    outlier = finding(hosts["lagging"], "fleet.outlier")
    assert outlier["subject"] == PORT
    assert outlier["message"] == "Toy rate is 40.0 GB/s, 20% below the median of 12 like ports (50.0)."

    with (fleet.latest / "ports.csv").open() as file:
        rows = {(row["host"], row["id"]): row for row in csv.DictReader(file)}
    assert len(rows) == 12
    row = rows["slow", "toy3/1"]
    assert (row["toy_rate_gbs"], row["status"], row["findings"]) == ("5.0", "fail", "toy.slow fleet.outlier")

    sample = 'fleetcheck_port_toy_rate_bytes_per_second{host="slow",port="toy3/1"} 5e+09\n'
    assert sample in (fleet.latest / "metrics.prom").read_text()

    page = " ".join(
        re.sub(
            r"<(script|style).*?</\1>|<[^>]*>", " ", (fleet.latest / "report.html").read_text(), flags=re.DOTALL
        ).split()
    )
    assert "Toy NIC Toy rate median 50.0 GB/s 12 ports fail 12.0" in page
    assert "port toy3/1 The port runs at 5 GB/s." in page
