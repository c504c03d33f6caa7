"""Reads and restores the settings that a GPU forgets when it is reset, or when persistence mode ends."""

from __future__ import annotations

import re
from typing import NamedTuple

from .nvidia_smi import TIMEOUT_S, query
from .programs import StepFailed, run_program

Settings = dict[str, dict[str, str]]  # for each GPU's PCI address: nvidia-smi's option, and the value to give it
PERSISTENCE_MODE = "--persistence-mode"


class _Setting(NamedTuple):
    option: str
    fields: str  # in --query-gpu
    valid: str  # a pattern for the value; nvidia-smi prints words such as [N/A] for one that it cannot read


# Persistence mode comes first, because without it a GPU forgets the other settings again.
_SETTINGS = (
    _Setting(PERSISTENCE_MODE, "persistence_mode", "ENABLED|DISABLED"),
    _Setting("--power-limit", "power.limit", r"[0-9.]+"),
    _Setting("--compute-mode", "compute_mode", "DEFAULT|EXCLUSIVE_PROCESS|PROHIBITED"),
    _Setting("--accounting-mode", "accounting.mode", "ENABLED|DISABLED"),
)
_APPLICATION_CLOCKS = _Setting(
    "--applications-clocks", "clocks.applications.memory,clocks.applications.graphics", "[0-9]+,[0-9]+"
)


def read_settings(host_root: str) -> Settings:
    """Return those settings of each GPU that can be read. Raises StepFailed."""
    try:
        return _read(host_root, (*_SETTINGS, _APPLICATION_CLOCKS))
    except StepFailed as error:
        # NVIDIA plans to remove application clocks, and nvidia-smi refuses a whole query for one unknown field.
        if "clocks.applications" not in str(error):
            raise
        return _read(host_root, _SETTINGS)


def _read(host_root: str, wanted: tuple[_Setting, ...]) -> Settings:
    settings: Settings = {}
    for address, values in query(host_root, ",".join(setting.fields for setting in wanted)).items():
        settings[address] = {}
        for setting in wanted:
            value = ",".join(values.pop(0) for _field in setting.fields.split(",")).upper()
            if re.fullmatch(setting.valid, value):
                settings[address][setting.option] = value
    return settings


def change_setting(host_root: str, address: str, option: str, value: str) -> None:
    """Raises StepFailed."""
    run_program(host_root, ["nvidia-smi", "-i", address, f"{option}={value}"], TIMEOUT_S)


def _differences(wanted: Settings, present: Settings) -> list[tuple[str, str, str]]:
    return [
        (address, option, value)
        for address, settings in wanted.items()
        for option, value in settings.items()
        if present.get(address, {}).get(option) != value
    ]


def restore_settings(host_root: str, wanted: Settings) -> None:
    """Give each GPU its earlier settings. Raises StepFailed, after trying them all, if one did not come back."""
    if not (differences := _differences(wanted, read_settings(host_root))):
        return
    errors = []
    for difference in differences:
        try:
            change_setting(host_root, *difference)
        except StepFailed as error:
            errors.append(str(error))
    if left := _differences(wanted, read_settings(host_root)):
        lost = ", ".join(f"{option}={value} on GPU {address}" for address, option, value in left)
        raise StepFailed(" ".join([f"These settings could not be restored: {lost}.", *errors[:1]]))
