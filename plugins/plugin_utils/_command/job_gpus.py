"""Which GPUs Slurm has given to the job whose prolog this is.

SLURM_JOB_GPUS holds places in slurmd's list of GPUs. This builds that list as Slurm 22.05 to 26.05 do, in
_merge_gres2() of gres.c and _merge_system_gres_conf() of gres_gpu.c.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...module_utils._hardware.files import read_text
from ...module_utils._hardware.pci.sysfs import RESERVING_DRIVERS, nvidia_gpus
from .slurm_config import ConfigLine, NodeConfig, SlurmConfigError, expand, read_node_config
from .slurm_programs import SlurmUnavailable, ask_scontrol, find_scontrol, slurmd_has_nvml

_PARTS_OF_A_GPU = {"shard", "mps"}
_SET_FOR_A_PART = ("SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")
_ONLY_A_PART = "the job has only a part of a GPU"


class JobGpusUnknown(Exception):
    """Nothing may be loaded, as it could be another job's GPU. The message says why."""


class _Card(NamedTuple):
    address: str
    file: str | None  # such as /dev/nvidia3
    uuid: str | None
    model: str | None


class _Configured(NamedTuple):
    """The GPUs that slurm.conf gives the node."""

    files: list[list[str]]  # of each that gres.conf lists
    unlisted: int  # how many more are left to AutoDetect


Numbering = list[list[_Card]]  # By Slurm's number. Only MultipleFiles can make one number stand for several cards.


def _card(host_root: str, address: str) -> _Card:
    text = read_text(Path(host_root, "proc/driver/nvidia/gpus", address, "information")) or ""
    told = dict(re.findall(r"^([^:\n]+):[ \t]*(.*\S)", text, re.MULTILINE))
    file = f"/dev/nvidia{told['Device Minor']}" if told.get("Device Minor", "").isdigit() else None
    return _Card(address, file, told.get("GPU UUID"), told.get("Model"))


def _cards(host_root: str) -> list[_Card]:
    """In the order of their PCI addresses."""
    addresses = sorted(each.address for each in nvidia_gpus(host_root) if each.driver not in RESERVING_DRIVERS)
    cards = [_card(host_root, address) for address in addresses]
    if any(card.file for card in cards):
        return cards
    # The driver is not loaded, so no other job is using a GPU. When it loads, it usually numbers them in this order.
    return [card._replace(file=f"/dev/nvidia{place}") for place, card in enumerate(cards)]


def _by_file(cards: list[_Card]) -> list[_Card]:
    return sorted((card for card in cards if card.file), key=lambda card: (len(card.file or ""), card.file))


def _files_of_each_gpu(line: ConfigLine) -> list[list[str]]:
    if "multiplefiles" in line:
        return [list(expand(line["multiplefiles"]))]
    return [[file] for file in expand(line.get("file") or line.get("files", ""))]


def _configured(config: NodeConfig, card_count: int) -> _Configured:
    """For each type in slurm.conf, Slurm takes that type's lines of gres.conf in turn, until it has enough GPUs."""
    lines = [line for line in config.gres_lines or [] if line["name"].lower() == "gpu"]
    if config.gres is None:
        files = [each for line in lines for each in _files_of_each_gpu(line)]
        if config.autodetect == "off" and len({line.get("type", "").lower() for line in lines}) > 1:
            raise JobGpusUnknown("the node has GPUs of several types, and slurm.conf does not give their order")
        return _Configured(files, 0 if files else card_count)
    wanted: dict[str | None, int] = {}
    for gres in config.gres:
        if gres.name == "gpu":
            wanted[gres.type] = wanted.get(gres.type, 0) + gres.number
    files = []
    for gpu_type, number in wanted.items():
        of_the_type = [line for line in lines if gpu_type in (None, line.get("type", "").lower())]
        files += [each for line in of_the_type for each in _files_of_each_gpu(line)][:number]
    return _Configured(files, sum(wanted.values()) - len(files))


def _as_listed(configured: _Configured, cards: list[_Card]) -> Numbering:
    """Without AutoDetect. A MIG instance has its GPU's file and some under nvidia-caps, and is not that whole card."""
    return [
        [] if any("nvidia-caps" in file for file in files) else [card for card in cards if card.file in files]
        for files in configured.files
    ]


def _detected(configured: _Configured, cards: list[_Card]) -> list[_Card]:
    """The cards that AutoDetect keeps, in the order of their PCI addresses."""
    if any(len(files) > 1 for files in configured.files):
        raise JobGpusUnknown("gres.conf has both AutoDetect and MultipleFiles")
    listed = [card for card in cards if [card.file] in configured.files]
    others = _by_file([card for card in cards if card not in listed])
    if len(listed) < len(configured.files) or len(others) < configured.unlisted:
        raise JobGpusUnknown("Slurm counts more GPUs than the node has now")
    if 0 < configured.unlisted < len(others) and len({card.model for card in others}) > 1:
        raise JobGpusUnknown("Slurm uses only some of the node's GPUs, and gres.conf does not say which")
    return [card for card in cards if card in listed or card in others[: configured.unlisted]]


