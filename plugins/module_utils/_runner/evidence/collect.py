"""Collects a node's evidence, within one deadline and one size limit.

Finds the vendor's tools, also where a Kubernetes add-on keeps the driver.

Runs NVIDIA's nvidia-bug-report.sh.

MERGED: rewrite this docstring.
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
from ..._runtime.driver_libraries import DRIVER_ROOTS, library_folder, link_libraries
from ..._worker import bootstrap
from ..job.packing import pack
from .readers import GAVE_UP, print_kernel_log, print_pci_tree
from .request import (
    BUG_REPORT,
    KERNEL_LOG,
    LSPCI,
    NODE_FILES,
    NVIDIA_SMI,
    PCI_TREE,
    BugReportMode,
    EvidenceFile,
    EvidenceRequest,
    evidence_file,
    left_out_file,
)


class Tools:
    def __init__(self, host_root: str, scratch: Path) -> None:
        """Whatever a tool writes goes to `scratch`."""
        self._host_root, self.scratch = host_root, scratch
        self._path = os.environ.get("PATH", os.defpath)
        self.environment = {**os.environ, "TMPDIR": str(scratch), "LC_ALL": "C"}

    def find(self, name: str) -> str:
        return find_program(name, *(os.path.join(self._host_root, root) for root in (*DRIVER_ROOTS, "")))

    def find_with_the_driver(self, name: str) -> str:
        """Also lets it find the driver's libraries, and the tools beside it."""
        program, links = self.find(name), self.scratch / "libraries"
        if not links.exists() and (folder := library_folder(self._host_root)):
            links.mkdir(mode=0o700)
            if spot := link_libraries(folder, str(links)):
                links.rmdir()
                raise ProgramUnavailable(
                    f"Root will not load the driver in {folder}: another user owns or can write to {spot}."
                )
            self.environment["LD_LIBRARY_PATH"] = str(links)
        self.environment["PATH"] = f"{self._path}{os.pathsep}{os.path.dirname(program)}"
        return program


_SCRIPT = "nvidia-bug-report.sh"
_PLAIN = BUG_REPORT.removesuffix(".gz")  # The script adds .gz where it finds gzip.
_BLOCK_BYTES = 512
# No file of the script's can outgrow the limit. With the signal ignored, a write beyond it fails and dumps no core.
_WITH_A_SIZE_LIMIT = 'trap "" XFSZ; ulimit -f "$0" && exec "$@"'


def bug_report(tools: Tools, mode: BugReportMode, timeout_s: float, most_bytes: int) -> EvidenceFile:
    """Raises Unusable. What it had written by the deadline is kept, as NVIDIA can use a part."""
    if mode == "off":
        raise ProgramUnavailable("gpu_evidence_bug_report is off.")
    script, blocks = tools.find_with_the_driver(_SCRIPT), most_bytes // _BLOCK_BYTES
    if os.geteuid() != 0:
        raise ProgramUnavailable(f"{_SCRIPT} needs root. Run the playbook with --become.")
    words = [script, "--output-file", _PLAIN, *(["--safe-mode"] if mode == "safe" else [])]
    command = ["/bin/sh", "-c", _WITH_A_SIZE_LIMIT, str(blocks), *words]
    ended = run_command(command, timeout_s, folder=str(tools.scratch), environment=tools.environment)
    name = _PLAIN if (tools.scratch / _PLAIN).is_file() else BUG_REPORT
    content, flaws = b"", []
    if (tools.scratch / name).is_file():
        with (tools.scratch / name).open("rb") as file:
            content = file.read(most_bytes)
    if ended.trouble:
        flaws.append(f"{_SCRIPT} {ended.trouble}.")
    if len(content) >= blocks * _BLOCK_BYTES:
        flaws.append(f"It was cut after {format_bytes(most_bytes)}, to stay within gpu_evidence_max_size.")
    elif ended.exit_code:
        flaws.append(f"{_SCRIPT} ended with status {ended.exit_code}: {' '.join(ended.output.split())[-200:]}")
    return evidence_file(name, content, flaws)


