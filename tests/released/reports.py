"""What playbook report makes of saved runs."""

import csv
import gzip
import json
from pathlib import Path
from xml.etree import ElementTree

SAVED = Path(__file__).parents[1] / "saved_runs"


def unpacked(name, root):
    """The playbook reads plain files, and the large runs are kept gzipped."""
    packed = SAVED / name / "results.jsonl.gz"
    if not packed.exists():
        return str(SAVED / name)
    folder = root / "saved" / name
    folder.mkdir(parents=True)
    (folder / "results.jsonl").write_bytes(gzip.decompress(packed.read_bytes()))
    return str(folder)


def csv_rows(folder, name="gpus.csv"):
    with (folder / name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def samples(folder):
    lines = (folder / "metrics.prom").read_text().splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if line and not line.startswith("#"))
    return {series: float(value) for series, value in pairs}


def junit_counts(folder):
    suites = ElementTree.parse(folder / "junit.xml").getroot()
    counts = ("tests", "failures", "errors", "skipped")
    return {suite.get("name"): {count: int(suite.get(count)) for count in counts} for suite in (suites, *suites)}


def report_of(fleet, case):
    """The files that programs read, less the new run's own id, times, digest and release."""
    variables = dict(case.get("variables", {}))
    for key, variable in (("runs", "gpu_report_from"), ("baseline", "gpu_validate_baseline")):
        if key in case:
            variables[variable] = [unpacked(name, fleet.root) for name in case[key]]
    ran = fleet.play("report", **variables)
    assert ran.returncode == 0, ran.stdout

    report = fleet.report()
    run_id = report["run"].pop("id")
    for key in ("started_at", "ended_at", "release", "sha256"):
        del report["run"][key]
    metrics = {series.replace(run_id, "RUN"): value for series, value in samples(fleet.latest).items()}
    del metrics["fleetcheck_run_timestamp_seconds"]
    tables = {
        path.name: [["RUN" if cell == run_id else cell for cell in row] for row in csv_rows(fleet.latest, path.name)]
        for path in sorted(fleet.latest.glob("*.csv"))
    }
    return {
        "verdicts": fleet.verdicts(),
        "report.json": report,
        **tables,
        "metrics.prom": metrics,
        "retest.txt": (fleet.latest / "retest.txt").read_text(),
        "junit.xml": junit_counts(fleet.latest),
    }


def pinned_report(release, case):
    return json.loads(gzip.decompress((release / f"{case}.json.gz").read_bytes()))
