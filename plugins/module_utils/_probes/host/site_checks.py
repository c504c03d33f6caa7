"""Parses, runs and judges the site checks: commands that the user supplies, which pass if they exit with status 0."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping

from ..._core.commands import NOT_SAVED, CommandResult, command_words, parse_command, quoted_output, run_command
from ..._core.finding import SITE_CHECK_NAME, Check, Finding
from ..._core.input import BadInput, parse_choice, parse_duration, shown
from ..._core.repair import NO_REPAIR
from ..._core.untyped import Json
from .record import SiteCheck, SiteResult

MAX_CHECKS = 50
_TIMEOUT_S = 60
_KEYS = ("name", "command", "timeout", "on_failure")
_NOT_FOUND = 127  # the shell's status for a missing command

SITE = Check(
    "site.<name>",
    "fail, or warn if its on_failure says so: a site check ended with another status than 0, or not in time",
    "The site knows what else its jobs need.",
    "Mend what the check's output names, and retest.",
    repair=NO_REPAIR,
    is_transient=True,
)
UNFINISHED = Check(
    "host.site_checks",
    "error: the site checks did not end within their share of the node command's deadline",
    "One that hangs must not use up the time in which the GPUs are tested.",
    "Give the site checks shorter timeouts, or the node command a longer --deadline.",
    repair=NO_REPAIR,
)


def _parse_site_check(given: object) -> SiteCheck:
    """Parse one check. No error quotes the command, as it may hold a secret and errors go into the host's ticket."""
    if not isinstance(given, Mapping):
        raise BadInput("That is no site check; write {name: NAME, command: COMMAND}.")
    try:
        fields = {parse_choice(key, "key", _KEYS): value for key, value in given.items() if value is not None}
    # In YAML, {command: a, b} makes "b" a key. So an odd key may be part of a command with a secret: do not quote it.
    except BadInput:
        if all(re.fullmatch("[A-Za-z_]{1,12}", str(key)) for key in given):
            raise
        raise BadInput(f"A key is none of {', '.join(_KEYS)}. If the command has a comma, put it in quotes.") from None
    name = str(fields.get("name", "")).strip().removeprefix("site.")
    if not re.fullmatch(SITE_CHECK_NAME, name):
        raise BadInput(f"name is {shown(name)}; use up to 35 letters, digits, '_', '-' and '.'.")
    on_failure = parse_choice(fields.get("on_failure", "fail"), "on_failure", ("fail", "warn"))
    return {
        "name": name,
        "command": parse_command(fields.get("command")),
        "timeout_s": parse_duration(fields.get("timeout", _TIMEOUT_S), "timeout", most=6 * 3600),
        "on_failure": "warn" if on_failure == "warn" else "fail",
    }


def parse_site_checks(given: object) -> list[SiteCheck]:
    if not given:
        return []
    entries = given if isinstance(given, (list, tuple)) else [given]
    if len(entries) > MAX_CHECKS:
        raise BadInput(f"There are {len(entries):,} site checks; the most is {MAX_CHECKS}.")
    checks: dict[str, SiteCheck] = {}
    for number, entry in enumerate(entries, 1):
        try:
            check = _parse_site_check(entry)
        except BadInput as error:
            raise BadInput(f"In site check {number}: {error}") from None
        if checks.setdefault(check["name"].lower(), check) != check:
            raise BadInput(f"Two different site checks are named {check['name']}.")
    return list(checks.values())


def _is_command(key: object) -> bool:
    return parse_choice(key, "key", (*_KEYS, "timeout_s")) == "command"


def without_commands(options: Json) -> Json:
    """Return the probe's options or parameters with the commands hidden, for saving. A command may hold a password."""
    if not (checks := options.get("site_checks")):
        return options
    hidden = [{key: NOT_SAVED if _is_command(key) else value for key, value in check.items()} for check in checks]
    return {**options, "site_checks": hidden}


def with_timeouts_within(options: Json, deadline_s: float) -> Json:
    """Return the options with each check's default timeout cut to at most half of the deadline.

    A check that hangs then fails by its own timeout, before the deadline stops the whole probe.
    """
    default = {"timeout": min(_TIMEOUT_S, deadline_s / 2)}
    stated = ({key: value for key, value in check.items() if value is not None} for check in options["site_checks"])
    return {**options, "site_checks": [default | check for check in stated]}


def _without_a_result(check: SiteCheck, trouble: str | None) -> SiteResult:
    return SiteResult(name=check["name"], exit_code=None, trouble=trouble, skipped=True, duration_s=0, output=None)


def run_site_check(check: SiteCheck, check_mode: bool, stop_at: float) -> SiteResult:
    """Run one check. If `stop_at`, a time on the monotonic clock, cuts it short, it has neither passed nor failed."""
    if check_mode:  # In Ansible's check mode, skip the command, as it might change something.
        return _without_a_result(check, None)
    command, started = check["command"], time.monotonic()
    timeout_s = min(check["timeout_s"], stop_at - started)
    if timeout_s <= 0:
        return _without_a_result(check, "was not started, for lack of time")
    command_result = run_command(command_words(command), timeout_s)
    if command_result.exit_code is None and timeout_s < check["timeout_s"] and time.monotonic() >= stop_at:
        return _without_a_result(check, "was stopped, for lack of time")
    printable = "".join(char if char.isprintable() or char == "\n" else " " for char in command_result.output)
    return {
        "name": check["name"],
        "exit_code": command_result.exit_code,
        "trouble": command_result.trouble,
        "skipped": False,
        "duration_s": round(time.monotonic() - started, 2),
        "output": None if command_result.exit_code == 0 else printable,
    }


def _how_it_ended(result: SiteResult) -> str:
    hint = ", which means that a command was not found" if result["exit_code"] == _NOT_FOUND else ""
    return CommandResult(result["exit_code"], result["trouble"], "").how_it_ended + hint


def site_finding(check: SiteCheck, result: SiteResult) -> Finding | None:
    if result["exit_code"] == 0:
        return None
    if result["skipped"]:
        why = f"The command {result['trouble']}." if result["trouble"] else "Site checks do not run in check mode."
        return {**SITE.skip(why), "check": f"site.{check['name']}"}
    finding = SITE.finding(
        check["on_failure"],
        f"The command {_how_it_ended(result)}.{quoted_output(result['output'] or '')}",
        measured=result["exit_code"],
        limit=0,
    )
    return {**finding, "check": f"site.{check['name']}"}


def unfinished_checks(results: list[SiteResult]) -> Finding | None:
    """Return an error that names the checks for which the time ran out."""
    names = [result["name"] for result in results if result["skipped"] and result["trouble"]]
    return UNFINISHED.error(f"The time ran out for these site checks: {', '.join(names)}.") if names else None
