"""Collects a node's evidence for a vendor, within one deadline and one size limit.

The evidence is the PCI tree, the kernel log, and the output of lspci and of the GPU vendor's tools.
"""

from __future__ import annotations

import base64
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ..._core import processes
from ..._core.commands import ProgramUnavailable, find_program, run_command
from ..._core.problem import Problem
from ..._core.units import format_bytes
from ..._hardware.pci.sysfs import amd_gpus, nvidia_gpus
from ..._runtime.driver_libraries import DRIVER_ROOTS, library_folder, link_libraries
from ..._worker import bootstrap
from ..job.packing import pack
from .readers import GAVE_UP, print_amd_sysfs, print_kernel_log, print_pci_tree
from .request import (
    AMD_SMI_METRIC,
    AMD_SMI_STATIC,
    AMD_SYSFS,
    BUG_REPORT,
    KERNEL_LOG,
    LSPCI,
    NVIDIA_SMI,
    PCI_TREE,
    BugReportMode,
    EvidenceFile,
    EvidenceRequest,
    evidence_file,
    left_out_file,
    node_files_for,
)

_LONGEST_QUERY_S = 60.0
_BUG_REPORT_SCRIPT = "nvidia-bug-report.sh"
_UNZIPPED_BUG_REPORT = BUG_REPORT.removesuffix(".gz")  # The script adds .gz only if the node has gzip.
# With no option, amd-smi metric would also read the xGMI error status, and so clear it.
_AMD_SMI_METRICS = ("--ecc", "--ecc-blocks", "--pcie", "--power", "--clock", "--temperature")
_ULIMIT_BLOCK_BYTES = 512
# A shell script that runs a command with a file size limit. Its first argument ($0) is the limit in blocks. SIGXFSZ is
# ignored, so that a write past the limit just fails and does not dump core.
_WITH_A_SIZE_LIMIT = 'trap "" XFSZ; ulimit -f "$0" && exec "$@"'


class _Tools:
    """Finds the vendor's tools and holds the environment to run them in. Their temporary files go to `scratch`."""

    def __init__(self, host_root: str, scratch: Path) -> None:
        self._host_root, self.scratch = host_root, scratch
        self._path = os.environ.get("PATH", os.defpath)
        self.environment = {**os.environ, "TMPDIR": str(scratch), "LC_ALL": "C"}

    def find(self, name: str) -> str:
        """Return a program's path. The folders in which Kubernetes add-ons install the driver are searched first."""
        return find_program(name, *(os.path.join(self._host_root, root) for root in (*DRIVER_ROOTS, "")))

    def find_driver_tool(self, name: str) -> str:
        """Like `find`, and extend `environment` so that the tool finds the driver's libraries and other tools."""
        program, links = self.find(name), self.scratch / "libraries"
        if not links.exists() and (folder := library_folder(self._host_root)):
            links.mkdir(mode=0o700)
            if untrusted := link_libraries(folder, str(links)):
                links.rmdir()
                raise ProgramUnavailable(
                    f"Root will not load the driver in {folder}: another user owns or can write to {untrusted}."
                )
            self.environment["LD_LIBRARY_PATH"] = str(links)
        self.environment["PATH"] = f"{self._path}{os.pathsep}{os.path.dirname(program)}"
        return program


def _run_bug_report(tools: _Tools, mode: BugReportMode, timeout_s: float, max_bytes: int) -> EvidenceFile:
    """Run nvidia-bug-report.sh. A partial report is kept, because NVIDIA can use it. Raises ProgramUnavailable."""
    if mode == "off":
        raise ProgramUnavailable("gpu_evidence_bug_report is off.")
    script = tools.find_driver_tool(_BUG_REPORT_SCRIPT)
    if os.geteuid() != 0:
        raise ProgramUnavailable(f"{_BUG_REPORT_SCRIPT} needs root. Run the playbook with --become.")
    max_blocks = max_bytes // _ULIMIT_BLOCK_BYTES
    command = ["/bin/sh", "-c", _WITH_A_SIZE_LIMIT, str(max_blocks), script, "--output-file", _UNZIPPED_BUG_REPORT]
    if mode == "safe":
        command.append("--safe-mode")
    result = run_command(command, timeout_s, folder=str(tools.scratch), environment=tools.environment)

    name = _UNZIPPED_BUG_REPORT if (tools.scratch / _UNZIPPED_BUG_REPORT).is_file() else BUG_REPORT
    content, flaws = b"", []
    if (tools.scratch / name).is_file():
        with (tools.scratch / name).open("rb") as file:
            content = file.read(max_bytes)
    if result.trouble:
        flaws.append(f"{_BUG_REPORT_SCRIPT} {result.trouble}.")
    if len(content) >= max_blocks * _ULIMIT_BLOCK_BYTES:
        flaws.append(f"It was cut after {format_bytes(max_bytes)}, to stay within gpu_evidence_max_size.")
    elif result.exit_code:
        last_words = " ".join(result.output.split())[-200:]
        flaws.append(f"{_BUG_REPORT_SCRIPT} ended with status {result.exit_code}: {last_words}")
    return evidence_file(name, content, flaws)


