"""The rule that clears a fault.

A fault is a bad finding that is remembered from run to run. It stays open until a later test could have found it
again, and did not. So a validation of a host (an `Observation`) clears a fault only when all four conditions hold:

1. The validation tested the same machine, or the same part, that has the fault.
2. The validation began after the fault was last found.
3. The validation did not find the fault again.
4. The validation could have found the fault: the same probe ran on that part again, at least as hard as before, and
   left nothing out. `_passed_a_full_retest` lists what that takes.

For example, a GPU that failed a 10-minute stress test is not cleared by a health check, by a 1-minute stress test, or
by a stress test of the other GPUs. It is cleared when it passes that stress test for 10 minutes or more.

A part that fails its retest in a new way keeps its old failure too.
A warning is easier to clear: any later run of its probe on that part counts as hard enough.

Some faults can never be retested. Condition 4 is then met in another way:

- The port has been put in `ignore_ports`, or its card shows that no test can use it any more.
- The GPU has been taken out, and `expected_gpu_count` states the new count.
- The fault is only a warning, and its check has been taken out of the inventory.
- No probe found the fault (a wrong GPU model, an odd driver version), and a new survey of the node shows it gone.

`clears` is the rule. The rest of the file spells out its conditions, in order. The verdict, the gate, a merge and the
history all call `clears`, so they cannot disagree.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ...module_utils._core.event_order import share_a_boot
from ...module_utils._core.finding import UNFIT, Finding, affects_verdict
from ...module_utils._core.log_events import (
    AMD_CARD_FAULTS,
    AMD_HIVE_FAULTS,
    CARD_STOPPED,
    NicEvent,
    nic_events,
    was_read,
)
from ...module_utils._core.probe import Probe
from ...module_utils._core.problem import INVALID, NO_MEMORY
from ...module_utils._core.record import Record, entries_of, loaded_entries, loads_as_much, subject_of
from ...module_utils._core.subject import NODE, Subject, part_of, subject_label
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.amd_errors import FATAL as AMD_FATAL
from ...module_utils._rules.controller_checks import GONE, REGRESSION
from ...module_utils._rules.domain_checks import TRAYS, domain_to_rejoin
from ...module_utils._rules.driver_errors import kind_logged_once
from ...module_utils._rules.host_errors import MACHINE_CHECK, MEMORY_ERRORS
from ...module_utils._rules.nic_errors import CARD
from ...module_utils._rules.shared_rules import COUNT
from .._runs.past import Fault
from .cohorts import ENOUGH_PEERS
from .faults import (
    check_was_skipped,
    compared_features,
    covers,
    finding_on_host,
    instances_to_load,
    is_a_failure,
    is_a_warning,
    is_off_the_bus,
    matching_finding,
    measured_values,
    port_is_ignored,
    probe_ran,
    was_shared_with_a_job,
)
from .machines import gpu_count_is_stated, is_unusable_port, parts_of
from .observation import Observation, comparison_key
from .relaxing import changed_thresholds, passes_only_without_a_threshold
from .traits import traits_of

_KERNEL_LOG_CHECKS = ("xid.", "kernel_log.", MACHINE_CHECK.name, MEMORY_ERRORS.name)  # prefixes of the checks' names
# These checks blame the probe's options, so their retest must be allowed to use lighter options.
_BAD_OPTION_CHECKS = (INVALID.name, NO_MEMORY.name)


def clears(observation: Observation, fault: Fault, *, ignore_other_failures: bool = False) -> bool:
    """Return whether the observation clears the fault.

    A part that fails its retest in a new way keeps its old failure too, unless `ignore_other_failures` is set.
    """
    finding = _finding_on_tested_hardware(observation, fault)
    return (
        finding is not None  # condition 1: the faulty hardware was tested
        and _began_after_fault_was_found(observation, fault)  # condition 2
        and _did_not_find_fault_again(observation, finding)  # condition 3
        and _could_have_found_fault(observation, fault, finding, ignore_other_failures)  # condition 4
    )


def _finding_on_tested_hardware(observation: Observation, fault: Fault) -> Finding | None:
    """Return the fault's finding, at the slot that the faulty part is in now. None if other hardware was tested."""
    if observation.wrong_machine_answered:  # A wrong inventory or DNS entry led the host's name to another machine.
        return None
    return finding_on_host(fault, observation)


