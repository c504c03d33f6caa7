"""Writes tests/histories/format-2-pruned/. It works only on release 1.2.0. Run it with pytest and this path."""

import json
import os
import shutil
import sys
import tarfile
import time
from unittest import mock

from tests.support.changed_facts import only, with_gpus
from tests.support.fleet import Fleet
from tests.support.history import DAY_S, Diary
from tests.support.node import Node
from tests.support.rdma import fit_nics
from tests.support.report_folders import PRUNED, history_lines, sign_off, unpack
from tests.support.simulated import measure

KEPT = ("history.sqlite", "results.jsonl", "standing.json", "tickets")
SERIALS = ("S2", "S4", "S10", "S12", "S13", "S15", "S16", "S18", "S20")


def more_facts(root):
    """Return the facts of a node with NVLinks down, a node without CuPy, and a node with network cards."""
    links, no_cupy, ports = (
        Node(root / "a", 2, "direct"),
        Node(root / "b", 2, "direct"),
        Node(root / "c", 2, "switches"),
    )
    links.gpus[0].nvlinks(18)
    links.gpus[1].nvlinks(16)
    no_cupy.missing.append("cupy")
    fit_nics(ports)
    return {
        "links": measure(links, ["health"]),
        "error": measure(no_cupy, ["stress"]),
        "ports": measure(ports, ["health", "network"]),
    }


def neutral(facts, temporary):
    text = json.dumps(facts)
    for local, stand_in in {temporary: "/tmp/example", sys.prefix: "/opt/python", os.uname().release: "6.8.0"}.items():
        text = text.replace(str(local), stand_in)
    return json.loads(text)


def twins(facts):
    hosts = {f"twin{number}": with_gpus(facts, 30 + 2 * number, 31 + 2 * number) for number in range(4)}
    for name, own in hosts.items():
        for place, port in enumerate(own["gpu_network"]["ports"]):
            port["guid"] = f"{name}-{place}"
    return hosts


def runs(facts):
    """Return the runs, each as facts by host. The numbers below give the UUIDs and serials of each host's two GPUs."""
    sound, memtest, stress = facts["sound"], facts["memtest"], facts["stress"]
    passive = only(sound, "health")
    delivered = {"steady": (1, 2), "load": (3, 4), "links": (5, 6), "error": (7, 8), "mended": (9, 10)}
    delivered |= {"swapped": (11, 12), "giver": (14, 15), "taker": (17, 18), "repeater": (19, 20)}
    later = delivered | {"swapped": (11, 13), "giver": (14, 16), "taker": (17, 15)}

    def run(marks, **hosts):
        return {name: with_gpus(own, *marks[name]) for name, own in hosts.items()}

    failing = {"load": stress, "giver": stress, "mended": memtest, "swapped": memtest, "repeater": memtest}
    return [
        run(delivered, **dict.fromkeys(delivered, sound)) | twins(facts["ports"]),
        run(delivered, **failing),
        run(later, **dict.fromkeys(("steady", "mended", "swapped", "giver", "repeater"), sound)),
        run(later, steady=sound, repeater=memtest),
        run(later, steady=sound, repeater=sound),
        run(later, error=sound | only(facts["error"], "stress")),
        run(later, **dict.fromkeys(later, passive) | {"links": facts["links"]}) | twins(facts["ports"]),
    ]


def pack(folder):
    def is_kept(member):
        parts = member.name.split("/")
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member if len(parts) == 1 or parts[1] in KEPT else None

    with tarfile.open(PRUNED / "gpu-reports.tar.gz", "w:gz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=is_kept)


def test_make(facts, tmp_path):
    PRUNED.mkdir()
    diary = Diary(tmp_path / "written", gpu_report_keep=1)
    planned, gmtime = runs(neutral(facts | more_facts(tmp_path / "nodes"), tmp_path.parent)), time.gmtime
    # A run's id and its end follow the diary's clock too.
    with mock.patch("time.gmtime", lambda seconds=None: gmtime(diary.clock if seconds is None else seconds)):
        ids = [diary.run(hosts, after_s=DAY_S)["run"]["id"] for hosts in planned]
    pack(diary.folder)
    expected = {"clock": int(diary.clock), "runs": ids, "kept": diary.folders()}
    (PRUNED / "expected.json").write_text(json.dumps(expected))

    fleet = Fleet(tmp_path / "fleet")
    unpack(fleet.latest.parent)
    expected |= {"overview": history_lines(fleet)} | sign_off(fleet)
    expected["history"] = {name: history_lines(fleet, name) for name in (*expected["verdicts"], *SERIALS)}
    shutil.rmtree(fleet.latest.parent)
    unpack(fleet.latest.parent)
    expected["rebuilt"] = {"overview": history_lines(fleet, gpu_history_rebuild=True)[1:]} | sign_off(fleet)
    (PRUNED / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
