"""A host's Ansible variables, as plain Python values."""

from __future__ import annotations

import datetime
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ...module_utils._core.input import BadInput, absolute_path, is_unset, parse_boolean, shown
from ...module_utils._core.untyped import Json

_MAX_TEXT_LENGTH = 1 << 20


def ignore_warning(_message: str) -> None:
    """Drop a warning. Use this as `warn` if another step reads the same settings and already shows the warnings."""


def to_plain(value: Any) -> Any:
    """Return a copy made of Python's own types, in place of Ansible's tagged and lazy ones. Dates become text."""
    if isinstance(value, Mapping):
        return {to_plain(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_plain(item) for item in value]
    if isinstance(value, datetime.date):
        return value.isoformat()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    # str() alone would keep Ansible's subclass of str, which marks the text as a template to evaluate.
    return "".join(str(value))


def _shown_without_command(value: object) -> str:
    """Return the value for an error message, cut off at the word "command".

    A site check (a test of the user's own) has a command that may hold a secret, and error messages end up in reports.
    """
    before, key, _rest = str(value).partition("command")
    return shown(f"{before}{key}..." if key else value)


def parse_structured(value: Any, name: str) -> Any:
    """Parse a list or dict that is written as text: YAML, JSON, or `a=1, b=2`. Return other values unchanged.

    INI inventories and `-e key=value` can give only text.
    """
    if not isinstance(value, str):
        return value
    if len(value) > _MAX_TEXT_LENGTH:
        raise BadInput(f"{name} is longer than {_MAX_TEXT_LENGTH:,} characters.")
    if re.match(r"\s*[\w-]+\s*=", value):
        return dict(re.findall(r"([\w-]+)\s*=\s*(.*?)(?:[,;\s]+(?=[\w-]+\s*=)|[,;\s]*$)", value))
    import yaml  # Imported late: it slows the node's command-line tool by 5%, and most calls do not need it.

    try:
        # BaseLoader reads every scalar as text, so a version such as 580.10 keeps its last zero.
        return to_plain(yaml.load(value, Loader=yaml.BaseLoader)) or None
    except (yaml.YAMLError, RecursionError):
        hint = "With -e, pass lists and dicts as JSON: -e '{\"name\": ...}'."
        raise BadInput(f"{name} is {_shown_without_command(value)}, which is not YAML or JSON. {hint}") from None


def as_list(value: object) -> list[object]:
    """Return the value as a list. Users may write a single entry without a list around it."""
    if isinstance(value, list):
        return value
    return [value] if value else []


def as_mapping(value: Any, name: str) -> Json:
    value = parse_structured(value, name)
    if is_unset(value) or value == []:
        return {}
    if not isinstance(value, dict):
        raise BadInput(f"{name} is {_shown_without_command(value)}, but must be a dict of names and values.")
    return value


class Variables:
    """Reads a host's variables. A template is evaluated only when its variable is read."""

    def __init__(self, raw: Mapping[str, Any], template: Callable[[Any], Any], extra: Collection[str] = ()) -> None:
        """`template` evaluates a raw value. `extra` has the names of the variables that come from -e."""
        self._raw, self._template, self._extra = raw, template, extra

    def only_extra(self, prefix: str) -> Variables:
        """Return the variables with this prefix that come from -e."""
        return self._only(name for name in self.names(prefix) if name in self._extra)

    def without_extra(self, prefix: str) -> Variables:
        """Return the variables with this prefix that do not come from -e."""
        return self._only(name for name in self.names(prefix) if name not in self._extra)

    def _only(self, names: Iterable[str]) -> Variables:
        # Touch only the named variables. Reading from Ansible's `hostvars` evaluates templates, which can fail.
        return Variables({name: self._raw[name] for name in names}, self._template)

    def untemplated(self, name: str) -> Any:
        return self._raw[name]

    def templated(self, written: Any) -> Any:
        return to_plain(self._template(written))

    def names(self, prefix: str) -> list[str]:
        return sorted(str(name) for name in self._raw if str(name).lower().startswith(prefix))

    def get(self, name: str, default: Any = None) -> Any:
        """Return the variable's value, or `default` if it is missing, null or an empty string."""
        value = self.templated(self._raw[name]) if name in self._raw else None
        return default if value is None or value == "" else value

    def flag(self, name: str, default: bool) -> bool:
        return parse_boolean(self.get(name, default), name)

    def mapping(self, name: str) -> Json:
        return as_mapping(self.get(name), name)

    def command(self, name: str, default: str | None = None) -> list[str]:
        """Return the words of a command, given as text or as a list. No error shows it, as it may hold a secret."""
        value = self.get(name, default)
        try:
            if isinstance(value, str):
                value = parse_structured(value, name) if value.lstrip().startswith("[") else shlex.split(value)
        except (BadInput, ValueError):
            value = None
        if not (value and isinstance(value, list)):
            raise BadInput(f"{name} must be a command, as text or as a list of words. Check its quotes and brackets.")
        return [str(word) for word in value]

    def paths(self, name: str) -> list[str]:
        """Return the absolute paths in a variable that holds one path, a list, or paths with commas between them."""
        value = self.get(name, [])
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = parse_structured(value, name) or []
        if not isinstance(value, list):
            value = [value] if os.path.exists(absolute_path(value)) else str(value).split(",")
        return [absolute_path(path) for path in value if str(path).strip()]
