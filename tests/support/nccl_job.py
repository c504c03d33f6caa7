"""A stand-in for the NCCL of a running job: its communicators, and its replies to a query of its status.

Run as a script, this is one rank's process: it listens as NCCL does, and answers for the job in a JSON file.
test_nccl_status.py holds the replies' form against real ones.
"""

import contextlib
import json
import mmap
import os
import re
import socket
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

STEP_S = 0.1
WITH_JSON, WITHOUT_JSON, CRASHES = "2.28.9", "2.27.5", "2.26.2"


class Rank(NamedTuple):
    address: str
    pid: int
    gpu: int

    @property
    def described(self):
        return f"GPU {self.gpu} managed by process {self.pid} on node {self.address}"


def communicator_id(number):
    return f"{0xA902CC0D6F1E2B01 + number:016x}"


def _mismatch_lines(ranks, members, counts):
    yield "  Communicator ranks have different AllReduce operation counts"
    by_count = defaultdict(list)
    for number, count in counts.items():
        by_count[count].append(number)
    for count, numbers in sorted(by_count.items(), key=lambda group: (-len(group[1]), -group[0])):
        if len(numbers) == 1:
            yield f"  Rank {numbers[0]} has launched up to operation {count} -- {ranks[members[numbers[0]]].described}"
            continue
        yield f"  {len(numbers)} ranks have launched up to operation {count}"
        if 2 * len(numbers) < len(members):
            yield from (f"  Rank {number} -- {ranks[members[number]].described}" for number in numbers)
    yield ""


def status_text(ranks, communicators, count_of, silent=(), version=WITH_JSON):
    """`communicators` are lists of indexes into `ranks`. `count_of(communicator, rank)` takes those indexes too."""
    groups, errors, warnings = Counter(), [], []
    if silent:
        errors += ["INCOMPLETE", f"  Missing communicator data from {len(silent)} job process"]
        errors += [f"  Process {ranks[n].pid} on node {ranks[n].address} managing GPU {ranks[n].gpu}" for n in silent]
        errors.append("")
    for place, members in enumerate(communicators):
        counts = {number: count_of(place, rank) for number, rank in enumerate(members) if rank not in silent}
        troubles = {"INCOMPLETE": len(counts) < len(members), "MISMATCH": len(set(counts.values())) > 1}
        nodes = len({ranks[members[number]].address for number in counts})
        group = nodes, len(members), ",".join(name for name, has_it in troubles.items() if has_it) or "OK"
        groups[group] += 1
        heading = f"#{list(groups).index(group)}-{groups[group] - 1} ({communicator_id(place)})"
        if troubles["INCOMPLETE"]:
            errors += [f"{heading} INCOMPLETE", f"  Missing communicator data from {len(members) - len(counts)} rank"]
            errors += [f"  Rank {n} -- {ranks[rank].described}" for n, rank in enumerate(members) if rank in silent]
            errors.append("")
        if troubles["MISMATCH"]:
            warnings += [f"{heading} MISMATCH", *_mismatch_lines(ranks, members, counts)]
    node_count = len({rank.address for rank in ranks})
    lines = [f"NCCL version {version} compiled with CUDA 13.0", "CUDA runtime version 13000, driver version 13000", ""]
    lines += ["Job summary", "===========", "", "  Nodes  Processes         GPUs  Processes     GPUs"]
    lines += ["(total)   per node  per process    (total)  (total)"]
    lines += [f"{node_count:7}  {len(ranks) // node_count:9}  {1:11}  {len(ranks):9}  {len(ranks):7}", ""]
    lines += ["Communicators... (0.000s)", "=============", ""]
    lines += ["Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors"]
    lines += ["    #  in group  per comm  per node  per comm  in group"]
    for number, ((nodes, size, trouble), count) in enumerate(groups.items()):
        figures = "  ".join(f"{figure:8}" for figure in (count, nodes, size // max(nodes, 1), size, size * count))
        lines.append(f"{number:5}  {figures}   RUNNING  {trouble:>6}")
    return "\n".join([*lines, "", "Errors", "======", "", *errors, "Warnings", "========", "", *warnings, ""])


def status_json(ranks, communicators, count_of, silent=()):
    def entry(place, number, rank):
        listed = {"rank": number, "host": ranks[rank].address, "pid": ranks[rank].pid, "nvml_dev": ranks[rank].gpu}
        return listed if rank in silent else {**listed, "collective_counts": {"AllReduce": count_of(place, rank)}}

    listed = [
        {
            "hash": f"0x{communicator_id(place)}",
            "ranks": [entry(place, number, rank) for number, rank in enumerate(members) if rank not in silent],
            "missing_ranks": [entry(place, number, rank) for number, rank in enumerate(members) if rank in silent],
        }
        for place, members in enumerate(communicators)
    ]
    return json.dumps({"communicators": listed})


def _is_silent(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] in "TZ"
    except OSError:
        return True


def _reply(job, wants_json):
    """`job` has `ranks` and `version`, and may have `slow` or `stuck` with a rank's number, or a fixed `reply`."""
    if "reply" in job:
        return job["reply"]
    ranks = [Rank(*rank) for rank in job["ranks"]]
    silent = [number for number, rank in enumerate(ranks) if _is_silent(rank.pid)]
    step, part = divmod(time.monotonic() / STEP_S, 1)
    if silent or "stuck" in job:
        step = 1000

    def count_of(_communicator, rank):
        return int(step) - (rank == job.get("stuck") or (rank == job.get("slow") and part < 0.8))

    arguments = ranks, [list(range(len(ranks)))], count_of, silent
    return status_json(*arguments) if wants_json else status_text(*arguments, job["version"])


def _answer(job, commands):
    assert re.fullmatch("TIMEOUT 2\n(SET FORMAT json\n)?(VERBOSE STATUS\n)?", commands), commands
    answer, wants_json = "OK\n", "SET FORMAT" in commands
    if wants_json:
        answer += "OK\n" if job["version"] == WITH_JSON else "ERROR: Unknown command SET FORMAT json\n"
    if "STATUS" not in commands:
        return answer
    assert job["version"] != CRASHES, "a query during a communicator's set-up"
    return answer + _reply(job, wants_json and job["version"] == WITH_JSON)


def serve(job_file):
    port = int(os.environ["NCCL_RAS_ADDR"].rpartition(":")[2])
    with contextlib.ExitStack() as stack:
        if (library := job_file.with_name("libnccl.so.2")).exists():
            file = stack.enter_context(library.open("rb"))
            stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        server = stack.enter_context(socket.create_server(("127.0.0.1", port), reuse_port=True))
        print(os.getpid(), flush=True)
        while True:
            with server.accept()[0] as connection, contextlib.suppress(ConnectionError):
                connection.sendall(_answer(json.loads(job_file.read_text()), connection.recv(200).decode()).encode())


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
