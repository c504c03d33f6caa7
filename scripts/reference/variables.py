"""docs/variables.md, from the roles' argument specs and meta/variables.yml."""

from __future__ import annotations

import json
import re
from pathlib import Path

import yaml

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.untyped import Json
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import THRESHOLDS

from .markdown import table

_ROOT = Path(__file__).parents[2]
VALIDATE_SPEC = _ROOT / "roles/gpu_validate/meta/argument_specs.yml"
_ROLES = {"Validation": "gpu_validate", "Runtime": "gpu_runtime", "Gate": "gpu_gate"}
_GENERATED_BELOW = "      # make docs writes the rest.\n"
_INTRODUCTION = """\
# Variables

Set these in group or host variables, or [with `-e`](settings.md#on-the-command-line). Relative paths start at
the working directory. Each [threshold](checks.md#thresholds) is a variable too.
`make docs` generates this page from the code.
"""


def render_role_spec() -> str:
    """Return the role's argument spec with every threshold in it. Ansible refuses a parameter that the spec lacks."""
    options = "".join(
        f"      gpu_validate_{name}:\n        description: {json.dumps(each.meaning)}\n        type: raw\n"
        for name, each in THRESHOLDS.items()
    )
    return VALIDATE_SPEC.read_text().partition(_GENERATED_BELOW)[0] + _GENERATED_BELOW + options


def _role_options(role: str) -> Json:
    """Return the role's options, without the thresholds."""
    written = (_ROOT / "roles" / role / "meta/argument_specs.yml").read_text().partition(_GENERATED_BELOW)[0]
    return dict(yaml.safe_load(written)["argument_specs"]["main"]["options"])


def options_by_section() -> dict[str, Json]:
    of_playbooks = yaml.safe_load((_ROOT / "meta/variables.yml").read_text())
    return {heading: _role_options(role) for heading, role in _ROLES.items()} | dict(of_playbooks)


def _row(name: str, option: Json) -> tuple[str, str, str]:
    description = option["description"]
    text = description if isinstance(description, str) else " ".join(description)
    default = json.dumps(option.get("default", "")).replace('"', "")
    # Ansible's markup writes code as C(...) and a value as V(...).
    return f"`{name}`", f"`{default}`" if default else "", re.sub(r"\b[CV]\((.*?)\)", r"`\1`", text)


def render() -> str:
    sections = [_INTRODUCTION]
    for heading, options in options_by_section().items():
        rows = [_row(name, option) for name, option in options.items()]
        sections.append(f"## {heading}\n\n{table(('Variable', 'Default', 'Meaning'), rows)}")
    return "\n".join(sections)
