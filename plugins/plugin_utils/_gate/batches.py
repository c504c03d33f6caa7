"""Sorts hosts by the scheduler that they belong to."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from ...module_utils._core.input import BadInput
from .decision import GatedHost
from .settings import Cluster
from .turns import Candidate

_Host = TypeVar("_Host", Candidate, GatedHost)


def by_cluster(hosts: Iterable[_Host]) -> dict[Cluster, list[_Host]]:
    """Leaves out those with no scheduler."""
    clusters: dict[Cluster, list[_Host]] = {}
    owners: dict[tuple[Cluster, str], str] = {}
    for host in hosts:
        settings = host.settings
        if cluster := settings.cluster:
            clusters.setdefault(cluster, []).append(host)
            # If two hosts name one node, the pass of one could open it although the other has failed.
            owner = owners.setdefault((replace(cluster, timeout_s=0), settings.node), settings.host)
            if owner != settings.host:
                raise BadInput(f"{owner} and {settings.host} have the same gpu_gate_node_name, {settings.node}.")
    return clusters
