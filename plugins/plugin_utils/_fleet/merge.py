"""Several saved runs as one: the parts of a fleet, or a run and its retests."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from ...module_utils._core.finding import Finding, check_named
from ...module_utils._core.record import Record, entries_of, subject_of
from ...module_utils._core.status import UNFIT
from ...module_utils._core.subject import PART_KINDS, subject_label
from ...module_utils._core.telemetry import was_read
from ...module_utils._judging.fleet_checks import GROWTH, OUTLIER
from ...module_utils._judging.host_errors import MACHINE_CHECK, MEMORY_ERRORS
from ...module_utils._probes.catalog import PROBES
from .._saved.baseline import Baseline, Sample
from .._saved.folder import load_run
from .._saved.run import Host, Run
from .baseline import digest
from .judge import judge_fleet
from .retested_outliers import RetestedOutliers, failing_outliers

_FROM_THE_LOG = ("xid.", "kernel_log.", MACHINE_CHECK.name, MEMORY_ERRORS.name)


def _unfit(record: Record, compared: list[Finding]) -> list[Finding]:
    """The record's own failures and errors, and those that the fleet found in it."""
    findings = record["findings"] + [found for found in compared if found.get("probe") == record["probe"]]
    return [found for found in findings if found["status"] in UNFIT]


def _same(finding: Finding, others: list[Finding]) -> bool:
    def key(each: Finding) -> tuple[object, ...]:
        return each["check"], each["status"], subject_label(each["subject"])

    return key(finding) in map(key, others)


def _skipped(record: Record, finding: Finding) -> bool:
    """Whether the record says that it did not apply the finding's check to the finding's subject."""
    # What a group of GPUs was not held to, none of its GPUs and links was.
    of_a_member = finding["subject"]["kind"] in ("gpu", "link")
    for found in record["findings"]:
        is_about_it = subject_label(found["subject"]) == subject_label(finding["subject"])
        if not _same(found, [finding]) and (is_about_it or (of_a_member and found["subject"]["kind"] == "group")):
            check = check_named(found["check"])
            unapplied = [found["check"]] * (found["status"] == "skip") + list(check.in_place_of if check else ())
            if finding["check"] in unapplied:
                return True
    return False


def _looked_again(record: Record, earlier: Record, finding: Finding) -> bool:
    """A retest cannot clear what it skipped, what its options left out, or what was in a log that it could not read."""
    probe = PROBES[record["probe"]]
    if _skipped(record, finding) and not _skipped(earlier, finding):
        return False
    read_before, read_again = (was_read(each["node"]["kernel_log"]) for each in (earlier, record))
    if finding["check"].startswith(_FROM_THE_LOG) and read_before and not read_again:
        return False
    return (probe.tests_gpus and not probe.joins_gpus) or probe.covers(record["parameters"], earlier["parameters"])


def _tested_and_not(record: Record) -> tuple[set[str | None], set[str | None]]:
    """The labels of the subjects that it tested to the end, and of the others that it knows of."""
    tested: set[str | None] = set()
    untested: set[str | None] = set(record["node"]["unselected"])
    for scope in PROBES[record["probe"]].scopes:
        for entry in entries_of(record, scope.kind):
            done = entry["tested"] and not entry["problem"]
            (tested if done else untested).add(subject_label(subject_of(scope.kind, entry)))
    return tested, untested


def _supersedes(record: Record, earlier: Record, finding: Finding) -> bool:
    """The record has the same finding, or tested that subject to the end. A GPU may also have been taken out."""
    probe, subject = PROBES[record["probe"]], finding["subject"]
    if _same(finding, record["findings"]):
        return True
    if not _looked_again(record, earlier, finding):
        return False
    if probe.tested_again:
        return probe.tested_again(record, earlier, finding)
    tested, untested = _tested_and_not(record)
    has_an_entry = any(scope.kind == subject["kind"] for scope in probe.scopes)
    if subject["kind"] in PART_KINDS and has_an_entry:
        if subject_label(subject) not in tested:
            return False
        if subject["kind"] != "group" or not probe.joins_gpus:
            return True
    if not probe.tests_gpus:  # It blamed the node or a GPU for what it saw on other subjects, so it must test them all.
        return bool(tested) and not untested
    # The fault may show only with the GPUs that were left out.
    if probe.joins_gpus and untested & {gpu["pci_address"] for gpu in earlier["gpus"] if gpu["tested"]}:
        return False
    return bool(tested) and subject_label(subject) not in untested - tested


def _taken_out(sample: Sample, record: Record) -> bool:
    tested, untested = _tested_and_not(record)
    return sample.kind == "gpu" and bool(tested) and sample.id not in tested | untested


