"""Asks a running job's NCCL for its status, and parses the reply.

From NCCL 2.24 on, every process of a job answers on a loopback port, for the whole job (NCCL calls this RAS). The text
form is short, because it names only the ranks that differ from the rest. The JSON form, from 2.28.7 on, lists them all.
"""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import re
import socket
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..._core.units import MIB, format_bytes
from ..._core.untyped import Json

DEFAULT_PORT = 28028
# In earlier releases a query can crash a process that is setting up a communicator.
FIRST_SAFE_RELEASE = (2, 27, 3)
MAX_REPLY_BYTES = 64 * MIB
# NCCL waits up to 5 s for a process that has just gone silent, whatever timeout it is given.
MAX_REPLY_S = 7.0
_GREETING_S = 1.0  # A stopped process still takes connections, but never acknowledges the first command.

_NUMBER = r"(\d{1,20})"
_ADDRESS = r"([0-9a-f.:]{2,45})"
_GPUS = r"([\d,]{1,200})(?: \(NVML ([\d,]{1,200})\))?"
_VERSION = re.compile(r"^NCCL version (\d{1,3}\.\d{1,3}\.\d{1,3})", re.MULTILINE)
_TOTALS = re.compile(r"^\(total\).*\(total\)\n[ \d]* (\d{1,9})$", re.MULTILINE)
_GROUP = re.compile(rf"^ *{_NUMBER} +{_NUMBER} +{_NUMBER} +[\d-]+ +{_NUMBER} +\d+ +[A-Z]+ +[A-Z,]+$")
_SECTION = re.compile(rf"#{_NUMBER}-\d+ \(([0-9a-f]{{16}})\) ([A-Z]+)$")
_SILENT_PROCESS = re.compile(rf"  Process {_NUMBER} on node {_ADDRESS} managing GPUs? {_GPUS}$")
_OPERATION = re.compile(r"  Communicator ranks have different (\w{1,40}) operation counts$")
_RANK = re.compile(rf"  Rank {_NUMBER}(.{{0,80}}) -- GPU {_GPUS} managed by process {_NUMBER} on node {_ADDRESS}$")
_SEVERAL_RANKS = re.compile(rf"  {_NUMBER} ranks (.{{1,80}})$")
_LAUNCHED = re.compile(rf"(?:has|have) (?:launched up to operation {_NUMBER}|not launched any operations)$")
_TROUBLE = re.compile(r"(?:(?:has|have) status (INIT|FINALIZE|ABORT|NOCOMM)|reported ([\w ]{1,40}))$", re.ASCII)
_VICTIMS_ERROR = "Remote process error"  # A rank reports this when another rank has failed.


class NoStatus(Exception):
    """NCCL gave no usable reply. The message says why, as a clause."""


def rank_key(address: str, pid: int, nvml_index: int) -> str:
    """Return what identifies a rank in all of its communicators. The pid and the index are as the job sees them."""
    return f"{address} {pid} {nvml_index}"


def parse_rank_key(key: str) -> tuple[str, int, int]:
    address, pid, nvml_index = key.split()
    return address, int(pid), int(nvml_index)


class Shape(NamedTuple):
    """Communicators of one shape usually have the same purpose, such as tensor parallelism."""

    nodes: int
    ranks: int


@dataclass
class CountGroup:
    """The ranks of a communicator that have launched the same number of one kind of collective."""

    count: int
    size: int
    ranks: list[str] = field(default_factory=list)  # NCCL names them only if they are one, or under half of all.


@dataclass
class Status:
    version: str
    rank_count: int
    shape_counts: Counter[Shape] = field(default_factory=Counter)  # how many communicators have each shape
    shapes: dict[str, Shape] = field(default_factory=dict)  # by communicator, for those that the reply names
    # By communicator and kind of collective, wherever the ranks' counts differ.
    counts: dict[tuple[str, str], list[CountGroup]] = field(default_factory=dict)
    silent: list[str] = field(default_factory=list)  # the ranks that NCCL cannot reach
    troubles: dict[str, str] = field(default_factory=dict)  # by rank: its error, or a state that most are not in
    numbers: dict[str, int] = field(default_factory=dict)  # by rank: its number in a communicator of all ranks

    @property
    def membership_count(self) -> int:
        """How many entries the JSON form has: one for each rank of each communicator."""
        return sum(shape.ranks * count for shape, count in self.shape_counts.items())


class Communicator(NamedTuple):
    id: str
    ranks: dict[str, int]  # each rank's number in this communicator, silent ranks included
    launched: dict[str, int]  # by rank: its collectives of all kinds together


def _ask(address: str, port: int, commands: str) -> str:
    deadline, reply = time.monotonic() + MAX_REPLY_S, bytearray()
    try:
        with socket.create_connection((address, port), _GREETING_S) as connection:
            connection.sendall(f"TIMEOUT 2\n{commands}".encode())
            while chunk := connection.recv(MIB):
                reply += chunk
                if "STATUS" not in commands and reply.count(b"\n") > commands.count("\n"):
                    break  # NCCL closes the connection only after a status.
                if len(reply) > MAX_REPLY_BYTES:
                    raise NoStatus(f"its reply is larger than {format_bytes(MAX_REPLY_BYTES)}")
                if (left_s := deadline - time.monotonic()) <= 0:
                    raise socket.timeout
                connection.settimeout(left_s)
    except socket.timeout:
        raise NoStatus("it did not answer in time") from None
    except OSError as error:
        raise NoStatus(f"its port {port} cannot be reached ({error.strerror})") from None
    return reply.decode(errors="replace")


