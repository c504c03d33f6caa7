"""Writes the Slurm hooks' syslog messages, and two files: why a hook last failed, and when the node was resumed."""

from __future__ import annotations

import contextlib
import os
import syslog
import time
from pathlib import Path

from ....module_utils._core.finding import BEFORE_OUTPUT, Finding, check_and_subject
from ....module_utils._core.node_state import hook_notes_folder, trouble_file
from ....module_utils._core.trust import first_untrusted_path
from ....module_utils._core.units import utc_now
from ..._report.atomic import write_atomically
from ..._report.text import sentence

_LONGEST_LINE = 600
# A node that the health check has resumed this often within this time is flapping. If it is drained again, it is not
# resumed automatically.
_FLAPPING_RESUMES, _FLAPPING_WINDOW_S = 2, 86400


def describe_finding(finding: Finding) -> str:
    """Return a finding as one line. The output of a site's own check command is cut off, as it may hold a secret."""
    return f"{check_and_subject(finding)}: {finding['message'].partition(BEFORE_OUTPUT)[0]}"


class HookLog:
    """A hook's syslog messages and state files. File errors are ignored, so that hooks work on a full disk."""

    def __init__(self, hook: str, host_root: str) -> None:
        self.hook, self.host_root = hook, host_root

    def to_syslog(self, text: str, priority: int = syslog.LOG_WARNING) -> None:
        job = os.environ.get("SLURM_JOB_ID")
        source = f"{self.hook} of job {job}" if job else self.hook
        syslog.openlog("fleetcheck-gpu", facility=syslog.LOG_DAEMON)
        syslog.syslog(priority, sentence(f"{source}: {text}", _LONGEST_LINE))

    def _write(self, path: Path, text: str) -> None:
        if first_untrusted_path(str(path.parent), may_be_absent=True):
            return
        mask = os.umask(0o022)  # A playbook that runs as another user must be able to read these files.
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, text)
        os.umask(mask)

    def report_trouble(self, why: str) -> None:
        """Log why the hook could not do its work, and save that in a file. The host probe later warns of it."""
        self.to_syslog(why, syslog.LOG_ERR)
        self._write(trouble_file(self.host_root, self.hook), sentence(f"At {utc_now()}: {why}", _LONGEST_LINE) + "\n")

    def clear_trouble(self) -> None:
        with contextlib.suppress(OSError):
            trouble_file(self.host_root, self.hook).unlink()

    @property
    def _resumes_file(self) -> Path:
        return hook_notes_folder(self.host_root) / "resumes"

    def _recent_resumes(self) -> list[int]:
        try:
            times = [int(word) for word in self._resumes_file.read_text().split()]
        except (OSError, ValueError):
            return []
        return [at for at in times if 0 <= time.time() - at < _FLAPPING_WINDOW_S]

    def count_a_resume(self) -> None:
        self._write(self._resumes_file, " ".join(map(str, [*self._recent_resumes(), int(time.time())])))

    def is_flapping(self) -> bool:
        return len(self._recent_resumes()) >= _FLAPPING_RESUMES

    def forget_resumes(self) -> None:
        with contextlib.suppress(OSError):
            self._resumes_file.unlink()