def _keep_what_was_not_retested(
    earlier: Host, later: Host, compared: list[Finding], outliers: RetestedOutliers, warn: Callable[[str], None]
) -> None:
    """A failure or an error is cleared only by a probe that had found it."""
    unfit = [(record, _unfit(record, compared)) for record in earlier.records.values()]
    retests = list(later.records.values())

    def cleared(finding: Finding) -> bool:
        finders = {record["probe"]: record for record, findings in unfit if _same(finding, findings)}
        return any(_supersedes(new, finders[new["probe"]], finding) for new in retests if new["probe"] in finders)

    def back_in_line(sample: Sample, probe: str) -> bool:
        own = (new for new in retests if new["probe"] == probe)
        return any(outliers.clears(later, new, sample) or _taken_out(sample, new) for new in own)

    def as_thorough(retest: Record, record: Record) -> bool:
        probe = PROBES[record["probe"]]
        return retest["probe"] == probe.name and probe.covers(retest["parameters"], record["parameters"])

    for record, findings in unfit:
        if standing := [finding["check"] for finding in findings if not cleared(finding)]:
            later.add_record(record)
            warn(f"{later.name}: the earlier {standing[0]} stands, as {record['probe']} has not tested that again.")
        elif not all(back_in_line(sample, record["probe"]) for sample in outliers.held_by(earlier, record)):
            later.add_record(record)
            why = f"{record['probe']} has not measured that again and found it in line with its twins"
            warn(f"{later.name}: the earlier {OUTLIER.name} stands, as {why}.")
        elif record["status"] == "fail" and not any(as_thorough(retest, record) for retest in retests):
            warn(f"{later.name}: the {record['probe']} probe failed before, and its retest was less thorough.")
    probes = [{record["probe"] for record in host.records.values()} for host in (earlier, later)]
    if left_out := sorted(probes[0] - probes[1]):
        warn(f"The newest run of {later.name} has no {', '.join(left_out)}; the earlier results are left out.")


def _keep_the_unknown(earlier: Host, later: Host, warn: Callable[[str], None]) -> None:
    """This release cannot tell what would clear them, unless the same probe has now found the host fit."""
    fit = {record["probe"] for record in later.unknown_records.values() if record.get("status") in ("pass", "warn")}
    records = [record for record in earlier.unknown_records.values() if record["probe"] not in fit]
    findings = [found for found in earlier.unknown_findings if found not in later.unknown_findings]
    for record in records:
        later.add_record(record)
    later.unknown_findings += findings
    later.unknown_events += [event for event in earlier.unknown_events if event not in later.unknown_events]
    if findings or any(record.get("status") in UNFIT for record in records):
        warn(f"{later.name}: earlier findings of a later release stand, as this release cannot tell what clears them.")


def _is_by_comparison(finding: Finding) -> bool:
    probe = PROBES.get(finding.get("probe") or "")
    among_twins = probe.twin_rules.checks if probe and probe.twin_rules else ()
    return finding["check"] in (check.name for check in (GROWTH, *among_twins))


def _what_the_fleets_found(runs: list[Run]) -> tuple[dict[str, list[Finding]], RetestedOutliers]:
    """On the hosts that are in several runs. No record holds these findings."""
    runs_of = Counter(name for run in runs for name in run.hosts)
    compared: dict[str, list[Finding]] = defaultdict(list)
    failing: list[Sample] = []
    for run in runs:
        if retested := [host for host in run.hosts.values() if runs_of[host.name] > 1]:
            fleet = judge_fleet(run)
            failing += failing_outliers(fleet, retested)
            for host in retested:
                compared[host.name] += filter(_is_by_comparison, fleet.verdicts[host.name]["findings"])
    return compared, RetestedOutliers(runs, failing)


def load_merged(sources: list[str], warn: Callable[[str], None] = lambda _message: None) -> Run:
    """Several runs as one. Where they share a host, the one that probed it last speaks for it."""
    runs = sorted(map(load_run, sources), key=lambda run: (run.header["started_at"], run.header["id"]))
    merged = Run(
        header={
            "id": runs[-1].header["id"],
            "started_at": runs[-1].header["started_at"],
            "sources": [run.header["id"] for run in runs],
            "check_mode": any(run.header["check_mode"] for run in runs),
            "label": "; ".join(dict.fromkeys(run.header["label"] for run in runs if run.header["label"])) or None,
        },
        baseline=next((run.baseline for run in reversed(runs) if run.baseline), None),
        unknown_events=[event for run in runs for event in run.unknown_events],
    )
    found = [(host, run) for run in runs for host in run.hosts.values()]
    for host, run in found:  # The time stays with the host: judging a run again does not make its data new.
        host.plan["at"] = host.plan["at"] or run.header["started_at"]
    partial, (compared, outliers) = {}, _what_the_fleets_found(runs)
    for host, run in sorted(found, key=lambda pair: pair[0].plan["at"] or ""):
        if earlier := merged.hosts.get(host.name):
            _keep_what_was_not_retested(earlier, host, compared[host.name], outliers, warn)
            _keep_the_unknown(earlier, host, warn)
        merged.hosts[host.name], partial[host.name] = host, run.partial
    outliers.bring_back_twins(merged, runs)
    merged.ending = {"partial": any(partial.values())}
    return merged


def load_baseline(sources: list[str]) -> Baseline:
    run = load_merged(sources)
    return digest(run, judge_fleet(run).verdicts)
