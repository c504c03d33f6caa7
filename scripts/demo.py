"""Runs the real playbooks over a simulated fleet with a few typical faults. It needs no GPU."""

from __future__ import annotations

import argparse
import shutil
import signal
import socket
import tempfile
from pathlib import Path

from scripts.demo_fleet import GPUS, TESTED_EARLIER, let_time_pass, simulated_fleet
from tests.support.fleet import Fleet

LABEL = "Simulated fleet: stand-in nodes with planted faults. No figure here was measured on a GPU."


def play(fleet: Fleet, playbook: str, *arguments: str, **variables: object) -> None:
    with fleet.start(playbook, *arguments, gpu_report_label=LABEL, gpu_fail_hosts=False, **variables) as process:
        try:
            for line in process.stdout:
                print(line, end="", flush=True)
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)  # The playbook has its own session, which Ctrl-C does not reach.
            print(process.communicate()[0])
            raise SystemExit(130) from None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report-dir", type=Path, default=Path("gpu-demo"), help="default: gpu-demo")
    report_dir: Path = parser.parse_args().report_dir.resolve()
    # The runs and their history stay in this folder, so that no simulated failure can stand against a real host.
    with tempfile.TemporaryDirectory(prefix="fleetcheck-demo-") as folder, socket.socket() as closed:
        # Bound but not listening: connections are refused, and nothing else can take the port meanwhile.
        closed.bind(("127.0.0.1", 0))
        fleet = simulated_fleet(folder, closed.getsockname()[1])
        print("First, an earlier run on two simulated nodes, for the history.", flush=True)
        play(fleet, "validate", "--limit", ",".join(TESTED_EARLIER))
        earlier = fleet.latest.resolve()
        let_time_pass(fleet)
        print(f"\nNow onboarding {len(fleet.nodes)} nodes with {GPUS} GPUs each. This takes a few minutes.", flush=True)
        play(fleet, "onboard", gpu_validate_internode=True)
        if fleet.latest.resolve() == earlier:
            raise SystemExit("The playbook wrote no report.")
        shutil.copytree(fleet.latest, report_dir, dirs_exist_ok=True)
    print(f"\nThe faults were planted on purpose. Open {report_dir / 'report.html'}")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
