"""Writes inventory.yml: each host's GPU facts, with groups by model and verdict.

The variables are named differently from the facts, so that an old value from the file is never taken for a fresh
fact. Values are written as JSON, which is valid YAML, because a YAML library takes seconds over a large fleet.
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
# Matches text that Ansible might evaluate as a template: any "{" that does not open a JSON object, or a #jinja2 header,
# which can change the delimiters.
_MAY_BE_A_TEMPLATE = re.compile(r'\{(?!"\w+": |\})|#jinja2')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def _escape(character: re.Match[str]) -> str:
    code = ord(character[0])
    return f"\\U{0xFFFD if 0xD800 <= code <= 0xDFFF else code:08x}"  # YAML does not allow surrogates.


def _yaml_value(value: object) -> str:
    text = _to_json(value)
    return text if text.isascii() and "\x7f" not in text else _NOT_ASCII.sub(_escape, text)


def _can_be_named(host: str) -> bool:
    """Tell whether a YAML inventory can have this host name. It would read `[1:3]` as a range, and `:22` as a port."""
    try:
        return "[" not in host and (":" not in host or parse_address(host)[1] is None)
    except AnsibleError:
        return True


def _guard_templates(line: str) -> str:
    """Tag each string in the line that looks like a Jinja template as !unsafe, so that Ansible does not evaluate it.

    Tagging the whole dict would be simpler, but Ansible 2.16 then empties the lists in it, and other YAML readers
    refuse the tag.
    """

    def guard(text: re.Match[str]) -> str:
        return f"!unsafe {text[0]}" if "{" in text[0] or "#jinja2" in text[0] else text[0]

    return _JSON_STRING.sub(guard, line) if _MAY_BE_A_TEMPLATE.search(line) else line


def _fact_lines(info: Info | None) -> list[str]:
    if not info:
        return ["      gpu_saved_info: null"]
    lines = [f"        {_yaml_value(key)}: {_yaml_value(value)}" for key, value in info.items() if key != "gpus"]
    lines.append('        "gpus":' + ("" if info.get("gpus") else " []"))
    lines += [f"          - {_yaml_value(gpu)}" for gpu in info.get("gpus") or ()]
    return ["      gpu_saved_info:", *map(_guard_templates, lines)]


def _model_groups(info: Info | None) -> set[str]:
    if not info:
        return set()
    models = (model_words(gpu["name"]) for gpu in info["gpus"] if gpu["name"])
    return {"_".join(["gpu_model", *words]) for words in models if words}


def render_inventory(hosts: Mapping[str, Mapping[str, Any]]) -> str:
    """Each value of `hosts` has "info" (the fact gpu_info, or None), and after a validation also "status"."""
    named = {name: host for name, host in sorted(hosts.items()) if _can_be_named(name)}
    lines = [
        f"# Left out, as YAML inventories cannot name it: {_yaml_value(name)}" for name in hosts if name not in named
    ]
    lines += ["all:", "  hosts:" + ("" if named else " {}")]
    groups: dict[str, list[str]] = {}
    if any("status" in host for host in hosts.values()):
        # Write empty groups too, so that Ansible does not warn of an unknown group in a play for gpu_verdict_fail.
        groups = {f"gpu_verdict_{status}": [] for status in _STATUSES}
    for name, host in named.items():
        lines.append(f"    {_yaml_value(name)}:")
        if "status" in host:
            lines.append(f"      gpu_saved_status: {_yaml_value(host['status'])}")
            groups[f"gpu_verdict_{host['status']}"].append(name)
        lines += _fact_lines(host.get("info"))
        for group in _model_groups(host.get("info")):
            groups.setdefault(group, []).append(name)
    if groups:
        lines.append("  children:")
    for group, members in sorted(groups.items()):
        lines += [f"    {group}:", "      hosts:" + ("" if members else " {}")]
        lines += [f"        {_yaml_value(name)}:" for name in members]
    return _HEADER + "\n".join(lines) + "\n"
