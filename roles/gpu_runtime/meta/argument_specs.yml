---
argument_specs:
  main:
    short_description: Build the Python environment that the GPU probes run in
    description:
      - Builds a private virtual environment with the libraries that suit the node's driver and GPUs.
      - It needs no root, no CUDA toolkit and no compiler, and a second run changes nothing.
      - Afterwards C(gpu_runtime_result.runtime) has the environment's C(python), C(cuda) and C(packages).
    author: The fleetcheck.gpu maintainers
    options:
      gpu_runtime_install:
        description: If false, nothing is installed, and the probes use an earlier environment or the node's Python.
        type: bool
        default: true
      gpu_runtime_path:
        description: The folder on the node for the environment. By default C(~/.local/share/fleetcheck-gpu).
        type: str
        default: ""
      gpu_runtime_wheelhouse:
        description:
          - A folder of wheels to install from, with no index. The playbook C(fleetcheck.gpu.wheelhouse) builds one.
          - If the node does not have that folder and the controller does, it is copied to the node.
        type: str
        default: ""
      gpu_runtime_cuda:
        description: V(auto), V(12), V(13) or V(none).
        type: raw
        default: auto
      gpu_runtime_cublas:
        description:
          - Install cuBLAS, which is most of the download. The replay and the matrix products need it.
          - If false, the quick level leaves the replay out.
        type: bool
        default: true
      gpu_runtime_nccl:
        description:
          - V(auto) adds NCCL on nodes with several GPUs, and goes on without it if it cannot be had.
          - V(true) insists on it, and V(false) leaves it out.
        type: raw
        default: auto
      gpu_runtime_command:
        description:
          - Also install the command C(fleetcheck-gpu) on the node, with that host's settings.
          - V(true) puts it in C(/usr/local/bin) for root, and in C(~/.local/bin) for others. Or give its path.
        type: raw
        default: false
      gpu_runtime_hooks:
        description:
          - V(slurm) installs the command with a prolog, an epilog and a health check, and prints the lines for C(slurm.conf).
          - V(none) installs no hooks, and removes none.
        type: str
        default: none
