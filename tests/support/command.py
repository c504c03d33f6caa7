"""Runs the command fleetcheck-gpu on a stand-in node."""

import json
import os
import subprocess
import sys

MAIN = "from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._command.main import main; main()"
COMMAND = [sys.executable, "-c", MAIN]


def start(node, *arguments, command=COMMAND, subcommand="check", **environment):
    places = [f"--{name.replace('_', '-')}={value}" for name, value in node.options.items()]
    return subprocess.Popen(
        [*command, subcommand, *places, *map(str, arguments)],
        env=os.environ | {"HOME": str(node.root)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output, errors = process.communicate(timeout=120)
    assert "Traceback" not in errors, errors
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def check(node, *arguments, **keywords):
    return finish(start(node.write(), *arguments, **keywords))


def verdict(node, *arguments, **keywords):
    return json.loads(check(node, "--json", *arguments, **keywords).stdout)


def diagnose(node, *arguments, watch_s=1, **keywords):
    """Return what `fleetcheck-gpu diagnose --json` prints."""
    duration = f"options={json.dumps({'watch': {'duration': watch_s}})}"
    return verdict(node, "--set", duration, *arguments, subcommand="diagnose", **keywords)
