"""Puts the processes of a user's job on stand-in nodes. They are real processes, which answer as NCCL does."""

import contextlib
import json
import os
import subprocess
import sys

from tests.support import nccl_job
from tests.support.sshd import free_port

RANK_COMMAND = [sys.executable, "-S", nccl_job.__file__]


def show_process(node, pid, gpu, memory_bytes=30 << 30):
    """Let a stand-in node see a process of this machine, and have its driver list the process on a GPU."""
    (node.root / "proc").mkdir(parents=True, exist_ok=True)
    for name in (str(pid), "self"):
        if not (link := node.root / "proc" / name).is_symlink():
            link.symlink_to(f"/proc/{name}")
    listed = gpu.nvml["nvmlDeviceGetComputeRunningProcesses"]["value"]
    gpu.answer("GetComputeRunningProcesses", [*listed, {"pid": pid, "usedGpuMemory": memory_bytes}])


class RunningJob(contextlib.ExitStack):
    def __init__(self, folder, nodes, version=nccl_job.WITH_JSON, port=None, **environment):
        """Start a rank on each GPU of the nodes. The ranks of one node share a port, as NCCL's do."""
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self._file, self.processes, self.pids = folder / "job.json", [], []
        (folder / "libnccl.so.2").write_text(f"\x7fELF\0NCCL version {version}+cuda13.0\0")
        self._job = {"version": version, "ranks": []}
        for node in nodes:
            settings = environment | {"NCCL_RAS_ADDR": f"localhost:{port or free_port()}"}
            for index, gpu in enumerate(node.gpus):
                settings["RANK"] = str(len(self.pids))
                command = [*RANK_COMMAND, self._file]
                process = self.enter_context(
                    subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE)
                )
                self.callback(process.kill)
                self.processes.append(process)
                self.pids.append(int(process.stdout.readline()))
                self._job["ranks"].append(["127.0.0.1", self.pids[-1], index])
                show_process(node, self.pids[-1], gpu)
        self.plant()

    def plant(self, **fault):
        """See `_reply` in nccl_job.py."""
        self._file.write_text(json.dumps(self._job | fault))
