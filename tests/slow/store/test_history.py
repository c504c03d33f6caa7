"""A node fails, is repaired and is retested, through the real playbooks."""

import csv
import json

from tests.support import gate, rdma
from tests.support.history import finding, found, replace_gpu, take_out

GPU0, GPU1 = "0000:3b:00.0", "0000:4b:00.0"


def run(fleet, playbook="validate", *arguments, probes=None, **variables):
    """Run a playbook, and return the hosts of its report."""
    before = fleet.latest.resolve()
    ran = fleet.play(playbook, *arguments, **variables, **({"gpu_validate_probes": probes} if probes else {}))
    assert fleet.latest.resolve() != before, ran.stdout
    hosts = fleet.report()["hosts"]
    unfit = playbook == "validate" and any(host["status"] in ("fail", "error") for host in hosts.values())
    assert bool(ran.returncode) == unfit, ran.stdout
    return hosts


def failing(hosts):
    return {name: found(host, "fail") + found(host, "error") for name, host in hosts.items()}


def test_a_failure_stands_follows_its_gpu_and_is_cleared(fleet):
    hot, weak, other = (fleet.add(name, layout="direct").gpu for name in ("hot", "weak", "other"))
    hot.wrong_words_per_product, weak.stuck_at_zero = 1, [(20 << 30, 3)]
    run(fleet, probes=["memtest", "stress"])
    first, hot.wrong_words_per_product = fleet.report()["run"]["id"], 0

    fleet.options["memtest"], stands = {"size": "2G"}, [("history.standing", GPU0)]
    hosts = run(fleet, probes=["health", "memtest"])
    twice = stands * 2  # The stress test checks the memory too.
    assert failing(hosts) == {"hot": stands, "weak": twice, "other": []}
    assert f"(run {first})" in finding(hosts["hot"], "history.standing")["message"]
    assert "stress (as gpu_validate_level=standard runs it" in finding(hosts["hot"], "history.standing")["action"]
    assert failing(run(fleet, "report")) == failing(hosts)

    other.uuid, other.nvml["nvmlDeviceGetSerial"] = weak.uuid, weak.nvml["nvmlDeviceGetSerial"]
    replace_gpu(weak, 1)
    weak.stuck_at_zero, serial = [], other.nvml["nvmlDeviceGetSerial"]["value"]
    del fleet.options["memtest"]
    hosts = run(fleet, "validate", "--limit", "hot,weak", probes=["memtest", "stress"])
    assert failing(hosts) == {"hot": [], "weak": []}
    swapped = finding(hosts["weak"], "history.swapped")
    assert (swapped["measured"], swapped["limit"]) == ("7770000000001", serial)
    assert failing(run(fleet, "validate", "--limit", "other", probes=["health"])) == {"other": twice}

    assert failing(run(fleet, "report", gpu_report_from="history")) == {"hot": [], "weak": [], "other": twice}
    life = fleet.play("history", gpu_history_of=serial).stdout
    for words in (
        "is in weak at",
        "FAILED on weak, memtest.errors",
        "is in other at",
        "Must pass: memtest",
        "Memory bandwidth",
    ):
        assert words in life
    assert "cleared by run" in fleet.play("history", gpu_history_of="hot").stdout
    assert "knows no host" in fleet.play("history", gpu_history_of="nobody").stdout

    hot.wrong_words_per_product = 1
    assert ("history.repeat", GPU0) in found(run(fleet, "validate", "--limit", "hot", probes=["stress"])["hot"])


def test_slowdowns_and_growth_are_found_with_no_baseline_named(fleet):
    trained, capped, worn = (
        fleet.add("trained"),
        fleet.add("capped", layout="direct"),
        fleet.add("worn", layout="direct"),
    )
    halved = fleet.add("halved", 8, "switches")
    nic = rdma.fit_nics(worn)[0]
    fleet.host_vars["halved"]["gpu_validate_probes"] = ["stress"]
    fleet.vars["gpu_validate_probes"] = ["health", "network", "pcie", "stress"]
    assert not any(failing(run(fleet)).values())
    assert fleet.report()["fleet"]["changes"] is None
    first = str(fleet.latest.resolve())

    trained.gpu.trained_at(4, 16)
    trained.gpu.answer("GetMaxPcieLinkGeneration", 4)
    capped.gpu.rates["fp16_tflops"] = 400.0
    for call in ("GetPowerManagementLimit", "GetEnforcedPowerLimit"):
        capped.gpu.answer(call, 400_000)
    worn.gpu.answer("GetTotalEccErrors(0,0)", 4_000_000)
    worn.gpu.answer("GetRemappedRows", [40, 0, 0, 0])
    nic.count(symbol_error=5000)
    for gpu in halved.gpus[:4]:
        gpu.rates["fp16_tflops"] *= 0.55  # An exact half is too close to the floor that fails.
    hosts = run(fleet)

    def slower():
        return {
            (each["host"], each["metric"], each["gpu"]): each for each in fleet.report()["fleet"]["changes"]["slower"]
        }

    assert slower().keys() == {
        *(("trained", metric, trained.gpu.address) for metric in ("h2d_gbs", "d2h_gbs")),
        ("capped", "fp16_tflops", GPU0),
        *(("halved", "fp16_tflops", gpu.address) for gpu in halved.gpus[:4]),
    }
    assert slower()["trained", "h2d_gbs", trained.gpu.address]["changed"] == "Gen5 x16 is now Gen4 x16"
    assert slower()["capped", "fp16_tflops", GPU0]["changed"] == "700 W is now 400 W"
    assert hosts["halved"]["status"] == "warn"
    assert failing(hosts)["worn"] == [*[("history.growth", GPU0)] * 2, ("history.growth", "mlx5_0/1")]
    assert (
        "No GPU"
        not in (fleet.latest / "report.html").read_text().partition('id="changes"')[2].partition("</section>")[0]
    )
    (row,) = (
        row for row in csv.DictReader((fleet.latest / "gpus.csv").read_text().splitlines()) if row["host"] == "worn"
    )
    assert (row["ecc_corrected"], row["remapped_rows_corrected"]) == ("4000000", "40")
    assert f'gpu_ecc_corrected{{gpu="{GPU0}",host="worn"}} 4e+06' in (fleet.latest / "metrics.prom").read_text()

    by_the_history = slower().keys()
    run(fleet, gpu_history=False, gpu_validate_baseline=first)
    assert slower().keys() == by_the_history


