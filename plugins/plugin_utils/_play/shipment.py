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

_EVIDENCE = "_runner/evidence/"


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
    """Return the probe job's code, packed: all of module_utils except _runner/evidence/, which it does not need."""

    def read() -> dict[str, str]:
        return {path: text for path, text in read_sources(Path(CODE_PATH)).items() if not path.startswith(_EVIDENCE)}

    return packed_once("job", read)


def packed_evidence_code() -> str:
    return packed_once("evidence", lambda: read_sources(Path(CODE_PATH)))
