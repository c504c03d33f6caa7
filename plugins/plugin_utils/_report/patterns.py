"""How a host is named to Ansible's --limit."""

from __future__ import annotations

import re

_PLAIN_NAME = re.compile(r"\w[\w.:@-]*")


def pattern_for(name: str, *, in_a_file: bool = False) -> str:
    """Ansible reads ! & ~ * [ as operators, and splits a command line's pattern at commas and colons.

    A name that has any of them is written as a regular expression for itself, with those characters as codes.
    """
    if _PLAIN_NAME.fullmatch(name) and (in_a_file or ":" not in name):
        return name
    codes = (f"\\x{ord(char):02x}" if ord(char) < 256 else f"\\U{ord(char):08x}" for char in name)
    spelled = (char if char.isascii() and char.isalnum() else code for char, code in zip(name, codes))
    return rf"~{''.join(spelled)}\Z"
