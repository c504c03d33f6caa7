"""The types and helpers that all other folders share. This folder imports none of them.

Start with probe.py (a test), record.py (what a test measured) and finding.py (what was found wrong).
"""

import sys

# Everything imports this package, so an old Python stops here with a clear message.
if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("Python 3.9 or later is needed; this is " + sys.version.split()[0])
