"""Works out which GPUs or MIG instances Slurm has given to a user's job, so that its prolog loads no other job's.

SLURM_JOB_GPUS holds indexes into slurmd's own list of GPUs, whose order depends on gres.conf. This file rebuilds that
list as Slurm 22.05 to 26.05 do, in _merge_gres2() of gres.c and _merge_system_gres_conf() of gres_gpu.c.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...module_utils._core.subject import instance_id
from ...module_utils._hardware.amdgpu.kfd import partitions_of
from ...module_utils._hardware.files import read_text
from ...module_utils._hardware.pci.sysfs import RESERVING_DRIVERS, amd_gpus, nvidia_gpus
from .._settings.hostlists import expand_hostlist
from .slurm_config import ConfigLine, NodeConfig, SlurmConfigError, read_node_config
from .slurm_programs import SlurmUnavailable, ask_scontrol, find_scontrol, slurmd_has_nvml

# The resources by which Slurm gives a job only a part of a GPU, and the variables that Slurm then sets.
_SHARED_GPU_GRES = {"shard", "mps"}
_SHARED_GPU_VARIABLES = ("SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")
_MIG_MINOR = re.compile(r"^gpu(\d+)/gi(\d+)/ci(\d+)/access (\d+)$", re.MULTILINE)
_ONLY_A_PART = "the job has only a part of a GPU"


class JobGpusUnknown(Exception):
    """It is not certain which GPUs the job has, so none may be loaded. The message says why."""


class _Gpu(NamedTuple):
    address: str  # or a MIG instance's id
    file: str | None  # The device file, such as /dev/nvidia3.
    uuid: str | None
    model: str | None


class _ConfiguredGpus(NamedTuple):
    """The GPUs that slurm.conf gives the node."""

    files: list[list[str]]  # For each GPU that gres.conf lists, its device files.
    unlisted: int  # How many more GPUs slurm.conf gives the node. AutoDetect must find these.


# For each of Slurm's GPU numbers, the GPUs that it stands for. That is one GPU, unless gres.conf uses MultipleFiles.
Numbering = list[list[_Gpu]]


def _read_gpu(host_root: str, address: str) -> _Gpu:
    text = read_text(Path(host_root, "proc/driver/nvidia/gpus", address, "information")) or ""
    fields = dict(re.findall(r"^([^:\n]+):[ \t]*(.*\S)", text, re.MULTILINE))
    file = f"/dev/nvidia{fields['Device Minor']}" if fields.get("Device Minor", "").isdigit() else None
    return _Gpu(address, file, fields.get("GPU UUID"), fields.get("Model"))


def _read_amd_card(host_root: str, address: str) -> _Gpu:
    partitions = partitions_of(host_root, address)
    if len(partitions) > 1:  # Slurm counts each partition as a GPU, and the probes load only whole cards.
        raise JobGpusUnknown(_ONLY_A_PART)
    file = f"/dev/dri/renderD{partitions[0].properties.get('drm_render_minor')}" if partitions else None
    return _Gpu(address, file, None, None)


def _read_gpus(host_root: str) -> list[_Gpu]:
    """Return the node's GPUs in the order of their PCI addresses."""
    addresses = sorted(device.address for device in nvidia_gpus(host_root) if device.driver not in RESERVING_DRIVERS)
    if not addresses:
        return [_read_amd_card(host_root, card.address) for card in amd_gpus(host_root)]
    gpus = [_read_gpu(host_root, address) for address in addresses]
    if any(gpu.file for gpu in gpus):
        return gpus
    # The driver is not loaded, so no other job can be using a GPU, and a guess is safe. The driver usually numbers
    # the device files in the order of the PCI addresses.
    return [gpu._replace(file=f"/dev/nvidia{index}") for index, gpu in enumerate(gpus)]


def _read_instances(host_root: str, gpus: list[_Gpu]) -> list[_Gpu]:
    """Return the MIG instances that exist, each with the device file that gives access to its compute instance."""
    driver, by_file = Path(host_root, "proc/driver"), {gpu.file: gpu for gpu in gpus}
    minors = read_text(driver / "nvidia-caps/mig-minors") or ""
    instances = []
    for gpu, gpu_instance, compute_instance, minor in _MIG_MINOR.findall(minors):
        folder = driver / f"nvidia/capabilities/gpu{gpu}/mig/gi{gpu_instance}/ci{compute_instance}"
        if (parent := by_file.get(f"/dev/nvidia{gpu}")) and folder.is_dir():
            name = instance_id(parent.address, int(gpu_instance), int(compute_instance))
            instances.append(_Gpu(name, f"/dev/nvidia-caps/nvidia-cap{minor}", None, parent.model))
    return instances


