"""Strict stand-ins for the tools that the playbook evidence runs, and a reader of its archives."""

import json
import tarfile

SMI_OUTPUT = "==============NVSMI LOG=============="
_NVIDIA_SMI = '[ "$*" = -q ] || exit 2\n'
_LSPCI = '[ "$*" = "-D -nn -vvv" ] || exit 2\n'
# Like the real script, this one needs root, refuses an unknown option, adds .gz, and appends gzip members to the file.
_BUG_REPORT = """
file=nvidia-bug-report.log mode=full
while [ -n "$1" ]; do
    case $1 in
        --output-file) file=$2; shift ;;
        --safe-mode) mode=safe ;;
        *) exit 1 ;;
    esac
    shift
done
[ "$(id -u)" = 0 ] || exit 1
touch "$TMPDIR/nvbrtesttemp.$$"
echo "mode $mode" | gzip >> "$file.gz"
"""


def _install(node, path, script):
    program = node.root / path
    program.parent.mkdir(parents=True, exist_ok=True)
    program.write_text(f'#!/bin/sh\necho "$$ $TMPDIR" >> "{node.root}/calls"\n{script}\n')
    program.chmod(0o755)


def fit_tools(node, smi=f"echo '{SMI_OUTPUT}'", bug_report="", driver_root="."):
    """Install the tools. Each checks its arguments, and then runs the shell code given in `smi` or `bug_report`."""
    _install(node, f"{driver_root}/usr/bin/nvidia-smi", _NVIDIA_SMI + smi)
    _install(node, f"{driver_root}/usr/bin/nvidia-bug-report.sh", _BUG_REPORT + bug_report)
    _install(node, "usr/sbin/lspci", _LSPCI + "echo '3D controller [0302]'")


def fit_amd_smi(node):
    """`amd-smi metric` with no option reads the file that a read clears, so this one refuses that."""
    _install(
        node,
        "opt/rocm/bin/amd-smi",
        'case "$*" in *xgmi*) exit 2 ;; static | "metric --"*) echo GPU: 0 ;; *) exit 2 ;; esac',
    )


def calls(node):
    """Return the process id and the temporary folder of each tool that ran."""
    path = node.root / "calls"
    return [line.split(" ", 1) for line in path.read_text().splitlines()] if path.exists() else []


class Archive:
    def __init__(self, run_folder, host):
        self.path = run_folder / f"evidence/{host}.tar.gz"
        with tarfile.open(self.path) as archive:
            self.files = {each.name.removeprefix(f"{host}/"): archive.extractfile(each).read() for each in archive}
        self.manifest = json.loads(self.files.pop("manifest.json"))
        self.states = {each["file"]: each["state"] for each in self.manifest["files"]}
        self.why = {each["file"]: each["why"] for each in self.manifest["files"]}
        assert set(self.files) == {file for file, state in self.states.items() if state != "left out"}
