"""Runs the site's own command twice on each GPU, and reads the digests that it prints.

The command may hold a secret, and so may its output. Only digests of them are saved, and the end of the output if the
command fails.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
from collections.abc import Sequence

from ..._core.commands import CommandResult, command_words, quoted_output, run_commands
from ..._core.units import MIB, plural
from ..._hardware.drivers import only_this_gpu
from ..._replay.summary import Summary
from .record import SiteJobResult

_MOST_OUTPUT_BYTES = MIB
_DIGEST_LINE = re.compile(r"^digest: *(\S.*)$", re.MULTILINE)
_VERSIONS_LINE = re.compile(r"^versions: *(\S.*)$", re.MULTILINE)
_HASH_ROUNDS = 100_000  # The command's digest is slow to compute and short, to hinder guessing a password in it.


@functools.cache
def _digest_of_words(words: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", words.encode(), b"fleetcheck", _HASH_ROUNDS, 4).hex()


def digest_of_command(command: str | list[str]) -> str:
    return _digest_of_words(json.dumps(command_words(command)))


def _trouble_with(ended: CommandResult) -> str | None:
    if ended.exit_code != 0:
        return f"{ended.how_it_ended}.{quoted_output(ended.stderr or ended.output)}"
    if ended.is_truncated:
        return "printed more than 1 MiB."
    if not _DIGEST_LINE.search(ended.output):
        return f"printed no line that starts with 'digest:'.{quoted_output(ended.output)}"
    return None


def _without_digests(trouble: str) -> SiteJobResult:
    return SiteJobResult(
        trouble=trouble, job_digest=None, steps=0, wrong_steps=0, first_wrong_step=None, step_digests=None
    )


def _compare_passes(first: CommandResult, second: CommandResult, command_digest: str, node: str) -> SiteJobResult:
    if trouble := _trouble_with(first) or _trouble_with(second):
        return _without_digests(trouble)
    digests, again = _DIGEST_LINE.findall(first.output), _DIGEST_LINE.findall(second.output)
    if len(digests) != len(again):
        return _without_digests(f"printed {plural(len(digests), 'digest')}, and then {len(again):,}.")
    wrong = [step for step, (one, other) in enumerate(zip(digests, again), 1) if one != other]
    summary = Summary(len(digests))
    for step, digest in enumerate(digests, 1):
        summary.add(step, [digest.encode()])
    # If the command does not state its libraries' versions, another node may have others. Compare within the node.
    versions = _VERSIONS_LINE.findall(first.output) or node
    return {
        "trouble": None,
        "job_digest": hashlib.sha256(json.dumps([command_digest, versions]).encode()).hexdigest()[:16],
        "steps": len(digests),
        "wrong_steps": len(wrong),
        "first_wrong_step": wrong[0] if wrong else None,
        "step_digests": None if wrong else summary.step_digests,
    }


def run_site_job(command: str | list[str], uuids: Sequence[str], seed: int, timeout_s: float) -> list[SiteJobResult]:
    """Run the command on all these GPUs at once, and then again. Return a result for each GPU."""
    words = command_words(command)

    def run_pass() -> list[CommandResult]:
        environments = [{**os.environ, **only_this_gpu(uuid), "FLEETCHECK_SEED": str(seed)} for uuid in uuids]
        return run_commands(
            [words] * len(uuids),
            timeout_s,
            kept_bytes=_MOST_OUTPUT_BYTES,
            environments=environments,
            separate_stderr=True,
        )

    first = run_pass()
    second = first if all(map(_trouble_with, first)) else run_pass()
    return [_compare_passes(*passes, digest_of_command(command), node=uuids[0]) for passes in zip(first, second)]
