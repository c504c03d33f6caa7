import multiprocessing
import signal
import subprocess
from concurrent.futures import ProcessPoolExecutor

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.signals import TimeLimitExceeded, time_limit


def wait_for_a_child(limit_s, task_timeout_s):
    """What ended the wait, the child's exit code by then, and what is left of the task's own timeout."""

    def task_timed_out(*_signal):
        raise TimeoutError

    signal.signal(signal.SIGALRM, task_timed_out)
    with subprocess.Popen(["sleep", "100"]) as child:
        signal.setitimer(signal.ITIMER_REAL, task_timeout_s)
        with pytest.raises((TimeLimitExceeded, TimeoutError)) as raised, time_limit(limit_s):
            child.wait()
        child.kill()
    assert signal.getsignal(signal.SIGALRM) is task_timed_out
    return raised.type, child.returncode, signal.alarm(0) > 0


@pytest.mark.parametrize(
    ("limit_s", "task_timeout_s", "expected"),
    [
        (0.2, 0, (TimeLimitExceeded, -signal.SIGTERM, False)),
        (0.2, 500, (TimeLimitExceeded, -signal.SIGTERM, True)),
        (500, 0.2, (TimeoutError, -signal.SIGKILL, False)),
    ],
)
def test_the_earlier_of_our_limit_and_the_tasks_timeout_ends_the_wait(limit_s, task_timeout_s, expected):
    # In a fork, as under Ansible: giving up ends every child of the process.
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as pool:
        assert pool.submit(wait_for_a_child, limit_s, task_timeout_s).result() == expected