def _in_device_file_order(gpus: list[_Gpu]) -> list[_Gpu]:
    return sorted((gpu for gpu in gpus if gpu.file), key=lambda gpu: (len(gpu.file or ""), gpu.file))


def _files_of_each_gpu(line: ConfigLine) -> list[list[str]]:
    if "multiplefiles" in line:
        return [list(expand_hostlist(line["multiplefiles"]))]
    return [[file] for file in expand_hostlist(line.get("file") or line.get("files", ""))]


def _configured_gpus(config: NodeConfig, gpu_count: int) -> _ConfiguredGpus:
    """Return the GPUs that the config files give the node, in Slurm's order.

    For each GPU type in slurm.conf, Slurm reads that type's lines of gres.conf until it has as many GPUs as stated.
    """
    lines = [line for line in config.gres_lines or [] if line["name"].lower() == "gpu"]
    if config.gres is None:  # slurm.conf does not list the node, so gres.conf alone decides.
        files = [gpu_files for line in lines for gpu_files in _files_of_each_gpu(line)]
        if config.autodetect == "off" and len({line.get("type", "").lower() for line in lines}) > 1:
            raise JobGpusUnknown("the node has GPUs of several types, and slurm.conf does not give their order")
        return _ConfiguredGpus(files, 0 if files else gpu_count)
    wanted: dict[str | None, int] = {}
    for gres in config.gres:
        if gres.name == "gpu":
            wanted[gres.type] = wanted.get(gres.type, 0) + gres.number
    files = []
    for gpu_type, number in wanted.items():
        of_the_type = [line for line in lines if gpu_type in (None, line.get("type", "").lower())]
        files += [gpu_files for line in of_the_type for gpu_files in _files_of_each_gpu(line)][:number]
    return _ConfiguredGpus(files, sum(wanted.values()) - len(files))


def _numbering_without_autodetect(configured: _ConfiguredGpus, gpus: list[_Gpu]) -> Numbering:
    """Return the GPUs in the order in which gres.conf lists their device files."""
    numbering: Numbering = []
    for files in configured.files:
        if any("nvidia-caps" in file for file in files):
            # A MIG instance lists its parent GPU's device file too, but must not count as that GPU.
            files = [file for file in files if "nvidia-caps" in file]
        numbering.append([gpu for gpu in gpus if gpu.file in files])
    return numbering


def _autodetected_gpus(configured: _ConfiguredGpus, gpus: list[_Gpu]) -> list[_Gpu]:
    """Return the GPUs that Slurm uses under AutoDetect, in the order of their PCI addresses."""
    if any(len(files) > 1 for files in configured.files):
        raise JobGpusUnknown("gres.conf has both AutoDetect and MultipleFiles")
    listed = [gpu for gpu in gpus if [gpu.file] in configured.files]
    others = _in_device_file_order([gpu for gpu in gpus if gpu not in listed])
    if len(listed) < len(configured.files) or len(others) < configured.unlisted:
        raise JobGpusUnknown("Slurm counts more GPUs than the node has now")
    if 0 < configured.unlisted < len(others) and len({gpu.model for gpu in others}) > 1:
        raise JobGpusUnknown("Slurm uses only some of the node's GPUs, and gres.conf does not say which")
    return [gpu for gpu in gpus if gpu in listed or gpu in others[: configured.unlisted]]


def _possible_numberings(config: NodeConfig, gpus: list[_Gpu]) -> list[Numbering]:
    """Return each way in which slurmd may have numbered the GPUs. There are two if we cannot tell which it used."""
    if config.gres_lines is None:
        return [[[gpu] for gpu in order] for order in (gpus, _in_device_file_order(gpus))]
    configured = _configured_gpus(config, len(gpus))
    is_amd = any((gpu.file or "").startswith("/dev/dri/") for gpu in gpus)
    if is_amd and config.autodetect in ("rsmi", "full"):
        detected = _autodetected_gpus(configured, gpus)
        return [[[gpu] for gpu in order] for order in (detected, _in_device_file_order(detected))]
    if config.autodetect not in ("nvml", "nvidia", "full"):
        return [_numbering_without_autodetect(configured, gpus)]
    has_nvml = False if config.autodetect == "nvidia" else slurmd_has_nvml(config.plugin_folders)
    if config.autodetect == "nvml" and has_nvml is False:  # slurmd then goes on as if AutoDetect were off.
        return [_numbering_without_autodetect(configured, gpus)]
    detected = _autodetected_gpus(configured, gpus)
    by_address, by_file = [[gpu] for gpu in detected], [[gpu] for gpu in _in_device_file_order(detected)]
    if has_nvml or config.autodetect == "nvml":
        return [by_address]
    if has_nvml is False:
        return [by_file]
    return [by_address, by_file]


