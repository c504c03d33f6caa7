"""The wall time of the real playbook on this machine, whose libraries must be installed already."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import Table, first_gpu, isolated
from benchmarks.references import device_copy_gbs, pinned_copy_gbs

LIMITS_S = {"quick": 15, "standard": 120}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--level", action="append", choices=list(LIMITS_S))
    table = Table()
    for level in parser.parse_args().level or LIMITS_S:
        with tempfile.TemporaryDirectory() as folder:
            variables = {
                "ansible_python_interpreter": sys.executable,
                "gpu_runtime_install": False,
                "gpu_validate_level": level,
                "gpu_report_dir": folder,
            }
            command = [sys.executable, "-m", "ansible", "playbook", "fleetcheck.gpu.validate", "-i", "localhost,"]
            started = time.perf_counter()
            subprocess.run([*command, "-c", "local", "-e", json.dumps(variables)], input=b"", capture_output=True)
            seconds = time.perf_counter() - started
            host = json.loads(Path(folder, "latest/report.json").read_text())["hosts"]["localhost"]
        print(level, host["status"], host["msg"], {name: each["duration_s"] for name, each in host["probes"].items()})
        table.target(f"{level}: passed", host["status"] == "pass", ">=", 1)
        table.target(f"{level}: wall time, s", seconds, "<=", LIMITS_S[level])
        if level == "quick":
            memory, link = first_gpu(host["probes"]["memtest"]), first_gpu(host["probes"]["pcie"])
            table.target("quick: share of the card", memory["tested_bytes"] / memory["total_bytes"], ">=", 0.97)
            table.target("quick: bandwidth / copy", memory["bandwidth_gbs"] / isolated(device_copy_gbs), ">=", 0.95)
            for way, plain in isolated(pinned_copy_gbs).items():
                table.target(
                    f"quick: {way} against a plain copy, %", abs(link[f"{way}_gbs"] / plain - 1) * 100, "<=", 3
                )
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