def read_status(address: str, port: int) -> Status:
    return parse_status(_ask(address, port, "VERBOSE STATUS\n"))


def has_the_json_form(address: str, port: int) -> bool:
    """This asks for no status, so it is safe with any release."""
    return _ask(address, port, "SET FORMAT json\n") == "OK\nOK\n"


def read_communicators(address: str, port: int) -> list[Communicator]:
    return parse_communicators(_ask(address, port, "SET FORMAT json\nVERBOSE STATUS\n"))


def release_in(library: Path) -> tuple[int, ...] | None:
    """Return the release of the NCCL in a library's file, or None if that cannot be read."""
    with contextlib.suppress(OSError, ValueError), open(os.open(library, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if match := re.search(rb"NCCL version (\d{1,3})\.(\d{1,3})\.(\d{1,3})", content):
            return tuple(map(int, match.groups()))
    return None


def _communicator_from(listed: Json) -> Communicator:
    communicator = Communicator(f"{int(listed['hash'], 16):016x}", {}, {})
    for rank in (*listed["ranks"], *listed["missing_ranks"]):
        if re.fullmatch(_ADDRESS, rank["host"]):
            key = rank_key(rank["host"], int(rank["pid"]), int(rank["nvml_dev"]))
            communicator.ranks[key] = int(rank["rank"])
            if "collective_counts" in rank:
                communicator.launched[key] = sum(map(int, rank["collective_counts"].values()))
    return communicator


def parse_communicators(reply: str) -> list[Communicator]:
    # NCCL 2.28 leaves out a comma in the entry of a silent rank.
    text = re.sub(r'("nvml_dev": -?\d+)\n', r"\1,\n", reply.removeprefix("OK\nOK\n"))
    try:
        return list(map(_communicator_from, json.loads(text)["communicators"]))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        raise NoStatus("its reply is not in the form expected") from None


def _nvml_indexes(cuda: str, nvml: str | None) -> list[int]:
    return [int(index) for index in (nvml or cuda).split(",") if index]


def _paragraphs(reply: str) -> Iterator[list[str]]:
    """Yield each heading with the indented lines under it."""
    for paragraph in re.split(r"\n(?=\S)", reply):
        yield paragraph.split("\n")


def _read_section(status: Status, communicator: str, lines: list[str]) -> None:
    """Read what the reply says of one communicator. A line about several ranks precedes those that name them."""
    groups: list[CountGroup] = []
    about = ""

    def begin_group(words: str, size: int) -> str:
        if launched := _LAUNCHED.match(words):
            groups.append(CountGroup(int(launched[1] or 0), size))
        return words

    for line in lines:
        if operation := _OPERATION.match(line):
            groups = status.counts[communicator, operation[1]] = []
        elif several := _SEVERAL_RANKS.match(line):
            about = begin_group(several[2], int(several[1]))
        elif rank := _RANK.match(line):
            number, words, cuda, nvml, pid, address = rank.groups()
            key = rank_key(address, int(pid), min(_nvml_indexes(cuda, nvml), default=0))
            if words:
                about = begin_group(words.strip(), 1)
            if status.shapes[communicator].ranks == status.rank_count:
                status.numbers[key] = int(number)
            if groups and _LAUNCHED.match(about):
                groups[-1].ranks.append(key)
            elif (trouble := _TROUBLE.match(about)) and trouble[2] != _VICTIMS_ERROR:
                status.troubles[key] = trouble[1] or trouble[2]


def parse_status(reply: str) -> Status:
    version, totals = _VERSION.search(reply), _TOTALS.search(reply)
    if not (version and totals and "\nWarnings\n" in reply):
        raise NoStatus("its reply is not in the form expected")
    status = Status(version[1], int(totals[1]))
    shape_of_group: dict[str, Shape] = {}
    lacks_a_rank = False
    for heading, *lines in _paragraphs(reply):
        if heading.startswith("Group "):
            for group in filter(None, map(_GROUP.match, lines)):
                # While a rank is silent, NCCL 2.26 to 2.28 list communicators of no ranks in place of some real ones.
                if (shape := Shape(int(group[3]), int(group[4]))).nodes:
                    shape_of_group[group[1]] = shape
                    status.shape_counts[shape] += int(group[2])
        elif heading in ("INCOMPLETE", "DEAD"):
            for process in filter(None, map(_SILENT_PROCESS.match, lines)):
                pid, address, cuda, nvml = process.groups()
                status.silent += [rank_key(address, int(pid), index) for index in _nvml_indexes(cuda, nvml)]
        elif (section := _SECTION.match(heading)) and section[1] in shape_of_group:
            status.shapes[section[2]] = shape_of_group[section[1]]
            lacks_a_rank |= section[3] == "INCOMPLETE"
            _read_section(status, section[2], lines)
    if not lacks_a_rank:  # The job has gone on without its dead processes.
        status.silent = []
    return status
