"""Reads an AMD card's folder ras/: the error counters of its blocks, and its bad pages.

A read moves the hardware's newest errors into the driver's totals, which stay. The file xgmi_error, beside this folder,
is different: a read clears it for every other monitor, so it is never opened.
"""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from ..device import BlockErrors, Ras
from ..files import read_text

MEMORY_BLOCK, XGMI_BLOCK, PCIE_BLOCK = "umc", "xgmi_wafl", "pcie_bif"
_MOST_BAD_PAGE_BYTES = 4 << 20  # 150,000 pages, which is far more than a driver accepts


def _counter_files(folder: Path) -> dict[str, Path]:
    """Return each block's file. Its name depends on whether the driver uses ACA, the newer way to collect errors."""
    files = {path.name.removesuffix("_err_count"): path for path in folder.glob("*_err_count")}
    return files | {path.name.removeprefix("aca_"): path for path in folder.glob("aca_*")}


def _read_block(path: Path) -> BlockErrors | None:
    """Return None if the read fails, or gives "Query currently inaccessible", as it does during a reset."""
    counts = dict(re.findall(r"^(ue|ce|de): ([0-9]{1,20})$", read_text(path) or "", re.MULTILINE))
    if not {"ue", "ce"} <= counts.keys():
        return None
    return {"corrected": int(counts["ce"]), "uncorrected": int(counts["ue"]), "deferred": int(counts.get("de", 0))}


def read_bad_pages(folder: Path) -> Counter[str] | None:
    """Count the bad pages by their flag: R is retired, P is pending, and F could not be retired."""
    text = read_text(folder / "gpu_vram_bad_pages", _MOST_BAD_PAGE_BYTES)
    return None if text is None else Counter(re.findall(r"^0x\w+ : 0x\w+ : ([RPF])$", text, re.MULTILINE))


def read_ras(folder: Path) -> Ras:
    blocks = {name: _read_block(path) for name, path in sorted(_counter_files(folder).items())}
    pages = read_bad_pages(folder)
    return {
        "blocks": {name: errors for name, errors in blocks.items() if errors},
        "unread_blocks": [name for name, errors in blocks.items() if not errors],
        "pending_pages": None if pages is None else pages["P"],
        "unretirable_pages": None if pages is None else pages["F"],
    }


def ecc_blocks(ras: Ras) -> dict[str, BlockErrors]:
    """Return the blocks whose errors are in memory, caches or registers, and not on a link."""
    return {name: errors for name, errors in ras["blocks"].items() if name not in (XGMI_BLOCK, PCIE_BLOCK)}


def has_ecc(folder: Path) -> bool | None:
    """The lowest bit of the feature mask stands for the memory's block."""
    mask = re.match(r"feature mask: 0x([0-9a-f]+)", read_text(folder / "features") or "")
    return bool(int(mask[1], 16) & 1) if mask else None
