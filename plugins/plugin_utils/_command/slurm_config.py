"""What slurm.conf and gres.conf say of this node's generic resources (GRES), read as slurmd reads them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

# After the folder of SLURM_CONF. The first is that of a configless node.
_USUAL_FOLDERS = ("run/slurm/conf", "etc/slurm", "etc/slurm-llnl")
_DEEPEST_INCLUDE = 10

ConfigLine = dict[str, str]  # in the line's order, with the keys in lower case


class SlurmConfigError(Exception):
    """The message says which file, and why."""


class Gres(NamedTuple):
    """One item of a node's Gres=, such as gpu:h100:8."""

    name: str
    type: str | None
    number: int


class NodeConfig(NamedTuple):
    gres_types: list[str]  # of the whole cluster
    gres: list[Gres] | None  # None if slurm.conf does not list the node, as for a dynamic one
    plugin_folders: list[str]
    autodetect: str
    gres_lines: (
        list[ConfigLine] | None
    )  # this node's, in the order in which slurmd takes them; None without a gres.conf


def _items(listed: str) -> list[str]:
    """Split at the commas outside brackets."""
    return re.findall(r"(?:\[[^\]]*\]|\([^)]*\)|[^,\s])+", listed)


def expand(listed: str) -> Iterator[str]:
    """The names in a list such as `n[08-11,20],rack[1-2]n[1-4]`. Slurm writes device files in the same way."""
    for item in _items(listed):
        parts = re.fullmatch(r"([^\[]*)\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\](.*)", item)
        if not parts:
            yield item
            continue
        before, spans, after = parts.groups()
        endings = list(expand(after)) or [""]
        for span in spans.split(","):
            first, _, last = span.partition("-")
            for number in range(int(first), int(last or first) + 1):
                yield from (f"{before}{number:0{len(first)}}{ending}" for ending in endings)


def _names(listed: str, node: str) -> bool:
    # A cloud's slurm.conf may list a hundred thousand nodes, so expand only the ranges that could hold this one.
    return any(node in expand(item) for item in _items(listed) if node.startswith(item.partition("[")[0]))


class _Files(NamedTuple):
    folder: Path
    root: str  # of the absolute paths in them
    cluster: str

    def _included(self, name: str, by: Path) -> Path:
        name = name.replace("%c", self.cluster.lower())
        if os.path.isabs(name):
            return Path(self.root, name.lstrip("/"))
        # Older releases look beside the file that includes it, and newer ones beside slurm.conf.
        return self.folder / name if (self.folder / name).exists() else by.parent / name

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
                if "*" not in include[1]:  # Slurm skips a pattern.
                    yield from self.lines(self._included(include[1], path), depth + 1)
            elif pairs := re.findall(r'([\w.]+)\s*=\s*("[^"]*"|\S+)', line):
                yield {key.lower(): value.strip('"') for key, value in pairs}

    def read(self, name: str) -> list[ConfigLine] | None:
        return list(self.lines(self.folder / name)) if os.path.lexists(self.folder / name) else None


def _find_files(host_root: str, environment: Mapping[str, str]) -> _Files:
    places = [(Path(host_root, folder), host_root) for folder in _USUAL_FOLDERS]
    if named := environment.get("SLURM_CONF"):
        places.insert(0, (Path(named).parent, "/"))
    folder, root = next((place for place in places if os.path.lexists(place[0] / "gres.conf")), places[0])
    return _Files(folder, root, environment.get("SLURM_CLUSTER_NAME", ""))


def _parse_gres(item: str) -> Gres:
    name, *rest = (word for word in item.partition("(")[0].lower().split(":") if word != "no_consume")
    number = 1
    if rest and (written := re.fullmatch(r"(\d+)([kmgtp]?)", rest[-1])):
        number = int(written[1]) * 1024 ** " kmgtp".index(written[2] or " ")
        rest.pop()
    return Gres(name, rest[0] if rest else None, number)


def _gres_of(node: str, slurm_conf: list[ConfigLine]) -> list[Gres] | None:
    default = ""
    for line in slurm_conf:
        listed = line.get("nodename", "")
        if listed.upper() == "DEFAULT":
            default = line.get("gres", default)
        elif _names(listed, node):
            return [_parse_gres(item) for item in _items(line.get("gres", default))]
    return None


def _autodetect(node: str, gres_conf: list[ConfigLine]) -> str:
    """The node's own wins over the global one. After Name= and with no NodeName=, it has no effect."""
    own = [line for line in gres_conf if "autodetect" in line and _names(line.get("nodename", ""), node)]
    for_all = [line for line in gres_conf if next(iter(line)) == "autodetect" and "nodename" not in line]
    lines = own or for_all
    return lines[-1]["autodetect"].lower() if lines else "off"


def _gres_lines(node: str, gres_conf: list[ConfigLine]) -> list[ConfigLine]:
    for_all = [line for line in gres_conf if "name" in line and "nodename" not in line]
    return for_all + [line for line in gres_conf if "name" in line and _names(line.get("nodename", ""), node)]


def read_node_config(host_root: str, environment: Mapping[str, str]) -> NodeConfig:
    """Raises Unreadable."""
    node = environment.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
    files = _find_files(host_root, environment)
    slurm_conf = files.read(Path(environment.get("SLURM_CONF") or "slurm.conf").name) or []
    gres_conf = files.read("gres.conf")
    settings = {key: value for line in slurm_conf for key, value in line.items()}
    return NodeConfig(
        gres_types=_items(settings.get("grestypes", "").lower()),
        gres=_gres_of(node, slurm_conf),
        plugin_folders=list(filter(None, settings.get("plugindir", "").split(":"))),
        autodetect=_autodetect(node, gres_conf or []),
        gres_lines=None if gres_conf is None else _gres_lines(node, gres_conf),
    )
