"""Packs the code of the probe job, which is sent to the node once, as an option of the module call that starts the job.

If the module imported that code, Ansible would parse all of it and send it again with every call.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ...module_utils._core.cache import cached
from ...module_utils._runner.job.packing import pack
from ...module_utils._worker.bootstrap import CODE_PATH
from . import store

_EVIDENCE, _REPAIR = "_runner/evidence/", "_runner/repair/"
_USED_BY_A_REPAIR = ("_core/", "_hardware/", "_worker/", "_runtime/", "_runner/__init__.py", "_runner/job/", _REPAIR)


def read_sources(folder: Path, prefix: str = "") -> dict[str, str]:
    """Return the text of each Python file under a folder, keyed by `prefix` plus the file's relative path."""
    paths = sorted(map(str, folder.rglob("*.py")))
    return {prefix + path.removeprefix(f"{folder}/"): Path(path).read_text(encoding="utf-8") for path in paths}


def packed_once(name: str, read: Callable[[], dict[str, str]]) -> str:
    """Return the files that `read` gives, packed into one string. All forks share it, cached under `name`."""
    if not (code := store.CODE.read(name)):
        files = read()
        code = cached("shipment", "\0".join([*files, *files.values()]), lambda: pack([files]).encode()).decode()
        store.CODE.write(code, name)
    return code


def packed_job_code() -> str:
    """Return the probe job's code, packed: all of module_utils except what collects evidence and what repairs."""

    def read() -> dict[str, str]:
        sources = read_sources(Path(CODE_PATH))
        return {path: text for path, text in sources.items() if not path.startswith((_EVIDENCE, _REPAIR))}

    return packed_once("job", read)


def packed_evidence_code() -> str:
    return packed_once("evidence", lambda: read_sources(Path(CODE_PATH)))


def packed_repair_code() -> str:
    """Return the code of the repair steps, packed. It goes with every status call, so it leaves the probes out."""

    def read() -> dict[str, str]:
        sources = read_sources(Path(CODE_PATH))
        return {path: text for path, text in sources.items() if path.startswith(_USED_BY_A_REPAIR)}

    return packed_once("repair", read)
