"""A host's verdict, as the play is told it and as a run saves it."""

from __future__ import annotations

from typing import TypedDict

from ...module_utils._core.finding import Finding, Status
from ...module_utils._core.info import GpuIdentity
from ...module_utils._core.subject import Subject


class GpuVerdict(GpuIdentity):
    tested: list[str]  # by these probes
    status: Status


class PartVerdict(TypedDict):
    """That of a link, a port, a pair or a group."""

    subject: Subject
    name: str | None
    tested: list[str]
    status: Status


class Verdict(TypedDict):
    status: Status
    msg: str
    findings: list[Finding]
    gpus: list[GpuVerdict]
    parts: list[PartVerdict]
    tested: list[str]  # the probes that tested all of their subjects
