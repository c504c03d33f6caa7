"""Lists of host names as schedulers write them, such as node[01-03,07]: expanding, sorting and folding them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)", re.DOTALL)


def split_list(text: str) -> list[str]:
    """Split at the commas outside brackets."""
    return re.findall(r"(?:\[[^\]]*\]|\([^)]*\)|[^,\s])+", text)


def expand_hostlist(hostlist: str) -> Iterator[str]:
    """Yield the names in a list such as `n[08-11,20],rack[1-2]n[1-4]`. Slurm lists device files in the same way.

    The names must come in the order written, because Slurm numbers GPUs in that order. ClusterShell's NodeSet cannot
    do this job: it sorts the names, refuses `n[01-128]`, and reads `n1[8-12]` differently from Slurm.
    """
    for item in split_list(hostlist):
        parts = re.fullmatch(r"([^\[]*)\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\](.*)", item)
        if not parts:
            yield item
            continue
        before, spans, after = parts.groups()
        for span in spans.split(","):
            first, _, last = span.partition("-")
            for number in range(int(first), int(last or first) + 1):
                endings = expand_hostlist(after) if after else [""]
                yield from (f"{before}{number:0{len(first)}}{ending}" for ending in endings)


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts node9 before node10."""
    parts = re.split("([0-9]+)", name)
    return [(len(part), part) if index % 2 else (0, part) for index, part in enumerate(parts)]


def _ranges(numbers: list[str]) -> Iterable[str]:
    """Join consecutive numbers into ranges, as in 08-11. Zero padding is equal within a range, as schedulers expect."""
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return (f"{run[0]}-{run[-1]}" if len(run) > 1 else run[0] for run in runs)


def fold_hosts(names: Iterable[str]) -> str:
    """Fold host names as schedulers write them: node[01-03,07], login."""
    families: dict[tuple[str, str | None], list[str]] = defaultdict(list)  # numbers, by the text before and after
    for name in sorted(names, key=natural_order):
        if match := _NUMBERED.fullmatch(name):
            families[match[1], match[3]].append(match[2])
        else:
            families[name, None].append("")
    folded = []
    for (head, tail), numbers in families.items():
        middle = numbers[0] if len(numbers) == 1 else f"[{','.join(_ranges(numbers))}]"
        folded.append(head + middle + (tail or ""))
    return ", ".join(folded)
