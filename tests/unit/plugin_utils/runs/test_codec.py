"""The codec agrees with Python's json module, which the nodes and earlier releases use."""

import json
from typing import NamedTuple

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.codec import decode, encode
from tests.support.reports import HOSTILE

PIECES = ["\ud800", "\udc80", "\\", "ud800", '"', "NaN", "-Infinity", "\U0001f600", "\u2028", "\x7f", "\n", "é"]
TEXTS = st.text() | st.lists(st.sampled_from(PIECES)).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
@example({HOSTILE: [HOSTILE, float("nan"), float("-inf"), 2**70]})
def test_it_agrees_with_the_standard_library(value):
    old_text = json.dumps(value)
    expected = json.loads(old_text, parse_constant=lambda _name: None)
    assert decode(old_text) == decode(old_text.encode()) == expected
    assert json.loads(encode(value)) == decode(encode(value)) == expected
    assert encode(value).decode("ascii").isprintable()


@pytest.mark.parametrize("text", ["plain", HOSTILE])
def test_subclasses_are_written_as_their_base_types(text):
    class Pair(NamedTuple):
        first: object
        second: object

    def tagged(value):
        return type("Tagged", (type(value),), {})(value)

    value = tagged({tagged(text): Pair(tagged([tagged(1), tagged(0.5)]), tagged(text)), 7: None})
    assert decode(encode(value)) == {text: [[1, 0.5], text], "7": None}


@pytest.mark.parametrize(("data", "value"), [(b'\xef\xbb\xbf{"a":1}\r\n', {"a": 1}), (b'["\xff"]', ["\ufffd"])])
def test_a_file_that_an_editor_saved_is_read(data, value):
    assert decode(data) == value


@pytest.mark.parametrize("data", [b"", b'{"a":', b'["\\ud8', b'["\xc3', b"[1]]", b"[Nan]"])
def test_what_is_not_json_is_refused(data):
    with pytest.raises(ValueError, match=r"JSON|truncated"):
        decode(data)
