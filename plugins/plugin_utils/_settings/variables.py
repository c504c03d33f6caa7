"""A host's Ansible variables, as plain Python values."""

from __future__ import annotations

import datetime
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ...module_utils._core.input import BadInput, absolute_path, is_unset, parse_boolean, shown
from ...module_utils._core.untyped import Json

_MOST_TEXT = 1 << 20


def to_plain(value: Any) -> Any:
    """Without Ansible's tagged and lazy types, and with dates as text."""
    if isinstance(value, Mapping):
        return {to_plain(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_plain(item) for item in value]
    if isinstance(value, datetime.date):
        return value.isoformat()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, (int, float)):
        return float(value) if isinstance(value, float) else int(value)
    return "".join(str(value))  # str() alone keeps Ansible's subclass, and with it the mark "may be a template".


def _up_to_a_command(value: object) -> str:
    """A site check's command may hold a secret, and a refusal goes into the host's ticket."""
    before, key, _rest = str(value).partition("command")
    return shown(f"{before}{key}..." if key else value)


def parse_structured(value: Any, name: str) -> Any:
    """INI inventories and `-e key=value` hand over lists and dicts as text: YAML, JSON, or `a=1, b=2`."""
    if not isinstance(value, str):
        return value
    if len(value) > _MOST_TEXT:
        raise BadInput(f"{name} is longer than {_MOST_TEXT:,} characters.")
    if re.match(r"\s*[\w-]+\s*=", value):
        return dict(re.findall(r"([\w-]+)\s*=\s*(.*?)(?:[,;\s]+(?=[\w-]+\s*=)|[,;\s]*$)", value))
    import yaml  # Only now, as it would take a twentieth of the node command's time.

    try:
        return to_plain(yaml.load(value, Loader=yaml.BaseLoader)) or None  # All text, so that 580.10 keeps its zero.
    except (yaml.YAMLError, RecursionError):
        hint = "With -e, pass lists and dicts as JSON: -e '{\"name\": ...}'."
        raise BadInput(f"{name} is {_up_to_a_command(value)}, which is not YAML or JSON. {hint}") from None


def as_mapping(value: Any, name: str) -> Json:
    value = parse_structured(value, name)
    if is_unset(value) or value == []:
        return {}
    if not isinstance(value, dict):
        raise BadInput(f"{name} is {_up_to_a_command(value)}, but must be a dict of names and values.")
    return value


class Variables:
    def __init__(self, raw: Mapping[str, Any], template: Callable[[Any], Any], extra: Collection[str] = ()) -> None:
        """`extra` names those that come from -e."""
        self._raw, self._template, self._extra = raw, template, extra

    def only_extra(self, prefix: str) -> Variables:
        return self._only(name for name in self.names(prefix) if name in self._extra)

    def without_extra(self, prefix: str) -> Variables:
        return self._only(name for name in self.names(prefix) if name not in self._extra)

    def _only(self, names: Iterable[str]) -> Variables:
        """No other is read, because `hostvars` templates whatever is read from it, and that can fail."""
        return Variables({name: self._raw[name] for name in names}, self._template)

    def untemplated(self, name: str) -> Any:
        return self._raw[name]

    def templated(self, written: Any) -> Any:
        return to_plain(self._template(written))

    def names(self, prefix: str) -> list[str]:
        return sorted(str(name) for name in self._raw if str(name).lower().startswith(prefix))

    def get(self, name: str, default: Any = None) -> Any:
        value = self.templated(self._raw[name]) if name in self._raw else None
        return default if value is None or value == "" else value

    def flag(self, name: str, default: bool) -> bool:
        return parse_boolean(self.get(name, default), name)

    def mapping(self, name: str) -> Json:
        return as_mapping(self.get(name), name)

    def paths(self, name: str) -> list[str]:
        """One path, a list, or text with commas between them. Relative ones start at the working directory."""
        value = self.get(name, [])
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = parse_structured(value, name) or []
        if not isinstance(value, list):
            value = [value] if os.path.exists(absolute_path(value)) else str(value).split(",")
        return [absolute_path(path) for path in value if str(path).strip()]