_LONGEST_QUERY_S = 60.0


class _Collector:
    """Each file but the last gets an equal share of time and room, so one that hangs or floods starves no other."""

    def __init__(self, request: EvidenceRequest, scratch: Path) -> None:
        self._request, self._tools = request, Tools(request["host_root"], scratch)
        self._deadline = time.monotonic() + request["timeout_s"]
        self._share_s = min(request["timeout_s"] / len(NODE_FILES), _LONGEST_QUERY_S)
        self._share_bytes = request["most_bytes"] // len(NODE_FILES)
        self._items: list[EvidenceFile] = []
        self._hung: set[str] = set()

    def _output_of(self, file: str, who: str, command: list[str], *, is_ours: bool = False) -> EvidenceFile:
        tools = self._tools
        ended = run_command(
            command,
            self._share_s,
            kept_bytes=self._share_bytes,
            folder=str(tools.scratch),
            environment=tools.environment,
        )
        output, flaws = ended.output, []
        if ended.trouble:
            self._hung.add(file)
            flaws.append(f"{who} {ended.trouble}.")
        elif is_ours and ended.exit_code == GAVE_UP:
            output, _, why = output.rpartition("\n")
            flaws.append(why)
        elif ended.exit_code:  # What a tool says as it fails is evidence too.
            flaws.append(f"{who} ended with status {ended.exit_code}.")
        if ended.is_truncated:
            flaws.append(
                f"Only its last {format_bytes(self._share_bytes)} are kept, to stay within gpu_evidence_max_size."
            )
        return evidence_file(file, output.encode(), flaws)

    def _read(self, file: str, reader: Callable[..., None], *arguments: str) -> EvidenceFile:
        command = bootstrap.command(sys.executable, reader, self._request["host_root"], *arguments)
        return self._output_of(file, "Reading it", command, is_ours=True)

    def _nvidia_smi(self) -> EvidenceFile:
        return self._output_of(NVIDIA_SMI, "nvidia-smi", [self._tools.find_with_the_driver("nvidia-smi"), "-q"])

    def _lspci(self) -> EvidenceFile:
        return self._output_of(LSPCI, "lspci", [self._tools.find("lspci"), "-D", "-nn", "-vvv"])

    def _bug_report(self) -> EvidenceFile:
        # A driver that has hung one query would hang the full report, which makes many.
        falls_back = self._request["bug_report"] == "full" and NVIDIA_SMI in self._hung
        room = self._request["most_bytes"] - sum(len(item["content"]) for item in self._items)
        left_s = max(self._deadline - time.monotonic(), self._share_s)
        item = bug_report(self._tools, "safe" if falls_back else self._request["bug_report"], left_s, room)
        flaws = [*filter(None, [item["why"]]), *["It ran in safe mode, because nvidia-smi had hung."] * falls_back]
        return evidence_file(item["file"], item["content"], flaws)

    def collect(self) -> list[EvidenceFile]:
        # The log is read before any tool asks the driver, which may then flood it.
        ways: dict[str, Callable[[], EvidenceFile]] = {
            PCI_TREE: lambda: self._read(PCI_TREE, print_pci_tree),
            KERNEL_LOG: lambda: self._read(KERNEL_LOG, print_kernel_log, self._request["kernel_log"] or ""),
            NVIDIA_SMI: self._nvidia_smi,
            LSPCI: self._lspci,
            BUG_REPORT: self._bug_report,
        }
        for file, way in ways.items():
            try:
                processes.stop_if_asked()
                self._items.append(way())
            except (ProgramUnavailable, Problem, OSError) as why:
                self._items.append(left_out_file(file, str(why)))
        return self._items


def collect_evidence(request: EvidenceRequest, folder: Path) -> str:
    """The items, packed. The caller removes `folder`."""
    processes.accept_stop_requests()  # A signal then ends the tools too, and lets the caller tidy up.
    scratch = folder / "scratch"
    scratch.mkdir(mode=0o700)
    items = _Collector(request, scratch).collect()
    return pack([{**item, "content": base64.b64encode(item["content"]).decode()} for item in items])
