import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.text import one_line, printable, sentence
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.hostlists import fold_hosts
from tests.support.reports import HOSTILE, SPELLED_OUT


def test_what_a_terminal_would_act_on_is_spelled_out():
    assert one_line(HOSTILE) == SPELLED_OUT
    assert printable("a\tb\n\x9b\r") == "a\tb\n\\x9b\\r"
    assert one_line("nœud-東京") == "nœud-東京"


def test_a_message_is_put_on_one_line_and_cut():
    assert sentence("no\r\n  route to host", 12) == "no route ..."


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        (["n10", "n9", "n8", "n2"], "n[2,8-10]"),
        (["gpu01.a", "gpu02.a", "gpu03.b", "login"], "gpu[01-02].a, gpu03.b, login"),
        (["n08", "n09", "n10"], "n[08-10]"),
        ([f"n{number:02}" for number in range(1, 129)], "n[01-128]"),
        (["n1", "n02", "n03"], "n[1,02-03]"),
        (["n9", "n010"], "n[9,010]"),
        (["n", "n1"], "n, n1"),
        ([], ""),
    ],
)
def test_hosts_are_folded(names, folded):
    assert fold_hosts(names) == folded
