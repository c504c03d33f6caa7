from __future__ import annotations

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.pip import failure_from_output

NO_WHEEL = (
    "ERROR: Could not find a version that satisfies the requirement pyopencl (from versions: 1.0, 2.0)\n"
    "ERROR: No matching distribution found for pyopencl\n"
)
RETRY = (
    "WARNING: Retrying (Retry(total=0)) after connection broken by 'NewConnectionError('<pip.HTTPConnection object at "
    "0x7f>: Failed to establish a new connection: [Errno 111] Connection refused')': /simple/pyopencl/\n"
)


@pytest.mark.parametrize(
    ("output", "kind", "words"),
    [
        (NO_WHEEL, "no_wheel", "No matching distribution found for pyopencl"),
        (RETRY * 5 + NO_WHEEL, "connection", "Connection refused"),
        ("ERROR: Could not install packages due to an OSError: [Errno 28] No space left on device", "space", "28"),
        ("ERROR: Exception:\nTraceback:\n  File x\nOSError: [Errno 122] Disk quota exceeded", "space", "122"),
        ("ERROR: [Errno 30] Read-only file system: '/home'", "access", "/home"),
        ("", "other", "without a word"),
    ],
)
def test_the_cause_is_recognised(output, kind, words):
    failure = failure_from_output(output)
    assert failure.kind == kind
    assert words in str(failure)


@pytest.mark.parametrize("url", ["me:secret@HOST/a", "secret@HOST/a", "me:p@/secret@HOST/a", "HOST/a?token=secret&b=1"])
def test_credentials_are_removed(url):
    message = str(
        failure_from_output(f"ERROR: HTTP error 403 while getting https://{url.replace('HOST', 'index.invalid')} now")
    )
    assert message == "pip said: ERROR: HTTP error 403 while getting https://index.invalid/a now."


def test_long_output_keeps_both_ends():
    message = str(failure_from_output("noise\n" * 1000 + "ERROR: first " + "word " * 1000 + "last"))
    assert len(message) < 600
    assert message.startswith("pip said: ERROR: first")
    assert message.endswith("last.")
