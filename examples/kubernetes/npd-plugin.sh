#!/bin/sh
# A custom plugin for node-problem-detector. It loads no GPU. See docs/production.md.
#
# Its arguments, from npd-monitor.json, are the words that start the node's fleetcheck-gpu.
# The detector reads exit code 0 as OK, 1 as a problem and any other as unknown. It takes the standard output as the
# condition's message, and logs the standard error.
line=$("$@" check --level passive --deadline 40s --line)
code=$?
# Without a line, an exit code of 1 is Python's or nsenter's, and says nothing of the GPUs.
if [ -z "$line" ]; then
    echo "fleetcheck-gpu gave no verdict (exit code $code). See the log of node-problem-detector."
    exit 2
fi
printf '%s\n' "$line"
exit "$code"
