---
# The types are raw because the role's first task reads these as people type them, and refuses what it cannot use.
argument_specs:
  main:
    short_description: Admit fit GPU nodes to Slurm or Kubernetes, and hold the others
    description:
      - Runs after the role C(gpu_validate), which should have C(gpu_fail_hosts=false).
      - A host with no verdict from the same run is held.
      - Sets the groups and the stats C(gpu_admitted) and C(gpu_held), and fails the hosts that it could not gate.
      - Afterwards C(gpu_gate_result) has the host's C(admitted), C(status), C(reason), C(node) and C(changes).
    author: The fleetcheck.gpu maintainers
    options:
      gpu_gate_scheduler:
        description: V(none), V(slurm) or V(kubernetes).
        type: raw
        default: none
      gpu_gate_require_probes:
        description: The probes that must have run on every GPU of a node.
        type: raw
        default: [pcie, memtest]
      gpu_gate_admit_warn:
        description: Whether a node whose verdict is V(warn) is admitted.
        type: raw
        default: true
      gpu_gate_host:
        description: The host on which the scheduler's commands run.
        type: raw
        default: localhost
      gpu_gate_node_name:
        description: The host's name in the scheduler, if it is not the inventory's.
        type: raw
        default: ""
      gpu_gate_environment:
        description: Environment variables for the scheduler's commands, such as C(SLURM_CONF) or C(KUBECONFIG).
        type: raw
        default: {}
      gpu_gate_timeout:
        description: How long one scheduler command may take.
        type: raw
        default: 120s
      gpu_gate_scontrol:
        description: Slurm's command, with any leading arguments.
        type: raw
        default: scontrol
      gpu_gate_new_node_reason:
        description: A regular expression. The gate may also resume a Slurm node whose whole reason matches it.
        type: raw
        default: ""
      gpu_gate_kubectl:
        description: Kubernetes' command, with any leading arguments.
        type: raw
        default: kubectl
      gpu_gate_taint:
        description: The key of the NoSchedule taint that holds a Kubernetes node.
        type: raw
        default: fleetcheck.gpu/held
