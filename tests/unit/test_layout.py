"""The tests' folders mirror the source's, whose names also have a leading underscore."""

from tests.support.paths import CHECKOUT, TESTS

PLUGINS = CHECKOUT / "plugins"


def folders_with(pattern, root):
    """Return the folders below `root` that have such a file at any depth, as tuples of names without underscores."""
    folders = set()
    for file in root.rglob(pattern):
        names = tuple(name.removeprefix("_") for name in file.parent.relative_to(root).parts)
        folders.update(names[:depth] for depth in range(1, len(names) + 1))
    return folders


def test_each_folder_of_unit_tests_is_a_folder_of_the_source():
    tests_of_the_fakes = ("stand_ins",)
    assert folders_with("*.py", TESTS / "unit") - folders_with("*.py", PLUGINS) == {tests_of_the_fakes}


def test_each_folder_of_slow_tests_is_a_folder_of_the_source():
    source = folders_with("*.py", PLUGINS / "module_utils") | folders_with("*.py", PLUGINS / "plugin_utils")
    assert folders_with("*.py", TESTS / "slow") - source == set()
