"""The NCCL probe's checked collectives against a bare loop, with ranks that share this machine's first GPU."""

from __future__ import annotations

import argparse
import statistics

from ansible_collections.fleetcheck.gpu.plugins.module_utils._collectives.definitions import (
    COLLECTIVES,
    CollectiveShape,
    collective_label,
)
from benchmarks.common import Table
from benchmarks.ranks import bare_rates, context_on_the_first_gpu, our_ranks

_REPEATS = 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--size", default="32MiB")
    arguments, table = parser.parse_args(), Table()
    context = context_on_the_first_gpu(size=arguments.size, repeats=_REPEATS)
    for ranks in (2, 4):
        ours, bare = [], []
        for _ in range(arguments.turns):
            result = our_ranks(context, ranks)
            if result.trouble or result.wrong_elements or not result.self_check:
                raise SystemExit(f"The ranks did not pass: {result.outcomes}")
            timed = result.reports[0]["results"]
            ours.append(
                [statistics.fmean(each["results"][name]["gbs"] for each in result.reports) for name in COLLECTIVES]
            )
            bare.append(
                bare_rates(
                    [CollectiveShape.of_size(name, ranks, timed[name]["size_bytes"]) for name in COLLECTIVES], _REPEATS
                )
            )
        for name, checked, plain in zip(COLLECTIVES, zip(*ours), zip(*bare)):
            table.note(f"{ranks} ranks, {collective_label(name)}: bus GB/s", statistics.median(checked))
            table.target("  over a bare loop's", statistics.median(checked) / statistics.median(plain), ">=", 0.95)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
