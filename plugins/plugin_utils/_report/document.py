"""report.json. Every other report file is written from this one document."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ...module_utils._findings import Json
from .._fleet.judge import judge_fleet
from .._saved.run import SCHEMA, Run


def _tally(parts: Iterable[Json]) -> dict[str, int]:
    counts = Counter(part["status"] for part in parts)
    return {status: counts[status] for status in ("pass", "warn", "fail", "error")}


def make_document(run: Run) -> Json:
    fleet = judge_fleet(run)
    records = (record for host in run.hosts.values() for record in host.records.values())
    return {
        "schema": SCHEMA,
        "run": {
            **{key: run.header.get(key) for key in ("id", "started_at", "check_mode", "label")},
            "ended_at": (run.ending or {}).get("ended_at"),
            "sources": run.header.get("sources", []),
            "partial": run.partial,
            "drill": any(record["parameters"].get("drill") for record in records),
        },
        "summary": _tally(fleet.verdicts.values()),
        "gpu_summary": _tally(gpu for verdict in fleet.verdicts.values() for gpu in verdict["gpus"]),
        "fleet": {"groups": fleet.groups, "drift": fleet.drift, "changes": fleet.changes},
        "hosts": {
            name: fleet.verdicts[name] | {"level": host.plan["level"], "info": host.info, "probes": host.records}
            for name, host in sorted(run.hosts.items())
        },
    }
