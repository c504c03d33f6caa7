#!/bin/sh
# Usage: system_packages.sh [opencl] [sshd] [venv]
# Installs the distribution's packages for those that are missing. Where that is not allowed it prints the command,
# and leaves the caller to go on without them.
set -eu

has() { command -v "$1" >/dev/null; }

missing=""
for need; do
    case $need in
        opencl)
            grep -qsi pocl /etc/OpenCL/vendors/* && continue
            debian=pocl-opencl-icd fedora=pocl ;;
        sshd)
            { has sshd || test -x /usr/sbin/sshd; } && continue
            debian=openssh-server fedora=openssh-server ;;
        venv)
            debian=python3-venv fedora=python3-pip ;;
        *)
            echo "$0: unknown need: $need" >&2
            exit 2 ;;
    esac
    if has apt-get; then missing="$missing $debian"; else missing="$missing $fedora"; fi
done
test -n "$missing" || exit 0

if has apt-get; then
    by_hand="apt-get update && apt-get install -y --no-install-recommends$missing"
    set -- "$(dirname "$0")/apt_install.sh"
elif has dnf; then
    by_hand="dnf install -y$missing"
    set -- dnf install -qy
else
    echo "Missing:$missing. Install that with this system's package manager." >&2
    exit 0
fi

if [ "$(id -u)" != 0 ]; then
    if ! sudo -n true 2>/dev/null; then
        printf "Missing:%s. To install that:\n    sudo sh -c '%s'\n" "$missing" "$by_hand" >&2
        exit 0
    fi
    set -- sudo -n "$@"
fi
echo "Installing the distribution's$missing ..."
# shellcheck disable=SC2086
"$@" $missing || printf "That failed. To try again, as root:\n    %s\n" "$by_hand" >&2
