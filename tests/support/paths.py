"""Folders of the checkout, for tests at any depth."""

import os
from pathlib import Path

TESTS = Path(__file__).parents[1]
CHECKOUT = TESTS.parent
STARTUP = TESTS / "support/startup"


def import_path(*folders):
    """Return a value for PYTHONPATH that has `folders` in front of this process's own."""
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))
