#!/bin/sh
# Upgrades one batch after another, and stops at the first that does not come back whole.
# ./roll.sh canary rack1 rack2 -- -i hosts --become
# Each batch is a pattern of hosts, such as a group. What follows "--" goes to ansible-playbook.
set -eu -f

batches=
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    batches="$batches $1"
    shift
done
if [ -z "$batches" ] || [ $# -eq 0 ]; then
    echo "Usage: $0 BATCH... -- [ansible-playbook's options]" >&2
    exit 64
fi
shift

for batch in $batches; do
    if ! ansible-playbook "$(dirname "$0")/upgrade-batch.yml" "$@" -e "gpu_hosts=$batch"; then
        echo "Stopped at $batch. No later batch was touched." >&2
        exit 2
    fi
done
