---
# The variables that no role declares, in the form of an argument spec's options. `make docs` lists them in docs/variables.md.
Hosts:
  gpu_hosts:
    description: The pattern of the hosts that a playbook is for. Give it with C(-e).
    default: all
  gpu_fail_hosts:
    description: If false, Ansible does not fail the unfit hosts, so they stay in later plays.
    default: true
  gpu_validate_batch_size:
    description: The most nodes that are under load at a time, in the inventory's order. By default there is no limit.
  gpu_fanout:
    description: With V(clustershell), one task reaches all nodes, through their installed command.
    default: ansible
  gpu_fanout_gateways:
    description: The gateways of that fan-out, as a list or as V(admin[1-2]). By default the nodes are reached directly.
  gpu_job:
    description: For the playbook C(diagnose), the job.
  gpu_facts_inventory:
    description: The file that the playbook C(facts) writes.
    default: <gpu_report_dir>/inventory.yml
Reports and history:
  gpu_report_dir:
    description: Where the runs' folders go.
    default: gpu-reports
  gpu_report_label:
    description: A line of text that marks the run.
  gpu_report_templates:
    description: The paths of your own Jinja templates.
  gpu_report_from:
    description:
      - For the playbook C(report), one saved run, several, or V(history) for the fleet as it stands.
      - For C(evidence), one saved run. By default it is the latest run.
  gpu_report_keep:
    description: The run folders to keep, as a number or as a time such as V(12h), V(90d) or V(2w).
    default: all
  gpu_history:
    description: The history's file, or V(false) for no history. Several report folders can share one file.
    default: <gpu_report_dir>/history.sqlite
  gpu_history_of:
    description: For the playbook C(history), hosts or parts, as a list or separated by commas.
  gpu_history_rebuild:
    description: For the playbook C(history), whether to build the file again from the saved runs.
    default: false
  gpu_notify:
    description: Up to 20 Apprise addresses that are told what changed. Set it for the group C(all).
Patrol and hooks:
  gpu_patrol_every:
    description: How often each node should be under load.
    default: 7d
  gpu_patrol_max_nodes:
    description: The most nodes under load at once, as a number or a share. Nodes that another run has reserved count too.
    default: 5%
  gpu_hooks_observe_only:
    description: If true, Slurm's hooks check, log and record, but drain nothing and stop no job.
    default: false
Repair:
  gpu_repair_steps:
    description:
      - The steps that are allowed. V(all) adds V(power_cycle).
      - With V(none), a run only collects evidence and hands nodes over.
    default: [restart_services, reset, reboot]
  gpu_repair_max_nodes:
    description: The most nodes under repair at once, as a number or a share of the cluster, rounded up.
    default: 5%
  gpu_repair_timeout:
    description: How long a step may take, including the node's boot.
    default: 30m
  gpu_repair_power_cycle_command:
    description:
      - Your command that cuts and restores one node's power. It must differ from host to host.
      - It runs on the controller, with no shell, for up to five minutes. Neither it nor its output is shown or saved.
Evidence:
  gpu_evidence_bug_report:
    description:
      - V(safe) runs NVIDIA's script with C(--safe-mode), which leaves out the queries that can hang a sick machine.
      - V(full) runs all of it, and V(false) none.
    default: safe
  gpu_evidence_timeout:
    description: The time for one host, up to V(6h).
    default: 10m
  gpu_evidence_max_size:
    description: The largest archive, from V(1MiB) to V(256MiB). Text that is too long keeps its end.
    default: 50MiB
  gpu_evidence_replace:
    description: Whether to collect again from a host that has an archive already.
    default: false
Wheelhouse:
  gpu_wheelhouse_path:
    description: The folder to fill.
    default: gpu-wheelhouse
  gpu_wheelhouse_python:
    description: The nodes' Python version. It is required.
  gpu_wheelhouse_arch:
    description: V(x86_64) or V(aarch64).
    default: x86_64
  gpu_wheelhouse_cuda:
    description: V(12), V(13), both or V(none).
    default: 12,13
  gpu_wheelhouse_nccl:
    description: V(false) saves 200 to 300 MB for each CUDA version, if every node has one GPU or the site has its own NCCL.
    default: true
