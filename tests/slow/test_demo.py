import json
import subprocess
import sys

from tests.support.paths import CHECKOUT


def test_the_demo_shows_each_planted_fault_and_every_part_of_the_report(tmp_path):
    command = [sys.executable, "-m", "scripts.demo", "--report-dir", str(tmp_path)]
    ended = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    found = {(name, each["check"]) for name, host in report["hosts"].items() for each in host["findings"]}
    assert found >= {
        *(("gpu02", "fleet.drift"), ("gpu03", "history.swapped"), ("gpu04", "fleet.regression")),
        *(("gpu05", "compute.wrong_sm"), ("gpu07", "pcie.width"), ("gpu09", "p2p.bandwidth")),
        *(("gpu12", "internode.bandwidth"), ("gpu15", "memtest.errors"), ("gpu18", "host.unreachable")),
        ("gpu10", "replay.differs"),
    }
    assert [(each["rack"], each["kind"]) for each in report["fleet"]["racks"]] == [("C", "heat")]
    held = [name for name, host in report["hosts"].items() if not host["gate"]["admitted"]]
    assert held == ["gpu05", "gpu07", "gpu09", "gpu10", "gpu12", "gpu15", "gpu18"]
    assert sorted(path.stem for path in (tmp_path / "tickets").iterdir()) == held
    assert "7770000000003" in (tmp_path / "acceptance.html").read_text()
    (not_run,) = (each for each in report["hosts"]["gpu05"]["findings"] if each["check"] == "coverage.untested")
    assert not_run["action"].startswith("Mend what kept the probe from running")
    repairs = {name: [each["state"] for each in host["repairs"]] for name, host in report["hosts"].items()}
    assert (repairs["gpu06"], repairs["gpu07"]) == (["back"], ["needs_person"])
    assert "waits for rank 6, on gpu22 GPU 2" in (tmp_path / "job/report.html").read_text()
    hosts = json.loads((tmp_path / "hardware/report.json").read_text())["hosts"]
    blamed = {name: host["findings"][0]["subject"]["kind"] for name, host in hosts.items() if host["status"] == "fail"}
    assert blamed == {"amd01": "gpu", "mig01": "instance", "tray04": "domain", "tray05": "domain", "tray06": "domain"}