def _possible_numberings(config: NodeConfig, cards: list[_Card]) -> list[Numbering]:
    if config.gres_lines is None:
        return [[[card] for card in order] for order in (cards, _by_file(cards))]
    configured = _configured(config, len(cards))
    if config.autodetect not in ("nvml", "nvidia", "full"):
        return [_as_listed(configured, cards)]
    has_nvml = False if config.autodetect == "nvidia" else slurmd_has_nvml(config.plugin_folders)
    if config.autodetect == "nvml" and has_nvml is False:  # slurmd then goes on as if AutoDetect were off.
        return [_as_listed(configured, cards)]
    detected = _detected(configured, cards)
    by_address, by_file = [[card] for card in detected], [[card] for card in _by_file(detected)]
    if has_nvml or config.autodetect == "nvml":
        return [by_address]
    return [by_file] if has_nvml is False else [by_address, by_file]


def _addresses(by_name: Mapping[str, list[_Card]], names: str) -> list[str]:
    if unknown := [name for name in names.split(",") if not by_name.get(name)]:
        raise JobGpusUnknown(f"Slurm has given the job GPU {unknown[0][:50]}, which is none of this node's")
    return sorted({card.address for name in names.split(",") for card in by_name[name]})


def _by_number(numbers: str, config: NodeConfig, cards: list[_Card]) -> list[str]:
    answers = [
        _addresses({str(number): each for number, each in enumerate(numbering)}, numbers)
        for numbering in _possible_numberings(config, cards)
    ]
    if any(answer != answers[0] for answer in answers):
        source = "no gres.conf says" if config.gres_lines is None else "AutoDetect=full does not say"
        raise JobGpusUnknown(f"the device files are not in the bus's order, and {source} which Slurm follows")
    return answers[0]


def _shares_gpus(config: NodeConfig) -> bool:
    names = {line["name"].lower() for line in config.gres_lines or []}
    names.update(config.gres_types if config.gres is None else (gres.name for gres in config.gres))
    return bool(names & _PARTS_OF_A_GPU)


def _require_whole_gpus(job: str, scontrol: Sequence[str]) -> None:
    """In a prolog's environment, a job that has a shard looks like one that has the whole GPU."""
    try:
        shown = ask_scontrol(find_scontrol(scontrol), "--details", "show", "job", job)
    except SlurmUnavailable as why:
        raise JobGpusUnknown(
            f"the job may have only a part of a GPU, and Slurm cannot say ({str(why).rstrip('.')})"
        ) from None
    allocations = re.findall(r"^ +Nodes=.* GRES=(\S*)", shown, re.MULTILINE)
    names = {name for each in allocations for name in re.findall(r"(?:^|,)([a-z]+)", each)}
    if names & _PARTS_OF_A_GPU:
        raise JobGpusUnknown(_ONLY_A_PART)
    if "gpu" not in names:
        raise JobGpusUnknown("the job may have only a part of a GPU, as scontrol shows no whole one")


def job_gpu_addresses(
    host_root: str, environment: Mapping[str, str] = os.environ, scontrol: Sequence[str] = ()
) -> list[str] | None:
    """Their PCI addresses. None outside a job. `scontrol` is gpu_gate_scontrol. Raises Unsure."""
    if not (job := environment.get("SLURM_JOB_ID") or environment.get("SLURM_JOBID")):
        return None
    visible, numbers = environment.get("CUDA_VISIBLE_DEVICES", ""), environment.get("SLURM_JOB_GPUS", "")
    if "MIG-" in visible or any(environment.get(name) for name in _SET_FOR_A_PART):
        raise JobGpusUnknown(_ONLY_A_PART)
    if not (numbers or visible.startswith("GPU-")):
        return []
    try:
        config = read_node_config(host_root, environment)
    except SlurmConfigError as why:
        raise JobGpusUnknown(str(why)) from None
    if _shares_gpus(config):
        _require_whole_gpus(job, scontrol)
    cards = _cards(host_root)
    if visible.startswith("GPU-"):
        return _addresses({card.uuid: [card] for card in cards if card.uuid}, visible)
    if any(Path(host_root, "proc/driver/nvidia/capabilities").glob("gpu*/mig/gi*")):
        raise JobGpusUnknown("Slurm's numbers count MIG instances too")
    return _by_number(numbers, config, cards)
