"""The baselines of several runs as one, so that a retest does not erase what the others were compared with."""

from __future__ import annotations

from .._runs.baseline import Baseline
from .._runs.run import Run


def merged_baseline(runs: list[Run]) -> Baseline | None:
    """The oldest run comes first. Each host keeps the oldest baseline that it was compared with."""
    baselines = [run.baseline for run in runs if run.baseline]
    if not baselines:
        return None
    merged_hosts = {name for run in runs for name in run.hosts}
    chosen: dict[str, Baseline] = {}
    for run in runs:
        if baseline := run.baseline:
            known = {*baseline["traits"], *(gpu["host"] for gpu in baseline["gpus"])}
            known |= {sample[0] for sample in baseline["samples"]}
            # A host that this run did not retest would only be compared with itself. A stranger is a peer.
            chosen = {name: baseline for name in known if name in run.hosts or name not in merged_hosts} | chosen
    # Counters are those of the host's last run, as growth before a repair is no news after it.
    counts = {name: run.baseline["counts"].get(name) if run.baseline else None for run in runs for name in run.hosts}
    return {
        "runs": list(dict.fromkeys(name for each in baselines for name in each["runs"])),
        "samples": [sample for each in baselines for sample in each["samples"] if chosen.get(sample[0]) is each],
        "gpus": [gpu for each in baselines for gpu in each["gpus"] if chosen.get(gpu["host"]) is each],
        "traits": {name: each["traits"][name] for name, each in sorted(chosen.items()) if name in each["traits"]},
        "features": {name: each["features"][name] for name, each in chosen.items() if name in each["features"]},
        "counts": {name: own for name, own in counts.items() if own},
        "serials": {uuid: serial for each in baselines for uuid, serial in each["serials"].items()},
    }
