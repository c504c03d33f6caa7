"""The data from which the page's script draws a node. scripts/data.js unpacks it.

It must fit thousands of GPUs into a few megabytes. So what is said once for each GPU is a list, not a dict, and what
GPUs tend to share is stored once, in `shared`, and referred to by its place there.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ....module_utils._findings import Finding, Json, worst
from ....module_utils._pcie.link import hop_name
from ..._fleet.samples import METRICS
from ..causes import waiver_note
from ..gpus import Gpu, Rate, Result
from ..notices import notices_of
from ..report import Report
from ..text import one_line, sentence
from . import readings
from .formats import anchor

_MOST_ERRORS = 8
_LONGEST_MESSAGE = 2000


def _text(value: object) -> str | None:
    return None if value is None else one_line(str(value))


def _whole_numbers(values: list[float | None]) -> list[int | None]:
    return [None if value is None else round(value) for value in values]


class _Packer:
    def __init__(self, groups: list[Json]) -> None:
        self.shared: dict[Hashable, int] = {}
        self._outliers = {(o["host"], o["gpu"], g["metric"], o["value"]) for g in groups for o in g["outliers"]}

    def _share(self, *parts: Hashable) -> int:
        return self.shared.setdefault(parts, len(self.shared))

    def _pairs(self, pairs: Iterable[readings.Reading]) -> int:
        return self._share(*((label, _text(value)) for label, value in pairs if value is not None))

    def _finding(self, finding: Finding) -> list[object]:
        kind = (finding["check"], finding["status"], "waived" in finding, finding["action"], waiver_note(finding))
        return [
            self._share(*(one_line(part) if isinstance(part, str) else part for part in kind)),
            self._share(sentence(finding["message"], _LONGEST_MESSAGE)),
            *(
                one_line(v) if isinstance(v, str) else v
                for v in (finding["gpu"], finding["measured"], finding["limit"])
            ),
        ]

    def _rate(self, where: tuple[str, str | None], key: str, rate: Rate) -> list[object]:
        is_outlier = (*where, rate.metric, rate.value) in self._outliers
        status = "outlier" if is_outlier and rate.status in (None, "pass") else rate.status
        return [self._share(key, *METRICS[rate.metric], *rate[2:], status), rate.value]

    def _path(self, result: Result) -> int:
        gpu = result.entry
        own = [f for f in result.record["findings"] if f["gpu"] == gpu["pci_address"] and f["status"] != "skip"]
        hops = [
            (
                _text(hop["upstream"]),
                _text(hop["downstream"]),
                *(hop[key] for key in ("gen", "width", "capable_gen", "capable_width")),
                sum(hop["aer"][kind] or 0 for kind in ("correctable", "nonfatal", "fatal")),
                worst(finding["status"] for finding in own if hop_name(hop) in finding["message"]),
            )
            for hop in reversed(gpu["hops"])
        ]
        return self._share(result.key, gpu["path_hidden"], (gpu["counters"] or {}).get("replays"), tuple(hops))

    def _course(self, result: Result) -> list[object]:
        """Samples are evenly spaced, so the last one's time stands for all."""
        series, key = result.entry["series"], self._share(result.key, result.entry.get("power_limit_w"))
        return [key, series["time_s"][-1], _whole_numbers(series["power_w"]), _whole_numbers(series["temperature_c"])]

    def _memory(self, result: Result) -> int:
        gpu, tests = result.entry, result.entry["tests"] or ()
        errors = [
            (_text(error["test"]), f"{error['offset']:#x}", f"{error['expected']:#010x}", f"{error['actual']:#010x}")
            for error in (gpu["errors"] or ())[:_MOST_ERRORS]
        ]
        return self._share(
            result.key,
            *(gpu[key] for key in ("tested_bytes", "total_bytes", "bit_errors", "word_errors", "iterations")),
            len(tests),
            tuple(_text(test["name"]) for test in tests if test["bit_errors"]),
            tuple(bit for bit, count in enumerate(gpu["bit_histogram"] or ()) if count),
            tuple(errors),
        )

    def _gpu(self, host: str, gpu: Gpu) -> list[object]:
        verdict, results = gpu.verdict, gpu.results
        where = (host, verdict["pci_address"])
        return [
            verdict["index"],
            *map(_text, (verdict["pci_address"], verdict["uuid"], gpu.facts.get("serial"))),
            self._share(_text(verdict["name"]), verdict["status"], gpu.is_cpu, tuple(verdict["tested"])),
            self._pairs(readings.about_gpu(gpu.facts)),
            self._pairs(pair for result in results for pair in readings.readings(result.record["probe"], result.entry)),
            [self._rate(where, result.key, rate) for result in results for rate in result.rates],
            [self._path(r) for r in results if r.entry.get("hops") and r.entry["transport"] == "pcie"],
            [self._course(result) for result in results if (result.entry.get("series") or {}).get("time_s")],
            [self._memory(result) for result in results if result.entry.get("tested_bytes") is not None],
        ]

    def node(self, name: str, host: Json, gpus: list[Gpu]) -> Json:
        return {
            "name": one_line(name),
            "anchor": anchor(name),
            "status": host["status"],
            "about": self._pairs(readings.about_node(host)),
            "findings": [self._finding(finding) for finding in host["findings"]],
            "probes": [
                [self._share(key, record["status"], sentence(readings.what_it_did(record), 200)), record["duration_s"]]
                for key, record in host["probes"].items()
            ],
            "gpus": [self._gpu(name, gpu) for gpu in gpus],
        }


def node_details(report: Report) -> Json:
    packer, run = _Packer(report.document["fleet"]["groups"]), report.document["run"]
    nodes = [packer.node(name, host, report.gpus[name]) for name, host in report.hosts.items()]
    # The other notices speak of the fleet, and a ticket is about one node.
    notices = [f"{n.title}: {sentence(n.text)}" for n in notices_of(report.document) if n.title in ("Label", "Drill")]
    return {
        "run": {"id": _text(run["id"]), "startedAt": _text(run["started_at"]), "notices": notices},
        "nodes": nodes,
        "shared": list(packer.shared),
    }
