"""NCCL's replies, real ones among them, and the limits on a reply."""

import contextlib
import re
import socket
import threading
import time

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.nccl import status
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.nccl.status import CountGroup, NoStatus
from tests.support import nccl_job
from tests.support.simulated_job import real_replies

RANKS = [nccl_job.Rank("127.0.0.1", pid, 0) for pid in (645, 646, 647, 648)]


def real_text(fault):
    return real_replies()[fault]["samples"][-1][1]


def test_a_real_reply_gives_each_communicators_counts():
    found = status.parse_status(real_text("stuck"))
    assert (found.version, found.rank_count, found.shape_counts) == ("2.28.9", 4, {(1, 4): 1, (1, 2): 2})
    assert found.counts == {
        ("a902cc0d6f1e2b01", "AllReduce"): [CountGroup(737, 3), CountGroup(735, 1, ["127.0.0.1 646 0"])],
        ("cbb4881ee267913f", "AllReduce"): [
            CountGroup(369, 1, ["127.0.0.1 645 0"]),
            CountGroup(368, 1, ["127.0.0.1 646 0"]),
        ],
    }
    assert found.numbers == {"127.0.0.1 646 0": 1}


def test_the_stand_in_writes_what_nccl_wrote():
    counts = {0: [737, 735, 737, 737], 1: [369, 368], 2: [0, 0, 369, 369]}
    written = nccl_job.status_text(RANKS, [[0, 1, 2, 3], [0, 1], [2, 3]], lambda place, rank: counts[place][rank])

    def without_hashes(text):
        return re.sub(r"\([0-9a-f]{16}\)", "", text).strip()

    assert without_hashes(f"OK\n{written}") == without_hashes(real_text("stuck"))


def test_a_silent_rank_is_found_among_the_false_communicators_that_nccl_then_lists():
    found = status.parse_status(real_text("stopped"))
    assert (found.silent, found.shape_counts) == (["127.0.0.1 648 0"], {(1, 4): 1, (1, 2): 1})


def test_the_errors_that_a_killed_rank_causes_in_others_are_no_trouble_of_theirs():
    found = status.parse_status(real_text("killed"))
    assert (found.silent, found.troubles) == (["127.0.0.1 830 0"], {})
    own_error = status.parse_status(real_text("killed").replace("Remote process error", "Unhandled CUDA error"))
    assert own_error.troubles == dict.fromkeys(["127.0.0.1 829 0", "127.0.0.1 831 0"], "Unhandled CUDA error")


def test_a_dead_process_that_no_communicator_lacks_is_not_silent():
    without_the_section = re.sub(r"#0-0 \(\w+\) INCOMPLETE\n.*\n.*\n", "", real_text("stopped"))
    assert status.parse_status(without_the_section.replace("\nINCOMPLETE\n", "\nDEAD\n")).silent == []


def test_the_wording_of_other_releases_and_of_hidden_gpus():
    text = real_text("stuck").replace("AllReduce operation", "collective operation")
    text = text.replace(
        "Rank 1 has launched up to operation 735 -- GPU 0", "Rank 1 has not launched any operations -- GPU 0 (NVML 5)"
    )
    groups = status.parse_status(text).counts["a902cc0d6f1e2b01", "collective"]
    assert groups[1] == CountGroup(0, 1, ["127.0.0.1 646 5"])


def test_the_json_that_lacks_a_comma_is_read():
    world, *pairs = status.parse_communicators(real_replies()["stopped"]["json"])
    assert world.ranks == {f"127.0.0.1 {rank.pid} 0": number for number, rank in enumerate(RANKS)}
    assert [len(pair.ranks) for pair in pairs] == [2, 2]


@pytest.mark.parametrize("reply", ["", "HTTP/1.1 400 Bad Request\n", "OK\nOK\n" + "[" * 100_000, 'OK\nOK\n{"a": 1}'])
@pytest.mark.parametrize("parse", [status.parse_status, status.parse_communicators])
def test_another_programs_reply_is_refused(parse, reply):
    with pytest.raises(NoStatus, match="not in the form expected"):
        parse(reply)


def test_a_reply_that_was_cut_short_is_not_taken_for_a_healthy_job():
    with pytest.raises(NoStatus):
        status.parse_status(real_text("stuck").partition("Errors\n=")[0])


@contextlib.contextmanager
def endless(chunk, pause_s):
    def send(server):
        with contextlib.suppress(OSError), server.accept()[0] as connection:
            while True:
                connection.sendall(chunk)
                time.sleep(pause_s)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send, args=[server], daemon=True).start()
        yield server.getsockname()


@pytest.mark.parametrize(
    ("chunk", "pause_s", "cause"), [(b"x" * 65536, 0, "larger than 1 MiB"), (b"x", 0.02, "did not answer in time")]
)
def test_a_reply_is_bounded_in_size_and_time(monkeypatch, chunk, pause_s, cause):
    monkeypatch.setattr(status, "MAX_REPLY_BYTES", 1 << 20)
    monkeypatch.setattr(status, "MAX_REPLY_S", 0.2 if pause_s else 30)
    with endless(chunk, pause_s) as address, pytest.raises(NoStatus, match=cause):
        status.read_status(*address)
