"""Runs the real playbooks over a simulated fleet with a few typical faults. It needs no GPU."""

from __future__ import annotations

import argparse
import shutil
import signal
import socket
import tempfile
from pathlib import Path

from scripts.demo_fleet import GPUS, TESTED_EARLIER, let_time_pass, nodes_of_a_job, other_hardware, simulated_fleet
from scripts.demo_repairs import record_repairs
from tests.support.fleet import Fleet
from tests.support.running_job import RunningJob

LABEL = "Simulated fleet: stand-in nodes with planted faults. No figure here was measured on a GPU."
_IN_THE_TEMPORARY_FOLDER = ("Retest: ", "Report: ")  # These lines name files that are gone when the demo ends.


def play(fleet: Fleet, playbook: str, *arguments: str, **variables: object) -> None:
    with fleet.start(playbook, *arguments, gpu_report_label=LABEL, gpu_fail_hosts=False, **variables) as process:
        try:
            for line in process.stdout:
                if not line.startswith(_IN_THE_TEMPORARY_FOLDER):
                    print(line, end="", flush=True)
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)  # The playbook has its own session, which Ctrl-C does not reach.
            print(process.communicate()[0])
            raise SystemExit(130) from None


def keep_report(fleet: Fleet, earlier: Path | None, folder: Path) -> None:
    """Copy the latest run to `folder`. `earlier` was the latest run before the playbook."""
    if not fleet.latest.exists() or fleet.latest.resolve() == earlier:
        raise SystemExit("The playbook wrote no report.")
    shutil.copytree(fleet.latest, folder, dirs_exist_ok=True)


def onboard(fleet: Fleet, report_dir: Path) -> None:
    print("First, two repairs and an earlier run on two simulated nodes, for the history.", flush=True)
    record_repairs(fleet)
    play(fleet, "validate", "--limit", ",".join(TESTED_EARLIER))
    earlier = fleet.latest.resolve()
    let_time_pass(fleet)
    print(f"\nNow onboarding {len(fleet.nodes)} nodes with {GPUS} GPUs each. This takes a few minutes.", flush=True)
    play(fleet, "onboard", gpu_validate_internode=True)
    keep_report(fleet, earlier, report_dir)


def diagnose(fleet: Fleet, report_dir: Path) -> None:
    print("\nNow diagnosing a job that hangs.", flush=True)
    with RunningJob(fleet.root / "job", fleet.nodes.values()) as job:
        job.plant(stuck=6)
        play(fleet, "diagnose", gpu_job=",".join(fleet.nodes))
    keep_report(fleet, None, report_dir)


def validate(fleet: Fleet, report_dir: Path) -> None:
    print("\nNow validating MIG instances, AMD cards and an NVLink rack.", flush=True)
    play(fleet, "validate")
    keep_report(fleet, None, report_dir)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report-dir", type=Path, default=Path("gpu-demo"), help="default: gpu-demo")
    report_dir: Path = parser.parse_args().report_dir.resolve()
    # The runs and their history stay in this folder, so that no simulated failure can stand against a real host.
    with tempfile.TemporaryDirectory(prefix="fleetcheck-demo-") as folder, socket.socket() as closed:
        # Bound but not listening: connections are refused, and nothing else can take the port meanwhile.
        closed.bind(("127.0.0.1", 0))
        fleet = simulated_fleet(f"{folder}/fleet", closed.getsockname()[1])
        onboard(fleet, report_dir)
        diagnose(nodes_of_a_job(f"{folder}/job"), report_dir / "job")
        validate(other_hardware(f"{folder}/hardware"), report_dir / "hardware")
    print(f"\nThe faults were planted on purpose. Open {report_dir / 'report.html'}")
    print(f"A job's diagnosis: {report_dir / 'job/report.html'}")
    print(f"MIG, AMD cards and an NVLink domain: {report_dir / 'hardware/report.html'}")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
