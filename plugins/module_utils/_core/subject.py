"""A subject is what a measurement or a finding is about, such as {"kind": "port", "id": "mlx5_3/1"}."""

from __future__ import annotations

from typing import Literal, TypedDict, get_args

Kind = Literal["node", "gpu", "instance", "link", "port", "pair", "group", "domain"]
KINDS: tuple[Kind, ...] = get_args(Kind)
# Entries of these kinds are identified by the key `id`. A link joins two GPUs, a pair is two nodes, and a group is the
# GPUs that run a collective together. A domain is the nodes that NVLink joins.
PART_KINDS: tuple[Kind, ...] = ("link", "port", "pair", "group", "domain")


class Subject(TypedDict):
    kind: Kind
    id: str | None  # For a GPU, its PCI address. None for the node, and for a GPU whose address is unknown.


NODE: Subject = {"kind": "node", "id": None}


def gpu_subject(address: str | None) -> Subject:
    return {"kind": "gpu", "id": address}


def instance_id(address: str, gpu_instance: int, compute_instance: int) -> str:
    """Return a MIG instance's id: its parent GPU's PCI address, and the two numbers that nvidia-smi shows for it."""
    return f"{address}/{gpu_instance}/{compute_instance}"


def part_of(subject: Subject) -> Subject:
    """Return the hardware that the subject stands for. For a MIG instance, that is its parent GPU."""
    if subject["kind"] == "instance":
        return gpu_subject(str(subject["id"]).partition("/")[0])
    return subject


def link_id(source: str, target: str) -> str:
    """Return the id of the link from one GPU's PCI address to another's. Each direction is a separate link."""
    return f"{source}>{target}"


def link_ends(link: str) -> tuple[str, str]:
    source, _, target = link.partition(">")
    return source, target


def kind_noun(kind: str) -> str:
    return "GPU" if kind == "gpu" else kind


def subject_label(subject: Subject) -> str | None:
    """Name the subject's hardware, such as "0000:3b:00.0" or "port mlx5_3/1". None if it has no id."""
    subject = part_of(subject)
    if subject["id"] is None or subject["kind"] == "gpu":
        return subject["id"]
    return f"{subject['kind']} {subject['id']}"
