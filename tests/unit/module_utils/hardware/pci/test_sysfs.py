import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.address import (
    Address,
    canonical_address,
    parse_address,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.device import counter_growth
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.pci.sysfs import (
    parse_aer,
    parse_config,
    parse_generation,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.pci.watch import aer_growth
from tests.support.node import H100

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
CONFIG = bytes.fromhex(H100["sysfs"]["config_hex"]).ljust(4096, b"\0")
ADDRESSES = st.builds(Address, st.integers(0, 0xFFFFF), st.integers(0, 255), st.integers(0, 31), st.integers(0, 7))
COUNTS = st.dictionaries(
    st.from_regex(r"[A-Z][a-z]{2,8}( [A-Z][a-z]{2,5})?", fullmatch=True), st.integers(0, 10**6), max_size=5
)


def patched(**bytes_at):
    config = bytearray(CONFIG)
    for offset, data in bytes_at.items():
        config[int(offset[1:], 16) : int(offset[1:], 16) + len(data)] = data
    return bytes(config)


@seeded
@given(ADDRESSES)
def test_every_spelling_of_an_address_is_the_same_address(address):
    domain, bus, device, function = address
    assert parse_address(str(address)) == parse_address(f"{domain:08X}:{bus:02X}:{device:02X}.{function}") == address
    assert parse_address(f"PCI:{domain:04x}:{bus:02x}:{device:02x}") == address._replace(function=0)


@seeded
@given(st.text("0123456789abcdefg:. \n", max_size=16))
def test_text_is_no_address_or_a_stable_one(text):
    assert canonical_address(text) is None or canonical_address(canonical_address(text)) == canonical_address(text)


@pytest.mark.parametrize("text", ["", "0000:", "pci0000:00", "ffff:ff:ff.f", "0000:3b:20.0"])
def test_what_is_no_address(text):
    assert parse_address(text) is None


@seeded
@given(st.integers(0, 5), st.integers(0, 5), st.integers(0, 3))
def test_settings_are_read_back_as_written(mps, mrrs, aspm):
    found = parse_config(patched(x68=(mps << 5 | mrrs << 12).to_bytes(2, "little"), x70=bytes([aspm])))
    assert (found["mps_bytes"], found["mrrs_bytes"]) == (128 << mps, 128 << mrrs)
    assert found["aspm"] == ["off", "L0s", "L1", "L0s L1"][aspm]


def test_a_truncated_config_space_gives_the_truth_or_the_reason():
    for length in range(300):
        found = parse_config(CONFIG[:length])
        assert (found["mps_bytes"], bool(found["unknown_because"])) in ((256, False), (None, True))


@seeded
@given(st.binary(min_size=256, max_size=320))
def test_noise_gives_only_legal_values(config):
    assert parse_config(config)["mps_bytes"] in (None, 128, 256, 512, 1024, 2048, 4096)


def test_looping_lists_end_and_all_ones_is_no_value():
    looping = parse_config(patched(x40=b"\x01\x40", x100=b"\x01\x00\x01\x10"))
    assert (looping["mps_bytes"], looping["acs_redirect"]) == (None, None)
    assert set(parse_config(b"\xff" * 4096).values()) == {None, "the device does not answer"}


@pytest.mark.parametrize(("control", "redirects"), [(0x1D, True), (0x01, False)])
def test_acs_is_found_behind_other_capabilities(control, redirects):
    config = patched(x100=b"\x01\x00\x01\x14", x140=b"\x0d\x00\x01\x00\x5f\x00" + bytes([control, 0]))
    assert parse_config(config)["acs_redirect"] is redirects


def aer_text(counts):
    return "".join(f"{name} {count}\n" for name, count in counts.items()) + f"TOTAL_ERR_COR {sum(counts.values())}\n"


@seeded
@given(COUNTS, COUNTS)
def test_aer_growth_is_what_was_added_and_the_total_is_not_counted_twice(before, added):
    after = {name: before.get(name, 0) + added.get(name, 0) for name in before | added}
    grown = aer_growth(parse_aer(aer_text(before)), parse_aer(aer_text(after)))
    assert grown == {name: count for name, count in added.items() if count} | {"total": sum(added.values())}


@seeded
@given(COUNTS, st.integers(0, 80))
def test_a_truncated_aer_file_invents_no_errors(counts, length):
    whole, torn = parse_aer(aer_text(counts)), parse_aer(aer_text(counts)[:length].strip())
    assert aer_growth(whole, torn)["total"] == 0


def test_aer_files_that_are_absent_or_all_ones():
    assert aer_growth(parse_aer(None), parse_aer("RxErr 1")) is None
    assert parse_aer("\xff" * 4096) == {}


@seeded
@given(st.integers(0, 2**32 - 1), st.integers(0, 2**32 - 1))
def test_a_counter_that_goes_back_never_gives_a_huge_or_negative_growth(one, other):
    assert 0 <= (counter_growth(max(one, other), min(one, other)) or 0) < 2**20


def test_link_speeds():
    speeds = ["32.0 GT/s PCIe", "8 GT/s", "2.5 GT/s", "Unknown", "Unknown speed", None]
    assert [parse_generation(speed) for speed in speeds] == [5, 3, 1, None, None, None]
