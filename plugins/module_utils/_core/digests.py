"""Compares GPUs that did exactly the same work, by the digests of their results. The majority counts as right.

A node compares its own GPUs. The controller then compares all the GPUs of the run, and its findings replace the node's.
"""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .finding import Check, Finding, with_subject
from .record import GpuEntry, Record, about_entry
from .subject import NODE, gpu_subject
from .units import plural


class GpuDigest(NamedTuple):
    gpu: GpuEntry
    conditions: tuple[object, ...]  # all that may rightly change a result's bits, such as a library's version
    digest: str

    @property
    def fingerprint(self) -> str:
        """A short name for this result under these conditions. A finding keeps it, to judge a retest by."""
        return hashlib.sha256(repr((self.conditions, self.digest)).encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class DigestRules:
    read: Callable[[Record], list[GpuDigest]]  # leaves out a GPU whose results are incomplete, or known to be wrong
    # Takes a GPU's digest and another. Returns where they differ, in words to follow "first differs".
    locate: Callable[[GpuDigest, str], str]
    work: Callable[[Record], str]  # the work in a few words, such as "seed 7"
    outvoted: Check
    undecided: Check
    no_twin: Check

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.outvoted, self.undecided, self.no_twin

    @property
    def failures(self) -> tuple[str, ...]:
        """The names of the checks that say that digests differ."""
        return self.outvoted.name, self.undecided.name


def _is_of_the_whole_node(digests: list[str]) -> bool:
    """GPUs do not break in exactly the same way, so if all of a node's give the same digest, the node is the cause."""
    return len(digests) > 1 and len(set(digests)) == 1


class DigestVotes:
    """How many like GPUs gave each digest. GPUs are alike if their conditions are equal."""

    def __init__(self, rules: DigestRules, records: Iterable[Record]) -> None:
        self.rules = rules
        # A GPU that gave the same result twice, as under two host names, has only one vote.
        ballots = {
            (each.gpu["uuid"], each.conditions, each.digest): node
            for node, record in enumerate(records)
            for each in rules.read(record)
        }
        self._votes: dict[tuple[object, ...], Counter[str]] = defaultdict(Counter)
        by_node: dict[tuple[tuple[object, ...], int], list[str]] = defaultdict(list)
        for (_uuid, conditions, digest), node in ballots.items():
            self._votes[conditions][digest] += 1
            by_node[conditions, node].append(digest)
        self._nodes_with = Counter((conditions, each) for (conditions, _), own in by_node.items() for each in set(own))
        self._of_whole_nodes: dict[tuple[object, ...], set[str]] = defaultdict(set)
        for (conditions, _node), digests in by_node.items():
            if _is_of_the_whole_node(digests):
                self._of_whole_nodes[conditions].add(digests[0])

    def _is_a_majority(self, conditions: tuple[object, ...], digest: str) -> bool:
        """One node does not outvote another whole node, however many GPUs each has. Either may be the faulty one."""
        votes = self._votes[conditions]
        is_node_against_node = self._nodes_with[conditions, digest] == 1 and self._of_whole_nodes[conditions] - {digest}
        return 2 * votes[digest] > sum(votes.values()) and not is_node_against_node

    def voters_on_other_nodes(self, record: Record) -> int:
        """Return how many GPUs of other nodes each of the record's GPUs was compared with, at least."""
        own = Counter(each.conditions for each in self.rules.read(record))
        return min((sum(self._votes[conditions].values()) - count for conditions, count in own.items()), default=0)

    def findings(self, record: Record) -> Iterator[Finding]:
        by_conditions: dict[tuple[object, ...], list[GpuDigest]] = defaultdict(list)
        for each in self.rules.read(record):
            by_conditions[each.conditions].append(each)
        for conditions, own in by_conditions.items():
            votes = self._votes[conditions]
            if len(votes) > 1:
                yield from self._disagreements(record, own, votes)
            elif sum(votes.values()) == 1 and (record["node"]["gpu_count"] or 0) > 1:
                message = f"No like GPU gave results to compare with ({self.rules.work(record)})."
                yield about_entry("gpu", own[0].gpu, self.rules.no_twin.skip(message))

    def _disagreements(self, record: Record, own: list[GpuDigest], votes: Counter[str]) -> Iterator[Finding]:
        rules, work, voters = self.rules, self.rules.work(record), sum(votes.values())
        commonest, agreeing = votes.most_common(1)[0]
        all_alike = _is_of_the_whole_node([each.digest for each in own])
        addresses = {each.gpu["pci_address"] for each in own}
        common_part = gpu_subject(*addresses) if len(addresses) == 1 else NODE  # A GPU may have many MIG instances.
        noun = "MIG instances" if "instance" in own[0].gpu else "GPUs"

        def placed(finding: Finding, gpu: GpuEntry) -> Finding:
            return with_subject(common_part, finding) if all_alike else about_entry("gpu", gpu, finding)

        for each in own[:1] if all_alike else own:
            name = "This instance" if "instance" in each.gpu else f"GPU {each.gpu['index']}"
            who = f"Each of the {len(own)} {noun} compared" if all_alike else name
            if not self._is_a_majority(each.conditions, commonest):
                other = next(digest for digest in votes if digest != each.digest)
                message = (
                    f"It cannot be told which of {plural(voters, 'like GPU')} are wrong: no result has a majority. "
                    f"{who} first differs {rules.locate(each, other)}, from {votes[other]:,} of them ({work})."
                )
                yield placed(rules.undecided.error(message, measured=each.fingerprint), each.gpu)
            elif each.digest != commonest:
                message = (
                    f"{who} first differs {rules.locate(each, commonest)}, "
                    f"from {agreeing:,} of {plural(voters, 'like GPU')} ({work})."
                )
                usual = each._replace(digest=commonest).fingerprint
                yield placed(rules.outvoted.fail(message, measured=each.fingerprint, limit=usual), each.gpu)
