"""What a measurement or a finding is about."""

from __future__ import annotations

from typing import Literal, TypedDict, get_args

Kind = Literal["node", "gpu", "link", "port", "pair", "group"]
KINDS: tuple[Kind, ...] = get_args(Kind)
# The kinds that have nothing but an id to tell them apart. A link joins two GPUs, and a pair is two nodes.
PART_KINDS: tuple[Kind, ...] = ("link", "port", "pair", "group")


class Subject(TypedDict):
    kind: Kind
    id: str | None  # A GPU's is its PCI address. The node has none, nor has a GPU that never told its address.


NODE: Subject = {"kind": "node", "id": None}


def gpu_subject(address: str | None) -> Subject:
    return {"kind": "gpu", "id": address}


def link_id(source: str, target: str) -> str:
    """From the two GPUs' PCI addresses. Each way is a link of its own."""
    return f"{source}>{target}"


def link_ends(link: str) -> tuple[str, str]:
    source, _, target = link.partition(">")
    return source, target


def kind_noun(kind: str) -> str:
    return "GPU" if kind == "gpu" else kind


def subject_label(subject: Subject) -> str | None:
    """For a sentence: "0000:3b:00.0" or "port mlx5_3/1". None where there is no id."""
    if subject["id"] is None or subject["kind"] == "gpu":
        return subject["id"]
    return f"{subject['kind']} {subject['id']}"
