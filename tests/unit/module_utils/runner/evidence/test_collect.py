import os

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.evidence import collect, readers
from tests.support.amd import AmdNode
from tests.support.evidence import calls, fit_amd_smi, fit_tools
from tests.support.node import Node


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))  # This machine's own tools must not run.
    return Node(tmp_path / "node").write()


def left_out(node, tmp_path, log="kern.log"):
    request = {"host_root": str(node.root), "kernel_log": f"{node.root}/{log}", "bug_report": "safe"}
    items = collect._EvidenceCollector(request | {"timeout_s": 300, "most_bytes": 1 << 20}, tmp_path).collect()
    return {item["file"]: item["why"] for item in items if item["state"] == "left out"}


def test_missing_tools_and_an_unreadable_log_are_left_out_with_the_cause(node, tmp_path):
    assert left_out(node, tmp_path, log="sys") == {
        "kernel.log": f"{node.root}/sys could not be read in full: it is a folder, not a file.",
        "nvidia-smi-q.txt": "nvidia-smi is not installed.",
        "lspci.txt": "lspci is not installed.",
        "nvidia-bug-report.log.gz": "nvidia-bug-report.sh is not installed.",
    }


def test_the_bug_report_is_not_tried_without_root(node, tmp_path, monkeypatch):
    fit_tools(node)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    why = "nvidia-bug-report.sh needs root. Run the playbook with --become."
    assert left_out(node, tmp_path) == {"nvidia-bug-report.log.gz": why}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root refuses")
def test_root_runs_no_tool_that_another_user_owns(node, tmp_path):
    fit_tools(node)
    os.chown(node.root / "usr", 1000, 1000)
    assert [why.startswith("Root will not run") for why in left_out(node, tmp_path).values()] == [True] * 3
    assert calls(node) == []


def test_the_ring_buffer_reads_as_dmesg_prints_it(node, monkeypatch, capfd):
    monkeypatch.setattr(readers, "read_ring", lambda: b"5,0,0,-;Linux version\n4,1,12000345,-;NVRM: Xid; 79\n")
    readers.print_kernel_log(str(node.root), "")
    assert capfd.readouterr().out == "[    0.000000] Linux version\n[   12.000345] NVRM: Xid; 79\n"


def test_an_amd_node_gives_its_drivers_files_and_amd_smi_and_nothing_that_a_read_clears(node, tmp_path):
    amd = AmdNode(tmp_path / "amd", 2)
    amd.cards[1].errors("umc", ue=3)
    fit_tools(amd.write())
    fit_amd_smi(amd)
    request = {"host_root": str(amd.root), "kernel_log": amd.options["kernel_log"], "bug_report": "full"}
    items = collect._EvidenceCollector(request | {"timeout_s": 60, "most_bytes": 1 << 20}, tmp_path).collect()
    files = {item["file"]: item["content"].decode() for item in items if item["state"] == "collected"}
    assert list(files) == [item["file"] for item in items]
    assert list(files)[2:] == ["amdgpu-sysfs.txt", "amd-smi-static.txt", "amd-smi-metric.txt", "lspci.txt"]
    assert f"{amd.cards[1].address}/ras/umc_err_count: ue: 3" in files["amdgpu-sysfs.txt"]
