"""Converts the gate's reason to and from its form in Slurm, and recognises the words that Slurm itself writes.

    the gate's:  fail: pcie.width on 0000:3b:00.0; must pass: ...
    in Slurm:    pcie.width on 0000:3b:00.0 (fleetcheck.gpu fail #1a2b); must pass: ...

The fault comes first, because `sinfo -R` shows only 20 characters. The number is a checksum of the text before the
bracket. If a person changes that text, the checksum no longer matches, and the drain becomes that person's.
"""

from __future__ import annotations

import re
import zlib

from .migrate_reason import SLURM_PREFIX, from_a_script

_IN_SLURM = re.compile(r"(.*?) \(fleetcheck\.gpu (\w+) #([0-9a-f]{4})\)(.*)", re.DOTALL)
_REBOOT_OR_SILENCE = (
    r"(?:Not responding|Node unexpectedly rebooted|Reboot ASAP|ResumeTimeout reached"
    r"|reboot (?:requested|issued|complete|timed out))"
)
# Slurm appends these notes to a reason, one after another, when it reboots a node or loses touch with it.
_SLURMS_ADDITIONS = re.compile(rf"(?: : {_REBOOT_OR_SILENCE})+\Z")
_SLURMS_OWN_EVENT = re.compile(rf"{_REBOOT_OR_SILENCE}|Powered down(?: after \w+)?|Future|Set to State=FUTURE|")
# From 23.11 on, a node that registers with less than slurm.conf states gets these words in place of its reason.
_LACKS = (
    r"(?:gres/\S+ count (?:reported lower than configured|too low|changed and jobs are using them) \([^()]*\)"
    r"|gres/\S+ type (?:changed and jobs are using them|\(\S+\) reported but not configured)"
    r"|gres/\S+ GRES .* doesn't match socket boundaries\. \(Socket [^()]*\)(?:\. .*(?:slurm\.conf|information)[^,]*)?"
    r"|Low (?:socket\*core\*thread count|CPUs|TmpDisk|RealMemory(?: \(reported:[^()]*\))?)"
    r"|RestrictedCoresPerGPU[=:][^,]*|CoreSpec differ|Could not unpack gres data"
    r"|Reported active features \(\S*\) are not a superset of currently active changeable features \(\S*\))"
)
_INVALID_REGISTRATION = re.compile(rf"{_LACKS}(?:, {_LACKS})*")


def _checksum(fault: str) -> str:
    return f"{zlib.crc32(fault.encode(errors='replace')) & 0xFFFF:04x}"


def for_slurm(reason: str) -> str:
    head, separator, tail = reason.partition("; ")
    status, _, fault = head.partition(": ")
    if not (status.isalpha() and fault):  # A person has deleted the status from a reason that has the old prefix.
        return SLURM_PREFIX + reason
    return f"{fault} (fleetcheck.gpu {status} #{_checksum(fault)}){separator}{tail}"


def parse_our_reason(text: str) -> str | None:
    """Return a Slurm reason in the gate's form, or None if someone else wrote the reason."""
    if (found := _IN_SLURM.fullmatch(text)) and found[3] == _checksum(found[1]):
        return f"{found[2]}: {found[1]}{found[4]}"
    return text.removeprefix(SLURM_PREFIX) if text.startswith(SLURM_PREFIX) else from_a_script(text)


def without_slurms_notes(reason: str) -> str:
    """Return the reason without what Slurm has appended to it, such as " : Not responding"."""
    return _SLURMS_ADDITIONS.sub("", reason)


def is_invalid_registration(reason: str) -> bool:
    """Return whether Slurm wrote this reason because the node registered with less than slurm.conf states."""
    return bool(_INVALID_REGISTRATION.fullmatch(without_slurms_notes(reason)))


def is_from_slurm_itself(reason: str) -> bool:
    """Return whether the reason of an accounting event is empty, or has only Slurm's own words."""
    return is_invalid_registration(reason) or bool(_SLURMS_OWN_EVENT.fullmatch(without_slurms_notes(reason)))