def _addresses_of(by_name: Mapping[str, list[_Gpu]], names: str) -> list[str]:
    """Return the PCI addresses for a list of GPU numbers or UUIDs with commas between them."""
    if unknown := [name for name in names.split(",") if not by_name.get(name)]:
        raise JobGpusUnknown(f"Slurm has given the job GPU {unknown[0][:50]}, which is none of this node's")
    return sorted({gpu.address for name in names.split(",") for gpu in by_name[name]})


def _addresses_of_numbers(numbers: str, config: NodeConfig, gpus: list[_Gpu]) -> list[str]:
    """Return the PCI addresses for SLURM_JOB_GPUS, provided that every possible numbering gives the same ones."""
    answers = [
        _addresses_of({str(number): group for number, group in enumerate(numbering)}, numbers)
        for numbering in _possible_numberings(config, gpus)
    ]
    if any(answer != answers[0] for answer in answers):
        source = "no gres.conf says" if config.gres_lines is None else f"AutoDetect={config.autodetect} does not say"
        raise JobGpusUnknown(f"the device files are not in the bus's order, and {source} which Slurm follows")
    return answers[0]


def _shares_gpus(config: NodeConfig) -> bool:
    """Return whether Slurm may give a job only a part of one of this node's GPUs."""
    names = {line["name"].lower() for line in config.gres_lines or []}
    names.update(config.gres_types if config.gres is None else (gres.name for gres in config.gres))
    return bool(names & _SHARED_GPU_GRES)


def _require_whole_gpus(job: str, scontrol: Sequence[str]) -> None:
    """Raise JobGpusUnknown unless scontrol shows that the user's job has whole GPUs.

    A prolog's environment cannot show this: it looks the same for a job that has only a shard of a GPU.
    """
    try:
        job_details = ask_scontrol(find_scontrol(scontrol), "--details", "show", "job", job)
    except SlurmUnavailable as error:
        raise JobGpusUnknown(
            f"the job may have only a part of a GPU, and Slurm cannot say ({str(error).rstrip('.')})"
        ) from None
    allocations = re.findall(r"^ +Nodes=.* GRES=(\S*)", job_details, re.MULTILINE)
    names = {name for gres in allocations for name in re.findall(r"(?:^|,)([a-z]+)", gres)}
    if names & _SHARED_GPU_GRES:
        raise JobGpusUnknown(_ONLY_A_PART)
    if "gpu" not in names:
        raise JobGpusUnknown("the job may have only a part of a GPU, as scontrol shows no whole one")


def job_gpu_addresses(
    host_root: str, environment: Mapping[str, str] = os.environ, scontrol: Sequence[str] = ()
) -> list[str] | None:
    """Return the PCI addresses of the Slurm job's GPUs, and the UUIDs or ids of its MIG instances. None outside a job.

    `scontrol` is gpu_gate_scontrol. Raises JobGpusUnknown.
    """
    if not (job := environment.get("SLURM_JOB_ID") or environment.get("SLURM_JOBID")):
        return None
    visible, numbers = environment.get("CUDA_VISIBLE_DEVICES", ""), environment.get("SLURM_JOB_GPUS", "")
    if any(environment.get(name) for name in _SHARED_GPU_VARIABLES):
        raise JobGpusUnknown(_ONLY_A_PART)
    if not (numbers or visible.startswith(("GPU-", "MIG-"))):
        return []
    try:
        config = read_node_config(host_root, environment)
    except SlurmConfigError as error:
        raise JobGpusUnknown(str(error)) from None
    if _shares_gpus(config):
        _require_whole_gpus(job, scontrol)
    gpus = _read_gpus(host_root)
    if visible.startswith("GPU-") or "MIG-" in visible:  # Under AutoDetect, Slurm names an instance by its UUID.
        instances = {name: [_Gpu(name, None, name, None)] for name in visible.split(",") if name.startswith("MIG-")}
        return _addresses_of({gpu.uuid: [gpu] for gpu in gpus if gpu.uuid} | instances, visible)
    if any(Path(host_root, "proc/driver/nvidia/capabilities").glob("gpu*/mig/gi*")):
        if config.gres_lines is None or config.autodetect != "off":
            raise JobGpusUnknown("Slurm's numbers count MIG instances too")
        gpus += _read_instances(host_root, gpus)
    return _addresses_of_numbers(numbers, config, gpus)
