import json
import os
import subprocess
import sys

import pytest

from benchmarks.common import isolated
from tests.support.kernel_checks import EXPECTED_WRONG_BYTES, differences_from_reference, wrong_bytes_in_opencl_copies
from tests.support.probes import checks, finding

GIB = 1 << 30
BACKENDS = ("cuda", "opencl")


def test_health_passes(on_card):
    record, gpu = on_card("health")
    assert checks(record) == []
    assert gpu["slowdown_margin_c"] > 0


def test_copies_through_opencl_pass_and_a_lost_one_is_noticed(on_card, card):
    record, gpu = on_card("pcie", backend="opencl")
    assert (record["status"], gpu["state"], gpu["corrupt_bytes"]) == ("pass", "HEALTHY", 0)
    assert isolated(wrong_bytes_in_opencl_copies, card["pci_address"]) == EXPECTED_WRONG_BYTES


def test_pcie_reads_the_link_and_pageable_is_slower(on_card, card):
    record, pinned = on_card("pcie")
    assert (record["status"], pinned["state"], pinned["corrupt_bytes"]) == ("pass", "HEALTHY", 0)
    assert pinned["hops"][0]["gen"] == card["max_pcie_gen"]
    assert pinned["bus_combined_gbs"] > 0.5 * pinned["h2d_gbs"]
    if os.geteuid() == 0 and "H100" in card["name"] and card["virtualization"] == "passthrough":
        assert (pinned["mps_bytes"], pinned["mrrs_bytes"]) == (256, 4096)
    record, pageable = on_card("pcie", memory_mode="pageable", window_ms=200)
    assert record["status"] == "pass"
    assert pageable["h2d_gbs"] < 0.8 * pinned["h2d_gbs"]
    assert pageable["d2h_gbs"] < 0.8 * pinned["d2h_gbs"]


@pytest.mark.parametrize("mib", [4, 64])
def test_cupti_accounts_for_the_bytes_touched(on_card, mib):
    record, gpu = on_card("uvm", size=mib)
    assert (record["status"], gpu["diagnosis"], gpu["data_intact"]) == ("pass", "events_flow", True)
    assert gpu["h2d_bytes"] == gpu["d2h_bytes"] == mib << 20
    assert 0 < gpu["cpu_faults"] <= mib * 512
    assert gpu["gpu_faults"] > 0
    assert gpu["prefetch_h2d_gbs"] > 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_whole_card_is_covered_and_planted_flips_are_located(on_card, backend):
    record, gpu = on_card("memtest", backend=backend)
    assert (record["status"], gpu["backend"], gpu["self_check"]) == ("pass", backend, True)
    assert gpu["tested_bytes"] > 0.97 * gpu["total_bytes"]

    size = gpu["tested_bytes"] // GIB * GIB
    flips = [
        (offset, offset % 7) for offset in (0, 4 * GIB + 5, 16 * GIB + 2, 64 * GIB + 11, size - 1) if offset < size
    ]
    inject = [{"offset": offset, "bit": bit} for offset, bit in flips]
    record, gpu = on_card("memtest", backend=backend, size=size >> 20, tests="own_address", inject=inject)
    assert (checks(record), gpu["bit_errors"]) == ([("memtest.errors", "fail")], len(flips))
    found = [(error["offset"], error["expected"] ^ error["actual"]) for error in gpu["errors"]]
    assert found == [(offset & ~3, 1 << offset % 4 * 8 + bit) for offset, bit in flips]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_kernels_agree_with_numpy(card, backend):
    assert isolated(differences_from_reference, backend, card["pci_address"]) == []


def test_a_hidden_gpu_is_an_error(on_card):
    record, _gpu = on_card("memtest", environment={"CUDA_VISIBLE_DEVICES": ""})
    assert checks(record) == [("gpu.hidden", "error")]


def test_a_mask_that_names_another_gpu_is_not_blamed_on_the_driver(on_card):
    record, _gpu = on_card("compute", environment={"CUDA_VISIBLE_DEVICES": "GPU-00000000-0000-0000-0000-000000000000"})
    assert checks(record) == [("gpu.hidden", "error")]


def test_a_gpu_in_use_is_not_loaded(on_card):
    hold = "import cupy, sys; cupy.cuda.runtime.malloc(1 << 20); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        record, gpu = on_card("memtest")
    assert "in use" in finding(record, "gpu.busy")["message"]
    assert gpu["tested_bytes"] is None


def test_a_worker_is_stopped_at_its_deadline_and_the_card_is_free_afterwards(on_card):
    record, gpu = on_card("memtest", duration="1m", timeout=6)
    assert checks(record) == [("gpu.hung", "fail")]
    assert gpu["self_check"] is True
    assert on_card("memtest", size="2G")[0]["status"] == "pass"


@pytest.mark.usefixtures("card")
def test_the_playbook_passes_and_writes_its_report(tmp_path):
    variables = {
        "ansible_python_interpreter": sys.executable,
        "gpu_runtime_install": False,
        "gpu_validate_level": "quick",
    }
    command = [
        sys.executable,
        "-m",
        "ansible",
        "playbook",
        "fleetcheck.gpu.validate",
        "-i",
        "localhost,",
        "-c",
        "local",
    ]
    ended = subprocess.run(
        [*command, "-e", json.dumps(variables)], cwd=tmp_path, input="", capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout
    latest = tmp_path / "gpu-reports/latest"
    assert json.loads((latest / "report.json").read_text())["summary"] == {"pass": 1, "warn": 0, "fail": 0, "error": 0}
    assert "localhost" in (latest / "report.html").read_text()
