import itertools

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.blame import assign_blame


def blame(gpus, is_bad):
    tested = list(itertools.permutations(gpus, 2))
    node, culprits, links = assign_blame([link for link in tested if is_bad(*link)], tested)
    return bool(node), "".join(sorted(culprits)), ["".join(link) for link in links]


@pytest.mark.parametrize(
    ("gpus", "is_bad", "expected"),
    [
        ("abcdefgh", lambda *ends: False, (False, "", [])),
        ("abcdefgh", lambda *ends: "c" in ends, (False, "c", [])),
        ("abcdefgh", lambda source, _target: source == "c", (False, "c", [])),
        ("abcdefgh", lambda _source, target: target == "h", (False, "h", [])),
        ("abc", lambda *ends: "c" in ends, (False, "c", [])),
        ("abcd", lambda *ends: {"c", "d"} & set(ends), (False, "cd", [])),
        ("abcdefgh", lambda *ends: len({"g", "h"} & set(ends)) == 1, (False, "gh", [])),
        ("abcdefgh", lambda *ends: "h" in ends or ends == ("a", "b"), (False, "h", ["ab"])),
        ("abcdefgh", lambda *ends: ends in (("a", "b"), ("a", "c")), (False, "", ["ab", "ac"])),
        ("ab", lambda *ends: True, (False, "", ["ab", "ba"])),
        ("abcd", lambda *ends: True, (True, "", [])),
        ("abcdefgh", lambda source, target: (source < "e") != (target < "e"), (True, "", [])),
        ("abcd", lambda source, target: (source < "c") != (target < "c"), (True, "", [])),
    ],
)
def test_the_smallest_part_that_explains_the_bad_links_is_blamed(gpus, is_bad, expected):
    assert blame(gpus, is_bad) == expected


def test_where_all_links_are_bad_and_one_gpu_is_on_each_that_gpu_is_blamed():
    star = [("a", "b"), ("a", "c"), ("c", "a")]
    assert assign_blame(star, star) == ([], {"a": star}, [])
