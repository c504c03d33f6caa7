"""Stops a Python that is too old with a sentence, before it can stumble over newer syntax."""

import sys

if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("Python 3.9 or later is needed; this is " + sys.version.split()[0])
