"""What a vendor is not shown of a run: the site's own commands, their output and its environment may hold secrets."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from ....module_utils._core.finding import BEFORE_OUTPUT, Finding
from ....module_utils._core.untyped import Json

_CHECKS, _ENVIRONMENT = "site_checks", "nccl_environment"
_OF_THE_LIBRARIES = ("NCCL_", "CUDA_", "FI_", "OFI_", "UCX_", "SHARP_", "MLX5_", "LD_")
_LIKE_A_SECRET = re.compile(
    r"token|secret|passw|credential|authorization|bearer|(api|access|private).?key|://[^/\s]*@", re.IGNORECASE
)
# A command that is withheld for nothing costs little, so these also catch some that are harmless.
_LIKE_A_LOGIN = re.compile(
    r"""
    (pass|pwd?|key|auth|login|cookie|community)(?![a-z]) | passphrase  # DB_PASS=x, sshpass, --key x
    | (^|\s)-(p|[aw]\s)\s*\S  # ipmitool -P x, mysql -px, redis-cli -a x, ldapsearch -w x
    | (^|\s)(-[a-z]*u|--[a-z-]*user[a-z]*)[\s=]*\S+[:%]\S  # curl -su a:b, smbclient -U a%b
    | \b(curl|wget)\s(.*\s)?(-[a-z]*[hbd]|--(header|data|json|post))
    | \bsnmp\w+\s | \bsudo\s+-s
    | ://\S*\?  # a URL's query
    | (?<![a-z0-9])(?=[a-z]*[0-9])[a-z0-9]{20}  # a bare key
    """,
    re.IGNORECASE | re.VERBOSE,
)
_WHERE_THE_OUTPUT_IS = "Its output is in report.html."


def _name(check: object) -> str:
    name = check.get("name") if isinstance(check, Mapping) else None
    return "site." + str(name).strip().removeprefix("site.")


def _may_hold_a_secret(command: object) -> bool:
    line = " ".join(map(str, command)) if isinstance(command, (list, tuple)) else str(command)
    return bool(_LIKE_A_SECRET.search(line) or _LIKE_A_LOGIN.search(line))


def without_output(text: str) -> str:
    """A finding's message, or any text that quotes one, without what a site's command printed."""
    before, quotes, _output = text.partition(BEFORE_OUTPUT)
    return f"{before} {_WHERE_THE_OUTPUT_IS}" if quotes else text


def without_any_output(value: object) -> object:
    """A copy of a part of report.json. A verdict, a standing failure and the gate's reason all quote findings."""
    if isinstance(value, Mapping):
        shown = {key: without_any_output(member) for key, member in value.items()}
        if isinstance(checks := shown.get(_CHECKS), list):
            shown[_CHECKS] = [
                each | {"output": _WHERE_THE_OUTPUT_IS} if each.get("output") else each for each in checks
            ]
        return shown
    if isinstance(value, (list, tuple)):
        return list(map(without_any_output, value))
    return without_output(value) if isinstance(value, str) else value


def failed_checks(findings: Collection[Finding]) -> set[str]:
    return {found["check"] for found in findings if found["status"] != "skip"}


def for_a_vendor(options: Json, failed: Collection[str]) -> tuple[Json, list[str]]:
    """A probe's options or parameters, and the names of what is withheld though it bears on a fault."""
    shown, withheld = dict(options), []
    if checks := options.get(_CHECKS):
        own = [check for check in checks if _name(check) in failed]
        shown[_CHECKS] = [check for check in own if not _may_hold_a_secret(check.get("command"))]
        withheld += [_name(check) for check in own if check not in shown[_CHECKS]]
    if environment := options.get(_ENVIRONMENT):
        settings = environment if isinstance(environment, Mapping) else {_ENVIRONMENT: environment}
        shown[_ENVIRONMENT] = {
            name: value
            for name, value in settings.items()
            if name.startswith(_OF_THE_LIBRARIES) and not _LIKE_A_SECRET.search(f"{name}={value}")
        }
        withheld += [name for name in settings if name not in shown[_ENVIRONMENT]]
    return shown, withheld
