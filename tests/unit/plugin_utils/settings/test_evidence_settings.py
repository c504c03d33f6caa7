import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.evidence import read_evidence_settings
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables


def read(**given):
    return read_evidence_settings(Variables({f"gpu_evidence_{key}": given[key] for key in given}, lambda value: value))


def test_the_defaults():
    assert read() == ("safe", 600, 50 << 20, False)


@pytest.mark.parametrize(("given", "mode"), [(True, "safe"), ("Full", "full"), (False, "off"), ("off", "off")])
def test_the_bug_reports_modes(given, mode):
    assert read(bug_report=given).bug_report == mode


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("bug_report", "maybe"),
        ("timeout", 0),
        ("timeout", "7h"),
        ("max_size", "10KiB"),
        ("max_size", "1GiB"),
        ("max_size", "50%"),
        ("replace", "later"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(BadInput, match=f"gpu_evidence_{name} is "):
        read(**{name: value})