class _EvidenceCollector:
    """Collects the files one after another.

    Each file gets an equal share of the time and the size limit, so a tool that hangs or floods cannot starve the
    others. The bug report comes last, and gets all that is left.
    """

    def __init__(self, request: EvidenceRequest, scratch: Path) -> None:
        self._request, self._tools = request, _Tools(request["host_root"], scratch)
        self._deadline = time.monotonic() + request["timeout_s"]
        on_the_bus = {"nvidia": nvidia_gpus(request["host_root"]), "amd": amd_gpus(request["host_root"])}
        self._names = node_files_for([vendor for vendor, gpus in on_the_bus.items() if gpus])
        self._share_s = min(request["timeout_s"] / len(self._names), _LONGEST_QUERY_S)
        self._share_bytes = request["most_bytes"] // len(self._names)
        self._files: list[EvidenceFile] = []
        self._hung_files: set[str] = set()

    def _output_of(self, file: str, label: str, command: list[str], *, is_our_reader: bool = False) -> EvidenceFile:
        """Run a command, and return its output as `file`. `label` names the command in messages."""
        result = run_command(
            command,
            self._share_s,
            kept_bytes=self._share_bytes,
            folder=str(self._tools.scratch),
            environment=self._tools.environment,
        )
        output, flaws = result.output, []
        if result.trouble:
            self._hung_files.add(file)
            flaws.append(f"{label} {result.trouble}.")
        elif is_our_reader and result.exit_code == GAVE_UP:
            output, _, why = output.rpartition("\n")
            flaws.append(why)
        elif result.exit_code:  # The output is kept, because what a tool says as it fails is evidence too.
            flaws.append(f"{label} ended with status {result.exit_code}.")
        if result.is_truncated:
            flaws.append(
                f"Only its last {format_bytes(self._share_bytes)} are kept, to stay within gpu_evidence_max_size."
            )
        return evidence_file(file, output.encode(), flaws)

    def _run_reader(self, file: str, reader: Callable[..., None], *arguments: str) -> EvidenceFile:
        command = bootstrap.command(sys.executable, reader, self._request["host_root"], *arguments)
        return self._output_of(file, "Reading it", command, is_our_reader=True)

    def _nvidia_smi(self) -> EvidenceFile:
        return self._output_of(NVIDIA_SMI, "nvidia-smi", [self._tools.find_driver_tool("nvidia-smi"), "-q"])

    def _amd_smi(self, file: str, *arguments: str) -> EvidenceFile:
        program = find_program(
            "amd-smi", os.path.join(self._request["host_root"], "opt/rocm"), self._request["host_root"]
        )
        return self._output_of(file, "amd-smi", [program, *arguments])

    def _lspci(self) -> EvidenceFile:
        return self._output_of(LSPCI, "lspci", [self._tools.find("lspci"), "-D", "-nn", "-vvv"])

    def _bug_report(self) -> EvidenceFile:
        bytes_left = self._request["most_bytes"] - sum(len(file["content"]) for file in self._files)
        left_s = max(self._deadline - time.monotonic(), self._share_s)
        mode = self._request["bug_report"]
        if mode != "full" or NVIDIA_SMI not in self._hung_files:
            return _run_bug_report(self._tools, mode, left_s, bytes_left)
        # A driver that has hung nvidia-smi would also hang the full report, which queries the driver many times.
        report = _run_bug_report(self._tools, "safe", left_s, bytes_left)
        flaws = [report["why"]] if report["why"] else []
        flaws.append("It ran in safe mode, because nvidia-smi had hung.")
        return evidence_file(report["file"], report["content"], flaws)

    def collect(self) -> list[EvidenceFile]:
        collectors: dict[str, Callable[[], EvidenceFile]] = {
            PCI_TREE: lambda: self._run_reader(PCI_TREE, print_pci_tree),
            KERNEL_LOG: lambda: self._run_reader(KERNEL_LOG, print_kernel_log, self._request["kernel_log"] or ""),
            NVIDIA_SMI: self._nvidia_smi,
            AMD_SYSFS: lambda: self._run_reader(AMD_SYSFS, print_amd_sysfs),
            AMD_SMI_STATIC: lambda: self._amd_smi(AMD_SMI_STATIC, "static"),
            AMD_SMI_METRIC: lambda: self._amd_smi(AMD_SMI_METRIC, "metric", *_AMD_SMI_METRICS),
            LSPCI: self._lspci,
            BUG_REPORT: self._bug_report,
        }
        for name in self._names:
            try:
                processes.stop_if_asked()
                self._files.append(collectors[name]())
            except (ProgramUnavailable, Problem, OSError) as error:
                self._files.append(left_out_file(name, str(error)))
        return self._files


def collect_evidence(request: EvidenceRequest, folder: Path) -> str:
    """Return the evidence files, packed for the controller. `folder` is for temporary files; the caller removes it."""
    # On a signal, stop the running tool and return normally, so that the caller can remove its files.
    processes.accept_stop_requests()
    scratch = folder / "scratch"
    scratch.mkdir(mode=0o700)
    files = _EvidenceCollector(request, scratch).collect()
    return pack([{**file, "content": base64.b64encode(file["content"]).decode()} for file in files])