def _began_after_fault_was_found(observation: Observation, fault: Fault) -> bool:
    if fault["validation"] != observation.validation:
        return observation.began_after(fault["last_found"], fault["last_found_at"])
    # A validation cannot clear its own fault, with one exception. A merge compares the same values with more peers,
    # and can show that a warning from the smaller comparison was wrong.
    has_more_peers_now = _peer_count(observation, fault) > fault["peers"] > 0
    return is_a_warning(fault) and fault["found_by_comparison"] and has_more_peers_now


def _did_not_find_fault_again(observation: Observation, finding: Finding) -> bool:
    return matching_finding(finding, observation.findings) is None


def _could_have_found_fault(
    observation: Observation, fault: Fault, finding: Finding, ignore_other_failures: bool
) -> bool:
    """Return whether the fault's probe passed a full retest, or the fault is one that cannot be retested."""
    if port_is_ignored(finding["subject"], observation):
        return True
    if passes_only_without_a_threshold(fault, observation):
        return False
    if not fault["probe"]:
        return _survey_shows_fault_is_gone(observation, fault, finding)

    records = [record for record in observation.records if record["probe"] == fault["probe"]]
    if _gpu_for_the_retest_is_missing(observation, fault, finding, records):
        # Setting expected_gpu_count clears the empty slot's fault. The GPU keeps its fault, in case it is fitted again.
        return gpu_count_is_stated(observation.host) and not fault["moves_with_part"]
    if is_a_failure(fault) and not ignore_other_failures:
        records = [record for record in records if not _load_failed_in_another_way(observation, finding, record)]
    return any(
        _warning_check_was_removed(observation, fault, record)
        or _port_can_no_longer_be_tested(observation, fault, finding, record)
        or _passed_a_full_retest(observation, fault, finding, record)
        for record in records
    )


# What a full retest takes. `record` is the new record of the probe that found the fault.


def _passed_a_full_retest(observation: Observation, fault: Fault, finding: Finding, record: Record) -> bool:
    return (
        is_hard_enough(record, fault)
        and _applied_the_check(fault, finding, record)
        and _had_the_part_to_itself(fault, finding, record)
        and not mig_layout_hides_the_fault(fault, finding, record)
        and _read_the_kernel_log_if_needed(fault, record)
        and not log_lost_the_evidence(record, fault, finding)
        and _values_are_back_within_limits(observation, fault, finding, record)
        and not _passes_only_for_lack_of_peers(observation, fault)
        and rack_is_confirmed(observation, fault)
        and digests_are_confirmed(observation, fault, finding, record)
        and tested_the_part(observation, fault, finding, record)
    )


def is_hard_enough(record: Record, fault: Fault) -> bool:
    """Return whether the record is of the fault's probe, run with options that could show the fault again."""
    if record["probe"] != fault["probe"]:
        return False
    probe, check = PROBES[record["probe"]], fault["finding"]["check"]
    if not probe.retest.applies_check(record["parameters"], fault["parameters"], check):
        return False
    if not probe.loads or is_a_warning(fault) or check in _BAD_OPTION_CHECKS:
        return True
    return covers(probe.name, record["parameters"], fault["parameters"])


def _applied_the_check(fault: Fault, finding: Finding, record: Record) -> bool:
    """Return whether the retest applied the fault's check. It need not, if the failing test skipped the check too."""
    return fault["check_skipped"] or not check_was_skipped(record, finding)


def _had_the_part_to_itself(fault: Fault, finding: Finding, record: Record) -> bool:
    """Return whether no job used the GPU during the retest. A job is allowed if one ran during the failing test too."""
    if fault["persistence"] != "sticky" or fault["shared"]:
        return True
    return not was_shared_with_a_job(record, finding["subject"])


def mig_layout_hides_the_fault(fault: Fault, finding: Finding, record: Record) -> bool:
    """Return whether the GPU's MIG instances may leave out the SMs or memory that failed on this same GPU."""
    if (instances := instances_to_load(fault)) is None or not is_a_failure(fault):
        return False
    uuid = fault["part"] or fault.get("parent", "")
    in_the_slot = (gpu for gpu in record["gpus"] if gpu["pci_address"] == finding["gpu"])
    return not all(loads_as_much(gpu, instances) for gpu in in_the_slot if (gpu["uuid"] or "").startswith(uuid))


def _read_the_kernel_log_if_needed(fault: Fault, record: Record) -> bool:
    """A fault that was found in the kernel log is cleared only by a retest that could read the log."""
    was_found_in_the_log = fault["finding"]["check"].startswith(_KERNEL_LOG_CHECKS) and fault["log_read"]
    return not was_found_in_the_log or was_read(record["node"]["kernel_log"])


