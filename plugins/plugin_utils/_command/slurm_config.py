"""What slurm.conf and gres.conf say of this node's generic resources (GRES), read as slurmd reads them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from .._settings.hostlists import expand_hostlist, split_list
from .config import short_host_name

# Where to look for Slurm's files, after the folder of $SLURM_CONF. A configless node keeps them in run/slurm/conf.
_USUAL_FOLDERS = ("run/slurm/conf", "etc/slurm", "etc/slurm-llnl")
_DEEPEST_INCLUDE = 10
_MULTIPLIERS = {suffix: 1024**power for power, suffix in enumerate(["", "k", "m", "g", "t", "p"])}

ConfigLine = dict[str, str]  # One line's Key=Value pairs, in their order, with the keys in lower case.


class SlurmConfigError(Exception):
    """One of Slurm's files cannot be read. The message says which file, and why."""


class Gres(NamedTuple):
    """One item of a node's Gres=, such as gpu:h100:8."""

    name: str
    type: str | None
    number: int


class NodeConfig(NamedTuple):
    gres_types: list[str]  # GresTypes in slurm.conf, which is for the whole cluster.
    gres: list[Gres] | None  # The node's Gres=. None if slurm.conf does not list the node, as with a dynamic node.
    plugin_folders: list[str]
    autodetect: str
    gres_lines: list[ConfigLine] | None  # The node's lines of gres.conf, in slurmd's order. None with no gres.conf.


def _lists_node(hostlist: str, node: str) -> bool:
    # A cloud's slurm.conf may list a hundred thousand nodes, so expand only the ranges that could hold this node.
    return any(
        node in expand_hostlist(item) for item in split_list(hostlist) if node.startswith(item.partition("[")[0])
    )


class _SlurmFiles(NamedTuple):
    """Reads the files in Slurm's configuration folder, and follows their Include lines."""

    folder: Path
    root: str  # An absolute path in an Include line is taken as relative to this folder.
    cluster: str  # The cluster's name, which replaces %c in an Include line.

    def _included_path(self, name: str, including_file: Path) -> Path:
        name = name.replace("%c", self.cluster.lower())
        if os.path.isabs(name):
            return Path(self.root, name.lstrip("/"))
        # Newer Slurm releases look for the file beside slurm.conf, and older ones beside the including file.
        return self.folder / name if (self.folder / name).exists() else including_file.parent / name

    def lines(self, path: Path, depth: int = 0) -> Iterator[ConfigLine]:
        if depth > _DEEPEST_INCLUDE:
            raise SlurmConfigError(f"{path} includes itself")
        try:
            text = path.read_text(errors="replace")
        except OSError as error:
            raise SlurmConfigError(f"{path} cannot be read ({error.strerror})") from None
        without_comments = re.sub(r"(?<!\\)#.*", "", text)
        for line in re.sub(r"\\[ \t\r]*\n", "", without_comments).splitlines():
            if include := re.match(r"include\s+(\S+)", line, re.IGNORECASE):
                if "*" not in include[1]:  # Slurm ignores an Include with a wildcard.
                    yield from self.lines(self._included_path(include[1], path), depth + 1)
            elif pairs := re.findall(r'([\w.]+)\s*=\s*("[^"]*"|\S+)', line):
                yield {key.lower(): value.strip('"') for key, value in pairs}

    def read(self, name: str) -> list[ConfigLine] | None:
        return list(self.lines(self.folder / name)) if os.path.lexists(self.folder / name) else None


def _find_files(host_root: str, environment: Mapping[str, str]) -> _SlurmFiles:
    """Find Slurm's configuration folder: the first candidate that has a gres.conf, or else the first of all."""
    places = [(Path(host_root, folder), host_root) for folder in _USUAL_FOLDERS]
    if named := environment.get("SLURM_CONF"):
        places.insert(0, (Path(named).parent, "/"))
    folder, root = next((place for place in places if os.path.lexists(place[0] / "gres.conf")), places[0])
    return _SlurmFiles(folder, root, environment.get("SLURM_CLUSTER_NAME", ""))


def _parse_gres(item: str) -> Gres:
    name, *rest = (word for word in item.partition("(")[0].lower().split(":") if word != "no_consume")
    number = 1
    if rest and (count := re.fullmatch(r"(\d+)([kmgtp]?)", rest[-1])):
        number = int(count[1]) * _MULTIPLIERS[count[2]]
        rest.pop()
    return Gres(name, rest[0] if rest else None, number)


def _gres_of(node: str, slurm_conf: list[ConfigLine]) -> list[Gres] | None:
    default = ""
    for line in slurm_conf:
        hostlist = line.get("nodename", "")
        if hostlist.upper() == "DEFAULT":
            default = line.get("gres", default)
        elif _lists_node(hostlist, node):
            return [_parse_gres(item) for item in split_list(line.get("gres", default))]
    return None


def _autodetect(node: str, gres_conf: list[ConfigLine]) -> str:
    """Return the AutoDetect that applies to the node. A line that names the node wins over a line for all nodes.

    On a line with no NodeName=, Slurm heeds AutoDetect only if it is the line's first key.
    """
    for_the_node = [line for line in gres_conf if "autodetect" in line and _lists_node(line.get("nodename", ""), node)]
    for_all = [line for line in gres_conf if next(iter(line)) == "autodetect" and "nodename" not in line]
    lines = for_the_node or for_all
    return lines[-1]["autodetect"].lower() if lines else "off"


def _gres_lines(node: str, gres_conf: list[ConfigLine]) -> list[ConfigLine]:
    for_all = [line for line in gres_conf if "name" in line and "nodename" not in line]
    return for_all + [line for line in gres_conf if "name" in line and _lists_node(line.get("nodename", ""), node)]


def read_node_config(host_root: str, environment: Mapping[str, str]) -> NodeConfig:
    """Return this node's GRES settings from slurm.conf and gres.conf. Raises SlurmConfigError."""
    node = environment.get("SLURMD_NODENAME") or short_host_name()
    files = _find_files(host_root, environment)
    slurm_conf = files.read(Path(environment.get("SLURM_CONF") or "slurm.conf").name) or []
    gres_conf = files.read("gres.conf")
    settings = {key: value for line in slurm_conf for key, value in line.items()}
    return NodeConfig(
        gres_types=split_list(settings.get("grestypes", "").lower()),
        gres=_gres_of(node, slurm_conf),
        plugin_folders=list(filter(None, settings.get("plugindir", "").split(":"))),
        autodetect=_autodetect(node, gres_conf or []),
        gres_lines=None if gres_conf is None else _gres_lines(node, gres_conf),
    )
