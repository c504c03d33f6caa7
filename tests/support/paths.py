"""Folders of the checkout, for tests at any depth."""

import os
from pathlib import Path

TESTS = Path(__file__).parents[1]
CHECKOUT = TESTS.parent
STARTUP = TESTS / "support/startup"


def import_path(folder):
    """Return this process's PYTHONPATH with `folder` in front."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
