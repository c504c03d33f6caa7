"""The code that a node's job runs. Ansible would parse all of it to learn what to ship, and ship it with every call."""

from __future__ import annotations

from pathlib import Path

from ...module_utils._core.cache import cached
from ...module_utils._runner.job.packing import pack
from ...module_utils._worker.bootstrap import CODE_PATH
from .ledger import keep, kept

_FOR_ALL_HOSTS = "all"


def node_code() -> str:
    """Each file's text by its path, packed."""
    if not (code := kept(_FOR_ALL_HOSTS, "code")):
        paths = sorted(map(str, Path(CODE_PATH).rglob("*.py")))
        files = {path.removeprefix(f"{CODE_PATH}/"): Path(path).read_text(encoding="utf-8") for path in paths}
        code = cached("shipment", "\0".join([*files, *files.values()]), lambda: pack([files]).encode()).decode()
        keep(_FOR_ALL_HOSTS, "code", code)
    return str(code)