def test_two_rounds_of_repairs_merge_with_and_without_the_history(fleet):
    slow, swapped, first_fixed, last_fixed = (fleet.add(name, layout="direct").gpu for name in "abcd")
    fleet.vars["gpu_validate_probes"], runs = ["pcie"], []

    def validate(*arguments):
        run(fleet, "validate", *arguments, gpu_validate_baseline=runs[-1:])
        runs.append(str(fleet.latest.resolve()))

    validate()
    slow.rates["h2d_gbs"], first_fixed.corrupts_copies, last_fixed.corrupts_copies = 48.0, True, True
    replace_gpu(swapped, 1)
    validate()
    first_fixed.corrupts_copies = False
    validate("--limit", "c,d")
    assert failing(run(fleet, "report", gpu_report_from=runs[1:]))["d"] == [("pcie.corruption", GPU0)]
    merged_once, last_fixed.corrupts_copies = str(fleet.latest.resolve()), False
    validate("--limit", "d")
    for sources in (runs[1:], [merged_once, runs[-1]], "history"):
        assert not any(failing(run(fleet, "report", gpu_report_from=sources)).values())
        changes = fleet.report()["fleet"]["changes"]
        assert [[each["host"] for each in changes[kind]] for kind in ("slower", "swapped")] == [["a"], ["b"]]

    for path in map(fleet.root.joinpath, runs):
        events = map(json.loads, (path / "results.jsonl").read_text().splitlines())
        (path / "results.jsonl").write_text(
            "".join(json.dumps(each) + "\n" for each in events if each["event"] != "past")
        )
    run(fleet, "report", gpu_report_from=runs[1:], gpu_history=False)
    alone = fleet.report()["fleet"]["changes"]
    assert (alone["slower"], alone["swapped"]) == (changes["slower"], changes["swapped"])


def test_a_vanished_gpu_and_an_unreachable_host_do_not_pass(fleet):
    broken, shrunk, cloud = fleet.add("broken", 2, "direct"), fleet.add("shrunk", 2, "direct"), fleet.add("cloud", 2)
    fleet.add("away", **gate.unreachable())
    broken.gpus[1].stuck_at_zero = [(1 << 20, 3)]
    run(fleet, probes=["memtest"])
    first, fleet.host_vars["away"] = str(fleet.latest.resolve()), {}
    for node in (broken, shrunk, cloud):
        take_out(node, node.gpus[1])
    replace_gpu(cloud.gpu, 1)
    gone = [("history.gone", None)]
    hosts = run(fleet, probes=["health"])
    assert failing(hosts) == {"broken": [*gone, ("history.standing", GPU1)], "shrunk": gone, "cloud": [], "away": []}
    for sources in ([first, str(fleet.latest.resolve())], "history"):
        assert failing(run(fleet, "report", gpu_report_from=sources)) == failing(hosts)
        assert "Not retested" in (fleet.latest / "acceptance.html").read_text()
    assert not any(failing(run(fleet, probes=["memtest"], gpu_validate_expected_gpu_count=1)).values())
    assert not any(failing(run(fleet, "report", gpu_report_from="history")).values())


def test_a_damaged_history_stops_the_run_before_any_load_and_is_rebuilt(fleet):
    node = fleet.add("n", layout="direct")
    node.gpu.corrupts_copies = True
    run(fleet, probes=["pcie"], gpu_report_keep=1)
    evidence, loads = fleet.latest.resolve(), node.loaded()
    (fleet.root / "gpu-reports/history.sqlite").write_bytes(b"")
    refused = fleet.play(gpu_validate_probes=["pcie"])
    assert (refused.returncode, node.loaded()) == (2, loads)
    assert "gpu_history_rebuild=true" in refused.stdout
    assert "n, pcie.corruption" in fleet.play("history", gpu_history_rebuild=True).stdout
    for _ in range(2):
        assert failing(run(fleet, probes=["health"], gpu_report_keep=1)) == {"n": [("history.standing", GPU0)]}
    assert sorted((fleet.root / "gpu-reports").glob("2*")) == [evidence, fleet.latest.resolve()]


def test_a_second_validation_in_one_playbook_does_not_clear_the_first(fleet):
    fleet.add("n", layout="direct").gpu.corrupts_copies = True
    fleet.environment["ANSIBLE_CALLBACKS_ENABLED"] = "fleetcheck.gpu.report"
    plays = [gate.own_play("gpu_validate", vars={"gpu_validate_probes": [probe]})[0] for probe in ("pcie", "health")]
    assert failing(run(fleet, plays, gpu_fail_hosts=False)) == {"n": [("history.standing", GPU0)]}
    assert failing(run(fleet, probes=["health"])) == {"n": [("history.standing", GPU0)]}