def log_lost_the_evidence(record: Record, fault: Fault, finding: Finding) -> bool:
    """Return whether the fault's lines have dropped out of the kernel log, though the node has not rebooted.

    An oops, a hard lockup, a stopped network card or an AMD card's fatal error can last until the next boot. The log
    may wrap or be rotated before then, so a log without those lines does not show that the fault is over.
    """
    notice_kind = kind_logged_once(finding)
    lasts_until_reboot = finding["status"] == "fail" and (
        notice_kind or finding["check"] in (CARD.name, AMD_FATAL.name)
    )
    # A load probe reads only the lines that are logged while it runs. The passive probes read the older lines.
    if not lasts_until_reboot or PROBES[record["probe"]].loads:
        return False
    log = record["node"]["kernel_log"]
    began = record["order"]["began"] if "order" in record else {}
    if not (log and was_read(log) and share_a_boot(began, fault["last_found"])):
        return False
    if finding["check"] == AMD_FATAL.name:
        faults = (each for each in log["notices"] or () if each["kind"] in (*AMD_CARD_FAULTS, *AMD_HIVE_FAULTS))
        return not any(finding["gpu"] in (None, each["pci_address"]) for each in faults)
    if notice_kind:
        return not any(notice["kind"] == notice_kind for notice in log["notices"] or ())
    return not any(_shows_that_card_stopped(event, finding["subject"]) for event in nic_events(log))


def _shows_that_card_stopped(event: NicEvent, subject: Subject) -> bool:
    """Return whether the kernel log's event says that the subject's network card stopped working."""
    if event["kind"] not in (*CARD_STOPPED, "nic_heartbeat_lost"):
        return False
    if event["rdma_ports"]:
        return subject["kind"] == "node" or subject["id"] in event["rdma_ports"]
    return event["carries_jobs"] or event["before_boot"] or event["before_reload"]


def _values_are_back_within_limits(observation: Observation, fault: Fault, finding: Finding, record: Record) -> bool:
    """Return whether each value that a comparison found too slow or too hot now meets the limit that it missed.

    The old limit is used because a retest has few peers, and those peers may all be slow too.
    """
    # A warning need not meet the old limit if the value was compared again: with enough peers or, for a regression,
    # with the part's own earlier values.
    was_compared_again = is_a_warning(fault) and (
        finding["check"] == REGRESSION.name or _had_enough_peers(observation, fault)
    )
    for missed in finding.get("bars", ()):
        if is_off_the_bus(missed["subject"], observation):
            continue
        kind = missed["subject"]["kind"]
        values = list(measured_values(missed, record, observation))
        # Pairs and groups change from run to run, so the retest may have no value for the old pair or group.
        if was_compared_again and (values or kind in ("pair", "group")):
            continue
        if not values or all(METRICS[kind, missed["metric"]].is_worse(value, missed["limit"]) for value in values):
            return False
    return True


def _passes_only_for_lack_of_peers(observation: Observation, fault: Fault) -> bool:
    """Return whether a node that differed from like nodes is unchanged, and only has too few peers now to show it."""
    if not fault["features"] or _had_enough_peers(observation, fault) or changed_thresholds(fault, observation):
        return False
    return fault["features"] == compared_features(observation, fault["finding"])


def rack_is_confirmed(observation: Observation, fault: Fault) -> bool:
    """Return whether a fault that only the rack's other trays can show is gone. A tray alone always looks right."""
    if fault["finding"]["check"] == TRAYS.name:
        return bool(_peer_count(observation, fault))
    if not (domain := domain_to_rejoin(fault["finding"])):
        return True
    tray = observation.host.tray
    return bool((tray and tray["domain"] == domain) or _peer_count(observation, fault))


def digests_are_confirmed(observation: Observation, fault: Fault, finding: Finding, record: Record) -> bool:
    """Return whether GPUs whose results had differed from like GPUs' are now shown to be right.

    It is not enough that the retest saw no difference. It may have had no like GPU, or only those with the same fault.
    """
    rules = PROBES[record["probe"]].fleet_rules.digest_rules_with(finding["check"])
    if not rules:
        return True
    subject, on_the_node = finding["subject"], rules.read(record)
    retested = [each for each in on_the_node if subject in (NODE, part_of(subject_of("gpu", each.gpu)))]
    retested = [each for each in retested if each.gpu["uuid"] in fault.get("instances", ())] or retested
    differ = [part_of(each["subject"]) for each in observation.findings if each["check"] in rules.failures]
    if not retested or subject in differ or NODE in differ or (differ and subject == NODE):
        return False
    fingerprints = {each.fingerprint for each in retested}
    wrong_result, majoritys_result = finding["measured"], finding["limit"]
    if fingerprints == {majoritys_result}:
        return True
    if _had_enough_peers(observation, fault) or (_peer_count(observation, fault) and not fault["peers"]):
        return True
    if subject == NODE or (wrong_result in fingerprints and fault["peers"]):
        return False
    # One GPU can also be cleared by the rest of its node, if they all did the same work and all agree.
    twins = [each for each in on_the_node if each.conditions == retested[0].conditions]
    same_model = [gpu for gpu in loaded_entries(record["gpus"]) if gpu["name"] == retested[0].gpu["name"]]
    return len(twins) == len(same_model) > 1 and not differ and not record["node"]["unselected"]


