"""Each GPU of a host, with everything that the probes said of it and the floors that it was held to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...module_utils._findings import Json
from ...module_utils._memtest.rules import bandwidth_counts
from ...module_utils._pcie.link import floor_gbs
from ...module_utils._pcie.rules import why_not_at_line_rate
from ...module_utils._probe import IDENTITY
from ...module_utils._thresholds import Limits, limits_for


class Rate(NamedTuple):
    metric: str
    value: float
    warn_below: float | None = None
    fail_below: float | None = None
    nominal: float | None = None

    @property
    def status(self) -> str | None:
        """None if there is no floor."""
        if self.value < (self.fail_below or 0):
            return "fail"
        if self.value < (self.warn_below or 0):
            return "warn"
        return "pass" if self.fail_below or self.warn_below else None


class Result(NamedTuple):
    """One record's entry for one GPU."""

    key: str  # the record's, such as pcie or pcie_2
    record: Json
    entry: Json
    rates: list[Rate]


@dataclass
class Gpu:
    verdict: Json
    facts: Json
    is_cpu: bool = False
    results: list[Result] = field(default_factory=list)

    def lowest_rates(self) -> dict[str, Rate]:
        """A probe's second run never hides a slow first one."""
        lowest: dict[str, Rate] = {}
        for result in self.results:
            for rate in result.rates:
                if rate.metric not in lowest or rate.value < lowest[rate.metric].value:
                    lowest[rate.metric] = rate
        return lowest

    def known(self, probe: str, key: str) -> list[Any]:
        entries = (result.entry for result in self.results if result.record["probe"] == probe)
        return [entry[key] for entry in entries if entry.get(key) is not None]

    def peak(self, key: str) -> float | None:
        """Of power_w or temperature_c under load."""
        courses = (*self.known("pcie", key), *self.known("stress", key))
        return max((course["peak"] for course in courses if course["peak"] is not None), default=None)

    def link(self, what: str) -> int | None:
        """The lowest gen or width on the PCIe path under load."""
        return min((hop[what] for hops in self.known("pcie", "hops") for hop in hops if hop[what]), default=None)

    def bit_errors(self) -> int | None:
        counts = self.known("memtest", "bit_errors")
        return sum(counts) if counts else None


def _copy_rates(gpu: Json, record: Json, limits: Limits) -> Iterator[Rate]:
    judged = gpu["tested"] and not (gpu["shared"] or record["node"]["confidential_computing"])
    nominal = None if why_not_at_line_rate(gpu, record) else gpu["expected_rate_gbs"]
    # A guest that states no expectation is only ever warned about its link.
    guessing = gpu["path_hidden"] and not (limits["expected_pcie_gen"] or limits["expected_pcie_width"])
    for way in ("h2d", "d2h"):
        warn = floor_gbs(way, "warn", nominal, limits) if judged else 0
        fail = floor_gbs(way, "fail", None if guessing else nominal, limits) if judged else 0
        yield Rate(f"{way}_gbs", gpu[f"{way}_gbs"], warn if warn > fail else None, fail or None, nominal)


def _memory_rates(gpu: Json, _record: Json, limits: Limits) -> Iterator[Rate]:
    if (nominal := gpu["nominal_bandwidth_gbs"]) and bandwidth_counts(gpu):
        warn, fail = (nominal * limits[f"memory_bandwidth_{status}_percent"] / 100 for status in ("warn", "fail"))
        yield Rate("bandwidth_gbs", gpu["bandwidth_gbs"], warn if warn > fail else None, fail or None, nominal)
    else:
        yield Rate("bandwidth_gbs", gpu["bandwidth_gbs"])


def _compute_rates(gpu: Json, _record: Json, limits: Limits) -> Iterator[Rate]:
    for metric in ("fp16_tflops", "fp32_tflops", "fp64_tflops"):
        yield Rate(metric, gpu[metric], None, limits[f"min_{metric}"])


_RATES = {"pcie": _copy_rates, "memtest": _memory_rates, "stress": _compute_rates}


def _key(gpu: Json) -> object:
    return gpu["pci_address"] or (gpu["index"], gpu["name"])


def gpus_of(host: Json) -> list[Gpu]:
    """The verdict's GPUs, then any CPU device that was tested in their place."""
    facts = {_key(gpu): gpu for gpu in (host["info"] or {}).get("gpus", ())}
    gpus = {_key(gpu): Gpu(gpu, facts.get(_key(gpu), {})) for gpu in host["gpus"]}
    for key, record in host["probes"].items():
        rates_of, entries = _RATES.get(record["probe"]), record["gpus"]
        models = {entry["name"] for entry in entries} if rates_of else ()
        limits = {model: limits_for(record["thresholds"], record["model_thresholds"], model) for model in models}
        for entry in entries:
            if _key(entry) not in gpus:
                verdict = {name: entry[name] for name in (*IDENTITY, "status")} | {"tested": [record["probe"]]}
                gpus[_key(entry)] = Gpu(verdict, {}, is_cpu=entry.get("device_type") == "cpu")
            rates = rates_of(entry, record, limits[entry["name"]]) if rates_of else ()
            gpus[_key(entry)].results.append(Result(key, record, entry, [r for r in rates if r.value is not None]))
    return list(gpus.values())
