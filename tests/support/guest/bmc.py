"""The guest's BMC: OpenIPMI's simulator, which compares readings with thresholds and logs events as a real one does."""

import socket
import struct
import subprocess
from typing import NamedTuple

_THRESHOLD, _REDUNDANCY, _SPECIFIC = 0x01, 0x0B, 0x6F  # IPMI's event types
_TEMPERATURE, _FAN, _SUPPLY, _MEMORY, _INTERRUPT = 0x01, 0x04, 0x08, 0x0C, 0x13  # and its sensor types
_CELSIUS, _RPM = 1, 18

# The states of discrete sensors.
SUPPLY_PRESENT, SUPPLY_FAILED, SUPPLY_PREDICTS_FAILURE, SUPPLY_LOST_INPUT = range(4)
FULLY_REDUNDANT, REDUNDANCY_LOST = range(2)
CORRECTABLE_ECC, UNCORRECTABLE_ECC = range(2)
PCI_PARITY_ERROR, BUS_CORRECTABLE_ERROR, BUS_FATAL_ERROR = 4, 7, 10


class Sensor(NamedTuple):
    kind: int
    entity: int
    event_type: int
    healthy: int | None  # A threshold sensor's reading, or the one state that a discrete sensor has set.
    unit: int = 0
    step: int = 1  # A reading is one byte, in steps of this many units.
    # Lower non-critical, critical and non-recoverable, then the upper three.
    thresholds: tuple[int, ...] = ()


_FAN_SENSOR = Sensor(_FAN, 29, _THRESHOLD, 8000, _RPM, 100, (1500, 1000, 500, 25300, 25400, 25500))
_SUPPLY_SENSOR = Sensor(_SUPPLY, 10, _SPECIFIC, SUPPLY_PRESENT)
SENSORS = {
    "FAN1": _FAN_SENSOR,
    "FAN2": _FAN_SENSOR,
    "Inlet Temp": Sensor(_TEMPERATURE, 55, _THRESHOLD, 24, _CELSIUS, 1, (5, 3, 1, 38, 42, 47)),
    "PS1 Status": _SUPPLY_SENSOR,
    "PS2 Status": _SUPPLY_SENSOR,
    "PS Redundancy": Sensor(_SUPPLY, 7, _REDUNDANCY, FULLY_REDUNDANT),
    "Fan Redundancy": Sensor(_FAN, 7, _REDUNDANCY, FULLY_REDUNDANT),
    "DIMM A1": Sensor(_MEMORY, 32, _SPECIFIC, None),
    "PCIe Status": Sensor(_INTERRUPT, 49, _SPECIFIC, None),
}
_NUMBERS = {name: number for number, name in enumerate(SENSORS, 1)}


def _data_record(name):
    """The full sensor record (IPMI 2.0, section 43.1) or, for a discrete sensor, the compact one (43.2)."""
    sensor, number = SENSORS[name], _NUMBERS[name]
    body = bytes([0x20, 0, number, sensor.entity, number, 0x7F, 0x44, sensor.kind, sensor.event_type])
    if sensor.thresholds:
        body += struct.pack("<3H5B9x", 0x7A95, 0x7A95, 0x3F, 0, sensor.unit, 0, 0, sensor.step)
        body += bytes([0xFF, 0, *(limit // sensor.step for limit in reversed(sensor.thresholds))]) + bytes(5)
    else:
        body += struct.pack("<3HB10x", 0x7FFF, 0x7FFF, 0x7FFF, 0xC0)
    body += bytes([0xC0 | len(name)]) + name.encode()
    return struct.pack("<H3B", number, 0x51, 1 if sensor.thresholds else 2, len(body)) + body


def _setup_commands():
    yield from ("mc_setbmc 0x20", "mc_add 0x20 0 no-device-sdrs 1 1 0 0x87 0 0", "sel_enable 0x20 1000 0x0a")
    for name, sensor in SENSORS.items():
        place = f"0x20 0 {_NUMBERS[name]}"
        yield f"main_sdr_add 0x20 {' '.join(map(hex, _data_record(name)))}"
        yield f"sensor_add {place} {sensor.kind} {sensor.event_type}"
        events = "1" * 15
        if sensor.thresholds:
            values = " ".join(str(limit // sensor.step) for limit in reversed(sensor.thresholds))
            yield f"sensor_set_threshold {place} readable 111111 {values}"
            yield f"sensor_set_value {place} {sensor.healthy // sensor.step} 0"
            events = "000101010010101"
        elif sensor.healthy is not None:
            yield f"sensor_set_bit {place} {sensor.healthy} 1 0"
        yield f"sensor_set_event_support {place} enable scanning per-state {events} {events} {events} {events}"
    yield "mc_enable 0x20"


class Bmc:
    def __init__(self, folder, command):
        """`command` starts ipmi_sim. QEMU then connects to `port`, on loopback."""
        folder.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "conf").write_text(f'name "bmc"\nset_working_mc 0x20\nserial 15 127.0.0.1 {self.port} codec VM\n')
        (folder / "setup").write_text("\n".join(_setup_commands()) + "\n")
        self._process = subprocess.Popen(
            [*command, "-p", "-c", folder / "conf", "-f", folder / "setup", "-s", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        )
        self._await_prompt()

    def _await_prompt(self):
        printed = b""
        while not printed.endswith(b"> "):
            more = self._process.stdout.read(4096)
            assert more, f"ipmi_sim has ended: {printed}"
            printed += more
        assert b"**" not in printed, printed  # ipmi_sim's error messages start with **.

    def _send(self, command, name, *values):
        self._process.stdin.write(f"{command} 0x20 0 {_NUMBERS[name]} {' '.join(map(str, values))}\n".encode())
        self._await_prompt()

    def set_reading(self, name, reading, logged=True):
        self._send("sensor_set_value", name, reading // SENSORS[name].step, int(logged))

    def set_state(self, name, state, asserted=True, logged=True):
        self._send("sensor_set_bit", name, state, int(asserted), int(logged))

    def mend(self):
        """Make every sensor healthy again. The event log stays as it is."""
        for name, sensor in SENSORS.items():
            if sensor.thresholds:
                self.set_reading(name, sensor.healthy, logged=False)
            else:
                for state in range(15):
                    self.set_state(name, state, asserted=state == sensor.healthy, logged=False)

    def stop(self):
        self._process.kill()
        self._process.communicate()
