"""Writes the command line that validates some hosts again, reaching them as their run did."""

from __future__ import annotations

import json
import re
import shlex

from ...module_utils._core.untyped import Json
from .._runs.run import HOST_LIST, Host

_PLAIN_NAME = re.compile(r"\w[\w.:@-]*")


def pattern_for(name: str, *, in_a_file: bool = False) -> str:
    """Return the pattern by which Ansible's --limit selects exactly this host.

    Ansible reads ! & ~ * [ as operators, and splits a command line's pattern at commas and colons. A name with any of
    these characters becomes a regular expression in which they are written as character codes.
    """
    if _PLAIN_NAME.fullmatch(name) and (in_a_file or ":" not in name):
        return name
    codes = (f"\\x{ord(char):02x}" if ord(char) < 256 else f"\\U{ord(char):08x}" for char in name)
    spelled = (char if char.isascii() and char.isalnum() else code for char, code in zip(name, codes))
    return rf"~{''.join(spelled)}\Z"


def _marked_unsafe(value: object) -> object:
    """Mark strings that look like templates, because Ansible would evaluate them in a value of -e."""
    if isinstance(value, dict):
        return {key: _marked_unsafe(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_marked_unsafe, value))
    return {"__ansible_unsafe": value} if isinstance(value, str) and re.search(r"\{[{%#]", value) else value


def playbook_command(host: Host, names: list[str], variables: Json) -> str:
    words = ["ansible-playbook", "fleetcheck.gpu.validate"]
    if invocation := host.plan["invocation"]:
        for source in invocation["inventory"]:
            words += ["-i", ",".join(names) + "," if source == HOST_LIST else source]
        words += invocation["login"]
    limit = ["--limit", ",".join(map(pattern_for, names))]
    return shlex.join([*words, *limit, "-e", json.dumps(_marked_unsafe(variables))])
