"""The guest's first file system: busybox, the kernel's modules, and a script that starts the agent."""

import compileall
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from ansible_collections.fleetcheck.gpu import plugins
from tests.support.paths import STARTUP, import_path

HERE = Path(__file__).parent
KERNEL = Path(os.environ.get("FLEETCHECK_GUEST_KERNEL") or HERE.parents[2] / ".venv-guest")
_FAKES = HERE.parent / "fakes"
BUSYBOX = shutil.which("busybox")
_MODULES = (
    *("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"),
    *("crc32_generic", "virtio_net", "rdma_rxe"),
    *("crct10dif_generic", "crc64_rocksoft_generic", "nvme"),
    *("ipmi_si", "ipmi_devintf", "aer_inject", "fuse"),
)
# The host's root is read-only, and what the guest writes over it stays in the guest's memory.
_INIT = """#!/busybox sh
set -e
/busybox mkdir /bin /host /memory /merged
/busybox --install -s /bin
for module in {modules}; do insmod /$module.ko; done
mount -t 9p -o trans=virtio,msize=512000,cache=loose,ro host /host
mount -t tmpfs tmpfs /memory
mkdir /memory/upper /memory/work
tar -xf /imports.tar -C /memory/upper
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work overlay /merged
mount -t proc proc /merged/proc
mount -t sysfs sysfs /merged/sys
mount -t devtmpfs devtmpfs /merged/dev
mkdir /merged/dev/shm
for folder in dev/shm run; do mount -t tmpfs tmpfs /merged/$folder; done
mount -t 9p -o trans=virtio,msize=512000 shared /merged{shared}
hostname guest
rm -f /merged/usr/sbin/reboot
cp /reboot /merged/usr/sbin/reboot
export HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin
export PYTHONPATH={imports} TMPDIR=/dev/shm FLEETCHECK_TEST_FORK_SERVER=/run
export FLEETCHECK_GPU_CACHE={cache} FLEETCHECK_TEST_BYTECODE={cache}
until [ -e /merged/dev/vport*p1 ]; do sleep 0.1; done
exec switch_root /merged {python} -I -S {agent} /dev/$(basename /merged/dev/vport*p1) {shared}/at-boot.sh
"""
# The host's `reboot` needs systemd. Like that one, this returns before the machine goes down.
_REBOOT = """#!/bin/sh
exec setsid --wait sh -c '(sleep 3; {busybox} reboot -f) >/dev/null 2>&1 &'
"""
_COMPILE_AND_LIST_IMPORTS = """
import importlib, pathlib, sitecustomize, sys, zipfile
import ansible.module_utils
import ansible_collections.fleetcheck.gpu.plugins.modules.gpu_host
from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker import bootstrap
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._command import main, output, prober
sitecustomize.compile_ahead(pathlib.Path(*ansible.module_utils.__path__).rglob("*.py"))
bootstrap.function_under(bootstrap.CODE_PATH, "._worker.child:main")
for file in pathlib.Path(bootstrap.CODE_PATH).rglob("*.py"):
    name = ".".join(file.relative_to(bootstrap.CODE_PATH).with_suffix("").parts).removesuffix(".__init__")
    importlib.import_module(f"fleetcheck_gpu.{name}")
for module in list(sys.modules.values()):
    print(getattr(module, "__file__", ""), getattr(module, "__cached__", ""), sep="\\n")
"""


def kernel_image():
    return next(KERNEL.glob("boot/vmlinuz-*"), None)


def _modules_in_load_order():
    files = {path.stem.replace("-", "_"): path for path in KERNEL.glob("**/*.ko")}
    ordered = {}

    def add(name):
        if name not in ordered:
            depends = re.search(rb"\0depends=([^\0]*)", files[name].read_bytes())[1].decode()
            for other in filter(None, depends.replace("-", "_").split(",")):
                add(other)
            ordered[name] = files[name]

    for name in _MODULES:
        add(name)
    return ordered


def _pack_imports(archive, cache):
    """Pack the files that a probe imports, and the compiled code of those that Ansible sends.

    Reading a file over 9p takes many round trips, and compiling it in the guest takes longer still.
    """
    for folder in (*plugins.__path__, _FAKES):
        compileall.compile_dir(folder, quiet=1)
    cache.mkdir()
    environment = os.environ | {"PYTHONPATH": import_path(STARTUP)}
    environment |= dict.fromkeys(("FLEETCHECK_GPU_CACHE", "FLEETCHECK_TEST_BYTECODE"), str(cache))
    command = [sys.executable, "-c", _COMPILE_AND_LIST_IMPORTS]
    listed = subprocess.check_output(command, env=environment, text=True).splitlines()
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT, dereference=True) as packed:
        for path in {cache, _FAKES, *(os.path.realpath(path) for path in listed if os.path.isfile(path))}:
            packed.add(path)


def build_initrd(folder, shared):
    tree, modules = folder / "tree", _modules_in_load_order()
    tree.mkdir()
    shutil.copy(BUSYBOX, tree / "busybox")
    _pack_imports(tree / "imports.tar", folder / "cache")
    for name, path in modules.items():
        shutil.copy(path, tree / f"{name}.ko")
    paths = {"shared": shared, "python": sys.executable, "agent": HERE / "agent.py"}
    paths |= {"imports": import_path(STARTUP), "cache": folder / "cache"}
    quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
    (tree / "init").write_text(_INIT.format(modules=" ".join(modules), **quoted))
    (tree / "reboot").write_text(_REBOOT.format(busybox=BUSYBOX))
    for script in ("init", "reboot"):
        (tree / script).chmod(0o755)
    with (folder / "initrd").open("wb") as archive:
        names = "\n".join(os.listdir(tree)).encode()
        subprocess.run([BUSYBOX, "cpio", "-o", "-H", "newc"], input=names, stdout=archive, cwd=tree, check=True)
    return folder / "initrd"
