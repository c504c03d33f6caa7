"""NVMe drives and a BMC for a stand-in node, with the programs that read them. A wrong argument is refused.

The outputs have the form of nvme-cli 2.3, smartctl 7.3 and ipmitool 1.8.19. tests/slow runs the real ones.
"""

import json
import shlex
import struct
import time

from tests.support.node import Port

NOW = 1798761600  # by the BMC's clock
SOUND_SENSORS = {
    "Fan": [
        "FAN1             | 41h | ok  | 29.1 | 5400 RPM",
        "FAN2             | 42h | ucr | 29.2 | 25400 RPM",
        "FAN3             | 43h | ns  | 29.3 | No Reading",
        "Fan Redundancy   | 75h | ok  |  7.1 | Fully Redundant",
        "Fan 4 Health     | 76h | ok  |  7.2 | Predictive Failure Deasserted",
    ],
    "Power Supply": [
        "PS1 Status       | C8h | ok  | 10.1 | Presence detected",
        "PS2 Status       | C9h | ok  | 10.2 | ",
        "PS3 Status       | CAh | ok  | 10.3 | 410 Watts, Presence detected, Power Supply Inactive",
    ],
    "Power Unit": [],
}


def install(node, name, answers):
    """Install a program that logs its calls. `answers` maps a shell pattern for its arguments to shell code."""
    cases = "".join(f"{pattern}) {answer};;\n" for pattern, answer in answers.items())
    program = node.root / "usr/sbin" / name
    program.parent.mkdir(parents=True, exist_ok=True)
    calls = shlex.quote(str(node.root / f"{name}.calls"))
    program.write_text(
        f'#!/bin/sh\necho "$*" >> {calls}\ncase "$*" in\n{cases}*) echo "Invalid: $*"; exit 64;;\nesac\n'
    )
    program.chmod(0o755)


def calls(node, name):
    file = node.root / f"{name}.calls"
    return file.read_text().splitlines() if file.exists() else []


def prints(text, status=0):
    return f"printf '%s\\n' {shlex.quote(text)}; exit {status}"


def add_drive(node, model="SAMSUNG MZQL23T8HCLS", state="live", driver="nvme", serial=None):
    number = sum(port.files["class"] == "0x010802" for port in node.ports)
    bus = 0xD0 + 2 * number
    drive = Port(node, Port(node, None, f"0000:{bus:02x}:00.0"), f"0000:{bus + 1:02x}:00.0", kind="0x010802")
    drive.driver = driver
    drive.link("max", 4, 4)
    drive.link("current", 4, 4)
    if driver == "nvme":
        files = {"model": model.ljust(40), "serial": serial or f"S64H{number}", "firmware_rev": "1.0", "state": state}
        folder = drive.path.relative_to(node.root) / f"nvme/nvme{number}"
        node.files |= {f"{folder}/{name}": text for name, text in files.items()} | {f"dev/nvme{number}": ""}
    return drive


def install_nvme_cli(node, *logs):
    """Each of `logs` is one drive's SMART log, given as its differences from a healthy log."""
    sound = {"critical_warning": 0, "percent_used": 3, "media_errors": "0"}
    answers = {
        f"'smart-log --output-format=json '*/dev/nvme{number}": prints(json.dumps(sound | log, indent=2))
        for number, log in enumerate(logs)
    }
    install(node, "nvme", answers)


def install_smartctl(node, *logs):
    sound = {"critical_warning": 0, "percentage_used": 3, "media_errors": 0}
    answers = {
        f"'--json --attributes '*/dev/nvme{number}": prints(
            json.dumps({"nvme_smart_health_information_log": sound | log}), status=8 if log else 0
        )
        for number, log in enumerate(logs)
    }
    install(node, "smartctl", answers)


def _raw(layout, *values):
    return prints("".join(f" {byte:02x}" for byte in struct.pack(layout, *values)))


def add_bmc(node, fans=(), supplies=(), log=(), *, now=NOW, dates="%m/%d/%y | %H:%M:%S UTC", full=False, **answers):
    """`fans` and `supplies` are added to the healthy sensors. `log` has (age in seconds, text) for each event."""
    node.files["dev/ipmi0"] = ""

    def when(at):
        return time.strftime(dates, time.gmtime(at)) if at >= 0x20000000 else f" Pre-Init  |{at:010d}"

    lines = [
        f"{number:4x} | {when(now - age)}{'|' if now < 0x20000000 else ' |'} {rest}"
        for number, (age, rest) in enumerate(log, 1)
    ]
    last_added = now - log[-1][0] if log else 0xFFFFFFFF
    sensors = {**SOUND_SENSORS, "Fan": [*SOUND_SENSORS["Fan"], *fans]}
    sensors["Power Supply"] = [*SOUND_SENSORS["Power Supply"], *supplies]
    info = 0x51, len(log), 0 if full else 8000, last_added, 0xFFFFFFFF, 0x82 if full else 0x02
    known = {
        "'-I open raw 0x0a 0x40'": answers.get("info") or _raw("<BHHIIB", *info),
        "'-I open raw 0x0a 0x48'": _raw("<I", now),
        "'-I open sdr dump '*": ': > "$5"',
        "'-I open -S '*' sel elist'": answers.get("sel") or prints("\n".join(lines)),
    }
    for kind, rows in sensors.items():
        known[f"'-I open -S '*' sdr type {kind}'"] = answers.get("sdr") or prints("\n".join(rows))
    install(node, "ipmitool", known)
    return node
