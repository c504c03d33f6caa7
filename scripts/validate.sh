#!/bin/sh
# Usage: validate.sh BIN INVENTORY [ansible-playbook's arguments]
# BIN holds ansible-playbook and its Python. With an empty INVENTORY, this machine is the fleet.
set -eu

bin=$(cd "$1" && pwd)
inventory=$2
shift 2

if [ -n "$inventory" ]; then
    exec "$bin/ansible-playbook" -i "$inventory" fleetcheck.gpu.validate "$@"
fi

# The PCI bus decides, so that a GPU whose driver is broken still counts. Sandboxes hide the bus but show the driver.
has_gpu() {
    for device in /sys/bus/pci/devices/*; do
        if grep -qs 0x10de "$device/vendor" && grep -qs '^0x030[02]' "$device/class"; then return 0; fi
    done
    test -e /dev/nvidiactl || test -e /proc/driver/nvidia/version
}

# Interpreter discovery may settle on a Python that does not run, such as a version manager's shim.
settings="ansible_python_interpreter: '{{ ansible_playbook_python }}', gpu_validate_level: quick"
if ! has_gpu; then
    echo "This machine has no NVIDIA GPU. The memory test runs on its CPU through OpenCL, so the best verdict is warn."
    "$(dirname "$0")/system_packages.sh" opencl
    settings="$settings, gpu_validate_options: {memtest: {allow_cpu: true, size: 256MiB}}"
fi
exec "$bin/ansible-playbook" -i "$(uname -n)," -c local -e "{$settings}" fleetcheck.gpu.validate "$@"
