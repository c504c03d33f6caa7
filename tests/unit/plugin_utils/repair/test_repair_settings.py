import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._repair.settings import (
    allowed_steps,
    refuse_shared_commands,
)
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables


def steps(given):
    return allowed_steps(Variables({"gpu_repair_steps": given}, lambda value: value))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, ("restart_services", "reset", "reboot")),
        ("Reboot, restart-services", ("restart_services", "reboot")),
        ("all", ("restart_services", "reset", "reboot", "power_cycle")),
        *((nothing, ()) for nothing in ("none", False, "off", [])),
    ],
)
def test_the_allowed_steps(given, expected):
    assert steps(given) == expected


@pytest.mark.parametrize(
    ("given", "message"), [("none,reboot", "none beside a step"), ("rebot", "Did you mean reboot")]
)
def test_unclear_steps_are_refused(given, message):
    with pytest.raises(BadInput, match=message):
        steps(given)


def test_a_shared_power_cycle_command_is_refused_only_if_a_host_of_the_run_has_it():
    commands = {"n1": ("cycle", "n1"), "n2": ("cycle", "bmc"), "n3": ("cycle", "bmc"), "a": (), "b": ()}
    refuse_shared_commands(commands, {"n1", "a"})
    with pytest.raises(BadInput, match="n2 and n3 have the same"):
        refuse_shared_commands(commands, {"n3"})