def _peer_count(observation: Observation, fault: Fault) -> int:
    """Return how many peers the observation had in the comparison that found the fault."""
    return observation.peers.get(comparison_key(fault["finding"]), 0)


def _had_enough_peers(observation: Observation, fault: Fault) -> bool:
    """Return whether the retest had many peers, or over half as many as the comparison that found the fault.

    A retest of a few nodes may hold only faulty nodes, which then look normal beside each other.
    """
    peers = _peer_count(observation, fault)
    return peers >= ENOUGH_PEERS or 2 * peers > max(fault["peers"], 1)


class _SubjectLabels(NamedTuple):
    """The labels of a record's subjects, grouped by what the probe did with each subject."""

    tested: set[str | None]
    skipped: set[str | None]  # on purpose, with a reason
    missed: set[str | None]  # not selected, or stopped by a problem


def _subject_labels(record: Record) -> _SubjectLabels:
    labels = _SubjectLabels(tested=set(), skipped=set(), missed=set(record["node"]["unselected"]))
    for scope in PROBES[record["probe"]].judging.scopes:
        for entry in entries_of(record, scope.kind):
            label = subject_label(subject_of(scope.kind, entry))
            if entry["tested"] and not entry["problem"]:
                labels.tested.add(label)
            elif entry["skipped"]:
                labels.skipped.add(label)
            else:
                labels.missed.add(label)
    return labels


def tested_the_part(observation: Observation, fault: Fault, finding: Finding, record: Record) -> bool:
    """Return whether the probe finished testing the faulty part, and every other part that the fault may depend on."""
    probe, subject = PROBES[record["probe"]], finding["subject"]
    if probe.retest.tested_again and fault["record"] and not is_a_warning(fault):
        return probe.retest.tested_again(record, fault["record"], finding)
    if record["node"].get("not_applicable"):  # A probe that has nothing to test cannot disprove a failure.
        return subject["kind"] == "node" and not _is_a_sticky_fail(fault)
    labels = _subject_labels(record)
    if not probe_ran(record) or (probe.loads and not labels.tested):
        return False

    if is_off_the_bus(subject, observation):
        # The GPU's replacement has another address. Any of the GPUs may be the replacement, so all must be tested.
        return not labels.missed and not (labels.skipped and fault["persistence"] == "sticky")
    if subject["id"] and any(scope.kind == subject["kind"] for scope in probe.judging.scopes):
        label = subject_label(subject)
        if label not in labels.tested:
            # A warning ends if the probe no longer lists its subject, as with a pair of nodes from an earlier run.
            return is_a_warning(fault) and label not in labels.missed | labels.skipped
        if not _depends_on_other_gpus(fault, subject, probe):
            return True

    if probe.tests_gpus:
        return _loaded_the_same_gpus(observation, fault, record, labels)
    # The probe blamed the node or a GPU for what it saw on links or ports, so it must test all of those again.
    return not labels.missed and not (labels.skipped and probe.loads and not is_a_warning(fault))


def _is_a_sticky_fail(fault: Fault) -> bool:
    """Return whether the fault is sticky and has the status "fail". `is_a_failure` also accepts the status "error"."""
    return fault["persistence"] == "sticky" and fault["finding"]["status"] == "fail"


def _depends_on_other_gpus(fault: Fault, subject: Subject, probe: Probe[Any]) -> bool:
    """Return whether the fault may show only while the other GPUs are loaded too. GPUs share heat, power and links."""
    if probe.execution.needs_two_gpus and subject["kind"] in ("node", "gpu", "group"):
        return True
    return probe.retest.needs_the_same_gpus(fault["parameters"] or {}, fault["finding"]["check"])


