"""inventory.yml: each host's GPU facts, with groups by model and verdict.

Its variables share no name with a fact, so that an old value from the file is never taken for a fresh
one. Values are written as JSON, which YAML includes, because a YAML library takes seconds over a large fleet.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleError
from ansible.parsing.utils.addresses import parse_address

from ...module_utils._core.info import Info
from ...module_utils._core.threshold import model_words

INVENTORY_MARK = "---\n# Written by fleetcheck.gpu."
_HEADER = f"{INVENTORY_MARK} It tells how the hosts were at that time, and admits none of them.\n"
_STATUSES = ("pass", "warn", "fail", "error")
_NOT_ASCII = re.compile(r"[^ -~]")
# Any brace that does not open a JSON object is in a node's text. So is a header that picks other delimiters.
_MAY_BE_A_TEMPLATE = re.compile(r'\{(?!"\w+": |\})|#jinja2')
_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"')
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def _escape(character: re.Match[str]) -> str:
    code = ord(character[0])
    return f"\\U{0xFFFD if 0xD800 <= code <= 0xDFFF else code:08x}"  # YAML knows no surrogates.


def _flow(value: object) -> str:
    text = _to_json(value)
    return text if text.isascii() and "\x7f" not in text else _NOT_ASCII.sub(_escape, text)


def _can_be_named(host: str) -> bool:
    """A YAML inventory reads brackets as a range and `:22` as a port. That would give these facts to another host."""
    try:
        return "[" not in host and (":" not in host or parse_address(host)[1] is None)
    except AnsibleError:
        return True


def _guard_templates(line: str) -> str:
    """Marks text that looks like a template as !unsafe.

    Marking the whole dict would be simpler, but Ansible 2.16 then empties its lists, and other YAML readers refuse it.
    """

    def guard(text: re.Match[str]) -> str:
        return f"!unsafe {text[0]}" if "{" in text[0] or "#jinja2" in text[0] else text[0]

    return _TEXT.sub(guard, line) if _MAY_BE_A_TEMPLATE.search(line) else line


def _facts(info: Info | None) -> list[str]:
    if not info:
        return ["      gpu_saved_info: null"]
    lines = [f"        {_flow(key)}: {_flow(value)}" for key, value in info.items() if key != "gpus"]
    lines.append('        "gpus":' + ("" if info.get("gpus") else " []"))
    lines += [f"          - {_flow(gpu)}" for gpu in info.get("gpus") or ()]
    return ["      gpu_saved_info:", *map(_guard_templates, lines)]


def _model_groups(info: Info | None) -> set[str]:
    words = (model_words(gpu["name"]) for gpu in (info["gpus"] if info else ()) if gpu["name"])
    return {"_".join(["gpu_model", *parts]) for parts in words if parts}


def render_inventory(hosts: Mapping[str, Mapping[str, Any]]) -> str:
    """Each host has `info`, the fact gpu_info or None, and after a validation also `status`."""
    named = {name: host for name, host in sorted(hosts.items()) if _can_be_named(name)}
    lines = [f"# Left out, as YAML inventories cannot name it: {_flow(name)}" for name in hosts if name not in named]
    lines += ["all:", "  hosts:" + ("" if named else " {}")]
    judged = any("status" in host for host in hosts.values())
    # Even when empty, so that a play for gpu_verdict_fail draws no warning.
    groups: dict[str, list[str]] = {f"gpu_verdict_{status}": [] for status in _STATUSES if judged}
    for name, host in named.items():
        lines.append(f"    {_flow(name)}:")
        if "status" in host:
            lines.append(f"      gpu_saved_status: {_flow(host['status'])}")
            groups[f"gpu_verdict_{host['status']}"].append(name)
        lines += _facts(host.get("info"))
        for group in _model_groups(host.get("info")):
            groups.setdefault(group, []).append(name)
    lines += ["  children:"] if groups else []
    for group, members in sorted(groups.items()):
        lines += [f"    {group}:", "      hosts:" + ("" if members else " {}")]
        lines += [f"        {_flow(name)}:" for name in members]
    return _HEADER + "\n".join(lines) + "\n"
