---
- name: Look up when each node was last under load  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: patrol_recall
  register: gpu_gate_decisions
  run_once: true

- name: Ask about the hosts that the history does not know
  ansible.builtin.import_tasks: unknown_hosts.yml

- name: Sort the GPU nodes by scheduler  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: patrol_sort
  register: gpu_gate_decisions
  run_once: true

- name: Reserve
  ansible.builtin.import_tasks: turns.yml

- name: Leave out
  ansible.builtin.import_tasks: leave_out.yml
