"""What a vendor is not shown of a probe's options: the site's own commands and environment may hold secrets."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from ....module_utils._core.finding import Finding
from ....module_utils._core.untyped import Json

_CHECKS, _ENVIRONMENT = "site_checks", "nccl_environment"
_OF_THE_LIBRARIES = ("NCCL_", "CUDA_", "FI_", "OFI_", "UCX_", "SHARP_", "MLX5_", "LD_")
_LIKE_A_SECRET = re.compile(
    r"token|secret|passw|credential|authorization|bearer|(api|access|private).?key|://[^/\s]*@", re.IGNORECASE
)


def _name(check: object) -> str:
    name = check.get("name") if isinstance(check, Mapping) else None
    return "site." + str(name).strip().removeprefix("site.")


def failed_checks(findings: Collection[Finding]) -> set[str]:
    return {found["check"] for found in findings if found["status"] != "skip"}


def for_a_vendor(options: Json, failed: Collection[str]) -> tuple[Json, list[str]]:
    """A probe's options or parameters, and the names of what is withheld though it bears on a fault."""
    shown, withheld = dict(options), []
    if checks := options.get(_CHECKS):
        own = [check for check in checks if _name(check) in failed]
        shown[_CHECKS] = [check for check in own if not _LIKE_A_SECRET.search(str(check.get("command")))]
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
