"""The settings that choose the way to the nodes: gpu_fanout and gpu_fanout_gateways."""

from __future__ import annotations

import itertools

from ...module_utils._core.input import BadInput, parse_choice, shown
from .hostlists import expand_hostlist, split_list
from .variables import Variables, as_list, parse_structured

FANOUT, GATEWAYS = "gpu_fanout", "gpu_fanout_gateways"
_MAX_GATEWAYS = 64


def uses_clustershell(variables: Variables) -> bool:
    return parse_choice(variables.get(FANOUT, "ansible"), FANOUT, ("ansible", "clustershell")) == "clustershell"


def read_gateways(variables: Variables) -> list[str]:
    """Return the names of a host's gateways. They may be a list, or text such as `gw1, gw2` or `gw[1-2]`."""
    given = variables.get(GATEWAYS, [])
    if isinstance(given, str) and given.lstrip().startswith("["):
        given = parse_structured(given, GATEWAYS)
    names: list[str] = []
    for entry in as_list(given):
        if not isinstance(entry, str):
            raise BadInput(f"{GATEWAYS} has {shown(entry)}, but must be host names. Set it for each group of nodes.")
        for hostlist in split_list(entry):
            names += itertools.islice(expand_hostlist(hostlist), _MAX_GATEWAYS + 1)
    if len(names) > _MAX_GATEWAYS:
        raise BadInput(f"{GATEWAYS} names more than {_MAX_GATEWAYS} gateways for one host.")
    if odd := next((name for name in names if name.startswith("-") or "[" in name or "]" in name), None):
        raise BadInput(f"{GATEWAYS} has {shown(odd)}, which is no host name. Write a range as gw[1-4].")
    return list(dict.fromkeys(names))
