#!/bin/sh
# Usage: make_venv.sh PYTHON FOLDER
set -eu

if ! "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
    echo "Ansible needs Python 3.10 or later here. Name one, as in: make PYTHON=python3.12" >&2
    exit 1
fi
"$1" -c 'import ensurepip' 2>/dev/null || "$(dirname "$0")/system_packages.sh" venv
exec "$1" -m venv "$2"
