---
# The types are raw, because the role parses each value itself. It accepts more spellings, and refuses bad values.
argument_specs:
  main:
    short_description: Admit fit GPU nodes to Slurm or Kubernetes, and hold the others
    description:
      - Runs after the role C(gpu_validate). If other tasks come between the two, set C(gpu_fail_hosts=false).
      - A host with no verdict from the same run is held.
      - Sets the groups and the stats C(gpu_admitted), C(gpu_held) and C(gpu_deferred).
      - It fails the hosts that it could not gate. Directly after C(gpu_validate), it also fails the unfit ones for that role.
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
        description:
          - The host on which the scheduler's commands run. It needs Python 3.9 or later.
          - They run as root under C(--become), or if that host has C(ansible_become).
        type: raw
        default: localhost
      gpu_gate_node_name:
        description: The host's name in the scheduler, if it is not the inventory's. Two hosts cannot share one.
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
        description:
          - Slurm's command, with any leading arguments. It runs without a shell.
          - To run it on another host, use C(gpu_gate_host) and not C(ssh).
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
      gpu_gate_max_held:
        description:
          - The most nodes that may be out of service at a time, as a number or a share such as V(10%).
          - By default there is no limit, but V(10%) in the playbook C(patrol) and in Slurm's hooks.
        type: raw
        default: ""
      gpu_gate_release:
        description: If false the gate only holds, and never opens a node.
        type: raw
        default: true
      gpu_gate_review:
        description: Checks, families of checks, or V(all). A node that is held for one stays held until a person has looked.
        type: raw
        default: []
      gpu_gate_reviewed:
        description: A person has looked, so a node that waits for that may be released if it is fit.
        type: raw
        default: false
      gpu_gate_reserve_for:
        description:
          - How long a node's reservation for its load lasts at most, from 10 s.
          - By default twice the probes' time plus 5 minutes, and 20 minutes more if the node may have to be set up.
        type: raw
        default: ""
