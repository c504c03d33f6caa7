"""Reads a vars file as Ansible would, on a node that has neither Ansible nor Jinja.

A plain {{ name }} of another variable in the file is filled in. Any other template, or a vault's value, is refused.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Hashable
from typing import Any

import yaml

from ...module_utils._core.input import BadInput
from ...module_utils._core.untyped import Json
from .._settings.variables import to_plain

_USE_SET_UP = "Let set-up install the settings."
_REFERENCE = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}", re.ASCII)
_TEMPLATE = re.compile(r"\{[{%#]")


class _Unsafe(str):
    """A string with the YAML tag !unsafe. Braces in it are plain text, and not a template."""

    __slots__ = ()


class _Encrypted:
    """A value with the tag !vault."""


class _VarsLoader(yaml.SafeLoader):
    def __init__(self, content: bytes, on_duplicate: Callable[[object], None]) -> None:
        super().__init__(content)
        self._on_duplicate = on_duplicate

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Report duplicate keys. This runs before `<<` merges keys in, because overriding a merged key is fine."""
        node = super().compose_mapping_node(anchor)
        seen: set[Hashable] = set()
        for key, _value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    self._on_duplicate(key.value)
                seen.add(key.value)
        return node

    def construct_unsafe(self, node: yaml.Node) -> object:
        if isinstance(node, yaml.MappingNode):
            return _marked_unsafe(self.construct_mapping(node, deep=True))
        if isinstance(node, yaml.SequenceNode):
            return _marked_unsafe(self.construct_sequence(node, deep=True))
        return _Unsafe(node.value)


# Keep decimal numbers as text. YAML would read the driver version 580.10 as 580.1, and the PCI address 0000:41:00.0
# as a number in base 60.
_VarsLoader.add_constructor("tag:yaml.org,2002:float", lambda _loader, node: node.value)
_VarsLoader.add_constructor("!unsafe", _VarsLoader.construct_unsafe)
_VarsLoader.add_constructor("!vault", lambda _loader, _node: _Encrypted())
_VarsLoader.add_constructor("!vault-encrypted", lambda _loader, _node: _Encrypted())


def _marked_unsafe(value: object) -> object:
    if isinstance(value, dict):
        return {key: _marked_unsafe(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_marked_unsafe(item) for item in value]
    return _Unsafe(value) if isinstance(value, str) else value


def _describe_error(error: Exception) -> str:
    """Return the error's message without the line of the file that PyYAML quotes.

    That line may hold a secret, such as a token in a command, and a Slurm hook logs the message where all can read it.
    """
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        what = ", ".join(filter(None, (error.context, error.problem)))
        return f"{what} (line {mark.line + 1}, column {mark.column + 1})."
    return " ".join(str(error).split())


class VarsFile:
    def __init__(self, path: str, content: bytes, warn: Callable[[str], None]) -> None:
        self._path, self._warn = path, warn
        if content.startswith(b"$ANSIBLE_VAULT"):
            raise BadInput(f"{path} is encrypted, and only Ansible can read it. {_USE_SET_UP}")
        try:
            parsed = self._parse(content) or {}
        except (yaml.YAMLError, ValueError, RecursionError) as error:  # An impossible date is a ValueError.
            raise BadInput(f"{path} is not YAML or JSON: {_describe_error(error)[:300]}") from None
        if not isinstance(parsed, dict):
            raise BadInput(f"{path} must hold variables, as lines such as 'gpu_validate_expected_gpu_count: 8'.")
        self._raw: Json = {str(name): value for name, value in parsed.items()}
        self.names = list(self._raw)
        self.referred_to: set[str] = set()  # The names used as {{ name }} in the values read so far.

    def _parse(self, content: bytes) -> object:
        try:  # Try JSON first: a JSON file may be indented with tabs, which YAML forbids.
            return json.loads(content, parse_float=str)
        except ValueError:
            return _VarsLoader(content, self._warn_of_a_duplicate).get_single_data()

    def _warn_of_a_duplicate(self, key: object) -> None:
        self._warn(f"{self._path} has the key {key} twice in one place. Only its last value is used.")

    def value(self, name: str) -> Any:
        """Return a variable's value, with each {{ other_name }} in it filled in. Raises BadInput."""
        try:
            return self._fill_in(self._raw[name], name)
        except RecursionError:
            raise BadInput(f"In {self._path}, {name} refers to itself.") from None

    def _fill_in(self, value: object, name: str) -> Any:
        """Return the value with each {{ other_name }} filled in. `name` is the variable to blame in an error."""
        if isinstance(value, _Encrypted):
            raise BadInput(f"In {self._path}, {name} has a vault's value, which only Ansible can read. {_USE_SET_UP}")
        if isinstance(value, dict):
            return {to_plain(key): self._fill_in(item, name) for key, item in value.items()}
        if isinstance(value, list):
            return [self._fill_in(item, name) for item in value]
        if isinstance(value, _Unsafe) or not isinstance(value, str):
            return to_plain(value)
        if _TEMPLATE.search(_REFERENCE.sub("", value)):
            raise self._needs_ansible(name)
        if whole := _REFERENCE.fullmatch(value):
            return self._referenced_value(whole[1], name)
        return _REFERENCE.sub(lambda reference: self._referenced_text(reference[1], name), value)

    def _referenced_value(self, other: str, name: str) -> Any:
        if other not in self._raw:
            raise self._needs_ansible(name)
        self.referred_to.add(other)
        return self._fill_in(self._raw[other], name)

    def _referenced_text(self, other: str, name: str) -> str:
        value = self._referenced_value(other, name)
        if not isinstance(value, (str, int)):
            raise self._needs_ansible(name)
        return str(value)

    def _needs_ansible(self, name: str) -> BadInput:
        return BadInput(f"In {self._path}, {name} has a template, which only Ansible can fill. {_USE_SET_UP}")
