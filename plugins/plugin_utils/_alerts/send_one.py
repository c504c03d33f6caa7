"""A program that reads an address and a notice from stdin, and sends the notice with Apprise.

With no notice, it only checks the address. It is a separate process so that it can be killed, and so that Apprise's
logs and exceptions, which may quote the secret address, never reach Ansible's output. It reports only an exit code.
"""

from __future__ import annotations

import json
import signal
import sys

DONE, UNDELIVERED, NO_APPRISE, BAD_ADDRESS = 0, 1, 10, 11


def main() -> int:
    request = json.load(sys.stdin)
    signal.alarm(request["limit_s"])  # This process must end even if the controller is killed.
    try:
        import apprise
    except ImportError:
        return NO_APPRISE
    service = apprise.Apprise.instantiate(request["address"])
    if service is None:
        return BAD_ADDRESS
    if not request["notice"]:
        return DONE
    title, body, is_good_news = request["notice"]
    kind = apprise.NotifyType.SUCCESS if is_good_news else apprise.NotifyType.FAILURE
    # With the format TEXT, Apprise escapes the body for a service that takes Markdown or HTML.
    sent = apprise.Apprise(service).notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT)
    return DONE if sent else UNDELIVERED


if __name__ == "__main__":
    sys.exit(main())
