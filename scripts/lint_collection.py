"""Ansible's own checks: ansible-lint, validate-modules, ansible-doc and antsibull-docs.

They run on an installed copy, because several insist on a real ansible_collections/fleetcheck/gpu folder.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
INSIDE = "ansible_collections/fleetcheck/gpu"
VALIDATE_MODULES = str(
    distribution("ansible-core").locate_file("ansible_test/_util/controller/sanity/validate-modules")
)
PLUGIN_FOLDERS = {"module": "modules", "callback": "callback", "filter": "filter", "inventory": "inventory"}


def commands(collection: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each check's name and its command line."""
    yield "ansible-lint", ["ansible-lint", "--offline", "--strict", "--profile=production"]
    for kind, folder in PLUGIN_FOLDERS.items():
        files = sorted(path.relative_to(collection) for path in collection.glob(f"plugins/{folder}/[!_]*.py"))
        if not files:
            continue
        validate = ["python", f"{VALIDATE_MODULES}/validate.py", "--arg-spec", "--warnings", "--collection", INSIDE]
        if kind != "module":
            validate += ["--plugin-type", kind]
        if kind != "filter":  # One file holds many filters; antsibull-docs checks those.
            yield f"validate-modules, {folder}", [*validate, *map(str, files)]
            yield f"ansible-doc, {folder}", ["ansible-doc", "-t", kind, *(f"fleetcheck.gpu.{f.stem}" for f in files)]
    roles = sorted(f"fleetcheck.gpu.{path.name}" for path in collection.glob("roles/*"))
    yield "ansible-doc, roles", ["ansible-doc", "-t", "role", *roles]
    yield "antsibull-docs", ["antsibull-docs", "lint-collection-docs", "--plugin-docs", "--skip-rstcheck", "."]


def main() -> int:
    status = 0
    with tempfile.TemporaryDirectory(prefix="fleetcheck-lint-") as folder:
        # The playbooks refuse a pattern that matches no host, also in a syntax check.
        Path(folder, "hosts").write_text("node\n")
        environment = os.environ | {
            "ANSIBLE_INVENTORY": f"{folder}/hosts",
            "NO_COLOR": "1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": f"{folder}{os.pathsep}{VALIDATE_MODULES}",
            "ANSIBLE_COLLECTIONS_PATH": folder,
            "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false",
            "ANSIBLE_HOME": f"{folder}/home",
        }

        def run(command: list[str], where: Path) -> subprocess.CompletedProcess[str]:
            return subprocess.run(
                command, cwd=where, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )

        installed = run(["ansible-galaxy", "collection", "install", "--offline", "-p", folder, "."], CHECKOUT)
        if installed.returncode:
            sys.exit(installed.stdout + installed.stderr)
        collection = Path(folder, INSIDE)
        shutil.copy(CHECKOUT / "galaxy.yml", collection)
        (collection / "MANIFEST.json").unlink()
        for name, command in commands(collection):
            ended = run(command, collection)
            # ansible-doc only warns of a plugin that it cannot read.
            good = ended.returncode == 0 and not (command[0] == "ansible-doc" and "[WARNING]" in ended.stderr)
            if good:
                print(f"{name}: ok", flush=True)
            else:
                print(f"{name}: FAILED\n{ended.stdout[-8000:]}{ended.stderr}", flush=True)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
