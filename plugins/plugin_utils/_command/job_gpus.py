"""Which GPUs Slurm has given to the job whose prolog or epilog this is."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...module_utils._hardware.files import read_text
from ...module_utils._hardware.pci.sysfs import RESERVING_DRIVERS, nvidia_gpus

_CONFIG_FOLDERS = ("run/slurm/conf", "etc/slurm", "etc/slurm-llnl")
_SHARES_GPUS = ("SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")


class Unsure(Exception):
    """Nothing may be loaded, as it could be another job's GPU. The message says why."""


class _Card(NamedTuple):
    address: str
    minor: int | None  # as in /dev/nvidia<minor>
    uuid: str | None


def _card(host_root: str, address: str) -> _Card:
    text = read_text(Path(host_root, "proc/driver/nvidia/gpus", address, "information")) or ""
    minor, uuid = (re.search(rf"^{key}:\s*(\S+)", text, re.MULTILINE) for key in ("Device Minor", "GPU UUID"))
    return _Card(address, int(minor[1]) if minor and minor[1].isdigit() else None, uuid[1] if uuid else None)


def _gres_conf(host_root: str, environment: Mapping[str, str]) -> str | None:
    named = [Path(environment["SLURM_CONF"]).parent] if environment.get("SLURM_CONF") else []
    texts = (
        read_text(folder / "gres.conf") for folder in (*named, *(Path(host_root, each) for each in _CONFIG_FOLDERS))
    )
    return next((re.sub("#.*", "", text) for text in texts if text is not None), None)


def _listed_minors(gres_conf: str) -> set[int]:
    spans = (span for listed in re.findall(r"/dev/nvidia\[?([\d,-]+)", gres_conf) for span in listed.split(","))
    ends = (re.findall(r"\d{1,3}", span) for span in spans)
    return {minor for each in ends if each for minor in range(int(each[0]), int(each[-1]) + 1)}


def _in_slurms_order(cards: list[_Card], gres_conf: str | None) -> list[_Card]:
    """Slurm sorts GPUs by their device files, unless NVML or Links gives it the order on the bus."""
    by_file = sorted(cards, key=lambda card: card.minor or 0)
    if gres_conf is None:
        if by_file != cards:
            raise Unsure("the device files are not in the bus's order, and no gres.conf says which Slurm follows")
        return cards
    listed = _listed_minors(gres_conf)
    ordered = cards if re.search(r"AutoDetect\s*=\s*nvml|Links\s*=", gres_conf, re.IGNORECASE) else by_file
    return [card for card in ordered if not listed or card.minor is None or card.minor in listed]


def gpus_of_the_job(host_root: str, environment: Mapping[str, str] = os.environ) -> list[str] | None:
    """Their PCI addresses. None outside a job. Raises Unsure."""
    if not (environment.get("SLURM_JOB_ID") or environment.get("SLURM_JOBID")):
        return None
    visible = environment.get("CUDA_VISIBLE_DEVICES", "")
    if "MIG-" in visible or any(environment.get(name) for name in _SHARES_GPUS):
        raise Unsure("the job has only a part of a GPU")
    on_bus = sorted(each.address for each in nvidia_gpus(host_root) if each.driver not in RESERVING_DRIVERS)
    cards = [_card(host_root, address) for address in on_bus]
    if visible.startswith("GPU-"):
        by_name, names = {card.uuid: card for card in cards}, visible
    elif names := environment.get("SLURM_JOB_GPUS", ""):
        if any(Path(host_root, "proc/driver/nvidia/capabilities").glob("gpu*/mig/gi*")):
            raise Unsure("Slurm's numbers count MIG instances too")
        by_name = {
            str(place): card for place, card in enumerate(_in_slurms_order(cards, _gres_conf(host_root, environment)))
        }
    else:
        return []
    if unknown := [name for name in names.split(",") if name not in by_name]:
        raise Unsure(f"Slurm has given the job GPU {unknown[0][:50]}, which is none of this node's")
    return sorted({by_name[name].address for name in names.split(",")})