def _loaded_the_same_gpus(observation: Observation, fault: Fault, record: Record, labels: _SubjectLabels) -> bool:
    """Return whether the retest loaded every GPU that was under load when the fault was found."""
    left_out = labels.missed | labels.skipped
    gpu_count = observation.seen_machine["gpu_count"] if observation.seen_machine else None
    if gpu_count and gpu_count < (fault["gpu_count"] or 0):  # A GPU has been taken out, or has fallen off the bus.
        return gpu_count_is_stated(observation.host) and not left_out
    if fault["gpus_under_load"]:
        return left_out.isdisjoint(fault["gpus_under_load"])
    if fault["loaded"]:  # A fault that was read from the scheduler's reason has only the number of GPUs.
        return sum(gpu["pci_address"] in labels.tested for gpu in record["gpus"]) >= fault["loaded"]
    return not labels.missed and not (labels.skipped and _is_a_sticky_fail(fault))


def _load_failed_in_another_way(observation: Observation, finding: Finding, record: Record) -> bool:
    """Return whether a load's record has an unwaived failure or error on the finding's part, or on the whole node."""
    if not PROBES[record["probe"]].loads:
        return False
    for other in record["findings"]:
        is_on_part_or_node = subject_label(other["subject"]) in (None, subject_label(finding["subject"]))
        if is_on_part_or_node and other["status"] in UNFIT and other["check"] != COUNT.name:
            as_judged = matching_finding(other, observation.findings) or other  # Only the verdict marks waivers.
            if "waived" not in as_judged:
                return True
    return False


# Faults that cannot be retested.


def _survey_shows_fault_is_gone(observation: Observation, fault: Fault, finding: Finding) -> bool:
    """Return whether gpu_info no longer shows a fault that no probe found, such as drift or a missing GPU."""
    if "trait" in finding:
        return _drift_is_gone(observation, fault)
    info, machine = observation.host.info, observation.seen_machine
    if not (info and machine) or info["problem"]:
        return False
    if finding["check"] == GONE.name:
        all_gpus_are_back = (machine["gpu_count"] or 0) >= int(str(finding["limit"]))
        return all_gpus_are_back or gpu_count_is_stated(observation.host)
    if is_off_the_bus(finding["subject"], observation):
        return gpu_count_is_stated(observation.host)
    return not any(gpu["problem"] for gpu in info["gpus"] if gpu["pci_address"] == finding["gpu"])


def _drift_is_gone(observation: Observation, fault: Fault) -> bool:
    """Return whether the odd version or setting has changed, or a fair new comparison no longer finds it odd."""
    finding = fault["finding"]
    traits = traits_of(observation.host.info, observation.records) or {}
    value = traits.get(finding["trait"])
    return value is not None and (value != finding["measured"] or _had_enough_peers(observation, fault))


def _gpu_for_the_retest_is_missing(
    observation: Observation, fault: Fault, finding: Finding, records: list[Record]
) -> bool:
    """Return whether the node has lost the faulty GPU, or so many GPUs that a test between GPUs cannot run."""
    too_few_to_connect = any(
        PROBES[record["probe"]].execution.needs_two_gpus and record["node"].get("not_applicable") for record in records
    )
    if not (is_off_the_bus(finding["subject"], observation) or too_few_to_connect):
        return False
    gpu_count = sum(part["subject"]["kind"] == "gpu" for part in parts_of(observation.seen_machine))
    # If the old count is not known, assume that the GPU is gone and has not been replaced.
    return not fault["gpu_count"] or gpu_count < fault["gpu_count"]


def _warning_check_was_removed(observation: Observation, fault: Fault, record: Record) -> bool:
    """Return whether a playbook ran the probe without the warning's check, as when a site check has been deleted.

    Only a playbook knows the inventory. A failure of a deleted check is not cleared, and needs a waiver.
    """
    ran_from_the_inventory = probe_ran(record) and not observation.host.plan["is_standalone"]
    return is_a_warning(fault) and ran_from_the_inventory and not is_hard_enough(record, fault)


def _port_can_no_longer_be_tested(observation: Observation, fault: Fault, finding: Finding, record: Record) -> bool:
    """Return whether the retest left the faulty port out because jobs cannot use the port. Later tests will too."""
    subject = finding["subject"]
    probe_tests_ports = any(scope.kind == "port" for scope in PROBES[record["probe"]].judging.scopes)
    if not probe_tests_ports or finding["check"].startswith(_KERNEL_LOG_CHECKS):
        return False
    if not (is_hard_enough(record, fault) and probe_ran(record) and is_unusable_port(subject, observation.host)):
        return False
    # A port that is unusable because it is broken, as when it has lost its GID, will be used again once it is mended.
    if any(affects_verdict(other) and other["subject"] == subject for other in observation.findings):
        return False
    return all(subject_of("port", port) != subject for port in entries_of(record, "port"))
